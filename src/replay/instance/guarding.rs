//! Gives an instance its guard, and each guarded step its argument.

use index_vec::index_vec;

use super::{Binding, Instance};
use crate::device::Gpu;
use crate::error::Result;
use crate::ledger::{Guard, Soundness};
use crate::plan::Step;

impl Instance {
    /// Constant steps that can fail run here, where their failure is known at once and is no single call's.
    pub(super) fn set_up_guard(&mut self, gpu: &Gpu, binding: &mut Binding) -> Result<()> {
        let linked = binding.linked.clone();
        let Some(program) = &linked.guarded_as else { return Ok(()) };
        let (stream, resources) = (gpu.service_stream(), self.weights.resources());
        let (once, each_call) = linked.plan.steps.split_at(binding.first_step);
        let argument =
            |guard: &Guard, step: &Step| step.guarded().map(|it| guard.argument(it, true)).unwrap_or_default();
        if once.iter().any(|step| step.guarded().is_some()) {
            // They read no state, so a spoiled one must not stop them.
            let no_state = Soundness::default();
            let guard = Guard::new(gpu, resources, &no_state, program.clone(), stream)?;
            binding.arguments.guards = once.iter().map(|step| argument(&guard, step)).collect();
            let made = self.fence.order(gpu, stream).and_then(|()| binding.make_constants(gpu, stream));
            made.and(gpu.wait_for_stream(stream.raw))?;
            guard.verdict(0).map_err(|error| error.about("with these weights, no call can succeed"))?;
        }
        // They may run again, and cannot fail then.
        binding.arguments.guards = index_vec![Default::default(); once.len()];
        // It gets the guard of the call that it is a piece of.
        if linked.piece.is_some() {
            return Ok(());
        }
        let guard = match &mut self.guard {
            Some(guard) => guard,
            none => {
                let guard = Guard::new(gpu, resources, &self.weights.state.soundness, program.clone(), stream)?;
                gpu.wait_for_stream(stream.raw).map(|()| none.insert(guard))?
            }
        };
        binding.arguments.guards.extend(each_call.iter().map(|step| argument(guard, step)));
        binding.checked = each_call.iter().any(Step::checks_indices).then(|| gpu.create_event()).transpose()?;
        Ok(())
    }
}
