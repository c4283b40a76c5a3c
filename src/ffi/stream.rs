//! Streams, events and waiting.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use super::arguments::{self, result};
use super::barrier::entry;
use crate::device::{Stream, poll};
use crate::driver::Event;
use crate::error::Result;
use crate::runtime;
use crate::status::devbound_status;

/// 0 is never valid; a stale or foreign value is detected.
pub type devbound_event = u64;

/// As a time limit: none.
pub const DEVBOUND_FOREVER: u64 = 0xFFFF_FFFF_FFFF_FFFF;

fn limit(microseconds: u64) -> Option<Duration> {
    (microseconds != DEVBOUND_FOREVER).then(|| Duration::from_micros(microseconds))
}

/// Makes a non-blocking `CUstream`, which any CUDA call takes. Allocating and executing are fastest on these, because
/// devbound knows how long they live. Destroy it only with `devbound_stream_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_stream_create(device: i32, stream: *mut *mut c_void) -> devbound_status {
    entry("devbound_stream_create", || {
        // SAFETY: the header states what the pointer must be.
        let stream = unsafe { result(stream, "stream", std::ptr::null_mut()) }?;
        runtime::with(device, |_, gpu| gpu.open_stream()).map(|raw| *stream = raw.handle() as *mut c_void)
    })
}

/// Does not wait: the work queued on the stream still runs.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_stream_destroy(device: i32, stream: *mut c_void) -> devbound_status {
    entry("devbound_stream_destroy", || {
        runtime::clean_up(device, |_, gpu| gpu.map_or(Ok(()), |gpu| gpu.close_stream(stream as usize)))
    })
}

/// # Safety
/// `stream` must be a default stream or a live one.
#[inline]
unsafe fn synchronize(device: i32, stream: *mut c_void, limit: Option<Duration>) -> Result<()> {
    runtime::with(device, |_, gpu| {
        // SAFETY: passed on from the caller.
        gpu.synchronize(unsafe { arguments::stream(gpu, stream) }?, limit)?;
        // Reaping can wait for other streams, which a caller with a time limit must not.
        if limit.is_none() {
            gpu.reap_if_due();
        }
        Ok(())
    })
}

/// Waits for the work queued on `stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_synchronize(device: i32, stream: *mut c_void) -> devbound_status {
    // SAFETY: here and below, the header states what each pointer must be.
    entry("devbound_synchronize", || unsafe { synchronize(device, stream, None) })
}

/// As `devbound_synchronize`, or `DEVBOUND_ERROR_TIMEOUT` after `microseconds`. With 0 it only asks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_synchronize_for(
    device: i32,
    stream: *mut c_void,
    microseconds: u64,
) -> devbound_status {
    // SAFETY: as above.
    entry("devbound_synchronize_for", || unsafe { synchronize(device, stream, limit(microseconds)) })
}

fn refuse_captured_event(stream: Stream) -> Result<()> {
    stream.refuse_capture("an event of devbound's", "use one of CUDA's")
}

/// An event that was never recorded counts as passed. Events cannot be used in a capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_event_create(device: i32, event: *mut devbound_event) -> devbound_status {
    entry("devbound_event_create", || {
        // SAFETY: as above.
        let event = unsafe { result(event, "event", 0) }?;
        runtime::with(device, |runtime, gpu| {
            runtime.handles.insert(Arc::new(gpu.create_event()?)).map(|handle| *event = handle)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn devbound_event_destroy(device: i32, event: devbound_event) -> devbound_status {
    entry("devbound_event_destroy", || {
        runtime::clean_up(device, |runtime, _| runtime.handles.remove::<Event>(event).map(drop))
    })
}

/// Moves the event to the end of the work queued on `stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_event_record(
    device: i32,
    event: devbound_event,
    stream: *mut c_void,
) -> devbound_status {
    entry("devbound_event_record", || {
        runtime::with(device, |runtime, gpu| {
            // SAFETY: as above.
            let (event, stream) = (runtime.handles.get::<Event>(event)?, unsafe { arguments::stream(gpu, stream) }?);
            refuse_captured_event(stream)?;
            gpu.record(&event, stream.raw)
        })
    })
}

/// Waits until the event has passed, or gives `DEVBOUND_ERROR_TIMEOUT` after `microseconds`. With 0 it only asks.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_event_wait(device: i32, event: devbound_event, microseconds: u64) -> devbound_status {
    entry("devbound_event_wait", || {
        runtime::with(device, |runtime, gpu| {
            let event = runtime.handles.get::<Event>(event)?;
            limit(microseconds)
                .map_or_else(|| gpu.wait_for_event(&event), |limit| poll(limit, || gpu.has_passed(&event)))
        })
    })
}

/// Makes later work on `stream`, which is on `device`, wait for an event of any GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_stream_wait_event(
    device: i32,
    stream: *mut c_void,
    event: devbound_event,
) -> devbound_status {
    entry("devbound_stream_wait_event", || {
        let event =
            runtime::with(runtime::ordinal_of(event).unwrap_or(device), |owner, _| owner.handles.get::<Event>(event))?;
        runtime::with(device, |_, gpu| {
            // SAFETY: as above.
            let stream = unsafe { arguments::stream(gpu, stream) }?;
            refuse_captured_event(stream)?;
            gpu.order_after(stream.raw, &event)
        })
    })
}
