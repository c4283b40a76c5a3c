//! Versions, messages and the log.

use std::ffi::{c_char, c_void};

use super::barrier::{c_function, last_message};
use crate::error::Result;
use crate::host::c_string;
use crate::logging::{self, Level};
use crate::status::*;

pub const DEVBOUND_LOG_ERROR: i32 = 1;
pub const DEVBOUND_LOG_WARNING: i32 = 2;
pub const DEVBOUND_LOG_INFO: i32 = 3;
/// Adds the message of every failed call.
pub const DEVBOUND_LOG_DEBUG: i32 = 4;

pub const DEVBOUND_WORDING_C: i32 = 0;
/// Its messages do not start with the C function.
pub const DEVBOUND_WORDING_PYTHON: i32 = 1;
pub const DEVBOUND_WORDING_TRITON: i32 = 2;
pub const DEVBOUND_WORDING_EXECUTORCH: i32 = 3;

/// Called on any thread, possibly on several at once. `message` lasts for the call.
pub type devbound_log_callback = Option<unsafe extern "C" fn(user: *mut c_void, level: i32, message: *const c_char)>;

/// The library's version, such as "0.3.0". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The message of this thread's last failure, or "". Never NULL. It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_last_error() -> *const c_char {
    last_message(DEVBOUND_WORDING_C)
}

/// The same for an adapter, with advice that names its own options. A `wording` that is unknown counts as C's.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_last_error_for(wording: i32) -> *const c_char {
    last_message(wording)
}

/// The name of a status, such as "DEVBOUND_ERROR_FAULT". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_status_name(status: devbound_status) -> *const c_char {
    crate::api::status_name(status)
}

/// Sends log lines up to `max_level`, a `DEVBOUND_LOG_*`, to `callback`; NULL stops that. There is one callback per
/// process. When this returns, the previous one is no longer running.
#[c_function]
pub unsafe fn devbound_set_log_callback(
    callback: devbound_log_callback,
    user: *mut c_void,
    max_level: i32,
) -> Result<()> {
    let user = user as usize;
    logging::set_sink(callback.map(|callback| -> logging::Sink {
        Box::new(move |level: Level, line| {
            if level as i32 <= max_level {
                // SAFETY: the host vouches for its callback.
                unsafe { callback(user as *mut c_void, level as i32, c_string(line.to_string()).as_ptr()) }
            }
        })
    }));
    Ok(())
}
