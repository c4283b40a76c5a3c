//! Queues one call of a plan that is bound to an instance.

use std::ops::Range;

use super::Binding;
use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::memory::RealTensor;
use crate::plan::{Access, StepId};
use crate::replay::route::{Route, Staged};
use crate::replay::{Linked, Weights};

impl Binding {
    fn queue_steps(&self, gpu: &Gpu, steps: Range<StepId>, stream: Stream) -> Result<()> {
        (steps.start.index()..steps.end.index())
            .map(StepId::new)
            .try_for_each(|step| self.queue_step(gpu, step, stream))
    }

    fn queue_without_graph(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        let plan = &self.linked.plan;
        let first = self.first_step;
        let Some(checked) = self.checked.as_ref().filter(|_| !stream.is_capturing()) else {
            return self.queue_steps(gpu, first..plan.steps.len_idx(), stream);
        };
        let end_of_checks = plan.last_checks(first).last().map_or(first, |&last| last + 1);
        self.queue_steps(gpu, first..end_of_checks, stream)?;
        gpu.record(checked, stream.raw)?;
        self.queue_steps(gpu, end_of_checks..plan.steps.len_idx(), stream)
    }

    /// A host's graph has them as its first nodes, since nothing runs while it is captured.
    pub fn make_constants(&mut self, gpu: &Gpu, stream: Stream) -> Result<()> {
        if !self.has_constants {
            self.queue_steps(gpu, StepId::new(0)..self.first_step, stream)?;
            self.has_constants = true;
        }
        Ok(())
    }

    /// Chooses each tensor's route, and patches the addresses that follow from it, and new seeds, into the graph.
    pub fn route(
        &mut self,
        gpu: &Gpu,
        tensors: &[RealTensor],
        [scratch, staging]: [usize; 2],
        weights: &Weights,
    ) -> Result<()> {
        let linked = &*self.linked;
        for (index, (argument, usage)) in linked.plan.arguments.iter().zip(&linked.usages).enumerate() {
            self.routes[index] = linked.route(index, tensors);
            let address = match self.routes[index] {
                Route::InPlace => tensors[index].address,
                Route::Mapped => staging + usage.staging_offset,
                Route::Rearranged | Route::Transferred => scratch + linked.plan.offsets[argument.buffer],
            };
            if std::mem::replace(&mut self.arguments.buffers[argument.buffer], address) != address
                && let Some(graph) = &mut self.graph
            {
                graph.outdate(&usage.steps);
            }
        }
        if linked.draws_random_numbers() {
            self.arguments.seeds = weights.state.take_seeds(linked.seeded.len());
            if let Some(graph) = &mut self.graph {
                graph.outdate(&linked.seeded);
            }
        }
        self.patch_graph(gpu)
    }

    pub fn returns_to_cpu(&self, tensors: &[RealTensor]) -> bool {
        self.staged(tensors, 0).any(|staged| staged.tensor.on_cpu && staged.is_returned)
    }

    /// Where each of a call's tensors is on our side.
    pub fn staged<'s>(&'s self, tensors: &'s [RealTensor], staging: usize) -> impl Iterator<Item = Staged<'s>> {
        let Linked { plan, usages, .. } = &*self.linked;
        tensors.iter().enumerate().map(move |(index, tensor)| Staged {
            tensor,
            layout: &plan.arguments[index].layout,
            route: self.routes[index],
            on_gpu: self.arguments.buffers[plan.arguments[index].buffer],
            pinned: staging + usages[index].staging_offset,
            is_input: index < plan.input_count,
            is_returned: index >= plan.input_count || (usages[index].access != Access::Read && tensor.can_change()),
        })
    }

    /// Queues the copies in, the steps and the copies out.
    pub fn queue(
        &mut self,
        gpu: &Gpu,
        tensors: &[RealTensor],
        staging: usize,
        stream: Stream,
        weights: &Weights,
    ) -> Result<()> {
        self.make_constants(gpu, stream)?;
        for input in self.staged(tensors, staging).filter(|staged| staged.is_input) {
            // SAFETY: `run` checked the shapes, and `route` chose the addresses.
            unsafe { input.copy_in(gpu, weights.resources(), stream) }?;
        }
        match &mut self.graph {
            Some(graph) => gpu.launch_graph(&mut graph.executable, stream.raw)?,
            None => self.queue_without_graph(gpu, stream)?,
        }
        for result in self.staged(tensors, staging).filter(|staged| staged.is_returned) {
            // SAFETY: as above.
            unsafe { result.copy_out(gpu, weights.resources(), stream) }?;
        }
        Ok(())
    }
}
