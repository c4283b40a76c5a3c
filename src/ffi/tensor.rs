//! Tensors, as DLPack lays them out.

use std::ffi::c_void;

use super::arguments::{self, Promised, is_null};
use super::barrier::c_function;
use crate::api::{Descriptor, Gpu};
use crate::error::{Result, error, fail};
use crate::format::DType;
use crate::memory::{Claim, RealTensor};
use crate::plan::{Layout, MAX_RANK};
use crate::runtime::Runtime;

pub const DEVBOUND_MAX_RANK: usize = 16;
const _: () = assert!(DEVBOUND_MAX_RANK == MAX_RANK);

pub const DEVBOUND_DEVICE_CPU: i32 = 1;
pub const DEVBOUND_DEVICE_CUDA: i32 = 2;
/// Pinned CPU memory. A program treats it as any CPU tensor.
pub const DEVBOUND_DEVICE_CUDA_HOST: i32 = 3;
/// Managed memory. A program treats it as a device tensor.
pub const DEVBOUND_DEVICE_CUDA_MANAGED: i32 = 13;
/// Added to the device type of a program's input that must not be written, such as one with DLPack's read-only flag. A
/// call that would change it is refused.
pub const DEVBOUND_DEVICE_READ_ONLY: i32 = 0x4000_0000;

pub const DEVBOUND_DTYPE_INT: u8 = 0;
pub const DEVBOUND_DTYPE_UINT: u8 = 1;
pub const DEVBOUND_DTYPE_FLOAT: u8 = 2;
pub const DEVBOUND_DTYPE_BFLOAT: u8 = 4;
pub const DEVBOUND_DTYPE_COMPLEX: u8 = 5;
/// With 8 bits.
pub const DEVBOUND_DTYPE_BOOL: u8 = 6;
pub const DEVBOUND_DTYPE_FLOAT8_E4M3FN: u8 = 10;
pub const DEVBOUND_DTYPE_FLOAT8_E5M2: u8 = 12;

/// DLPack's `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct devbound_device {
    /// A `DEVBOUND_DEVICE_*`. It is checked against the memory, never trusted.
    pub device_type: i32,
    /// The ordinal, for `DEVBOUND_DEVICE_CUDA`.
    pub device_id: i32,
}

/// DLPack's `DLDataType`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct devbound_dtype {
    /// A `DEVBOUND_DTYPE_*`.
    pub code: u8,
    pub bits: u8,
    /// Always 1.
    pub lanes: u16,
}

/// Exactly the layout of DLPack's `DLTensor`, so one can be cast to the other.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct devbound_tensor {
    pub data: *mut c_void,
    pub device: devbound_device,
    pub ndim: i32,
    pub dtype: devbound_dtype,
    pub shape: *mut i64,
    /// In elements. NULL means row-major.
    pub strides: *mut i64,
    pub byte_offset: u64,
}

impl From<DType> for devbound_dtype {
    fn from(dtype: DType) -> Self {
        let (code, bits) = dtype.dlpack();
        Self { code, bits, lanes: 1 }
    }
}

impl Promised<devbound_tensor> {
    /// Errors are predicates.
    fn type_and_shape(&self) -> Result<(DType, &[i64])> {
        let (devbound_dtype { code, bits, lanes }, rank) = (self.dtype, self.ndim as usize);
        let Some(dtype) = DType::from_dlpack(code, bits).filter(|_| lanes == 1) else {
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "has an unknown type: code {code}, {bits} bits, {lanes} lanes");
        };
        if rank > MAX_RANK {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has {} dimensions, but must have 0 to {MAX_RANK}", self.ndim);
        }
        let no_shape = |_| error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has {rank} dimensions, but its shape is NULL");
        // SAFETY: a descriptor's shape has `ndim` sizes.
        Ok((dtype, unsafe { arguments::slice(self.shape, rank, "shape") }.map_err(no_shape)?))
    }

    /// Its type and shape, whatever its memory.
    pub(super) fn layout(&self) -> Result<Layout> {
        self.type_and_shape().and_then(|(dtype, shape)| Layout::new(dtype, shape, None))
    }
}

impl Descriptor for Promised<devbound_tensor> {
    fn asks_for_allocation(&self) -> bool {
        self.is_zeroed()
    }

    fn outlives_call(&self) -> bool {
        true
    }

    fn read(&self) -> Result<(RealTensor<'_>, Claim)> {
        let claim = match self.device.device_type & !DEVBOUND_DEVICE_READ_ONLY {
            DEVBOUND_DEVICE_CPU => Claim::Cpu,
            DEVBOUND_DEVICE_CUDA => Claim::Device(self.device.device_id),
            DEVBOUND_DEVICE_CUDA_HOST => Claim::Pinned,
            DEVBOUND_DEVICE_CUDA_MANAGED => Claim::Managed,
            other => {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has device type {other}, which is no DEVBOUND_DEVICE_* value")
            }
        };
        let (address, (dtype, shape)) =
            ((self.data as usize).wrapping_add(self.byte_offset as usize), self.type_and_shape()?);
        // SAFETY: a descriptor has a stride for each size or none, and its data is where it says.
        let tensor = unsafe {
            let strides = (!self.strides.is_null()).then(|| std::slice::from_raw_parts(self.strides, shape.len()));
            RealTensor::new(address, dtype, shape, strides, claim.is_cpu())?
        };
        if self.data.is_null() && !tensor.range.is_empty() {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has NULL data");
        }
        let is_read_only = self.device.device_type & DEVBOUND_DEVICE_READ_ONLY != 0;
        Ok((if is_read_only { tensor.read_only() } else { tensor }, claim))
    }
}

impl devbound_tensor {
    fn is_zeroed(&self) -> bool {
        self.data.is_null() && self.shape.is_null()
    }

    /// Describes an output that we allocated.
    pub(super) fn allocated(runtime: &Runtime, device: i32, tensor: &RealTensor) -> Self {
        let (shape, rank) = (runtime.outputs.adopt(tensor), tensor.shape.len());
        Self {
            data: tensor.address as *mut c_void,
            device: devbound_device { device_type: DEVBOUND_DEVICE_CUDA, device_id: device },
            ndim: rank as i32,
            dtype: tensor.dtype.into(),
            shape,
            strides: shape.wrapping_add(rank),
            byte_offset: 0,
        }
    }
}

/// Frees an output that `devbound_execute` allocated, as `devbound_free` would, with its shape, and zeroes the struct.
/// A zeroed struct is ignored.
#[c_function]
pub unsafe fn devbound_tensor_release(device: i32, tensor: *mut devbound_tensor, stream: *mut c_void) -> Result<()> {
    let tensor = tensor.as_mut().ok_or_else(|| is_null("tensor"))?;
    Gpu::borrowed(device).clean_up(|runtime, gpu| {
        let (memory, owner, data) = (runtime.memory(), tensor.device.device_id, tensor.data as usize);
        let Some(gpu) = gpu.filter(|_| !tensor.is_zeroed()) else { return Ok(()) };
        if tensor.device.device_type == DEVBOUND_DEVICE_CUDA && owner != device {
            fail!(DEVBOUND_ERROR_WRONG_DEVICE, "the tensor is on GPU {owner}, but the call names GPU {device}");
        }
        let stream = arguments::stream(device, stream).on(gpu)?;
        runtime
            .outputs
            .release(device, tensor.shape as usize, data, || memory.free(gpu, &memory.device, data, Some(stream)))
    })?;
    *tensor = devbound_tensor::default();
    Ok(())
}
