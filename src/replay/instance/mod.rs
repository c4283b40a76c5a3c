//! The memory in which one call at a time replays a plan.

mod binding;
mod graph;
mod guarding;
mod parking;
mod piece;
mod queueing;
mod rehearsing;
mod shortcuts;

use std::sync::Arc;

use itertools::Itertools;

use self::binding::Binding;
use self::parking::Parking;
use super::{Linked, Pace, Weights};
use crate::device::{Fence, Gpu, Stream, Urgency};
use crate::error::Result;
use crate::ledger::{Delivery, Guard, OpenCall, Run};
use crate::memory::{Block, RealTensor};
use crate::plan::BufferId;

const HAS_PLAN: &str = "an instance that is used has a plan";

pub struct Instance {
    /// `None` after a failure to make it.
    binding: Option<Binding>,
    parked: Parking,
    guard: Option<Guard>,
    scratch: Block,
    scratch_bytes: usize,
    /// A flag to wait on, and then pinned copies of CPU tensors.
    staging: Option<Block>,
    /// The state's epoch when the weights' addresses were taken.
    pub(super) epoch: u64,
    /// After the last call's work.
    pub(super) fence: Fence,
    /// Whether that work reads the staging memory, which the CPU must then leave alone.
    pub(super) staging_is_busy: bool,
    weights: Arc<Weights>,
}

impl Instance {
    pub fn new(gpu: &Gpu, linked: &Arc<Linked>, weights: &Arc<Weights>) -> Result<Self> {
        Self::with_room(gpu, linked, weights, linked.plan.scratch_bytes)
    }

    pub(super) fn with_room(
        gpu: &Gpu,
        linked: &Arc<Linked>,
        weights: &Arc<Weights>,
        scratch_bytes: usize,
    ) -> Result<Self> {
        let mut instance = Self {
            binding: None,
            parked: Parking::default(),
            guard: None,
            scratch: weights.resources().memory.device.block(gpu, scratch_bytes, None)?,
            scratch_bytes,
            staging: None,
            epoch: 0,
            fence: Fence::default(),
            staging_is_busy: false,
            weights: weights.clone(),
        };
        instance.bind_to(gpu, linked, 1).map(|()| instance)
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn binding(&self) -> &Binding {
        self.binding.as_ref().expect(HAS_PLAN)
    }

    /// Drops it once its queued work is done.
    pub(super) fn retire(mut self: Box<Self>, urgency: Urgency) {
        let fence = std::mem::take(&mut self.fence);
        self.weights.resources().device.clone().retire(self, fence, urgency);
    }

    /// Does all the allocating that a later call might.
    pub(super) fn prepare(&mut self, gpu: &Gpu, with_graph: bool) -> Result<()> {
        self.staging(gpu)?;
        let binding = self.binding.as_mut().expect(HAS_PLAN);
        if with_graph && binding.graph.is_none() {
            let stream = gpu.service_stream();
            let mut graph = binding.build_graph(gpu)?;
            let queued =
                gpu.upload_graph(&mut graph.executable, stream.raw).and_then(|()| binding.make_constants(gpu, stream));
            queued.and(gpu.wait_for_stream(stream.raw))?;
            binding.graph = Some(graph);
        }
        Ok(())
    }

    /// Gives the plan what it needs for that pace, unless it can go faster already.
    pub(super) fn invest(&mut self, gpu: &Gpu, pace: Pace) -> Result<()> {
        let binding = self.binding.as_mut().expect(HAS_PLAN);
        match pace {
            // A fault is to name its kernel.
            _ if binding.graph.is_some() || gpu.device.debug => {}
            Pace::Graph => {
                binding.graph = Some(binding.build_graph(gpu)?);
                binding.shortcuts = Default::default();
            }
            Pace::Shortcuts if binding.shortcuts.is_empty() => binding.shortcuts = binding.find_shortcuts(gpu)?,
            Pace::Shortcuts | Pace::StepByStep => {}
        }
        Ok(())
    }

    pub(super) fn address_of(&self, buffer: BufferId) -> usize {
        self.binding().arguments.buffers[buffer]
    }

    /// No queued work may use it.
    fn staging(&mut self, gpu: &Gpu) -> Result<usize> {
        let (needed, had) = (self.binding().linked.staging_bytes, self.staging.as_ref().map_or(0, |it| it.bytes));
        if let Some(staging) = self.staging.as_ref().filter(|_| had >= needed) {
            return Ok(staging.address);
        }
        let staging = self.weights.resources().memory.pinned.block(gpu, needed.max(had + had / 2), None)?;
        Ok(self.staging.insert(staging).address)
    }

    /// Runs the plan on `tensors`, the inputs and then the outputs, and says whether it did so as a graph.
    pub fn run(
        &mut self,
        gpu: &Gpu,
        tensors: &[RealTensor],
        stream: Stream,
        call: &mut OpenCall,
        pace: Pace,
    ) -> Result<bool> {
        let mut pairs = tensors.iter().zip_eq(&self.binding().linked.plan.arguments);
        assert!(
            pairs.all(|(it, argument)| argument.layout.describes(it.dtype, &it.shape)),
            "the tensors are the plan's"
        );
        let staging = if tensors.iter().any(|tensor| tensor.on_cpu) { self.staging(gpu)? } else { 0 };
        let binding = self.binding.as_mut().expect(HAS_PLAN);
        binding.route(gpu, tensors, [self.scratch.address, staging], &self.weights)?;
        self.invest(gpu, pace)?;
        if stream.is_capturing() {
            let queued = self.queue(gpu, tensors, staging, stream);
            let has_state = self.weights.state.is_written();
            return self.close(gpu, call, tensors, stream, has_state, queued).map(|()| false);
        }

        let state = self.weights.state.is_written().then(|| self.weights.state.clone());
        let mut turn = state.as_ref().map(|state| state.take_turn(gpu, stream)).transpose()?;
        let waits_for_all = staging != 0 && self.binding().returns_to_cpu(tensors);
        if waits_for_all {
            call.delivery = Delivery::Returned;
        }
        if let Some(state) = &state {
            call.admit(gpu, &state.soundness, &tensors[self.binding().linked.plan.input_count..], stream)?;
        }
        let queued = self.queue(gpu, tensors, staging, stream);
        // From here on the GPU is at work, so the time is free.
        gpu.note_queued(&self.binding().linked.label, stream);
        let waited = queued.and_then(|()| match &self.binding().checked {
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
            for result in
                self.binding().staged(tensors, staging).filter(|staged| staged.tensor.on_cpu && staged.is_returned)
            {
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
        Ok(self.binding().graph.is_some())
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
        let binding = self.binding.as_ref().expect(HAS_PLAN);
        let run = Run {
            stream,
            outputs: &tensors[binding.linked.plan.input_count..],
            state: &self.weights.state.soundness,
            has_state,
            writes_state: binding.writes_state,
            guard: self.guard.as_mut().filter(|_| binding.checked.is_some()),
        };
        call.close(gpu, run, outcome)
    }

    fn queue(&mut self, gpu: &Gpu, tensors: &[RealTensor], staging: usize, stream: Stream) -> Result<()> {
        let binding = self.binding.as_mut().expect(HAS_PLAN);
        if let (Some(guard), Some(_)) = (&mut self.guard, &binding.checked) {
            guard.begin(gpu, stream)?;
        }
        binding.queue(gpu, tensors, staging, stream, &self.weights)
    }
}
