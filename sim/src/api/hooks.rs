//! The test hooks that `include/devbound_sim.h` declares.

use std::ffi::{CStr, c_char};

use super::Out;
use crate::driver::context::Owner;
use crate::driver::stream::Key;
use crate::driver::{Driver, Locked, user_object};
use crate::status::Error;

/// Counts a call. Returns the code that it is to give instead of running, if a test has arranged one.
pub fn intercept(driver: &mut Driver, name: &'static CStr) -> Option<u32> {
    let thread = driver.thread();
    thread.calls += 1;
    if let Some(trace) = &mut thread.trace {
        trace.push(name);
    }
    if let Some((_, code)) = thread.planned_failure.take_if(|(number, _)| *number == thread.calls) {
        thread.failed_call = Some(name);
        return Some(code);
    }
    driver.ignored_calls.contains(name).then_some(0)
}

#[unsafe(no_mangle)]
extern "C" fn devbound_sim_fail_call(nth: u64, code: u32) {
    let mut driver = Locked::new();
    let thread = driver.thread();
    thread.planned_failure = (nth > 0).then(|| (thread.calls.saturating_add(nth), code));
    thread.failed_call = None;
}

#[unsafe(no_mangle)]
extern "C" fn devbound_sim_failed_call() -> *const c_char {
    Locked::new().thread().failed_call.map_or(std::ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn devbound_sim_call_count() -> u64 {
    Locked::new().thread().calls
}

#[unsafe(no_mangle)]
extern "C" fn devbound_sim_trace(on: i32) {
    Locked::new().thread().trace = (on != 0).then(Vec::new);
}

#[unsafe(no_mangle)]
extern "C" fn devbound_sim_traced_call(index: usize) -> *const c_char {
    Locked::new()
        .thread()
        .trace
        .as_ref()
        .and_then(|trace| trace.get(index))
        .map_or(std::ptr::null(), |name| name.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn devbound_sim_ignore_call(name: *const c_char, on: i32) {
    // SAFETY: the header asks for a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let mut driver = Locked::new();
    if on != 0 {
        driver.ignored_calls.insert(name.into())
    } else {
        driver.ignored_calls.remove(name)
    };
}

#[unsafe(no_mangle)]
extern "C" fn devbound_sim_ignore_races(on: i32) {
    Locked::new().thread().ignores_races = on != 0;
}

#[unsafe(no_mangle)]
extern "C" fn devbound_sim_fault_report(ordinal: i32) -> *const c_char {
    let mut driver = Locked::new();
    let faulted = driver.device(ordinal).ok().filter(|device| device.fault.is_some());
    faulted.map_or(std::ptr::null(), |device| device.fault_report.as_ptr())
}

#[repr(C)]
struct Resources {
    bytes: u64,
    allocations: u64,
    pinned_bytes: u64,
    pinned_allocations: u64,
    modules: u64,
    streams: u64,
    events: u64,
    graphs: u64,
    executables: u64,
    user_objects: u64,
}

#[unsafe(no_mangle)]
extern "C" fn devbound_sim_live_resources(ordinal: i32, resources: Out<Resources>) -> u32 {
    let device = ordinal as usize;
    let user_objects = user_object::live(device);
    let driver = Locked::new();
    if ordinal < 0 || (device >= driver.devices.len() && !driver.devices.is_empty()) {
        return Error::InvalidDevice as u32;
    }
    let count = |owners: &mut dyn Iterator<Item = Owner>| owners.filter(|owner| owner.device == device).count() as u64;
    let pinned = || driver.memory.space.regions().filter(|region| region.is_pinned() && region.device == device);
    let created_streams = driver.streams.iter().filter(|(key, _)| matches!(key, Key::Created(_)));
    resources.set_if_wanted(Resources {
        bytes: driver.memory.allocations(device).sum(),
        allocations: driver.memory.allocations(device).count() as u64,
        pinned_bytes: pinned().map(|region| region.bytes).sum(),
        pinned_allocations: pinned().count() as u64,
        modules: count(&mut driver.modules.values().map(|module| module.owner)),
        streams: count(&mut created_streams.map(|(_, stream)| stream.owner)),
        events: count(&mut driver.events.values().map(|event| event.owner)),
        graphs: driver.graphs.values().filter(|graph| graph.device == device).count() as u64,
        executables: count(&mut driver.executables.values().map(|executable| executable.owner)),
        user_objects,
    });
    0
}
