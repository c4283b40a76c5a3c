//! The two halves of a load. Between them, the methods of a model settle which buffers they share.

use std::sync::Arc;

use super::{Family, Program};
use crate::aoti::{self, Compiled, Options, Origin};
use crate::device::Gpu;
use crate::error::Result;
use crate::logging::Phases;
use crate::ops::Resources;
use crate::replay::{Limits, Weights};

/// A method that has its code and its weights, and no state yet.
pub struct Loaded {
    pub(super) compiled: Compiled,
    pub(super) weights: Weights,
    joins_others: bool,
}

impl Loaded {
    pub fn new(gpu: &Gpu, resources: &Arc<Resources>, origin: &Origin, options: &Options) -> Result<Self> {
        gpu.reap();
        let name = origin.name(options.method);
        let _range = crate::nvtx::range("load", &name);
        let mut whole = Phases::of(&name);
        let loaded = aoti::load(gpu, resources, &name, origin, options);
        let (compiled, weights) = loaded.map_err(|error| error.about(format_args!("program {name}")))?;
        whole.end("the whole load");
        Ok(Self { compiled, weights, joins_others: options.share_with.is_some() })
    }

    /// For the load of another method of the same model.
    pub fn to_share(&self) -> (&Compiled, &Weights) {
        (&self.compiled, &self.weights)
    }

    pub fn into_program(self, gpu: &Gpu, replay: bool, limits: Limits, family: Arc<Family>) -> Result<Program> {
        let label = self.compiled.label.clone();
        self.assemble(gpu, replay, limits, family).map_err(|error| error.about(label))
    }

    fn assemble(self, gpu: &Gpu, replay: bool, limits: Limits, family: Arc<Family>) -> Result<Program> {
        let Self { compiled, weights, joins_others } = self;
        let merges = replay && !compiled.settings.skipped_passes.contains(&"merge");
        if merges && !joins_others && !compiled.has_siblings {
            weights.join(gpu, &compiled.weights_to_join)?;
        }
        let others_took_no_turns = joins_others && !weights.state.is_written();
        let program = Program::assemble(gpu, Arc::new(compiled), weights, limits, replay, family, Arc::default())?;
        // Their queued calls may read what this method will write, and left no fence for it.
        if others_took_no_turns && program.weights.state.is_written() {
            gpu.drain()?;
        }
        Ok(program)
    }
}
