//! Streams, events and waiting.

use std::ffi::c_void;
use std::time::Duration;

use super::arguments::{self, result};
use super::barrier::c_function;
use crate::api::{Event, Gpu, Stream};
use crate::error::Result;
use crate::runtime::ordinal_of;

/// 0 is never valid; a stale or foreign value is detected.
pub type devbound_event = u64;

/// As a time limit: none.
pub const DEVBOUND_FOREVER: u64 = 0xFFFF_FFFF_FFFF_FFFF;

fn limit(microseconds: u64) -> Option<Duration> {
    (microseconds != DEVBOUND_FOREVER).then(|| Duration::from_micros(microseconds))
}

/// Makes a non-blocking `CUstream`, which any CUDA call takes. Allocating and executing are fastest on these, because
/// devbound knows how long they live. Destroy it only with `devbound_stream_destroy`.
#[c_function]
pub unsafe fn devbound_stream_create(device: i32, stream: *mut *mut c_void) -> Result<()> {
    let stream = result(stream, "stream", std::ptr::null_mut())?;
    Stream::new(&Gpu::borrowed(device)).map(|made| *stream = made.as_raw())
}

/// Does not wait: the work queued on the stream still runs.
#[c_function]
pub fn devbound_stream_destroy(device: i32, stream: *mut c_void) -> Result<()> {
    Gpu::borrowed(device).destroy_stream(stream as usize)
}

/// Waits for the work queued on `stream`. It reports no call's bad index, since each call has its own verdict.
#[c_function]
pub unsafe fn devbound_synchronize(device: i32, stream: *mut c_void) -> Result<()> {
    arguments::stream(device, stream).synchronize()
}

/// As `devbound_synchronize`, or `DEVBOUND_ERROR_TIMEOUT` after `microseconds`. With 0 it only asks.
#[c_function]
pub unsafe fn devbound_synchronize_for(device: i32, stream: *mut c_void, microseconds: u64) -> Result<()> {
    let stream = arguments::stream(device, stream);
    limit(microseconds).map_or_else(|| stream.synchronize(), |limit| stream.synchronize_for(limit))
}

fn borrowed(device: i32, handle: devbound_event) -> Event {
    Event { gpu: Gpu::borrowed(device), handle }
}

/// An event that was never recorded counts as passed. Events cannot be used in a capture.
#[c_function]
pub unsafe fn devbound_event_create(device: i32, event: *mut devbound_event) -> Result<()> {
    let event = result(event, "event", 0)?;
    Event::new(&Gpu::borrowed(device)).map(|made| *event = made.handle)
}

/// A failure that no wait has given yet is logged as a warning.
#[c_function]
pub fn devbound_event_destroy(device: i32, event: devbound_event) -> Result<()> {
    borrowed(device, event).destroy()
}

/// Moves the event to the end of the work queued on `stream`.
#[c_function]
pub unsafe fn devbound_event_record(device: i32, event: devbound_event, stream: *mut c_void) -> Result<()> {
    borrowed(device, event).record(&arguments::stream(device, stream))
}

/// Waits until the event has passed, or gives `DEVBOUND_ERROR_TIMEOUT` after `microseconds`. With 0 it only asks.
///
/// After `devbound_submit` it gives that call's verdict, as often as it is asked. If the event is used again before a wait
/// has given a failure, it keeps that failure, and each wait gives the oldest such one first.
#[c_function]
pub fn devbound_event_wait(device: i32, event: devbound_event, microseconds: u64) -> Result<()> {
    borrowed(device, event).wait(limit(microseconds))
}

/// Makes later work on `stream`, which is on `device`, wait for an event of any GPU.
#[c_function]
pub unsafe fn devbound_stream_wait_event(device: i32, stream: *mut c_void, event: devbound_event) -> Result<()> {
    arguments::stream(device, stream).wait_for(&borrowed(ordinal_of(event).unwrap_or(device), event))
}
