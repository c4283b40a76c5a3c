//! Gives an instance its guard, and each guarded step its argument.

use std::sync::Arc;

use super::Instance;
use crate::device::failures::Heir;
use crate::device::{Gpu, Label};
use crate::error::Result;
use crate::kernel;
use crate::plan::Step;
use crate::replay::{Counting, Guard, StateUse, Ticket};

impl Instance {
    /// Constant steps that can fail run here, where their failure is known at once and is no single call's.
    pub(super) fn set_up_guard(&mut self, gpu: &Gpu, program: &Label) -> Result<()> {
        let (linked, weights, stream) = (self.linked.clone(), self.weights.clone(), gpu.service_stream());
        let (once, each_call) = linked.plan.steps.split_at(self.first_step);
        let writes = linked.written_weights.iter().any(|&(weight, access)| weights.all[weight].becomes_state(access));
        let state_use = if writes { StateUse::Writes } else { StateUse::Reads };
        let counted_before = linked.plan.earlier_guarded_steps(self.first_step);
        let counting = each_call.iter().zip(&counted_before).filter(|(_, earlier)| earlier.is_none());
        let blocks = counting.filter_map(|(step, _)| step.guarded()).map(|launch| launch.geometry.blocks()).sum();
        self.patches.guards = vec![kernel::Guard::default(); once.len()];
        if once.iter().any(|step| step.guarded().is_some()) {
            let mut guard = Guard::new(gpu, (&weights.state, StateUse::None), program.clone(), 0, stream)?;
            let ticket = Ticket { tally: &Arc::default(), number: 0, heir: Heir::Caller, admitted: None };
            let queued = guard.begin(gpu, &ticket, stream).and_then(|()| {
                let mut enlist = |step: &Step| step.guarded().map(|launch| guard.enlist(launch, Counting::None));
                self.patches.guards = once.iter().map(|step| enlist(step).unwrap_or_default()).collect();
                self.make_constants(gpu, stream)
            });
            queued.and(gpu.wait_for_stream(stream.raw))?;
            ticket
                .verdict(gpu, Some(&guard))
                .map_err(|error| error.about("with these weights, no call can succeed"))?;
        }
        let mut guard = Guard::new(gpu, (&weights.state, state_use), program.clone(), blocks, stream)?;
        for (step, earlier) in each_call.iter().zip(counted_before) {
            let counting = earlier.map_or(Counting::Own, |earlier| Counting::After(self.patches.guards[earlier]));
            self.patches.guards.push(step.guarded().map(|launch| guard.enlist(launch, counting)).unwrap_or_default());
        }
        (self.guard, self.can_fail) = (Some(guard), each_call.iter().any(Step::checks_indices));
        gpu.wait_for_stream(stream.raw)
    }
}
