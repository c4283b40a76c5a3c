//! Tensors: one that owns device memory, and a view of any memory for one call.

use std::ffi::c_void;
use std::marker::PhantomData;

use super::{Buffer, Descriptor, Gpu, Stream};
use crate::error::{Result, fail, named_errors};
use crate::format::DType;
use crate::host;
use crate::memory::{Claim, RealTensor};
use crate::plan::Layout;

/// A Rust type that is laid out as a tensor's elements are. Other types of tensor are given as bytes.
pub trait Element: bytemuck::Pod {
    /// What such a tensor's type is.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {
        $(impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        })*
    };
}

elements!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64, i8: Int8, i16: Int16, i32: Int32, i64: Int64);
elements!(f32: Float32, f64: Float64);

/// A row-major tensor in a [`Buffer`] of its own.
#[derive(Debug)]
pub struct Tensor {
    pub(super) buffer: Buffer,
    pub(super) dtype: DType,
    pub(super) shape: Vec<i64>,
}

#[named_errors]
impl Tensor {
    /// Its elements are whatever the memory held before.
    pub fn new(stream: &Stream, dtype: DType, shape: &[i64]) -> Result<Self> {
        let layout = Layout::new(dtype, shape, None).map_err(|error| error.of("the tensor"))?;
        Ok(Self { buffer: Buffer::new(stream, layout.span_bytes())?, dtype, shape: shape.into() })
    }

    /// A copy of `values` on the stream's GPU.
    pub fn from_slice<T: Element>(stream: &Stream, values: &[T], shape: &[i64]) -> Result<Self> {
        let tensor = Self::new(stream, T::DTYPE, shape)?;
        tensor.buffer.write(values).map(|()| tensor)
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its sizes.
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// Its memory.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// For use as an input or an output.
    pub fn view(&self) -> TensorView<'_> {
        TensorView::of_buffer(&self.buffer, self.dtype, &self.shape)
    }

    /// Waits for its stream, and copies its elements to the host. `T` must be their type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype {
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the tensor is {}, and cannot be read as {}", self.dtype, T::DTYPE);
        }
        let (mut values, count) = (Vec::new(), self.buffer.len() / size_of::<T>());
        values.try_reserve_exact(count)?;
        values.resize(count, T::zeroed());
        self.buffer.read(&mut values).map(|()| values)
    }

    /// As [`Tensor::to_vec`], for any type.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = host::zeroed(self.buffer.len())?;
        self.buffer.read(&mut bytes).map(|()| bytes)
    }
}

/// An input or an output of a call, in memory that it borrows. It is row-major unless it is given strides.
///
/// Making one checks nothing. The call refuses one that does not fit its memory, by its number.
#[derive(Debug)]
pub struct TensorView<'a> {
    address: usize,
    dtype: DType,
    shape: &'a [i64],
    strides: Option<&'a [i64]>,
    memory: Viewed<'a>,
    /// A call writes CPU memory through a shared view, so two threads must not have one.
    one_thread: PhantomData<*mut u8>,
}

#[derive(Debug)]
enum Viewed<'a> {
    Slice {
        bytes: usize,
        is_read_only: bool,
    },
    Buffer(&'a Buffer),
    Foreign {
        ordinal: i32,
    },
    /// A submitted call's own output.
    Pinned,
    Nothing,
}

impl<'a> TensorView<'a> {
    fn at(address: usize, dtype: DType, shape: &'a [i64], memory: Viewed<'a>) -> Self {
        Self { address, dtype, shape, strides: None, memory, one_thread: PhantomData }
    }

    /// An input on the host. A model that changes it in place refuses it.
    pub fn of_slice<T: Element>(values: &'a [T], shape: &'a [i64]) -> Self {
        let memory = Viewed::Slice { bytes: size_of_val(values), is_read_only: true };
        Self::at(values.as_ptr() as usize, T::DTYPE, shape, memory)
    }

    /// An output on the host, or an input that the model may change.
    pub fn of_mut_slice<T: Element>(values: &'a mut [T], shape: &'a [i64]) -> Self {
        let memory = Viewed::Slice { bytes: size_of_val(values), is_read_only: false };
        Self::at(values.as_mut_ptr() as usize, T::DTYPE, shape, memory)
    }

    /// An input or an output on the GPU, from the buffer's first byte on.
    pub fn of_buffer(buffer: &'a Buffer, dtype: DType, shape: &'a [i64]) -> Self {
        Self::at(buffer.address, dtype, shape, Viewed::Buffer(buffer))
    }

    /// Device or managed memory that other code allocated. The call checks which GPU it is on, and its extent.
    ///
    /// # Safety
    /// It must stay allocated until the call's work has run, and any other use of it must be ordered with that work.
    pub unsafe fn from_raw_parts(gpu: &Gpu, data: *mut c_void, dtype: DType, shape: &'a [i64]) -> Self {
        Self::at(data as usize, dtype, shape, Viewed::Foreign { ordinal: gpu.ordinal() })
    }

    /// In the place of an output that is not wanted, or that is Python's `None`.
    pub fn discard() -> Self {
        Self::at(0, DType::Uint8, &[0], Viewed::Nothing)
    }

    /// The same bytes as another type, such as those of a `&[u16]` as `float16`.
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Strides count elements.
    pub fn with_strides(self, strides: &'a [i64]) -> Self {
        Self { strides: Some(strides), ..self }
    }

    pub(super) fn of_pinned(address: usize, dtype: DType, shape: &'a [i64]) -> Self {
        Self::at(address, dtype, shape, Viewed::Pinned)
    }

    pub(super) fn shape(&self) -> &'a [i64] {
        self.shape
    }

    pub(super) fn stream(&self) -> Option<&'a Stream> {
        if let Viewed::Buffer(buffer) = self.memory { Some(&buffer.stream) } else { None }
    }
}

impl Descriptor for TensorView<'_> {
    fn asks_for_allocation(&self) -> bool {
        matches!(self.memory, Viewed::Nothing)
    }

    fn outlives_call(&self) -> bool {
        matches!(self.memory, Viewed::Pinned)
    }

    fn read(&self) -> Result<(RealTensor<'_>, Claim)> {
        let (claim, room) = match self.memory {
            Viewed::Slice { bytes, .. } => (Claim::Cpu, Some(bytes)),
            Viewed::Buffer(buffer) => (Claim::Device(buffer.stream.gpu().ordinal()), Some(buffer.bytes)),
            Viewed::Foreign { ordinal } => (Claim::Device(ordinal), None),
            Viewed::Pinned => (Claim::Pinned, None),
            Viewed::Nothing => fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "is discarded, which only an output can be"),
        };
        if let Some(strides) = self.strides.filter(|strides| strides.len() != self.shape.len()) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has the strides {strides:?} for the shape {:?}", self.shape);
        }
        let layout = Layout::new(self.dtype, self.shape, self.strides)?;
        // A slice that is longer than its dense tensor has most likely been given the wrong shape.
        let (span, is_exact) = (layout.span(), self.strides.is_none() && matches!(claim, Claim::Cpu));
        if let Some(room) = room.filter(|&room| span.start < 0 || span.len() > room || is_exact && span.len() < room) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "is {layout} in the bytes {span:?}, but its memory has {room}");
        }
        // SAFETY: it lies in the memory that the view borrows, or that the maker of a foreign one vouched for.
        let tensor = unsafe { RealTensor::new(self.address, self.dtype, self.shape, self.strides, claim.is_cpu()) }?;
        Ok((
            if matches!(self.memory, Viewed::Slice { is_read_only: true, .. }) { tensor.read_only() } else { tensor },
            claim,
        ))
    }
}
