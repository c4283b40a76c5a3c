//! Whether a failed call has spoiled a state.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::checks::{Checks, spoiled_by};
use super::words::{SharedWords, WORD};
use crate::device::{Gpu, Stream};
use crate::error::{Error, Result};
use crate::memory::Block;
use crate::ops::Resources;
use crate::sync::Mutex;

const CAUSE_WORDS: usize = 3;
/// In the pinned copy, the word after the cause. It is set from when a reset is queued until that has run.
const RESET_IS_QUEUED: usize = CAUSE_WORDS;

/// The GPU has the truth, in stream order. The CPU keeps what it knows for certain, so that most calls need not ask.
#[derive(Default)]
pub struct Soundness {
    pub(super) checks: Arc<Checks>,
    knowledge: Mutex<Knowledge>,
}

#[derive(Default)]
struct Knowledge {
    spoiled_by: Option<Error>,
    /// A submitted call that can spoil it has been queued since the GPU was last asked.
    has_submitted_call: bool,
    /// A graph of the host's can spoil it at any time.
    has_captured_call: bool,
    flag: Option<Flag>,
}

/// The cause that has spoiled the state, or zeros.
struct Flag {
    on_gpu: Block,
    copy: SharedWords,
}

impl Knowledge {
    fn is_in_doubt(&self) -> bool {
        self.has_submitted_call || self.has_captured_call
    }
}

impl Soundness {
    /// The addresses of the flag on the GPU, and of its pinned copy.
    pub(super) fn flag(&self, gpu: &Gpu, resources: &Resources) -> Result<[usize; 2]> {
        let mut knowledge = self.knowledge.lock();
        let flag = match &mut knowledge.flag {
            Some(flag) => flag,
            absent => {
                let copy = SharedWords::zeroed(gpu, resources, CAUSE_WORDS + 1)?;
                let on_gpu = resources.memory.device.block(gpu, CAUSE_WORDS * WORD, None)?;
                let stream = gpu.service_stream().raw;
                // SAFETY: the block has that size, and the work is waited for.
                unsafe { gpu.fill(on_gpu.address, 0, CAUSE_WORDS * WORD, stream) }.and(gpu.wait_for_stream(stream))?;
                absent.insert(Flag { on_gpu, copy })
            }
        };
        Ok([flag.on_gpu.address, flag.copy.address()])
    }

    /// Whether only the GPU can tell if the next call finds it spoiled.
    pub fn is_in_doubt(&self) -> bool {
        self.knowledge.lock().is_in_doubt()
    }

    /// Refuses a state that work which has ended has spoiled. It does not wait.
    pub fn check_so_far(&self, _: &Gpu) -> Result<()> {
        let knowledge = self.knowledge.lock();
        if let Some(cause) = &knowledge.spoiled_by {
            return Err(spoiled_by(cause));
        }
        let copy = knowledge.flag.as_ref().map(|flag| &flag.copy);
        match copy.filter(|copy| knowledge.is_in_doubt() && copy.get(RESET_IS_QUEUED) == 0).map(|copy| copy.cause(0)) {
            Some(cause) if cause.code != 0 => Err(spoiled_by(&self.checks.explain(cause))),
            _ => Ok(()),
        }
    }

    /// Refuses a state that is known to be spoiled, without asking the GPU.
    pub(super) fn check_known(&self) -> Result<()> {
        self.knowledge.lock().spoiled_by.as_ref().map_or(Ok(()), |cause| Err(spoiled_by(cause)))
    }

    /// For the holder of the state's turn: refuses it if work queued on `stream` now would find it spoiled. It waits for the
    /// stream if that is in doubt.
    pub fn check(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        self.check_known()?;
        if !self.is_in_doubt() {
            return Ok(());
        }
        gpu.synchronize(stream, None)?;
        self.check_so_far(gpu)?;
        self.knowledge.lock().has_submitted_call = false;
        Ok(())
    }

    pub fn spoil(&self, cause: &Error) {
        self.knowledge.lock().spoiled_by.get_or_insert_with(|| cause.clone());
    }

    /// For a call that may spoil it unseen.
    pub(super) fn doubt(&self, is_captured: bool) {
        let mut knowledge = self.knowledge.lock();
        knowledge.has_captured_call |= is_captured;
        knowledge.has_submitted_call |= !is_captured;
    }

    /// For the holder of the state's turn, who has queued work on `stream` that replaces all of the state.
    pub fn reset(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        let mut knowledge = self.knowledge.lock();
        if let Some(flag) = &knowledge.flag {
            // SAFETY: both have those sizes, and last as long as the state.
            unsafe {
                gpu.fill(flag.on_gpu.address, 0, CAUSE_WORDS * WORD, stream.raw)?;
                flag.copy.word(RESET_IS_QUEUED).store(1, Ordering::SeqCst);
                gpu.fill(flag.copy.address(), 0, (CAUSE_WORDS + 1) * WORD, stream.raw)
                    .inspect_err(|_| flag.copy.word(RESET_IS_QUEUED).store(0, Ordering::SeqCst))?;
            }
        }
        knowledge.spoiled_by = None;
        knowledge.has_submitted_call = false;
        Ok(())
    }
}
