//! Tensors, as DLPack lays them out.

use std::ffi::c_void;

use super::arguments::{self, is_null};
use super::barrier::entry;
use crate::error::{Result, error, fail};
use crate::format::DType;
use crate::memory::{Claim, Tensor};
use crate::plan::{Layout, MAX_RANK};
use crate::runtime::{self, Runtime};
use crate::status::devbound_status;

pub const DEVBOUND_MAX_RANK: usize = 16;
const _: () = assert!(DEVBOUND_MAX_RANK == MAX_RANK);

pub const DEVBOUND_DEVICE_CPU: i32 = 1;
pub const DEVBOUND_DEVICE_CUDA: i32 = 2;
/// Pinned host memory. A program treats it as any host tensor.
pub const DEVBOUND_DEVICE_CUDA_HOST: i32 = 3;
/// Managed memory. A program treats it as a device tensor.
pub const DEVBOUND_DEVICE_CUDA_MANAGED: i32 = 13;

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

impl devbound_tensor {
    /// Errors are predicates.
    ///
    /// # Safety
    /// The sizes and strides must be readable for `'a`.
    #[inline]
    unsafe fn at<'a>(&self, address: usize, on_host: bool) -> Result<Tensor<'a>> {
        let (devbound_dtype { code, bits, lanes }, rank) = (self.dtype, self.ndim as usize);
        let Some(dtype) = DType::from_dlpack(code, bits).filter(|_| lanes == 1) else {
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "has an unknown type: code {code}, {bits} bits, {lanes} lanes");
        };
        if rank > MAX_RANK {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has {} dimensions, but must have 0 to {MAX_RANK}", self.ndim);
        }
        let no_shape = |_| error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has {rank} dimensions, but its shape is NULL");
        // SAFETY: passed on from the caller.
        let (shape, strides) = unsafe {
            let strides = (!self.strides.is_null()).then(|| std::slice::from_raw_parts(self.strides, rank));
            (arguments::slice(self.shape, rank, "shape").map_err(no_shape)?, strides)
        };
        Tensor::new(address, dtype, shape, strides, on_host)
    }

    /// Its type and shape, whatever its memory.
    ///
    /// # Safety
    /// As for `at`.
    pub(super) unsafe fn layout(&self) -> Result<Layout> {
        // SAFETY: passed on from the caller.
        unsafe { Self { strides: std::ptr::null_mut(), ..*self }.at(0, true) }.map(|tensor| tensor.layout())
    }

    /// # Safety
    /// As for `at`.
    #[inline]
    pub(super) unsafe fn parse<'a>(&self) -> Result<(Tensor<'a>, Claim)> {
        let claim = match self.device.device_type {
            DEVBOUND_DEVICE_CPU => Claim::Host,
            DEVBOUND_DEVICE_CUDA => Claim::Device(self.device.device_id),
            DEVBOUND_DEVICE_CUDA_HOST => Claim::Pinned,
            DEVBOUND_DEVICE_CUDA_MANAGED => Claim::Managed,
            other => {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has device type {other}, which is no DEVBOUND_DEVICE_* value")
            }
        };
        let address = (self.data as usize).wrapping_add(self.byte_offset as usize);
        // SAFETY: passed on from the caller.
        let tensor = unsafe { self.at(address, matches!(claim, Claim::Host | Claim::Pinned)) }?;
        if self.data.is_null() && !tensor.range.is_empty() {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has NULL data");
        }
        Ok((tensor, claim))
    }

    #[inline]
    pub(super) fn asks_for_allocation(&self) -> bool {
        self.data.is_null() && self.shape.is_null()
    }

    /// Describes an output that we allocated.
    pub(super) fn allocated(runtime: &Runtime, device: i32, tensor: &Tensor) -> Self {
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
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_tensor_release(
    device: i32,
    tensor: *mut devbound_tensor,
    stream: *mut c_void,
) -> devbound_status {
    entry("devbound_tensor_release", || {
        // SAFETY: the header states what the pointers must be.
        let tensor = unsafe { tensor.as_mut() }.ok_or_else(|| is_null("tensor"))?;
        runtime::clean_up(device, |runtime, gpu| {
            let (memory, owner, data) = (runtime.memory(), tensor.device.device_id, tensor.data as usize);
            let Some(gpu) = gpu.filter(|_| !tensor.asks_for_allocation()) else { return Ok(()) };
            if tensor.device.device_type == DEVBOUND_DEVICE_CUDA && owner != device {
                fail!(DEVBOUND_ERROR_WRONG_DEVICE, "the tensor is on GPU {owner}, but the call names GPU {device}");
            }
            // SAFETY: as above.
            let stream = unsafe { arguments::stream(gpu, stream) }?;
            runtime
                .outputs
                .release(device, tensor.shape as usize, data, || memory.free(gpu, &memory.device, data, Some(stream)))
        })?;
        *tensor = devbound_tensor::default();
        Ok(())
    })
}
