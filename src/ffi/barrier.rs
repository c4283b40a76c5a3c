//! What every entry point goes through: no panic gets out, and a failure leaves its message for the thread.

use std::ffi::c_char;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{LazyLock, Once};

use crate::driver::refuse_if_forked;
use crate::error::{Error, IS_INSIDE, Result};
use crate::host::c_string;
use crate::logging::log_line;
use crate::status::*;

/// Not a Rust thread-local, which would be gone by the time that static destructors run.
static MESSAGE: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    let mut key = 0;
    // SAFETY: the key's values come from `strdup`.
    (unsafe { libc::pthread_key_create(&mut key, Some(libc::free)) } == 0).then_some(key)
});

pub fn entry(function: &'static str, body: impl FnOnce() -> Result<()>) -> devbound_status {
    let was_inside = IS_INSIDE.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| refuse_if_forked().and_then(|()| body())));
    IS_INSIDE.set(was_inside);
    match outcome.unwrap_or_else(|panic| Err(Error::from_panic(panic))) {
        Ok(()) => DEVBOUND_OK,
        Err(error) => report(function, &error),
    }
}

fn report(function: &str, error: &Error) -> devbound_status {
    // A fault's report is the same from every function, and was logged when it was made.
    let is_fault = error.status() == DEVBOUND_ERROR_FAULT;
    let message = c_string(if is_fault { error.to_string() } else { format!("{function}: {error}") });
    if !is_fault && error.status() != DEVBOUND_ERROR_FORKED {
        log_line!(Debug, "{}", message.to_string_lossy());
    }
    if let Some(key) = *MESSAGE {
        // SAFETY: the key's values come from `strdup`, and only this thread uses its own.
        unsafe {
            libc::free(libc::pthread_getspecific(key));
            libc::pthread_setspecific(key, libc::strdup(message.as_ptr()).cast());
        }
    }
    error.status()
}

pub fn last_message() -> *const c_char {
    // SAFETY: the key was created.
    let message = MESSAGE.map(|key| unsafe { libc::pthread_getspecific(key) }).filter(|message| !message.is_null());
    message.map_or(c"".as_ptr(), |message| message.cast())
}

/// Keeps a panic of ours off stderr, since it comes back as a status. Other Rust code's panics print as before.
pub fn silence_own_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let others = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if IS_INSIDE.get() { log_line!(Error, "a bug in devbound: {info}") } else { others(info) }
        }));
    });
}
