//! A program that takes another's place behind a handle, and is as ready for calls as that was.

use std::sync::atomic::Ordering::Relaxed;

use super::Program;
use crate::device::Gpu;
use crate::error::Result;
use crate::replay::{Entry, Weights};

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
            successor.prepare_like(gpu, entry)?;
        }
        successor.cache.evictions.store(self.cache.evictions.load(Relaxed), Relaxed);
        Ok(successor)
    }

    /// What stands for `replacement` behind this one's handle. It is prepared for all that this one was.
    pub fn successor_from(&self, gpu: &Gpu, replacement: &Self) -> Result<Self> {
        self.check_replacement(gpu, replacement)?;
        for entry in self.cache.entries().iter().filter(|entry| entry.promised() > 0) {
            replacement.prepare_like(gpu, entry)?;
        }
        Ok(Self {
            cache: replacement.cache.clone(),
            weights: replacement.weights.clone(),
            compiled: replacement.compiled.clone(),
            replay: replacement.replay,
            direct_runs: Default::default(),
            is_updated: replacement.is_updated,
            checksums: replacement.checksums.clone(),
            record: self.record.clone(),
        })
    }

    /// For the shapes and the concurrency of another program's entry, if this one replays.
    fn prepare_like(&self, gpu: &Gpu, entry: &Entry) -> Result<()> {
        if !self.replay || self.compiled.obstacle.get().is_some() {
            return Ok(());
        }
        let inputs = Vec::from_iter(entry.linked.plan.inputs().iter().map(|input| input.layout.clone()));
        self.prepare(gpu, &inputs, entry.promised())
    }
}
