//! The memory and the graph with which one call at a time replays a plan.

mod graph;
mod guarding;
mod rehearsing;

use std::ops::Range;
use std::sync::Arc;

use index_vec::IndexVec;
use itertools::Itertools;

use self::graph::Replay;
use super::route::{Route, Staged};
use super::{Linked, Runnable, Seeds, Weights};
use crate::device::{Fence, Gpu, Stream, Urgency};
use crate::driver::Event;
use crate::error::{Result, fail};
use crate::kernel;
use crate::ledger::{Delivery, Guard, OpenCall, Run};
use crate::memory::{Block, RealTensor};
use crate::plan::{Access, Address, Base, BufferId, StepId, WeightId};

pub struct Instance {
    graph: Option<Replay>,
    bindings: Bindings,
    guard: Option<Guard>,
    /// If a step checks indices: it is recorded once the last of those has ended.
    checked: Option<Event>,
    writes_state: bool,
    routes: Vec<Route>,
    /// The first step that a call runs. Those before it are constant, unless their weights have become state.
    first_step: StepId,
    has_constants: bool,
    scratch: Block,
    /// A flag to wait on, and then pinned copies of CPU tensors.
    staging: Option<Block>,
    /// The state's epoch when the weights' addresses were taken.
    pub(super) epoch: u64,
    /// After the last call's work.
    pub(super) fence: Fence,
    /// Whether that work reads the staging memory, which the CPU must then leave alone.
    pub(super) staging_is_busy: bool,
    linked: Arc<Linked>,
    weights: Arc<Weights>,
}

/// What the steps' arguments stand for in one instance.
struct Bindings {
    buffers: IndexVec<BufferId, usize>,
    weights: IndexVec<WeightId, usize>,
    seeds: Seeds,
    /// Empty if there is no guard.
    guards: IndexVec<StepId, kernel::Guard>,
}

impl Bindings {
    fn apply_to<'s>(&'s self, linked: &'s Linked, step: StepId) -> Runnable<'s, impl Fn(Address) -> usize> {
        let resolve = |address: Address| match address.base {
            Base::Buffer(buffer) => self.buffers[buffer] + address.offset,
            Base::Weight(weight) => self.weights[weight] + address.offset,
        };
        let guard = self.guards.get(step).copied().unwrap_or_default();
        Runnable { step: &linked.plan.steps[step], code: linked.code_of(step), resolve, seeds: self.seeds, guard }
    }
}

impl Instance {
    pub fn new(gpu: &Gpu, linked: &Arc<Linked>, weights: &Arc<Weights>) -> Result<Self> {
        let plan = &linked.plan;
        let (weight_addresses, epoch) = weights.addresses(gpu, &linked.written_weights)?;
        if !plan.fits(|weight| Some(weight_addresses[weight])) {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model writes a parameter for some shapes only; load it without the optimizer"
            );
        }
        let has_become_state = |weight: WeightId| weights.all[weight].uploaded() != Some(weight_addresses[weight]);
        let first_step =
            StepId::new(if plan.constant_weights().any(has_become_state) { 0 } else { plan.constant_steps });
        let scratch = weights.resources().memory.device.block(gpu, plan.scratch_bytes, None)?;
        let buffers = plan.offsets.iter().map(|offset| scratch.address + offset).collect();
        let mut instance = Self {
            graph: None,
            guard: None,
            checked: None,
            writes_state: linked.written_weights.iter().any(|(&at, &access)| weights.all[at].becomes_state(access)),
            bindings: Bindings { buffers, weights: weight_addresses, seeds: Seeds::default(), guards: IndexVec::new() },
            first_step,
            has_constants: first_step == 0,
            routes: vec![Route::InPlace; plan.arguments.len()],
            scratch,
            staging: None,
            epoch,
            fence: Fence::default(),
            staging_is_busy: false,
            linked: linked.clone(),
            weights: weights.clone(),
        };
        if let Some(program) = &linked.guarded_as {
            instance.set_up_guard(gpu, program)?;
        }
        Ok(instance)
    }

    /// Drops it once its queued work is done.
    pub(super) fn retire(mut self: Box<Self>, urgency: Urgency) {
        let fence = std::mem::take(&mut self.fence);
        self.weights.resources().device.clone().retire(self, fence, urgency);
    }

    /// Does all the allocating that a later call might.
    pub(super) fn prepare(&mut self, gpu: &Gpu, with_graph: bool) -> Result<()> {
        self.staging(gpu)?;
        if with_graph && self.graph.is_none() {
            let stream = gpu.service_stream();
            let mut graph = self.build_graph(gpu)?;
            let queued =
                gpu.upload_graph(&mut graph.executable, stream.raw).and_then(|()| self.make_constants(gpu, stream));
            queued.and(gpu.wait_for_stream(stream.raw))?;
            self.graph = Some(graph);
        }
        Ok(())
    }

    pub(super) fn address_of(&self, buffer: BufferId) -> usize {
        self.bindings.buffers[buffer]
    }

    fn staging(&mut self, gpu: &Gpu) -> Result<usize> {
        if let Some(staging) = &self.staging {
            return Ok(staging.address);
        }
        let staging = self.weights.resources().memory.pinned.block(gpu, self.linked.staging_bytes, None)?;
        Ok(self.staging.insert(staging).address)
    }

    fn queue_steps(&self, gpu: &Gpu, steps: Range<StepId>, stream: Stream) -> Result<()> {
        (steps.start.index()..steps.end.index())
            .map(StepId::new)
            .try_for_each(|step| self.bindings.apply_to(&self.linked, step).queue(gpu, stream))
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
    fn make_constants(&mut self, gpu: &Gpu, stream: Stream) -> Result<()> {
        if !self.has_constants {
            self.queue_steps(gpu, StepId::new(0)..self.first_step, stream)?;
            self.has_constants = true;
        }
        Ok(())
    }

    /// Runs the plan on `tensors`, the inputs and then the outputs, and says whether it did so as a graph.
    pub fn run(
        &mut self,
        gpu: &Gpu,
        tensors: &[RealTensor],
        stream: Stream,
        call: &mut OpenCall,
        wants_graph: impl FnOnce() -> bool,
    ) -> Result<bool> {
        let mut pairs = tensors.iter().zip_eq(&self.linked.plan.arguments);
        assert!(
            pairs.all(|(it, argument)| argument.layout.describes(it.dtype, &it.shape)),
            "the tensors are the plan's"
        );
        let staging = if tensors.iter().any(|tensor| tensor.on_cpu) { self.staging(gpu)? } else { 0 };
        self.bind(gpu, tensors, staging)?;
        if self.graph.is_none() && wants_graph() {
            self.graph = Some(self.build_graph(gpu)?);
        }
        if stream.is_capturing() {
            let queued = self.queue(gpu, tensors, staging, stream);
            let has_state = self.weights.state.is_written();
            return self.close(gpu, call, tensors, stream, has_state, queued).map(|()| false);
        }

        let state = self.weights.state.is_written().then(|| self.weights.state.clone());
        let mut turn = state.as_ref().map(|state| state.take_turn(gpu, stream)).transpose()?;
        let waits_for_all = staging != 0 && self.returns_to_cpu(tensors);
        if waits_for_all {
            call.delivery = Delivery::Returned;
        }
        if let Some(state) = &state {
            call.admit(gpu, &state.soundness, &tensors[self.linked.plan.input_count..], stream)?;
        }
        let queued = self.queue(gpu, tensors, staging, stream);
        // From here on the GPU is at work, so the time is free.
        gpu.note_queued(&self.linked.label, stream);
        let waited = queued.and_then(|()| match &self.checked {
            // SAFETY: the flag is this instance's, and after a failure the fence below keeps it from being reused.
            _ if waits_for_all => unsafe { gpu.synchronize_by_flag(stream, staging) },
            Some(checked) if call.is_awaited() => gpu.wait_for_event(checked),
            _ => Ok(()),
        });
        let outcome = self.close(gpu, call, tensors, stream, state.is_some(), waited);
        if waits_for_all && outcome.is_ok() {
            if let Some(fence) = &mut turn {
                fence.clear();
            }
            self.fence.clear();
            self.staging_is_busy = false;
            for result in self.staged(tensors, staging).filter(|staged| staged.tensor.on_cpu && staged.is_returned) {
                // SAFETY: the shapes were checked above, and the work is done.
                unsafe { result.deliver() };
            }
        } else {
            // Also after a failure, since some of the work may be queued.
            self.staging_is_busy |= staging != 0;
            let fenced = self.fence.place_or_wait(gpu, stream);
            let passed_on = turn.as_mut().map_or(Ok(()), |fence| fence.place_or_wait(gpu, stream));
            outcome.and(fenced).and(passed_on)?;
        }
        Ok(self.graph.is_some())
    }

    fn close(
        &mut self,
        gpu: &Gpu,
        call: &mut OpenCall,
        tensors: &[RealTensor],
        stream: Stream,
        has_state: bool,
        outcome: Result<()>,
    ) -> Result<()> {
        let run = Run {
            stream,
            outputs: &tensors[self.linked.plan.input_count..],
            state: &self.weights.state.soundness,
            has_state,
            writes_state: self.writes_state,
            guard: self.guard.as_mut().filter(|_| self.checked.is_some()),
        };
        call.close(gpu, run, outcome)
    }

    /// Chooses each tensor's route, and patches the addresses that follow from it, and new seeds, into the graph.
    fn bind(&mut self, gpu: &Gpu, tensors: &[RealTensor], staging: usize) -> Result<()> {
        let linked = &*self.linked;
        for (index, (argument, usage)) in linked.plan.arguments.iter().zip(&linked.usages).enumerate() {
            self.routes[index] = linked.route(index, tensors);
            let address = match self.routes[index] {
                Route::InPlace => tensors[index].address,
                Route::Mapped => staging + usage.staging_offset,
                Route::Rearranged | Route::Transferred => self.scratch.address + linked.plan.offsets[argument.buffer],
            };
            if std::mem::replace(&mut self.bindings.buffers[argument.buffer], address) != address
                && let Some(graph) = &mut self.graph
            {
                graph.outdate(&usage.steps);
            }
        }
        if linked.draws_random_numbers() {
            self.bindings.seeds = self.weights.state.take_seeds(linked.seeded.len());
            if let Some(graph) = &mut self.graph {
                graph.outdate(&linked.seeded);
            }
        }
        self.patch_graph(gpu)
    }

    fn returns_to_cpu(&self, tensors: &[RealTensor]) -> bool {
        self.staged(tensors, 0).any(|staged| staged.tensor.on_cpu && staged.is_returned)
    }

    /// Where each of a call's tensors is on our side.
    fn staged<'s>(&'s self, tensors: &'s [RealTensor], staging: usize) -> impl Iterator<Item = Staged<'s>> {
        let Linked { plan, usages, .. } = &*self.linked;
        tensors.iter().enumerate().map(move |(index, tensor)| Staged {
            tensor,
            layout: &plan.arguments[index].layout,
            route: self.routes[index],
            on_gpu: self.bindings.buffers[plan.arguments[index].buffer],
            pinned: staging + usages[index].staging_offset,
            is_input: index < plan.input_count,
            is_returned: index >= plan.input_count || (usages[index].access != Access::Read && tensor.can_change()),
        })
    }

    /// Queues the copies in, the steps and the copies out.
    fn queue(&mut self, gpu: &Gpu, tensors: &[RealTensor], staging: usize, stream: Stream) -> Result<()> {
        if let (Some(guard), Some(_)) = (&mut self.guard, &self.checked) {
            guard.begin(gpu, stream)?;
        }
        self.make_constants(gpu, stream)?;
        for input in self.staged(tensors, staging).filter(|staged| staged.is_input) {
            // SAFETY: `run` checked the shapes, and `bind` chose the addresses.
            unsafe { input.copy_in(gpu, self.weights.resources(), stream) }?;
        }
        match &mut self.graph {
            Some(graph) => gpu.launch_graph(&mut graph.executable, stream.raw)?,
            None => self.queue_without_graph(gpu, stream)?,
        }
        for result in self.staged(tensors, staging).filter(|staged| staged.is_returned) {
            // SAFETY: as above.
            unsafe { result.copy_out(gpu, self.weights.resources(), stream) }?;
        }
        Ok(())
    }
}
