//! The two halves of a load. Between them, the methods of a model settle which buffers they share.

use std::sync::Arc;

use super::provenance::Checksums;
use super::{Model, Program, Record};
use crate::aoti::{self, Compiled, Options, Origin};
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::logging::Phases;
use crate::ops::Resources;
use crate::plan::Optimization;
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

    /// The programs of the `new` methods of `model`, which share weights and state with those that are `running`.
    pub fn into_programs(
        gpu: &Gpu,
        model: &Arc<Model>,
        running: &[Arc<Program>],
        new: Vec<Self>,
        (replay, limits): (bool, Limits),
    ) -> Result<Vec<Program>> {
        let checksums = running.first().map(|it| it.checksums.clone()).unwrap_or_default();
        let finish = |method: Self| {
            if let Some(first) = running.first() {
                method.check_beside(first)?;
            }
            let label = method.compiled.label.clone();
            let program = method.assemble(gpu, replay, limits, checksums.clone(), Record::new(model));
            program.map_err(|error| error.about(label))
        };
        new.into_iter().map(finish).collect()
    }

    fn check_beside(&self, running: &Program) -> Result<()> {
        if running.is_updated {
            let reason = "the model's weights were updated, and the delegate has the old ones";
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "{reason}; add every delegate before an update");
        }
        if !Arc::ptr_eq(&running.weights.state, &self.weights.state) {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model got another state while the delegate loaded; add it again");
        }
        Ok(())
    }

    fn assemble(
        self,
        gpu: &Gpu,
        replay: bool,
        limits: Limits,
        checksums: Arc<Checksums>,
        record: Arc<Record>,
    ) -> Result<Program> {
        let Self { compiled, weights, joins_others } = self;
        let merges = replay && !compiled.settings.skipped_passes.contains(&Optimization::Merge);
        if merges && !joins_others && !compiled.has_siblings {
            weights.join(gpu, &compiled.weights_to_join)?;
        }
        let others_took_no_turns = joins_others && !weights.state.is_written();
        let program = Program::assemble(gpu, Arc::new(compiled), weights, limits, replay, checksums, record)?;
        // Their queued calls may read what this method will write, and left no fence for it.
        if others_took_no_turns && program.weights.state.is_written() {
            gpu.drain()?;
        }
        Ok(program)
    }
}
