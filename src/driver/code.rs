//! What the driver's result codes mean to us.

use std::ffi::{CStr, c_char};

use cudarc::driver::sys::CUresult::*;

use super::Driver;
use crate::error::{Error, Result};
use crate::status::*;

pub const SUCCESS: u32 = CUDA_SUCCESS as u32;
pub const INVALID_VALUE: u32 = CUDA_ERROR_INVALID_VALUE as u32;
pub const OUT_OF_MEMORY: u32 = CUDA_ERROR_OUT_OF_MEMORY as u32;
pub const NOT_INITIALIZED: u32 = CUDA_ERROR_NOT_INITIALIZED as u32;
pub const DEINITIALIZED: u32 = CUDA_ERROR_DEINITIALIZED as u32;
pub const NO_DEVICE: u32 = CUDA_ERROR_NO_DEVICE as u32;
pub const NOT_FOUND: u32 = CUDA_ERROR_NOT_FOUND as u32;
pub const NOT_READY: u32 = CUDA_ERROR_NOT_READY as u32;
pub const PEER_ACCESS_ALREADY_ENABLED: u32 = CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as u32;
pub const CONTEXT_IS_DESTROYED: u32 = CUDA_ERROR_CONTEXT_IS_DESTROYED as u32;
pub const CAPTURE_IMPLICIT: u32 = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as u32;
const NO_BINARY_FOR_GPU: u32 = CUDA_ERROR_NO_BINARY_FOR_GPU as u32;

/// Errors after which the context is useless.
pub fn is_fatal(code: u32) -> bool {
    // These two have no name in the oldest header.
    const CONTAINED: u32 = 226;
    const TENSOR_MEMORY_LEAK: u32 = 721;
    let named = [
        CUDA_ERROR_ECC_UNCORRECTABLE,
        CUDA_ERROR_NVLINK_UNCORRECTABLE,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_LAUNCH_TIMEOUT,
        CUDA_ERROR_ASSERT,
        CUDA_ERROR_HARDWARE_STACK_ERROR,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_INVALID_ADDRESS_SPACE,
        CUDA_ERROR_INVALID_PC,
        CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_MPS_CLIENT_TERMINATED,
        CUDA_ERROR_EXTERNAL_DEVICE,
    ];
    named.into_iter().map(|name| name as u32).chain([CONTAINED, TENSOR_MEMORY_LEAK]).any(|fatal| fatal == code)
}

fn status_of(code: u32) -> devbound_status {
    const BAD_IMAGE: [u32; 4] = [
        CUDA_ERROR_INVALID_IMAGE as u32,
        CUDA_ERROR_INVALID_PTX as u32,
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION as u32,
        CUDA_ERROR_INVALID_SOURCE as u32,
    ];
    const CAPTURE_RULES: std::ops::RangeInclusive<u32> =
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as u32..=CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD as u32;
    match code {
        OUT_OF_MEMORY => DEVBOUND_ERROR_OUT_OF_MEMORY,
        DEINITIALIZED => DEVBOUND_ERROR_NO_DRIVER,
        CONTEXT_IS_DESTROYED => DEVBOUND_ERROR_CONTEXT_RESET,
        NO_BINARY_FOR_GPU => DEVBOUND_ERROR_WRONG_ARCHITECTURE,
        _ if is_fatal(code) => DEVBOUND_ERROR_FAULT,
        _ if BAD_IMAGE.contains(&code) => DEVBOUND_ERROR_INVALID_FILE,
        _ if CAPTURE_RULES.contains(&code) => DEVBOUND_ERROR_CAPTURE,
        _ => DEVBOUND_ERROR_DRIVER,
    }
}

/// Makes a call that gives something back. No caller could repeat it, so after a failure it gets one more try.
pub fn release(call: impl Fn() -> u32) -> u32 {
    match call() {
        code if code == SUCCESS || is_fatal(code) => code,
        _ => call(),
    }
}

impl Driver {
    pub(super) fn check(&self, code: u32, function: &str) -> Result<()> {
        if code == SUCCESS { Ok(()) } else { Err(self.error(code, function)) }
    }

    /// For queries, whose "not ready" is an answer.
    pub(super) fn check_ready(&self, code: u32, function: &str) -> Result<bool> {
        if code == NOT_READY { Ok(false) } else { self.check(code, function).map(|()| true) }
    }

    pub(super) fn error(&self, code: u32, function: &str) -> Error {
        Error::new(status_of(code), format!("{function} failed: {}", self.describe(code)))
    }

    pub(super) fn describe(&self, code: u32) -> String {
        let text = |lookup: unsafe extern "C" fn(u32, *mut *const c_char) -> u32| {
            let mut text = std::ptr::null();
            // SAFETY: on success the driver stores a static, NUL-terminated string.
            unsafe { (lookup(code, &mut text) == SUCCESS).then(|| CStr::from_ptr(text).to_string_lossy()) }
        };
        match (text(self.table.cuGetErrorString), text(self.table.cuGetErrorName)) {
            (Some(meaning), Some(name)) => format!("{meaning} ({name}, {code})"),
            _ => format!("CUDA error {code}"),
        }
    }
}
