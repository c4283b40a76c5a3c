//! The executor that records a run without launching anything, and gives up at what a recording cannot see.

use std::sync::Arc;

use crate::error::{Result, fail};
use crate::ops::{Executor, Place, STEPS_ON_CPU, Storage};
use crate::plan::{Address, Base, Recording, Step};

pub struct DryRun {
    pub recording: Recording,
    /// Why the recording was given up.
    pub obstacle: Option<String>,
    weight_count: usize,
}

impl DryRun {
    pub fn new(weight_count: usize) -> Self {
        Self { recording: Recording::default(), obstacle: None, weight_count }
    }
}

impl Executor for DryRun {
    fn allocate(&mut self, bytes: usize) -> Result<Arc<Storage>> {
        Ok(Storage::at(self.recording.add_buffer(bytes)?, bytes, Place::Device))
    }

    fn enlarge(&mut self, buffer: usize, bytes: usize) -> Result<()> {
        self.recording.enlarge(buffer, bytes);
        Ok(())
    }

    fn knows(&self, base: Base) -> bool {
        match base {
            Base::Buffer(index) => index < self.recording.buffer_count(),
            Base::Weight(index) => index < self.weight_count,
        }
    }

    fn submit(&mut self, step: Step) -> Result<()> {
        self.recording.steps.push(step);
        Ok(())
    }

    fn forbid_replay(&mut self, reason: &str) -> Result<()> {
        self.obstacle.get_or_insert_with(|| reason.into());
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the program cannot be recorded, because {reason}")
    }

    fn read(&mut self, _to: &mut [u8], _from: Address) -> Result<()> {
        self.forbid_replay("its host code reads a value from the GPU, for a branch or a size")
    }

    fn write(&mut self, _to: Address, _from: &[u8]) -> Result<()> {
        self.forbid_replay(STEPS_ON_CPU)
    }
}
