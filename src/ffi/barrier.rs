//! What every entry point goes through: no panic gets out, and a failure leaves its message for the thread.

use std::cell::OnceCell;
use std::ffi::{CString, c_char, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{LazyLock, Once};

pub(super) use devbound_macros::c_function;

use crate::driver::refuse_if_forked;
use crate::error::{Error, IS_INSIDE, Result, Wording, in_function};
use crate::host::c_string;
use crate::logging::log_line;
use crate::status::*;

/// In the order of the `DEVBOUND_WORDING_*` values.
const WORDINGS: [Wording; 4] = [Wording::C, Wording::Python, Wording::Triton, Wording::ExecuTorch];

/// A thread's last failure, with the messages that it has been asked for.
struct Failure(Error, [OnceCell<CString>; WORDINGS.len()]);

/// Not a Rust thread-local, which would be gone by the time that static destructors run.
static LAST_FAILURE: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    let mut key = 0;
    // SAFETY: the key's values are boxed failures.
    (unsafe { libc::pthread_key_create(&mut key, Some(forget_failure)) } == 0).then_some(key)
});

unsafe extern "C" fn forget_failure(failure: *mut c_void) {
    if !failure.is_null() {
        drop(Box::from_raw(failure.cast::<Failure>()));
    }
}

pub fn entry(function: &'static str, body: impl FnOnce() -> Result<()>) -> devbound_status {
    let was_inside = IS_INSIDE.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| refuse_if_forked().and_then(|()| body())));
    IS_INSIDE.set(was_inside);
    let outcome = in_function(function, || outcome.unwrap_or_else(|panic| Err(Error::from_panic(panic))));
    outcome.map_or_else(report, |()| DEVBOUND_OK)
}

fn report(error: Error) -> devbound_status {
    let status = error.status();
    // A fault's report was logged when it was made.
    if !matches!(status, DEVBOUND_ERROR_FAULT | DEVBOUND_ERROR_FORKED) {
        log_line!(Debug, "{}", error.worded_for(Wording::C));
    }
    if let Some(key) = *LAST_FAILURE {
        // SAFETY: the key's values are boxed failures, and only this thread uses its own.
        unsafe {
            forget_failure(libc::pthread_getspecific(key));
            libc::pthread_setspecific(key, Box::into_raw(Box::new(Failure(error, Default::default()))).cast());
        }
    }
    status
}

pub fn last_message(wording: i32) -> *const c_char {
    let place = usize::try_from(wording).ok().filter(|&place| place < WORDINGS.len()).unwrap_or(0);
    // SAFETY: as in `report`.
    let failure = LAST_FAILURE.and_then(|key| unsafe { libc::pthread_getspecific(key).cast::<Failure>().as_ref() });
    let Some(Failure(error, messages)) = failure else { return c"".as_ptr() };
    messages[place].get_or_init(|| c_string(error.worded_for(WORDINGS[place]))).as_ptr()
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
