//! What a caller can see of a run besides its values, found by a dry run.

use super::compiled::{Compiled, Trial};
use crate::device::Gpu;
use crate::error::Result;
use crate::plan::{Dims, Layout};

pub struct Behaviour {
    /// `None` for Python's.
    pub outputs: Vec<Option<Layout>>,
    pub draws_random_numbers: bool,
}

impl Compiled {
    /// `None` if the run cannot be recorded. The inner error is the model's own.
    pub fn behaviour_at(&self, gpu: &Gpu, shapes: &[Dims]) -> Result<Option<Result<Behaviour>>> {
        if self.obstacle.get().is_some() {
            return Ok(None);
        }
        let Some(Trial { run, outputs, failure, .. }) = self.try_out(gpu, shapes)? else { return Ok(None) };
        let Some(outputs) = outputs else { return Ok(failure.map(Err)) };
        let outputs = outputs.into_iter().zip(&self.signature.outputs);
        Ok(Some(Ok(Behaviour {
            outputs: outputs.map(|(tensor, output)| (!output.is_none()).then_some(tensor.layout)).collect(),
            draws_random_numbers: run.plan.steps.iter().any(|step| step.draw().is_some()),
        })))
    }
}
