//! Calls whose outputs come to the host while the thread goes on.

use std::time::Duration;

use super::{Completion, Element, ErrorKind, Event, Manner, OutputShape, PoolKind, Program, Stream, TensorView};
use crate::error::{Result, fail, named_errors};
use crate::format::DType;
use crate::plan::{GRANULE, Layout};

/// A row-major output in pinned CPU memory.
#[derive(Debug)]
pub struct HostTensor {
    stream: Stream,
    address: usize,
    bytes: usize,
    dtype: DType,
    shape: Vec<i64>,
}

/// A call that may still be running. Dropping it does not wait.
#[derive(Debug)]
pub struct Pending {
    event: Event,
    outputs: Vec<Option<HostTensor>>,
}

#[named_errors]
impl HostTensor {
    fn new(stream: &Stream, OutputShape { dtype, shape }: OutputShape) -> Result<Self> {
        let bytes = Layout::row_major(dtype, &shape).span_bytes();
        let address = stream.gpu().allocate(PoolKind::Pinned, bytes.max(1), GRANULE, Some(stream))?;
        Ok(Self { stream: stream.clone(), address, bytes, dtype, shape })
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its sizes.
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// A copy of its elements. `T` must be their type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype {
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the tensor is {}, and cannot be read as {}", self.dtype, T::DTYPE);
        }
        self.copied()
    }

    /// As [`HostTensor::to_vec`], for any type.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.copied()
    }

    /// A borrowed slice could outlive a reset of the context, which takes the memory away.
    fn copied<T: Element>(&self) -> Result<Vec<T>> {
        let (mut values, count) = (Vec::new(), self.bytes / size_of::<T>());
        values.try_reserve_exact(count)?;
        self.stream.gpu().with(|_, _| {
            // SAFETY: the block is aligned and has that many, and its call has ended.
            values.extend_from_slice(unsafe { std::slice::from_raw_parts(self.address as *const T, count) });
            Ok(values)
        })
    }
}

impl Drop for HostTensor {
    fn drop(&mut self) {
        _ = self.stream.gpu().free(PoolKind::Pinned, self.address, Some(&self.stream));
    }
}

#[named_errors]
impl Pending {
    /// Whether [`Pending::wait`] would return at once.
    pub fn has_ended(&self) -> bool {
        !self.event.wait(Some(Duration::ZERO)).is_err_and(|error| error.kind() == ErrorKind::Timeout)
    }

    /// The outputs, with `None` for Python's, or this call's own failure.
    pub fn wait(self) -> Result<Vec<Option<HostTensor>>> {
        self.event.wait(None).map(|()| self.outputs)
    }
}

#[named_errors]
impl Program {
    /// As [`Program::run`], with outputs that the stream brings to the host. It is refused where only running the model
    /// tells their shapes.
    pub fn submit(&self, inputs: &[TensorView], stream: &Stream) -> Result<Pending> {
        self.submit_for(inputs, stream, None)
    }

    /// As [`Program::submit`]. `done` is told how the call has ended, unless the GPU has a fatal fault first. It runs on a
    /// thread of the driver's while the stream waits, and must not call CUDA or devbound, nor drop their objects.
    pub fn submit_and_notify(
        &self,
        inputs: &[TensorView],
        stream: &Stream,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<Pending> {
        self.submit_for(inputs, stream, Some(Box::new(done)))
    }

    fn submit_for(
        &self,
        inputs: &[TensorView],
        stream: &Stream,
        callback: Option<Box<dyn FnOnce(Result<()>) + Send>>,
    ) -> Result<Pending> {
        let shapes = self.output_shapes(&Vec::from_iter(inputs.iter().map(TensorView::shape)))?.into_iter();
        let outputs = shapes.map(|shape| shape.map(|it| HostTensor::new(stream, it)).transpose());
        let (outputs, event) = (outputs.collect::<Result<Vec<_>>>()?, Event::new(&self.gpu)?);
        let views = Vec::from_iter(outputs.iter().map(|output| {
            output
                .as_ref()
                .map_or_else(TensorView::discard, |it| TensorView::of_pinned(it.address, it.dtype, &it.shape))
        }));
        let manner = Manner::Submitted(Completion { event: Some(&event), callback, allocator: None });
        self.run_views(inputs, &views, stream, manner, |_, _| {})?;
        Ok(Pending { event, outputs })
    }
}
