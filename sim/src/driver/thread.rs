//! What the driver keeps for each host thread.
//!
//! It lives in the driver and not in thread-local storage, so that calls from thread-local destructors still work.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};

use super::capture::Mode;
use super::{Driver, Handle};

static THREADS_SEEN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static ID: u64 = THREADS_SEEN.fetch_add(1, Ordering::Relaxed);
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Thread {
    pub contexts: Vec<Handle>,
    pub capture_mode: Mode,
    pub calls: u64,
    /// The number of the call that is to fail, and its code.
    pub planned_failure: Option<(u64, u32)>,
    pub failed_call: Option<&'static CStr>,
    pub ignores_races: bool,
    pub trace: Option<Vec<&'static CStr>>,
}

pub fn id() -> u64 {
    ID.with(|id| *id)
}

pub fn in_callback() -> bool {
    IN_CALLBACK.get()
}

/// A function of the host's with its argument. It may not call the driver.
#[derive(Clone, Copy)]
pub struct Callback(pub extern "C" fn(usize), pub usize);

impl Callback {
    pub fn run(self) {
        IN_CALLBACK.set(true);
        self.0(self.1);
        IN_CALLBACK.set(false);
    }
}

impl Driver {
    pub fn thread(&mut self) -> &mut Thread {
        self.threads.entry(id()).or_default()
    }
}
