//! What a model asks of the process around it: its environment, its own file, warnings and failed checks.

use std::ffi::c_char;

use super::common::succeed;
use crate::aoti::c_values::{list, text};
use crate::aoti::session::{cxx, in_session};
use crate::error::{error, fail};
use crate::logging::log_line;

/// The model's input checks are always on, and none of its other switches apply.
unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the library passes a C string.
    match unsafe { text(name) }.to_bytes() {
        b"AOTI_RUNTIME_CHECK_INPUTS" => c"1".as_ptr(),
        other if other.starts_with(b"AOTI_") => std::ptr::null(),
        // SAFETY: as above.
        _ => unsafe { libc::getenv(name) },
    }
}

/// A library with very large weights maps them from the end of its own file. It gets the mapping that we have.
extern "C" fn mmap(
    _hint: usize,
    bytes: usize,
    _protection: i32,
    _flags: i32,
    _descriptor: i32,
    offset: usize,
) -> usize {
    let mut address = libc::MAP_FAILED as usize;
    in_session(|session| {
        let weights = session.own_weights.and_then(|own| own.library_file.get(offset..offset.saturating_add(bytes)));
        let weights =
            weights.ok_or_else(|| error!(DEVBOUND_ERROR_INVALID_FILE, "the library's weights are cut short"))?;
        address = weights.as_ptr() as usize;
        Ok(())
    });
    address
}

/// With this a library takes its weights for the CPU out of its file.
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, bytes: usize) -> *mut u8 {
    let mut is_readable = true;
    // SAFETY: the library passes what the C library would need.
    unsafe {
        in_session(|session| {
            let Some(own) = session.own_weights else { return Ok(()) };
            own.files.hold(list(from, bytes as i64)).map(drop).inspect_err(|_| is_readable = false)
        });
        if is_readable {
            libc::memcpy(to.cast(), from.cast(), bytes);
        }
    }
    to
}

unsafe extern "C" fn aoti_torch_warn(_function: usize, _file: usize, _line: u32, message: *const c_char) {
    // SAFETY: the library passes a C string.
    log_line!(Warn, "a model warns: {}", unsafe { text(message) }.to_string_lossy());
}

/// It returns nothing, so only a C++ exception stops the model.
unsafe extern "C-unwind" fn aoti_torch_check(
    holds: bool,
    _function: usize,
    _file: usize,
    _line: u32,
    message: *const c_char,
) {
    if !holds {
        // SAFETY: the library passes a C string.
        let message = unsafe { text(message) };
        in_session(|_| fail!(DEVBOUND_ERROR_MODEL, "a check in the model fails: {}", message.to_string_lossy()));
        cxx::throw(message);
    }
}

imports! {
    aoti_torch_check,
    aoti_torch_warn,
    getenv,
    memcpy,
    mmap,
    "munmap" => succeed,
    "aoti_torch_grad_mode_is_enabled" => succeed,
    "aoti_torch_grad_mode_set_enabled" => succeed,
    // A registered destructor would keep the library loaded for as long as any thread that ran it lives. Its
    // thread-locals hold only a copy of its last message and handles that mean nothing.
    "__cxa_thread_atexit" => succeed,
}
