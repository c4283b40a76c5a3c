//! One call of a program: its checks, and the choice between a replay, a host's capture and a direct run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Profile, Program};
use crate::device::{Gpu, Stream};
use crate::error::{Advice, Error, Result, error, fail};
use crate::ledger::{Delivery, OpenCall};
use crate::memory::RealTensor;
use crate::ops::CapturedFailure;
use crate::plan::{GRANULE, Layout};
use crate::replay::{Entry, Pace};
use crate::sync::Mutex;

pub struct Call<'c, 't> {
    /// As many inputs and then outputs as the program has, each checked against the memory that it is in.
    pub tensors: &'c mut [RealTensor<'t>],
    pub input_count: usize,
    /// The places in `tensors` of the outputs that are ours to allocate. Until then they are empty.
    pub wanted: &'c [usize],
    pub source: OutputSource<'c, 't>,
    pub stream: Stream,
    pub open: OpenCall<'c>,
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
    pub fn pooled(&self) -> &'c [usize] {
        if let OutputSource::Pool = self.source { self.wanted } else { &[] }
    }

    pub(super) fn given_outputs(&self) -> impl Iterator<Item = (usize, &RealTensor<'t>)> {
        let outputs = self.tensors[self.input_count..].iter().enumerate();
        let missing = if let OutputSource::CallerHasGiven = self.source { &[] } else { self.wanted };
        outputs.filter(|(index, _)| !missing.contains(&(self.input_count + index)))
    }

    fn check_outputs_are_distinct(&self) -> Result<()> {
        for (index, output) in self.given_outputs() {
            if output.is_read_only {
                fail!(
                    DEVBOUND_ERROR_INVALID_ARGUMENT,
                    advice = Advice::PassWritableOutput,
                    "output {index} is read-only"
                );
            }
            if output.may_repeat() {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "output {index} has strides that put two elements in one place");
            }
            let collides = |other: &RealTensor| output.shares_bytes_with(other);
            if let Some((other, _)) = self.given_outputs().find(|&(other, tensor)| other < index && collides(tensor)) {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "outputs {other} and {index} overlap");
            }
        }
        Ok(())
    }
}

pub(super) fn refuse_capture(reason: &str) -> Error {
    error!(DEVBOUND_ERROR_CAPTURE, "this program cannot be part of the stream's capture, because {reason}")
}

impl Program {
    pub fn execute(&self, gpu: &Gpu, call: &mut Call) -> Result<()> {
        let _range = crate::nvtx::range("execute", &self.compiled.name);
        self.check_and_run(gpu, call).inspect_err(|_| self.free_outputs(gpu, call))
    }

    /// For a call that was queued, but whose caller is told that it has failed.
    pub fn disown(&self, gpu: &Gpu, call: &Call, error: &Error) {
        self.free_outputs(gpu, call);
        if self.weights.state.is_written() {
            self.weights.state.soundness.spoil(error);
        }
    }

    /// Those that were allocated for a call that has failed.
    fn free_outputs(&self, gpu: &Gpu, call: &Call) {
        let memory = &self.compiled.resources.memory;
        for &index in call.pooled() {
            _ = memory.free(gpu, &memory.device, call.tensors[index].address, Some(call.stream));
        }
    }

    fn check_and_run(&self, gpu: &Gpu, call: &mut Call) -> Result<()> {
        let stream = call.stream;
        let inputs = call.tensors[..call.input_count].iter();
        // Only inputs that the signature admits ever get a plan, so finding one is the check.
        let entry = match self.cache.find(inputs.clone().map(|input| (input.dtype, &*input.shape))) {
            None => self
                .entry(gpu, &inputs.map(RealTensor::layout).collect::<Vec<_>>())?
                .inspect(|_| _ = self.record.planned.fetch_add(1, Relaxed)),
            found => found,
        };
        self.signature().check_given_orders(&call.tensors[..call.input_count])?;
        call.check_outputs_are_distinct()?;
        let stages = call.tensors.iter().any(|tensor| tensor.on_cpu);
        if stages {
            stream.refuse_capture("a call with CPU tensors", "pass device tensors")?;
        }
        // Kernels without guards must not run on what a failed call has left, so they wait to learn if there was one.
        if !self.compiled.settings.is_guarded() {
            call.open.delivery = Delivery::Returned;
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
        let is_fixed = self.signature().is_fixed();
        let pace = if is_fixed { Pace::Graph } else { self.cache.pace(&entry, call.open.number) };
        let is_replayed = entry.lease(gpu, stream, stages)?.run(gpu, call.tensors, stream, &mut call.open, pace)?;
        if is_replayed { &self.record.replays } else { &self.record.launched }.fetch_add(1, Relaxed);
        if !is_fixed && entry.promised() == 0 {
            self.catch_up(gpu, &entry);
        }
        Ok(())
    }

    /// Checks the caller's outputs against the results, and allocates the others.
    pub(super) fn accept_outputs<'l>(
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
    fn run_captured(&self, gpu: &Gpu, call: &mut Call, entry: &Entry) -> Result<()> {
        call.open.delivery = match self.compiled.settings.captured_failure {
            CapturedFailure::Fatal => Delivery::Fatal,
            CapturedFailure::Kept => Delivery::Asked,
            CapturedFailure::Refused => {
                return Err(refuse_capture("it awaits its index checks").advising(Advice::AllowCaptures));
            }
        };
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
        instance.lock().run(gpu, call.tensors, call.stream, &mut call.open, Pace::StepByStep).map(drop)
    }
}
