//! One call of a program, on tensors that Rust or C describes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::paths::with_paths;
use super::{Buffer, Event, Program, Stream, Tensor, TensorView};
use crate::device;
use crate::error::{Advice, Error, Result, fail, named_errors};
use crate::ledger::{self, Delivery, OpenCall};
use crate::memory::{Claim, RealTensor};
use crate::plan::Layout;
use crate::program::{self, Call, OutputSource, Profile};
use crate::runtime::Runtime;
use crate::signature::Signature;

/// A caller's description of a tensor.
pub(crate) trait Descriptor {
    /// For an output.
    fn asks_for_allocation(&self) -> bool;

    /// Whether its memory is promised to the stream, if it is pinned and the call is submitted.
    fn outlives_call(&self) -> bool;

    /// Errors are predicates.
    fn read(&self) -> Result<(RealTensor<'_>, Claim)>;
}

/// Gives the address for the output of that index, which must last until the call has ended.
type Allocator<'a> = &'a dyn Fn(usize, &Layout) -> usize;

/// Who is told when a submitted call has ended, and where its outputs go.
pub(crate) struct Completion<'c> {
    pub event: Option<&'c Event>,
    pub callback: Option<Box<dyn FnOnce(Result<()>) + Send>>,
    /// For the outputs that would otherwise come from the pool.
    pub allocator: Option<Allocator<'c>>,
}

/// How a call is made.
pub(crate) enum Manner<'m> {
    Plain,
    Profiled(&'m mut Profile),
    /// Without waiting for its outputs on the host.
    Submitted(Completion<'m>),
}

/// Up to this many tensors, a call allocates nothing.
type Tensors<'a> = SmallVec<[RealTensor<'a>; 32]>;

#[named_errors]
impl Program {
    /// Queues the model on `stream`, and returns outputs that it allocates there. One is `None` where the model returns
    /// Python's. Inputs on the host are read during the call, and one that the model changes in place is changed.
    ///
    /// A bad index is this call's own error, so it waits until its last check of one has run. A refused call changes
    /// nothing, and one that fails while it runs has every bit of its outputs set. Calls of a program with state run one at a
    /// time, in order across streams.
    pub fn run(&self, inputs: &[TensorView], stream: &Stream) -> Result<Vec<Option<Tensor>>> {
        let count = self.with(|_, program| Ok(program.signature().outputs.len()))?;
        let mut results = Vec::from_iter((0..count).map(|_| None));
        let outputs = Vec::from_iter((0..count).map(|_| TensorView::discard()));
        self.run_views(inputs, &outputs, stream, Manner::Plain, |index, tensor| results[index] = Some(tensor))
            .map(|()| results)
    }

    /// As [`Program::run`], into outputs that have the results' types and shapes. Those on the host are complete when it
    /// returns. Once warm, it allocates nothing.
    pub fn run_into(&self, inputs: &[TensorView], outputs: &[TensorView], stream: &Stream) -> Result<()> {
        // They can be freed only after the call.
        let mut discarded = Vec::new();
        self.run_views(inputs, outputs, stream, Manner::Plain, |_, tensor| discarded.push(tensor))
    }

    /// As [`Program::run_into`], with each step timed. It waits, takes far longer than a call, and is refused for a program
    /// that cannot be recorded.
    pub fn profile(&self, inputs: &[TensorView], outputs: &[TensorView], stream: &Stream) -> Result<Profile> {
        let (mut profile, mut discarded) = (Profile::default(), Vec::new());
        self.run_views(inputs, outputs, stream, Manner::Profiled(&mut profile), |_, tensor| discarded.push(tensor))
            .map(|()| profile)
    }

    pub(super) fn run_views(
        &self,
        inputs: &[TensorView],
        outputs: &[TensorView],
        stream: &Stream,
        manner: Manner,
        mut take: impl FnMut(usize, Tensor),
    ) -> Result<()> {
        let adopt = |_: &Runtime, index, made: &RealTensor| {
            let buffer = Buffer { stream: stream.clone(), address: made.address, bytes: made.range.len() };
            take(index, Tensor { buffer, dtype: made.dtype, shape: made.shape.to_vec() });
        };
        let execute = || self.execute([inputs.len(), outputs.len()], || Ok([inputs, outputs]), stream, manner, adopt);
        let streams = inputs.iter().filter_map(TensorView::stream).chain(outputs.iter().filter_map(TensorView::stream));
        stream.in_order_with(streams, execute)
    }

    /// `given` is asked for the inputs and the outputs once their `counts` are known to be right. `adopt` is given each
    /// output that was allocated, with its index.
    pub(crate) fn execute<'t, D: Descriptor + 't>(
        &self,
        [input_count, output_count]: [usize; 2],
        given: impl FnOnce() -> Result<[&'t [D]; 2]>,
        stream: &Stream,
        manner: Manner,
        mut adopt: impl FnMut(&Runtime, usize, &RealTensor),
    ) -> Result<()> {
        let (profile, completion) = match manner {
            Manner::Plain => (None, None),
            Manner::Profiled(profile) => (Some(profile), None),
            Manner::Submitted(completion) => (None, Some(completion)),
        };
        // With neither an event nor a callback, only the call itself can give its verdict.
        let is_told_later = completion.as_ref().is_some_and(|it| it.event.is_some() || it.callback.is_some());
        let delivery = if is_told_later { Delivery::Submitted } else { Delivery::Returned };
        let run = |runtime: &Runtime, gpu: &device::Gpu, program: &program::Program, open: OpenCall| {
            let (mut tensors, mut wanted, signature) = (Tensors::new(), Vec::new(), program.signature());
            Signature::check_count("inputs", input_count, signature.inputs.len())?;
            Signature::check_count("outputs", output_count, signature.outputs.len())?;
            gather(runtime, gpu, given()?, completion.is_some(), &mut tensors, &mut wanted)?;
            let stream = stream.on(gpu)?;
            let mut event = None;
            if let Some(completion) = &completion {
                stream.refuse_capture("a submitted call", Advice::CallDirectly)?;
                event = completion.event.map(|it| runtime.handles.get::<ledger::Event>(it.handle)).transpose()?;
            }
            let ask = completion
                .as_ref()
                .and_then(|it| it.allocator)
                .map(|allocator| move |index, layout: &Layout| ask_caller(runtime, gpu, allocator, index, layout));
            let source = ask.as_ref().map_or(OutputSource::Pool, |ask| OutputSource::Caller(ask));
            let mut call = Call { tensors: &mut tensors, input_count, wanted: &wanted, source, stream, open, profile };
            program.execute(gpu, &mut call)?;
            if let Some(completion) = completion {
                let announced = announce(runtime, gpu, &call, event, completion.callback);
                announced.inspect_err(|error| program.disown(gpu, &call, error))?;
            }
            for &place in call.pooled().iter().filter(|&place| !signature.outputs[place - input_count].is_none()) {
                adopt(runtime, place - input_count, &call.tensors[place]);
            }
            Ok(())
        };
        self.gpu.with(|runtime, gpu| {
            let program = runtime.handles.get::<program::Program>(self.handle);
            let outcome = program.and_then(|program| {
                let counters = &program.record.counters;
                runtime
                    .ledger
                    .with_call(&runtime.resources, counters, delivery, |open| run(runtime, gpu, &program, open))
                    .map_err(|error| with_paths(error, program.interface()))
            });
            gpu.reap_if_due();
            outcome
        })
    }
}

fn ask_caller(
    runtime: &Runtime,
    gpu: &device::Gpu,
    allocator: Allocator,
    index: usize,
    layout: &Layout,
) -> Result<RealTensor<'static>> {
    let mut address = 0;
    gpu.in_operator_scope(|| {
        address = allocator(index, layout);
        Ok(())
    })?;
    if address == 0 && !layout.is_empty() {
        fail!(DEVBOUND_ERROR_OUT_OF_MEMORY, "the allocator gave no memory for output {index}, which is {layout}");
    }
    // SAFETY: it is used only once it has been checked, as a caller's own tensor is.
    let tensor = unsafe { RealTensor::with_layout(address, layout, false) };
    let checked = runtime.memory().check_program_argument(gpu, &tensor, Claim::Device(gpu.ordinal()));
    checked.map(|_| tensor).map_err(|error| error.of(format_args!("output {index}")))
}

/// The callback is queued last, so that it is called only if all went well until then.
fn announce(
    runtime: &Runtime,
    gpu: &device::Gpu,
    call: &Call,
    event: Option<Arc<ledger::Event>>,
    callback: Option<Box<dyn FnOnce(Result<()>) + Send>>,
) -> Result<()> {
    let log = &call.open.log;
    if let Some(event) = event {
        event.record(gpu, call.stream, log.clone(), callback.is_some())?;
    }
    callback.map_or(Ok(()), |callback| runtime.ledger.call_back(gpu, call.stream, log.clone(), callback))
}

/// Adds the checked inputs and outputs to `tensors`, and the places of those to allocate to `wanted`.
fn gather<'t>(
    runtime: &Runtime,
    gpu: &device::Gpu,
    [inputs, outputs]: [&'t [impl Descriptor]; 2],
    is_submitted: bool,
    tensors: &mut Tensors<'t>,
    wanted: &mut Vec<usize>,
) -> Result<()> {
    for (role, given) in [("input", inputs), ("output", outputs)] {
        for (index, given) in given.iter().enumerate() {
            if tensors.len() >= inputs.len() && given.asks_for_allocation() {
                wanted.push(tensors.len());
                tensors.push(RealTensor::ABSENT);
                continue;
            }
            let name = |error: Error| error.of(format_args!("{role} {index}"));
            let (tensor, claim) = given.read().map_err(name)?;
            let is_pinned = runtime.memory().check_program_argument(gpu, &tensor, claim).map_err(name)?;
            if !(is_submitted && tensor.on_cpu) {
                tensors.push(tensor);
            } else if is_pinned && given.outlives_call() || tensor.range.is_empty() {
                // SAFETY: the caller of a submitted call keeps its pinned memory until that has ended.
                tensors.push(unsafe { tensor.left_to_the_stream() });
            } else if tensors.len() < inputs.len() {
                tensors.push(tensor);
            } else {
                fail!(
                    DEVBOUND_ERROR_INVALID_POINTER,
                    advice = Advice::UsePinnedMemory,
                    "output {index} is not pinned, so the stream cannot fill it"
                );
            }
        }
    }
    Ok(())
}
