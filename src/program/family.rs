//! The programs that share one state, as the methods of a model do, and their clones and forks.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

use super::Program;
use super::provenance::Checksums;
use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::host;
use crate::replay::{State, Weights};
use crate::sync::{Mutex, RwLock};

#[derive(Default)]
pub struct Family {
    /// Written while its programs are being replaced, and read by what that must not lose, such as a prepare.
    pub steady: RwLock<()>,
    pub has_updated_weights: AtomicBool,
    /// Whether its state went on from one that had more buffers, which belong to other methods.
    pub lacks_buffers: AtomicBool,
    pub(super) checksums: Arc<Checksums>,
    /// Those that its programs were given. Some may have ended since, or stand for a replacement.
    pub handles: Mutex<SmallVec<[u64; 2]>>,
}

/// The same weights and code for each of `programs`, which share a state. The clones share a new one, as it was at
/// load.
pub fn clone_together(gpu: &Gpu, programs: &[Arc<Program>]) -> Result<Vec<Program>> {
    let first = &programs[0];
    let has_updated_weights = first.family.has_updated_weights.load(Relaxed).into();
    let checksums = first.family.checksums.clone();
    let family = Arc::new(Family { has_updated_weights, checksums, ..Family::default() });
    let state = State::new(first.compiled.resources.clone());
    let clone = |program: &Arc<Program>| {
        program.refuse_host_state("cloned")?;
        // For each weight and plan, more than its part of a clone takes.
        host::check_room(512 * (program.weights.all.len() + program.cache.plan_count()), "a clone")?;
        let weights = Weights { all: program.weights.all.clone(), state: state.clone() };
        program.over(gpu, weights, family.clone(), Arc::default())
    };
    programs.iter().map(clone).collect()
}

/// As [`clone_together`], with a copy of the present state.
pub fn fork_together(gpu: &Gpu, programs: &[Arc<Program>], stream: Stream) -> Result<Vec<Program>> {
    stream.refuse_capture("a fork", "fork before the capture begins")?;
    let forks = clone_together(gpu, programs)?;
    let used = HashSet::<_>::from_iter(programs.iter().flat_map(|program| &program.weights.all).map(Arc::as_ptr));
    let (source, state) = (&programs[0].weights.state, &forks[0].weights.state);
    let lacks_buffers = &forks[0].family.lacks_buffers;
    lacks_buffers.store(programs[0].family.lacks_buffers.load(Relaxed), Relaxed);
    state.copy_from(gpu, stream, source, |weight| {
        let is_used = used.contains(&Arc::as_ptr(weight));
        lacks_buffers.fetch_or(!is_used, Relaxed);
        is_used
    })?;
    Ok(forks)
}
