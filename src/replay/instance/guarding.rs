//! Gives an instance its guard, and each guarded step its argument.

use index_vec::index_vec;

use super::Instance;
use crate::device::{Gpu, Label};
use crate::error::Result;
use crate::ledger::{Guard, Soundness};
use crate::plan::Step;

impl Instance {
    /// Constant steps that can fail run here, where their failure is known at once and is no single call's.
    pub(super) fn set_up_guard(&mut self, gpu: &Gpu, program: &Label) -> Result<()> {
        let linked = self.linked.clone();
        let stream = gpu.service_stream();
        let (once, each_call) = linked.plan.steps.split_at(self.first_step);
        let argument =
            |guard: &Guard, step: &Step| step.guarded().map(|it| guard.argument(it, true)).unwrap_or_default();
        self.bindings.guards = index_vec![Default::default(); once.len()];
        if once.iter().any(|step| step.guarded().is_some()) {
            // They read no state, so a spoiled one must not stop them.
            let no_state = Soundness::default();
            let guard = Guard::new(gpu, self.weights.resources(), &no_state, program.clone(), stream)?;
            self.bindings.guards = once.iter().map(|step| argument(&guard, step)).collect();
            self.make_constants(gpu, stream).and(gpu.wait_for_stream(stream.raw))?;
            guard.verdict(0).map_err(|error| error.about("with these weights, no call can succeed"))?;
        }
        let guard = Guard::new(gpu, self.weights.resources(), &self.weights.state.soundness, program.clone(), stream)?;
        gpu.wait_for_stream(stream.raw)?;
        self.bindings.guards.extend(each_call.iter().map(|step| argument(&guard, step)));
        self.checked = each_call.iter().any(Step::checks_indices).then(|| gpu.create_event()).transpose()?;
        self.guard = Some(guard);
        Ok(())
    }
}
