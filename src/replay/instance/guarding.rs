//! Gives an instance its guard, and each guarded step its argument.

use std::sync::Arc;

use super::Instance;
use crate::device::failures::Heir;
use crate::device::{Gpu, Label};
use crate::error::Result;
use crate::kernel;
use crate::plan::Step;
use crate::replay::{Guard, StateUse, Ticket};

impl Instance {
    /// Constant steps that can fail run here, where their failure is known at once and is no single call's.
    pub(super) fn set_up_guard(&mut self, gpu: &Gpu, program: &Label) -> Result<()> {
        let (linked, weights, stream) = (self.linked.clone(), self.weights.clone(), gpu.service_stream());
        let (once, each_call) = linked.plan.steps.split_at(self.first_step);
        let writes = linked.written_weights.iter().any(|&(weight, access)| weights.all[weight].becomes_state(access));
        let state_use = if writes { StateUse::Writes } else { StateUse::Reads };
        let blocks = each_call.iter().filter_map(Step::guarded).map(|launch| launch.geometry.blocks()).sum();
        let enlist = |guard: &mut Guard, steps: &[Step], counts| {
            Vec::from_iter(steps.iter().map(|it| it.guarded().map(|it| guard.enlist(it, counts)).unwrap_or_default()))
        };
        self.patches.guards = vec![kernel::Guard::default(); once.len()];
        if once.iter().any(|step| step.guarded().is_some()) {
            let mut guard = Guard::new(gpu, (&weights.state, StateUse::None), program.clone(), 0, stream)?;
            let ticket = Ticket { tally: &Arc::default(), number: 0, heir: Heir::Caller, admitted: None };
            let queued = guard.begin(gpu, &ticket, stream).and_then(|()| {
                self.patches.guards = enlist(&mut guard, once, false);
                self.make_constants(gpu, stream)
            });
            queued.and(gpu.wait_for_stream(stream.raw))?;
            ticket
                .verdict(gpu, Some(&guard))
                .map_err(|error| error.about("with these weights, no call can succeed"))?;
        }
        let mut guard = Guard::new(gpu, (&weights.state, state_use), program.clone(), blocks, stream)?;
        self.patches.guards.extend(enlist(&mut guard, each_call, true));
        self.guard = Some(guard);
        gpu.wait_for_stream(stream.raw)
    }
}
