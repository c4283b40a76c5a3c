//! The simulator's test hooks, as `devbound_sim.h` describes them. A case that uses one needs `Simulator`.

use std::ffi::CString;

use crate::cu;
use crate::driver::{self, call, get, text};
use crate::sys::CUresult;

pub fn is_simulated() -> bool {
    driver::exports("devbound_sim_call_count")
}

/// Runs `work` with this thread's `nth` driver call (from 1) failing. Also gives that call's name, if there was one.
pub fn with_failing_call<T>(nth: usize, code: CUresult, work: impl FnOnce() -> T) -> (T, Option<String>) {
    call("devbound_sim_fail_call", &[nth, code as usize]);
    let result = work();
    let failed = text(call("devbound_sim_failed_call", &[]));
    call("devbound_sim_fail_call", &[0, 0]);
    (result, failed)
}

/// How many driver calls this thread has made.
pub fn call_count() -> usize {
    call("devbound_sim_call_count", &[])
}

/// The driver calls that `work` makes on this thread.
pub fn trace(work: impl FnOnce()) -> Vec<String> {
    call("devbound_sim_trace", &[1]);
    work();
    let names = (0..).map_while(|index| text(call("devbound_sim_traced_call", &[index]))).collect();
    call("devbound_sim_trace", &[0]);
    names
}

/// Runs `work` while the named driver function does nothing and reports success, on every thread.
pub fn with_ignored_call<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let name = CString::new(name).expect("a function's name has no NUL");
    call("devbound_sim_ignore_call", &[name.as_ptr() as usize, 1]);
    let result = work();
    call("devbound_sim_ignore_call", &[name.as_ptr() as usize, 0]);
    result
}

/// Runs `work`, whose GPU work is meant to race with other work. It also runs on hardware.
pub fn racing<T>(work: impl FnOnce() -> T) -> T {
    let ignore = |on| _ = is_simulated().then(|| call("devbound_sim_ignore_races", &[on]));
    ignore(1);
    let result = work();
    ignore(0);
    result
}

/// What caused the GPU's fatal fault, if it has had one.
pub fn fault_report(gpu: i32) -> Option<String> {
    text(call("devbound_sim_fault_report", &[gpu as usize]))
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resources {
    pub bytes: u64,
    pub allocations: u64,
    pub pinned_bytes: u64,
    pub pinned_allocations: u64,
    pub modules: u64,
    pub streams: u64,
    pub events: u64,
    pub graphs: u64,
    pub executables: u64,
    pub user_objects: u64,
}

#[track_caller]
pub fn resources(gpu: i32) -> Resources {
    get(|resources| cu!(devbound_sim_live_resources(gpu, resources)))
}
