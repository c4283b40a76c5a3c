//! Has the background thread compile what a program's calls could not wait for, and takes that up once it is ready.

use super::Program;
use crate::device::Gpu;
use crate::error::Result;
use crate::logging::log_line;
use crate::replay::{Entry, When};
use crate::sync::in_background;

/// A library's kernel takes 50 ms of a CPU to compile, and serves one shape.
const CALLS_OF_A_SHAPE: u64 = 32;
/// Our forms of the model's kernels serve all shapes.
const CALLS_OF_THE_PROGRAM: u64 = 64;

impl Program {
    /// After a call of a plan that is not prepared. Its work is queued, so a failure here is not the call's.
    pub(super) fn catch_up(&self, gpu: &Gpu, entry: &Entry, number: u64, is_replayed: bool) {
        let has_put_off = !entry.linked.put_off.is_empty() && !entry.is_improved();
        let outcome = if has_put_off && entry.demand.calls().is_multiple_of(CALLS_OF_A_SHAPE) {
            self.compile_or_improve(gpu, entry)
        } else if !is_replayed && !gpu.device.debug && number.is_multiple_of(CALLS_OF_THE_PROGRAM) {
            self.compiled.compile_early_forms(gpu, &self.weights, &entry.linked, When::InBackground)
        } else {
            Ok(())
        };
        if let Err(error) = outcome {
            log_line!(Info, "program {} keeps a slower plan: {error}", self.compiled.name);
        }
    }

    #[cold]
    fn compile_or_improve(&self, gpu: &Gpu, entry: &Entry) -> Result<()> {
        let (resources, problems) = (&self.compiled.resources, &entry.linked.put_off);
        if problems.iter().all(|problem| problem.is_compiled(&resources.choices)) {
            let better = self.compiled.record(gpu, &self.weights, &entry.linked.input_shapes(), None)?;
            better.into_iter().for_each(|linked| entry.improve(linked));
            return Ok(());
        }
        in_background(|| {
            let (resources, problems) = (resources.clone(), problems.clone());
            move || {
                let Ok(gpu) = resources.device.enter() else { return };
                problems.iter().for_each(|problem| _ = problem.compile(&gpu, &resources.choices));
            }
        });
        Ok(())
    }
}
