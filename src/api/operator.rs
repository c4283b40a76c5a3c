//! Operators of the host's own.

use super::{Gpu, Stream};
use crate::driver::refuse_if_forked;
use crate::error::{Error, Result, error, named_errors};
use crate::ops::host::{self, Function, HostOperator, OperatorCall};

/// What an operator's function returns. A failure is of the kind `Model` for the model's call, unless memory ran out.
pub type OperatorResult = std::result::Result<(), Box<dyn std::error::Error>>;

/// A function of yours for an operator that devbound lacks: a custom one, or a rare one of ATen.
///
/// ```no_run
/// # use devbound::{Geometry, Gpu, KernelArgument, Module, Operator};
/// # let gpu = Gpu::open(0)?;
/// let kernel = Module::load(&gpu, "double.ptx")?.kernel("double")?;
/// let operator = Operator::new("example::double", move |call| {
///     let (x, out) = (call.tensor("x")?, call.result(0)?);
///     let count = x.shape().iter().product::<i64>() as usize;
///     let arguments = [out, x].map(|tensor| KernelArgument::pointer(tensor.as_raw(), 4 * count));
///     let geometry = Geometry { grid: [count as u32, 1, 1], block: [1; 3], shared_bytes: 0 };
///     Ok(unsafe { kernel.launch(geometry, &arguments, &call.stream()) }?)
/// });
/// let operator = operator.described_by(|call| {
///     let x = call.tensor("x")?.clone();
///     Ok(call.make_result(0, x.dtype(), x.shape(), None).map(drop)?)
/// });
/// unsafe { operator.replayable().takes_any_values().register() }?;
/// # Ok::<(), devbound::Error>(())
/// ```
///
/// Its functions may run on any thread, several at once. They may allocate, copy and launch, but not load or use a
/// program, trim, or open a GPU. They are never dropped.
#[must_use]
pub struct Operator(pub(crate) HostOperator);

/// It is leaked, since it would be dropped inside a call of ours, where what it holds could not be.
fn adapt(function: impl Fn(&mut OperatorCall) -> OperatorResult + Send + Sync + 'static) -> Box<Function> {
    let function = &*Box::leak(Box::new(function));
    Box::new(|call| {
        function(call).map_err(|cause| match cause.downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => error!(DEVBOUND_ERROR_MODEL, "{cause}"),
        })
    })
}

#[named_errors]
impl Operator {
    /// `name` is like `aten::cummax` or `aten::sort.stable`. `run` queues the work on the call's stream, with its GPU
    /// current. It also makes the results, unless they are [described](Operator::described_by).
    pub fn new(name: &str, run: impl Fn(&mut OperatorCall) -> OperatorResult + Send + Sync + 'static) -> Self {
        Self::with_function(name, adapt(run))
    }

    pub(crate) fn with_function(name: &str, run: Box<Function>) -> Self {
        let (describe, writes, is_replayable, takes_any_values) = Default::default();
        Self(HostOperator { name: name.into(), run, describe, writes, is_replayable, takes_any_values })
    }

    /// `describe` makes every result, from tensors that have no data. It queues nothing, and a load also tries it on shapes
    /// that no call has.
    pub fn described_by(self, describe: impl Fn(&mut OperatorCall) -> OperatorResult + Send + Sync + 'static) -> Self {
        Self(HostOperator { describe: Some(adapt(describe)), ..self.0 })
    }

    /// Declares an argument that it changes. Those of an ATen import are known without this.
    pub fn writes(mut self, argument: &str) -> Self {
        self.0.writes.push(argument.into());
        self
    }

    /// Declares that its work can be captured once and replayed: it waits for nothing, and what it queues follows from the
    /// arguments' shapes, numbers and addresses. Otherwise a model that uses it has no graph.
    pub fn replayable(self) -> Self {
        Self(HostOperator { is_replayable: true, ..self.0 })
    }

    /// Declares that it stays in bounds whatever its tensors hold. Otherwise a call waits before it to see that no index
    /// was bad or, if it is replayable, the model is not guarded against bad indices.
    pub fn takes_any_values(self) -> Self {
        Self(HostOperator { takes_any_values: true, ..self.0 })
    }

    /// Offers it to every later load in the process, on any GPU.
    ///
    /// # Safety
    /// What it declares must be true, and its results must be as the model was exported with. It must not use a call's
    /// tensors, stream or GPU after returning, except in the work that it has queued.
    pub unsafe fn register(self) -> Result<()> {
        refuse_if_forked().and_then(|()| host::register(self.0))
    }

    /// Programs that are already loaded go on using it.
    pub fn unregister(name: &str) -> Result<()> {
        refuse_if_forked().and_then(|()| host::unregister(name))
    }
}

impl OperatorCall<'_> {
    /// The ordinal of the GPU that the model is on.
    pub fn ordinal(&self) -> i32 {
        self.gpu.ordinal()
    }

    /// Where its work goes. It may be capturing. While the results are being described, it is the default stream.
    pub fn stream(&self) -> Stream {
        let handle = self.stream.map_or(0, |stream| stream.handle());
        // SAFETY: it outlives the call, after which the operator has promised not to use it.
        unsafe { Stream::from_raw(&Gpu::borrowed(self.ordinal()), handle as _) }
    }
}
