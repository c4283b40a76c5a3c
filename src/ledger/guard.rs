//! The memory through which guarded kernels stop a call and tell of it. `kernel/builtin/guard.cuh` has its layout.

use std::sync::Arc;

use super::checks::{Cause, Checks};
use super::words::{SharedWords, WORD};
use super::{Soundness, conclusion};
use crate::device::{Gpu, Label, Stream};
use crate::error::Result;
use crate::kernel;
use crate::memory::Block;
use crate::ops::Resources;
use crate::plan::KernelCall;

/// For calls that run one after another. Whoever drops it must know that no queued work uses it.
pub struct Guard {
    program: Label,
    checks: Arc<Checks>,
    /// The code of the call's first failure, which later kernels read.
    pub(super) failure: Block,
    /// The same for the CPU.
    pub(super) report: SharedWords,
    state_flag: usize,
    /// Whether both words are zeros after the work that is queued.
    pub(super) is_clear: bool,
}

impl Guard {
    /// For work that comes later on `stream`, and that stops if it finds that state spoiled. The state must outlive it.
    pub fn new(gpu: &Gpu, resources: &Resources, state: &Soundness, program: Label, stream: Stream) -> Result<Self> {
        conclusion::load(gpu, resources)?;
        let [state_flag, _] = state.flag(gpu, resources)?;
        let report = SharedWords::zeroed(gpu, resources, 1)?;
        let failure = resources.memory.device.block(gpu, WORD, None)?;
        // SAFETY: the block has that size, and its owner keeps it for the work on that stream.
        unsafe { gpu.fill(failure.address, 0, WORD, stream.raw) }?;
        let checks = state.checks.clone();
        Ok(Self { program, checks, failure, report, state_flag, is_clear: true })
    }

    /// The argument for a guarded launch. One that nothing can have failed before is spared asking.
    pub fn argument(&self, launch: &KernelCall, may_follow_failure: bool) -> kernel::Guard {
        let checks = launch.checks.as_ref().expect("the launch is guarded");
        kernel::Guard {
            failure: self.failure.address as u64,
            is_spoiled: if may_follow_failure { self.state_flag as u64 } else { 0 },
            report: self.report.address() as u64,
            kernel: self.checks.number_of(&self.program, &launch.name, checks),
        }
    }

    /// Before a call's first kernel that checks an index. A call that broke off may have left a failure here.
    pub fn begin(&mut self, gpu: &Gpu, stream: Stream) -> Result<()> {
        if !std::mem::replace(&mut self.is_clear, false) {
            for word in [self.failure.address, self.report.address()] {
                // SAFETY: the word is ours, and this comes between two calls.
                unsafe { gpu.fill(word, 0, WORD, stream.raw) }?;
            }
        }
        Ok(())
    }

    /// For one who has waited for the kernels of the call with that number, or with 0 for work that is no call's.
    pub fn verdict(&self, call: u64) -> Result<()> {
        match self.report.get(0) {
            0 => Ok(()),
            code => Err(self.checks.explain(Cause { code, call, launch: 0 })),
        }
    }
}
