//! From a recorded run of the library to a plan that is ready to replay.

use std::sync::Arc;
use std::time::Instant;

use super::compiled::{Compiled, Trial, buffer_of};
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::kernel::Kernel;
use crate::ops::{Haste, Tensor};
use crate::plan::{Argument, Dims, Optimization};
use crate::replay::{Destination, Front, Linked, Recorder, Weights, Workshop};

/// What a plan was made of.
enum Source<'s> {
    Shapes(Vec<Dims>),
    Piece(&'s Recorder),
}

struct Replanner<'c> {
    compiled: &'c Compiled,
    source: Source<'c>,
}

impl Front for Replanner<'_> {
    fn image_of(&self, kernel: &Arc<Kernel>) -> Option<Vec<u8>> {
        self.compiled.container.lock().kernels.image_of(kernel).map(Vec::from)
    }

    fn plan_again(&self, destination: &Destination) -> Result<Linked> {
        let changed = || error!(DEVBOUND_ERROR_MODEL, "the model does not repeat its run on the same shapes");
        match &self.source {
            Source::Shapes(shapes) => self.compiled.record_for(destination, shapes, Haste::None)?.ok_or_else(changed),
            &Source::Piece(recorded) => Linked::new(destination, recorded.clone()),
        }
    }
}

impl Compiled {
    /// The plan for inputs of these shapes, or `None` if the program cannot be replayed whole. With a `workshop`, its products of a few
    /// rows are fused.
    pub fn record(
        &self,
        gpu: &Gpu,
        weights: &Weights,
        shapes: &[Dims],
        workshop: Option<&Workshop>,
    ) -> Result<Option<Linked>> {
        let mut skipped_passes = self.settings.skipped_passes.clone();
        skipped_passes.extend(
            Optimization::EMITTING.into_iter().filter(|&pass| workshop.is_some() && pass != Optimization::Fuse),
        );
        let destination = Destination { workshop, skipped_passes: &skipped_passes, ..self.destination(gpu, weights) };
        self.record_for(&destination, shapes, self.haste())
    }

    fn record_for(&self, destination: &Destination, shapes: &[Dims], haste: Haste) -> Result<Option<Linked>> {
        let kept = self.only_trial.lock().take();
        let trial = if kept.is_some() { kept } else { self.try_recording(destination.gpu, shapes, haste)? };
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

    /// The plan for a piece of a call.
    pub fn link(&self, gpu: &Gpu, weights: &Weights, piece: Recorder) -> Result<Linked> {
        Linked::new(&self.destination(gpu, weights), piece)
    }

    /// `piece` is what the plan was made of, unless it is that of a whole call.
    pub fn tune(&self, gpu: &Gpu, weights: &Weights, linked: &Linked, piece: Option<&Recorder>) -> Result<Linked> {
        linked.tuned(&self.destination(gpu, weights), &self.front(linked, piece))
    }

    /// Compiles the forms of the plan's kernels that start early. Plans for all other sizes can use them too.
    pub fn compile_early_forms(&self, gpu: &Gpu, weights: &Weights, linked: &Linked, deadline: Instant) -> Result<()> {
        linked.compile_early_forms(&self.destination(gpu, weights), &self.front(linked, None), Some(deadline))
    }

    fn front<'c>(&'c self, linked: &Linked, piece: Option<&'c Recorder>) -> Replanner<'c> {
        Replanner { compiled: self, source: piece.map_or_else(|| Source::Shapes(linked.input_shapes()), Source::Piece) }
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
