//! What a caller can see of a run besides its values, found by a dry run.

use super::compiled::{Compiled, Trial, buffer_of};
use crate::device::Gpu;
use crate::error::Result;
use crate::plan::{Access, Dims, Layout};

pub struct Behaviour {
    /// `None` for Python's.
    pub outputs: Vec<Option<Layout>>,
    /// For each input.
    pub changes_input: Vec<bool>,
    pub draws_random_numbers: bool,
}

impl Compiled {
    /// `None` if the run cannot be recorded. The inner error is the model's own.
    pub fn behaviour_at(&self, gpu: &Gpu, shapes: &[Dims]) -> Result<Option<Result<Behaviour>>> {
        if self.obstacle.get().is_some() {
            return Ok(None);
        }
        let Some(Trial { run, inputs, outputs, failure }) = self.try_out(gpu, shapes)? else { return Ok(None) };
        let Some(outputs) = outputs else { return Ok(failure.map(Err)) };
        let outputs = outputs.into_iter().zip(&self.signature.outputs);
        let is_written = |buffer| run.plan.access_to(buffer) == Access::Write;
        Ok(Some(Ok(Behaviour {
            outputs: outputs.map(|(tensor, output)| (!output.is_none()).then_some(tensor.layout)).collect(),
            changes_input: inputs.iter().map(|input| buffer_of(input).is_some_and(is_written)).collect(),
            draws_random_numbers: run.plan.steps.iter().any(|step| step.seed().is_some()),
        })))
    }
}
