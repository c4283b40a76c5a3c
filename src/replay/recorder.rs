//! The executor that writes a run down without launching anything, and gives up at what a plan cannot hold.

use std::sync::Arc;

use index_vec::IndexVec;

use crate::device::Stream;
use crate::error::{Error, Result, fail};
use crate::ops::{Code, Executor, Haste, Place, STEPS_ON_CPU, Storage};
use crate::plan::operators::AttentionProblem;
use crate::plan::{Access, Address, Base, BufferId, CodeId, KernelArgument, Plan, Step, Work};

#[derive(Clone, Default)]
pub struct Recorder {
    /// So far it has only buffers and steps.
    pub plan: Plan,
    pub(super) code: IndexVec<CodeId, Code>,
    /// Why the recording was given up.
    pub obstacle: Option<String>,
    /// Why the steps must never run.
    pub refusal: Option<Error>,
    /// As in [`Linked`](super::Linked).
    pub piece: Option<u64>,
    pub(super) haste: Haste,
    pub(super) put_off: Vec<AttentionProblem>,
    weight_sizes: Arc<[usize]>,
    draws: u64,
}

impl Recorder {
    pub fn new(weight_sizes: Arc<[usize]>, haste: Haste) -> Self {
        Self { weight_sizes, haste, ..Self::default() }
    }
}

impl Executor for Recorder {
    fn allocate(&mut self, bytes: usize) -> Result<Arc<Storage>> {
        let pointer = Base::Buffer(self.plan.buffers.next_idx()).pointer(bytes)?;
        self.plan.buffers.push(bytes);
        Ok(Storage::at(pointer, bytes, Place::Device))
    }

    fn enlarge(&mut self, buffer: BufferId, bytes: usize) -> Result<()> {
        self.plan.buffers[buffer] = self.plan.buffers[buffer].max(bytes);
        Ok(())
    }

    fn bytes_of(&self, base: Base) -> Option<usize> {
        match base {
            Base::Buffer(index) => self.plan.buffers.get(index).copied(),
            Base::Weight(index) => self.weight_sizes.get(index.index()).copied(),
        }
    }

    /// The run goes on, since a trial at made-up sizes still shows what the model does.
    fn refuse(&mut self, reason: Error) -> Result<()> {
        self.refusal.get_or_insert(reason);
        Ok(())
    }

    fn submit(&mut self, mut step: Step, code: Code) -> Result<()> {
        if let Work::Kernel(call) = &mut step.work {
            for argument in &mut call.arguments {
                if let KernelArgument::Seed { draw } = argument {
                    *draw = self.draws;
                    self.draws += 1;
                }
            }
        }
        step.code = Some(self.code.push(code));
        self.plan.steps.push(step);
        Ok(())
    }

    fn haste(&self) -> Haste {
        self.haste
    }

    fn put_off(&mut self, problem: &AttentionProblem) {
        if !self.put_off.contains(problem) {
            self.put_off.push(problem.clone());
        }
    }

    fn forbid_replay(&mut self, reason: &str) -> Result<()> {
        self.obstacle.get_or_insert_with(|| reason.into());
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the program cannot be recorded, because {reason}")
    }

    fn read(&mut self, _to: &mut [u8], _from: Address) -> Result<()> {
        self.forbid_replay("its wrapper reads a value from the GPU, for a branch or a size")
    }

    fn write(&mut self, _to: Address, _from: &[u8]) -> Result<()> {
        self.forbid_replay(STEPS_ON_CPU)
    }

    fn stream_for_host(&mut self, _takes_any_values: bool) -> Result<Stream> {
        unreachable!("an operator that runs at once has forbidden the recording")
    }

    fn expose(&mut self, _address: Address, _access: Access) -> Result<usize> {
        unreachable!("a recording has no stream to use an address on")
    }
}
