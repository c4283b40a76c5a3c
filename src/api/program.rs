//! A loaded model: its life, and what can be asked of it.

use std::collections::BTreeMap;
use std::fmt;

use super::paths::with_paths;
use super::{Gpu, Owner, State, Stream, Takes, Weights};
use crate::aoti::Interface;
use crate::device;
use crate::error::{Error, Result, fail, named_errors};
use crate::format::DType;
use crate::plan::{Graphviz, Layout, Plan};
use crate::program::{self, ProgramInfo};
use crate::signature::{Change, Input, Output, Signature, SizeRanges, Spec};

/// One method of a compiled model on one GPU, with its weights and its state. Threads may call it at once.
///
/// Dropping it does not wait: its memory is released when queued work is done with it.
#[derive(Debug)]
pub struct Program {
    pub(crate) gpu: Gpu,
    pub(crate) handle: u64,
}

/// An input or an output of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// As the compiled code has it. [`Program::interface`] has what the model's author called it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The least of each size.
    pub min_shape: Vec<i64>,
    /// The most, which is the same where the size is fixed. `i64::MAX` means no bound.
    pub max_shape: Vec<i64>,
    /// Whether calls change this input in place. For an output it is [`Change::Never`].
    pub change: Change,
}

/// What is known of an output before a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OutputInfo {
    /// For dynamic shapes its ranges are a guide; [`Program::output_shapes`] is exact.
    Tensor(TensorInfo),
    /// It is Python's `None`.
    None,
    /// Only running the model tells.
    Unknown,
}

/// An output of one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputShape {
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes.
    pub shape: Vec<i64>,
}

/// The steps that a call replays, which `Display` gives as text. The form is for people, and may change.
#[derive(derive_more::Display)]
pub struct PlanListing(Plan);

impl PlanListing {
    /// The same in Graphviz's DOT language.
    pub fn graphviz(&self) -> impl fmt::Display {
        Graphviz(&self.0)
    }

    /// What each of its generated kernels computes, as far as devbound has read them.
    pub fn kernels(&self) -> String {
        let kernels = self.0.steps.iter().filter_map(|step| Some(&step.generated()?.kernel));
        BTreeMap::from_iter(kernels.map(|kernel| (&kernel.name, kernel))).values().map(ToString::to_string).collect()
    }
}

impl TensorInfo {
    fn of(Spec { name, dtype, min, max }: &Spec, change: Change) -> Self {
        Self {
            name: name.to_string_lossy().into(),
            dtype: *dtype,
            min_shape: min.to_vec(),
            max_shape: max.to_vec(),
            change,
        }
    }
}

fn layouts_of(signature: &Signature, shapes: &[&[i64]]) -> Result<Vec<Layout>> {
    Signature::check_count("inputs", shapes.len(), signature.inputs.len())?;
    let layout = |(index, (input, shape)): (usize, (&Input, &&[i64]))| {
        Layout::new(input.spec.dtype, shape, None).map_err(|error| error.of(format_args!("input {index}")))
    };
    signature.inputs.iter().zip(shapes).enumerate().map(layout).collect()
}

#[named_errors]
impl Program {
    /// The GPU that it is on.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// What it takes.
    pub fn inputs(&self) -> Result<Vec<TensorInfo>> {
        let describe = |input: &Input| TensorInfo::of(&input.spec, input.change);
        self.with(|_, program| Ok(program.signature().inputs.iter().map(describe).collect()))
    }

    /// What it gives.
    pub fn outputs(&self) -> Result<Vec<OutputInfo>> {
        let describe = |output: &Output| match &output.spec {
            _ if output.is_none() => OutputInfo::None,
            Some(spec) => OutputInfo::Tensor(TensorInfo::of(spec, Change::Never)),
            None => OutputInfo::Unknown,
        };
        self.with(|_, program| Ok(program.signature().outputs.iter().map(describe).collect()))
    }

    /// Its memory and its counters. It does not wait for the GPU, and also answers after a fatal fault.
    pub fn info(&self) -> Result<ProgramInfo> {
        self.with_counters(|program| program.info())
    }

    /// The paths of its inputs and outputs, and the exporter's metadata.
    pub fn interface(&self) -> Result<Interface> {
        self.with(|_, program| Ok(program.interface().clone()))
    }

    /// `None` if calls are replayed as a CUDA graph.
    pub fn why_not_replayed(&self) -> Result<Option<String>> {
        self.with(|_, program| Ok(program.why_not_replayed().map(|reason| reason.to_string_lossy().into())))
    }

    /// `None` if a bad index fails only its call. Otherwise it ends the GPU's context, for this reason.
    pub fn why_unguarded(&self) -> Result<Option<String>> {
        self.with(|_, program| Ok(program.why_unguarded().map(|reason| reason.to_string_lossy().into())))
    }

    /// How many of its generated kernels are proved at each call's sizes, and why any is not.
    pub fn kernel_proofs(&self) -> Result<crate::KernelProofs> {
        self.with(|_, program| Ok(program.kernel_proofs()))
    }

    /// For a program loaded with [`check_captured_calls`](crate::LoadOptions::check_captured_calls): the next failed launch
    /// of a graph that has captured one of its calls, and that call's number, from 1. Each is given once. With none left, a
    /// state that is known to be spoiled is an error. It does not wait.
    pub fn take_failure(&self) -> Result<Option<(u64, Error)>> {
        self.gpu.with(|runtime, gpu| {
            runtime.handles.get::<program::Program>(self.handle)?.take_failure(gpu, &runtime.ledger)
        })
    }

    /// Lets `read` see counters that include the failures of all the calls that have ended.
    pub(crate) fn with_counters<T>(&self, read: impl FnOnce(&program::Program) -> T) -> Result<T> {
        self.gpu.look(|runtime| {
            // After a reset of the context, the calls that were running have left nothing to read.
            if let Ok(gpu) = runtime.resources.device.enter() {
                runtime.ledger.catch_up(&gpu);
            }
            runtime.handles.get::<program::Program>(self.handle).map(|program| read(&program))
        })
    }

    /// Completes the shapes of a call's inputs. A size of -1, or every size of a shape that is `None`, is chosen: as the
    /// given sizes demand, or else as its least, from 2.
    pub fn input_shapes(&self, given: &[Option<&[i64]>]) -> Result<Vec<Vec<i64>>> {
        self.with(|_, program| {
            Signature::check_count("inputs", given.len(), program.signature().inputs.len())?;
            let ranked = given.iter().map(|shape| shape.map(|shape| (shape.len() as i64, shape)));
            Ok(program.signature().complete_given(ranked)?.iter().map(|shape| shape.to_vec()).collect())
        })
    }

    /// The type and shape of each output for such inputs, or `None` for Python's. It launches nothing, and is refused
    /// where only running the model tells.
    pub fn output_shapes(&self, inputs: &[&[i64]]) -> Result<Vec<Option<OutputShape>>> {
        let layouts =
            self.with(|gpu, program| program.output_layouts(gpu, &layouts_of(program.signature(), inputs)?))?;
        Ok(layouts
            .into_iter()
            .map(|layout| layout.map(|layout| OutputShape { dtype: layout.dtype, shape: layout.shape.to_vec() }))
            .collect())
    }

    /// The plan for inputs of these shapes. It launches nothing, and is refused for a program that cannot be recorded.
    pub fn plan(&self, inputs: &[&[i64]]) -> Result<PlanListing> {
        self.with(|gpu, program| program.plan(gpu, &layouts_of(program.signature(), inputs)?).map(PlanListing))
    }

    /// Allocates now all that `concurrency` calls at once will need for inputs of these shapes. That memory is never
    /// evicted or trimmed, and further calls at once wait their turn. It is only for programs that replay.
    ///
    /// It also tunes the plan, which takes seconds the first time on a machine, and touches no state.
    pub fn prepare(&self, inputs: &[&[i64]], concurrency: usize) -> Result<()> {
        self.prepare_for(|signature| layouts_of(signature, inputs), concurrency)
    }

    /// Gets ready for `concurrency` calls at once whose shapes keep changing, in at most 10 seconds. `ranges` is like
    /// `"input0[0] = 1..8; input0[1] = 16..384 by 8"`. A size that it leaves out goes up to the file's bound or 512.
    pub fn prepare_range(&self, ranges: &str, concurrency: usize) -> Result<()> {
        self.preparing(concurrency, |gpu, program| program.prepare_range(gpu, &SizeRanges::parse(ranges)?, concurrency))
    }

    /// Another program over the same weights, with its state as it was at load. A [`Model`](super::Model) with several
    /// methods is cloned only as a whole.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { gpu: self.gpu.clone(), handle: self.owner().copy(None)? })
    }

    /// As [`Program::try_clone`], with a copy of the present state and seed. That is queued on `stream`, in order with
    /// the calls of both programs on any stream.
    pub fn fork(&self, stream: &Stream) -> Result<Self> {
        Ok(Self { gpu: self.gpu.clone(), handle: self.owner().copy(Some(stream))? })
    }

    /// To save and restore its state, with that of methods which share it.
    pub fn state(&self) -> State<'_> {
        State(self.owner())
    }

    /// To list and change its weights, with those of methods which share its state.
    pub fn weights(&self) -> Weights<'_> {
        Weights(self.owner())
    }

    /// Makes later calls run `replacement`, with its weights and its state, while other threads go on calling. Each
    /// call runs one or the other. The replacement is first prepared as this program was, and the counters go on.
    ///
    /// It must take all inputs that this one takes and give the same kind of outputs. A method is replaced only with its
    /// [`Model`](super::Model).
    pub fn replace(&self, replacement: Self) -> Result<()> {
        self.owner().replace(&replacement.owner())
    }

    /// Puts the state, with that of methods which share it, back as it was at load. It is ordered with the calls before
    /// and after it on any stream.
    pub fn reset(&self, stream: &Stream) -> Result<()> {
        self.owner().reset(stream)
    }

    /// Makes the random numbers of later calls repeatable, here and in methods that share the state. They are not the
    /// ones that PyTorch draws from the same seed.
    pub fn seed(&self, seed: u64) -> Result<()> {
        self.with(|_, program| {
            program.seed(seed);
            Ok(())
        })
    }
}

impl Program {
    pub(crate) fn with<T>(&self, work: impl FnOnce(&device::Gpu, &program::Program) -> Result<T>) -> Result<T> {
        self.gpu.with(|runtime, gpu| {
            let program = runtime.handles.get::<program::Program>(self.handle)?;
            work(gpu, &program).map_err(|error| with_paths(error, program.interface()))
        })
    }

    pub(crate) fn owner(&self) -> Owner<'_> {
        Owner { gpu: &self.gpu, handle: self.handle, takes: Takes::Program }
    }

    pub(crate) fn prepare_for(
        &self,
        inputs: impl FnOnce(&Signature) -> Result<Vec<Layout>>,
        concurrency: usize,
    ) -> Result<()> {
        self.preparing(concurrency, |gpu, program| program.prepare(gpu, &inputs(program.signature())?, concurrency))
    }

    fn preparing(
        &self,
        concurrency: usize,
        prepare: impl FnOnce(&device::Gpu, &program::Program) -> Result<()>,
    ) -> Result<()> {
        const MOST: usize = 1024;
        if !(1..=MOST).contains(&concurrency) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "concurrency is {concurrency}, but must be 1 to {MOST}");
        }
        self.owner().while_steady(|runtime, gpu| {
            let program = runtime.handles.get::<program::Program>(self.handle)?;
            prepare(gpu, &program).map_err(|error| with_paths(error, program.interface()))
        })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if self.gpu.is_owned() {
            _ = self.owner().destroy();
        }
    }
}
