//! From a recorded run of the library to a plan that is ready to replay.

use std::sync::Arc;

use super::compiled::{Compiled, Trial, buffer_of};
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::kernel::Kernel;
use crate::ops::Tensor;
use crate::plan::{Argument, Dims};
use crate::replay::{Destination, Front, Linked, Weights};

struct AtShapes<'c> {
    compiled: &'c Compiled,
    shapes: Vec<Dims>,
}

impl Front for AtShapes<'_> {
    fn image_of(&self, kernel: &Arc<Kernel>) -> Option<Vec<u8>> {
        self.compiled.container.lock().kernels.image_of(kernel).map(Vec::from)
    }

    fn plan_again(&self, destination: &Destination) -> Result<Linked> {
        let changed = || error!(DEVBOUND_ERROR_MODEL, "the model does not repeat its run on the same shapes");
        self.compiled.record_for(destination, &self.shapes, true)?.ok_or_else(changed)
    }
}

impl Compiled {
    /// The plan for inputs of these shapes, or `None` if the program cannot be replayed. Unless it `may_compile`, it has
    /// no kernel that a library must first compile.
    pub fn record(&self, gpu: &Gpu, weights: &Weights, shapes: &[Dims], may_compile: bool) -> Result<Option<Linked>> {
        self.record_for(&self.destination(gpu, weights), shapes, may_compile)
    }

    fn record_for(&self, destination: &Destination, shapes: &[Dims], may_compile: bool) -> Result<Option<Linked>> {
        let kept = self.only_trial.lock().take();
        let trial = if kept.is_some() { kept } else { self.try_recording(destination.gpu, shapes, may_compile)? };
        let Some(Trial { mut run, inputs, outputs: Some(outputs), .. }) = trial else {
            return trial.and_then(|trial| trial.failure).map_or(Ok(None), Err);
        };
        let argument = |tensor: &Tensor| Argument {
            buffer: buffer_of(tensor).expect("arguments fill their buffers"),
            layout: tensor.layout.clone(),
        };
        run.plan.arguments = inputs.iter().chain(&outputs).map(argument).collect();
        run.plan.input_count = inputs.len();
        Linked::new(destination, run).map(Some)
    }

    pub fn tune(&self, gpu: &Gpu, weights: &Weights, linked: &Linked) -> Result<Linked> {
        let shapes = linked.plan.inputs().iter().map(|input| input.layout.shape.clone()).collect();
        linked.tuned(&self.destination(gpu, weights), &AtShapes { compiled: self, shapes })
    }

    fn destination<'t, 'd>(&'t self, gpu: &'t Gpu<'d>, weights: &'t Weights) -> Destination<'t, 'd> {
        Destination {
            gpu,
            resources: &self.resources,
            weights,
            settings: &self.settings,
            program: &self.name,
            skipped_passes: &self.settings.skipped_passes,
            has_siblings: self.has_siblings,
            is_fixed: self.signature.is_fixed(),
            workshop: None,
        }
    }
}
