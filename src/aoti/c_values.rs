//! Reads the values that a model's library passes through PyTorch's C interface.

use std::ffi::{CStr, c_char};

use crate::error::{Result, error};
use crate::format::DType;
use crate::ops::Tensor;

pub const CPU: i32 = 0;
pub const CUDA: i32 = 1;
pub const STRIDED: i32 = 0;

pub fn tensor(handle: Option<&Tensor>) -> Result<&Tensor> {
    handle.ok_or_else(|| error!(DEVBOUND_ERROR_MODEL, "the model passes a null tensor"))
}

pub fn dtype(code: i32) -> Result<DType> {
    DType::from_torch(code)
        .ok_or_else(|| error!(DEVBOUND_ERROR_UNSUPPORTED, "the model uses PyTorch's type number {code}"))
}

/// # Safety
/// `start` must point to `count` values, or may be null if there are none.
pub unsafe fn list<'a, T>(start: *const T, count: i64) -> &'a [T] {
    // SAFETY: passed on from the caller.
    if count <= 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count as usize) } }
}

/// # Safety
/// `text` must be NUL-terminated or null.
pub unsafe fn text<'a>(text: *const c_char) -> &'a CStr {
    // SAFETY: passed on from the caller.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }
}
