//! Runs a plan that is only a piece of a call. Whoever makes that call sees to its state and its verdict.

use super::{Binding, HAS_PLAN, Instance};
use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::ledger::Guard;
use crate::memory::RealTensor;
use crate::plan::StepId;
use crate::replay::Pace;

impl Binding {
    fn use_guard(&mut self, guard: &Guard) {
        let steps = &self.linked.plan.steps;
        self.arguments.guards.resize(steps.len(), Default::default());
        for step in (self.first_step.index()..steps.len()).map(StepId::new) {
            let argument = steps[step].guarded().map(|launch| guard.argument(launch, true)).unwrap_or_default();
            let old = std::mem::replace(&mut self.arguments.guards[step], argument);
            if let Some(graph) =
                self.graph.as_mut().filter(|_| bytemuck::bytes_of(&old) != bytemuck::bytes_of(&argument))
            {
                graph.outdate(&[step]);
            }
        }
    }
}

impl Instance {
    /// `tensors` are the plan's arguments, on the GPU. Says whether it ran as a graph.
    pub fn run_piece(
        &mut self,
        gpu: &Gpu,
        tensors: &[RealTensor],
        stream: Stream,
        guard: Option<&Guard>,
        pace: Pace,
    ) -> Result<bool> {
        let binding = self.binding.as_mut().expect(HAS_PLAN);
        guard.into_iter().for_each(|guard| binding.use_guard(guard));
        binding.route(gpu, tensors, [self.scratch.address, 0], &self.weights)?;
        self.invest(gpu, pace)?;
        let queued = self.queue(gpu, tensors, 0, stream);
        gpu.note_queued(&self.binding().linked.label, stream);
        // Also after a failure, since some of the work may be queued.
        queued.and(self.fence.place_or_wait(gpu, stream)).map(|()| self.binding().graph.is_some())
    }
}
