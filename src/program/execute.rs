//! One call of a program: its checks, and the choice between a replay, a host's capture and a direct run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::direct::Direct;
use super::{Profile, Program};
use crate::device::failures::Heir;
use crate::device::{Gpu, Stream};
use crate::error::{Error, Result, error, fail};
use crate::memory::RealTensor;
use crate::plan::{Access, GRANULE, Layout};
use crate::replay::{Entry, Ticket, cannot_keep_change, refuse_lost_change};
use crate::sync::Mutex;

pub struct Call<'c, 't> {
    /// As many inputs and then outputs as the program has, each checked against the memory that it is in.
    pub tensors: &'c mut [RealTensor<'t>],
    pub input_count: usize,
    /// The places in `tensors` of the outputs that are ours to allocate. Until then they are empty.
    pub wanted: &'c [usize],
    pub source: OutputSource<'c, 't>,
    pub stream: Stream,
    pub ticket: Ticket<'c>,
    /// If it is there, the call is timed step by step.
    pub profile: Option<&'c mut Profile>,
}

/// Where the outputs that are `wanted` get their memory.
#[derive(Clone, Copy)]
pub enum OutputSource<'c, 't> {
    Pool,
    /// It is given an output's index, and returns a tensor that has been checked.
    Caller(&'c dyn Fn(usize, &Layout) -> Result<RealTensor<'t>>),
    CallerHasGiven,
}

impl<'c, 't> Call<'c, 't> {
    /// The places of the outputs that are allocated from the pool.
    #[inline]
    pub fn pooled(&self) -> &'c [usize] {
        if let OutputSource::Pool = self.source { self.wanted } else { &[] }
    }

    #[inline]
    fn given_outputs(&self) -> impl Iterator<Item = (usize, &RealTensor<'t>)> {
        let outputs = self.tensors[self.input_count..].iter().enumerate();
        let missing = if let OutputSource::CallerHasGiven = self.source { &[] } else { self.wanted };
        outputs.filter(|(index, _)| !missing.contains(&(self.input_count + index)))
    }

    #[inline]
    fn check_outputs_are_distinct(&self) -> Result<()> {
        let is_dense = |tensor: &RealTensor| tensor.range.len() == tensor.layout().elements() * tensor.dtype.size();
        for (index, output) in self.given_outputs() {
            if output.is_read_only {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "output {index} is read-only; pass a mutable slice");
            }
            if output.may_repeat() {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "output {index} has strides that put two elements in one place");
            }
            // Outputs with gaps may interleave, as the columns of one matrix do.
            let collides = |other: &RealTensor| {
                output.overlaps(other) && (output.address == other.address || is_dense(output) && is_dense(other))
            };
            if let Some((other, _)) = self.given_outputs().find(|&(other, tensor)| other < index && collides(tensor)) {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "outputs {other} and {index} overlap");
            }
        }
        Ok(())
    }
}

fn refuse_capture(reason: &str) -> Error {
    error!(DEVBOUND_ERROR_CAPTURE, "this program cannot be part of the stream's capture, because {reason}")
}

impl Program {
    /// Counts a call, whether it gets as far as `execute` or not.
    #[inline]
    pub fn counting(&self, heir: Heir, call: impl FnOnce(Ticket) -> Result<()>) -> Result<()> {
        let tally = &self.record.tally;
        let ticket = Ticket { tally, number: tally.calls.fetch_add(1, Relaxed) + 1, heir, admitted: None };
        call(ticket).inspect_err(|_| _ = tally.failures.fetch_add(1, Relaxed))
    }

    #[inline]
    pub fn execute(&self, gpu: &Gpu, call: &mut Call) -> Result<()> {
        let _range = crate::nvtx::range("execute", &self.compiled.name);
        self.check_and_run(gpu, call).inspect_err(|_| self.free_outputs(gpu, call))
    }

    /// Those that were allocated for a call that has failed.
    #[cold]
    pub fn free_outputs(&self, gpu: &Gpu, call: &Call) {
        let memory = &self.compiled.resources.memory;
        for &index in call.pooled() {
            _ = memory.free(gpu, &memory.device, call.tensors[index].address, Some(call.stream));
        }
    }

    #[inline]
    fn check_and_run(&self, gpu: &Gpu, call: &mut Call) -> Result<()> {
        let stream = call.stream;
        let inputs = call.tensors[..call.input_count].iter();
        // Only inputs that the signature admits ever get a plan, so finding one is the check.
        let entry = match self.cache.find(inputs.clone().map(|input| (input.dtype, &*input.shape))) {
            None => self.entry(gpu, &inputs.map(RealTensor::layout).collect::<Vec<_>>())?,
            found => found,
        };
        self.signature().check_given_orders(&call.tensors[..call.input_count])?;
        call.check_outputs_are_distinct()?;
        let stages = call.tensors.iter().any(|tensor| tensor.on_host);
        if stages {
            stream.refuse_capture("a call with host tensors", "pass device tensors")?;
        }
        if let Heir::Caller = call.ticket.heir {
            stream.refuse_capture(
                "a call that awaits its index checks",
                "capture a program that was loaded without DEVBOUND_LOAD_AWAIT_INDEX_CHECKS",
            )?;
        }
        let Some(entry) = entry else {
            if call.profile.is_some() {
                return Err(self.lacks_plan());
            }
            return self.run_unplanned(gpu, call);
        };
        entry.linked.check_changed_inputs(&call.tensors[..call.input_count])?;
        self.accept_outputs(gpu, call, entry.linked.outputs())?;

        if call.profile.is_some() {
            return self.run_profiled(gpu, call, entry.newest());
        }
        if stream.is_capturing() {
            return self.run_captured(gpu, call, &entry);
        }
        if !self.replay {
            return self.run_directly(gpu, call, false);
        }
        let wants_graph = || entry.has_had(self.calls_before_graph()) && !gpu.device.debug;
        if entry.lease(gpu, stream, stages)?.run(gpu, call.tensors, stream, &mut call.ticket, wants_graph)? {
            self.record.replays.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// A graph costs several direct runs to build, which only a shape that keeps coming back repays.
    #[inline]
    fn calls_before_graph(&self) -> u64 {
        match self.cache.evictions.load(Relaxed) {
            0 if self.signature().is_fixed() => 0,
            0 => 1,
            _ => 8,
        }
    }

    /// Checks the caller's outputs against the results, and allocates the others.
    #[inline]
    fn accept_outputs<'l>(
        &self,
        gpu: &Gpu,
        call: &mut Call,
        results: impl Iterator<Item = &'l Layout> + Clone,
    ) -> Result<()> {
        for (place, result) in (call.input_count..).zip(results.clone()) {
            let given = &call.tensors[place];
            let index = place - call.input_count;
            if (!result.describes(given.dtype, &given.shape) || self.signature().outputs[index].is_none())
                && !call.wanted.contains(&place)
            {
                let given = given.layout();
                if self.signature().outputs[index].is_none() {
                    fail!(
                        DEVBOUND_ERROR_TENSOR_MISMATCH,
                        "output {index} is {given}, but the result is None; pass a zeroed descriptor"
                    );
                }
                fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "output {index} is {given}, but the result is {result}");
            }
        }
        if call.wanted.is_empty() { Ok(()) } else { self.allocate_outputs(gpu, call, results) }
    }

    #[inline(never)]
    fn allocate_outputs<'l>(
        &self,
        gpu: &Gpu,
        call: &mut Call,
        results: impl Iterator<Item = &'l Layout>,
    ) -> Result<()> {
        let wanted = (call.input_count..).zip(results).filter(|(place, _)| call.wanted.contains(place));
        // A direct run with a plan comes here twice.
        match call.source {
            OutputSource::Pool => {}
            OutputSource::CallerHasGiven => return Ok(()),
            OutputSource::Caller(ask) => {
                for (place, result) in wanted {
                    let index = place - call.input_count;
                    call.tensors[place] = if self.signature().outputs[index].is_none() {
                        // SAFETY: such a result is empty.
                        unsafe { RealTensor::with_layout(0, result, false) }
                    } else {
                        ask(index, result)?
                    };
                }
                call.source = OutputSource::CallerHasGiven;
                return call.check_outputs_are_distinct();
            }
        }
        for (place, result) in wanted {
            let address = match call.tensors[place].address {
                0 if !result.is_empty() => self.compiled.resources.memory.device.allocate(
                    gpu,
                    result.span_bytes(),
                    GRANULE,
                    Some(call.stream),
                )?,
                address => address,
            };
            // SAFETY: the block was made for this result, and the caller frees it in stream order.
            call.tensors[place] = unsafe { RealTensor::with_layout(address, result, false) };
        }
        Ok(())
    }

    /// The host's graph gets the kernels one by one, on scratch memory that lives as long as it does.
    #[inline(never)]
    fn run_captured(&self, gpu: &Gpu, call: &mut Call, entry: &Entry) -> Result<()> {
        if entry.linked.draws_random_numbers() {
            return Err(refuse_capture("it draws random numbers, which the host's graph would repeat"));
        }
        let used = call.tensors.iter().filter(|tensor| !tensor.range.is_empty()).map(|tensor| tensor.address);
        self.compiled.resources.memory.hold_if_captured(gpu, call.stream, used)?;
        if self.compiled.has_siblings {
            self.weights.settle_buffers(gpu)?;
        }
        let instance = Arc::new(Mutex::new(entry.new_instance(gpu)?));
        gpu.keep_for(call.stream, instance.clone())?;
        instance.lock().run(gpu, call.tensors, call.stream, &mut call.ticket, || false).map(drop)
    }

    #[inline(never)]
    fn run_unplanned(&self, gpu: &Gpu, call: &mut Call) -> Result<()> {
        if call.stream.is_capturing() {
            return Err(refuse_capture(&self.why_not_replayed().unwrap_or_default().to_string_lossy()));
        }
        let mut outputs_are_right = true;
        for (index, output) in call.given_outputs() {
            match &self.signature().outputs[index].spec {
                Some(spec) if !spec.admits(&output.layout()) => {
                    fail!(
                        DEVBOUND_ERROR_TENSOR_MISMATCH,
                        "output {index} is {}, but the result is {spec}",
                        output.layout()
                    )
                }
                spec => outputs_are_right &= spec.as_ref().is_some_and(|spec| spec.is_fixed()),
            }
        }
        // Only the run shows whether it changes an input that shares memory.
        let inputs = &call.tensors[..call.input_count];
        let may_lose_a_change = (0..inputs.len()).any(|index| cannot_keep_change(inputs, index));
        self.run_directly(gpu, call, !outputs_are_right || may_lose_a_change)
    }

    #[inline(never)]
    fn run_directly(&self, gpu: &Gpu, call: &mut Call, may_be_refused: bool) -> Result<()> {
        let (state, stream) = (&self.weights.state, call.stream);
        let mut turn = state.take_turn(gpu, stream)?;
        let (had_state, waits) = (state.is_written(), call.tensors[call.input_count..].iter().any(|it| it.on_host));
        if waits {
            call.ticket.heir = Heir::Caller;
        }
        if had_state {
            call.ticket.admit(gpu, state, stream)?;
        }
        let mut direct = Direct::new(gpu, self, stream, call.ticket.clone(), may_be_refused)?;
        let outcome = self.stage_run_deliver(gpu, call, &mut direct).inspect_err(|_| direct.undo());
        let mut lent = direct.finish();
        gpu.note_queued(&self.compiled.label, stream);
        // Also after a failure, since some of the work may be queued.
        let passed_on = if state.is_written() { turn.place_or_wait(gpu, stream) } else { Ok(()) };
        let mut outcome = outcome.and(passed_on).and(self.direct_runs.fence(gpu, lent.as_mut(), stream));
        let guard = lent.as_ref().map(|lent| &lent.guard);
        // The guard did not know of a state that this very run has brought to light.
        if guard.is_some() && !had_state && state.is_written() {
            let verdict = gpu.synchronize(stream, None).and_then(|()| call.ticket.verdict(gpu, guard));
            outcome = outcome.and(verdict.inspect_err(|error| state.soundness.now().spoil_now(error)));
        }
        drop(turn);
        let may_fail = guard.is_some() || call.ticket.admitted.is_some();
        if waits || may_fail && matches!(call.ticket.heir, Heir::Caller) {
            outcome = outcome.and_then(|()| gpu.synchronize(stream, None).and(call.ticket.verdict(gpu, guard)));
        }
        lent.into_iter().for_each(|lent| self.direct_runs.take_back(lent));
        outcome
    }

    fn stage_run_deliver(&self, gpu: &Gpu, call: &mut Call, direct: &mut Direct) -> Result<()> {
        let given = &call.tensors[..call.input_count];
        let mut staged = Vec::with_capacity(given.len());
        for (index, (input, tensor)) in self.signature().inputs.iter().zip(given).enumerate() {
            staged.push(direct.stage(input, tensor, cannot_keep_change(given, index))?);
        }
        let inputs: Vec<_> = staged.iter().map(|staged| staged.tensor.clone()).collect();
        let results = self.compiled.run(gpu, direct, &inputs)?;

        let accesses: Vec<Access> = staged.iter().map(|staged| direct.access_to_copy(staged)).collect();
        (0..given.len())
            .filter(|&index| accesses[index] == Access::Write)
            .try_for_each(|index| refuse_lost_change(given, index))?;
        let mut given_away = Vec::new();
        for &place in call.pooled() {
            let (output, result) = (&mut call.tensors[place], &results[place - call.input_count]);
            if let Some(address) = (output.address == 0).then(|| direct.give_away(result)).flatten() {
                // SAFETY: the block holds this result, and the caller frees it in stream order.
                *output = unsafe { RealTensor::with_layout(address, &result.layout, false) };
                given_away.push(place);
            }
        }
        self.accept_outputs(gpu, call, results.iter().map(|result| &result.layout))?;
        for (index, (to, from)) in call.tensors.iter().zip(inputs.iter().chain(&results)).enumerate() {
            let changed_input = |&access: &Access| access != Access::Read && to.can_change();
            if accesses.get(index).map_or(!given_away.contains(&index), changed_input) {
                direct.deliver(to, from)?;
            }
        }
        Ok(())
    }
}
