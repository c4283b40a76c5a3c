//! A program that takes another's place behind a handle, and is as ready for calls as that was.

use std::sync::atomic::Ordering::Relaxed;

use super::Program;
use crate::device::Gpu;
use crate::error::Result;
use crate::replay::Weights;
use crate::sync::Mutex;

impl Program {
    /// The same code and state over other weights. A plan holds no address or value, so it is kept if the weights lie as
    /// it expects. Its instances, which have the results of its constant steps, are made anew.
    pub(super) fn successor_over(&self, gpu: &Gpu, weights: Weights) -> Result<Self> {
        let mut successor = self.over(gpu, weights, self.record.clone())?;
        successor.is_updated = true;
        for entry in self.cache.entries().iter().filter(|entry| entry.promised() > 0) {
            if successor.weights.suit(&entry.newest().plan) {
                successor.cache.insert(entry.newest().clone())?;
            }
        }
        successor.prepare_like(gpu, self)?;
        successor.cache.evictions.store(self.cache.evictions.load(Relaxed), Relaxed);
        Ok(successor)
    }

    /// What stands for `replacement` behind this one's handle. It is prepared for all that this one was.
    pub fn successor_from(&self, gpu: &Gpu, replacement: &Self) -> Result<Self> {
        self.check_replacement(gpu, replacement)?;
        replacement.prepare_like(gpu, self)?;
        Ok(Self {
            cache: replacement.cache.clone(),
            weights: replacement.weights.clone(),
            compiled: replacement.compiled.clone(),
            replay: replacement.replay,
            direct_runs: Default::default(),
            openings: replacement.openings.clone(),
            preparations: Mutex::new(replacement.preparations.lock().clone()),
            is_updated: replacement.is_updated,
            checksums: replacement.checksums.clone(),
            record: self.record.clone(),
        })
    }
}
