//! The progress of a prepare, on standard error.

use std::ffi::{CStr, c_char, c_void};
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use devbound::ffi::{DEVBOUND_LOG_INFO, devbound_set_log_callback};
use indicatif::ProgressBar;

/// It draws only on a terminal.
static SPINNER: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::new_spinner);

/// Shows the counts that the library logs, unless `DEVBOUND_LOG` already says what to show of the log.
pub fn follow_log() {
    if std::env::var_os("DEVBOUND_LOG").is_none() {
        // SAFETY: `hear` ignores `user`, and any thread may call it.
        unsafe { devbound_set_log_callback(Some(hear), std::ptr::null_mut(), DEVBOUND_LOG_INFO) };
    }
}

pub fn while_tuning<T>(prepare: impl FnOnce() -> T) -> T {
    SPINNER.set_message("tuning, which is quicker the next time");
    SPINNER.enable_steady_tick(Duration::from_millis(100));
    let prepared = prepare();
    SPINNER.finish_and_clear();
    prepared
}

unsafe extern "C" fn hear(_user: *mut c_void, _level: i32, message: *const c_char) {
    // SAFETY: the library passes a C string that lasts for the call.
    let line = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    if let Some((_, count)) = line.rsplit_once(" is being prepared: ") {
        show(count);
    }
}

fn show(count: &str) {
    // Each pass counts from 0, which without a number would look like starting over.
    static PASSES: AtomicUsize = AtomicUsize::new(0);
    if count.starts_with("0 of ") {
        PASSES.fetch_add(1, Ordering::Relaxed);
    }
    let line = format!("tuning, pass {}: {count}", PASSES.load(Ordering::Relaxed));
    if SPINNER.is_hidden() {
        // `eprintln` would panic on a closed pipe, and no panic may leave a callback.
        _ = writeln!(std::io::stderr(), "{line}");
    } else {
        SPINNER.set_message(line);
    }
}
