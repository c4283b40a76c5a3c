//! Streams and events.

use cudarc::driver::sys::CUctx_flags::{CU_CTX_SCHED_BLOCKING_SYNC, CU_CTX_SCHED_YIELD};
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;

use super::context::Owned;
use super::table::Handle;
use super::{Current, Driver, code};
use crate::error::{Result, fail};

/// A live stream, of any context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RawStream(pub(super) Handle);

impl RawStream {
    /// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`, which are macros that cudarc lacks.
    pub const LEGACY: Self = Self(1);
    const PER_THREAD: Self = Self(2);

    /// # Safety
    /// `handle` must be 0, 1, 2, or a stream that outlives every use of the result. No driver call can check that.
    pub unsafe fn new(handle: usize) -> Self {
        Self(handle)
    }

    pub fn handle(self) -> usize {
        self.0
    }

    /// NULL, the legacy stream or the per-thread stream, all of which mean the current context's.
    pub fn is_default(self) -> bool {
        self.0 <= Self::PER_THREAD.0
    }
}

pub struct OwnedStream(Owned);

impl OwnedStream {
    pub fn raw(&self) -> RawStream {
        RawStream(self.0.raw)
    }
}

pub struct Event(pub(super) Owned);

impl Current<'_> {
    /// Has a thread of the driver's run `work` when the stream gets here, unless the GPU faults first. It must not call CUDA.
    pub fn call_back(&self, stream: RawStream, work: Box<dyn FnOnce() + Send>) -> Result<()> {
        type Work = Box<dyn FnOnce() + Send>;
        extern "C" fn run(work: usize) {
            // SAFETY: the pointer came from `Box::into_raw` below, and the driver calls this once.
            let work = unsafe { Box::from_raw(work as *mut Work) };
            _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        }
        let (driver, work) = (self.bound()?, Box::into_raw(Box::new(work)));
        // SAFETY: the stream is alive. If the driver does not take the work, it is dropped here.
        unsafe {
            call!(driver, cuLaunchHostFunc(stream.0, run, work as usize)).inspect_err(|_| drop(Box::from_raw(work)))
        }
    }

    /// For a question about a stream. One that was created knows its context, so only the default ones need ours current.
    fn for_stream(&self, stream: RawStream) -> Result<&'static Driver> {
        if stream.is_default() { self.bound() } else { Ok(self.driver()) }
    }

    /// The stream does not wait for the legacy stream, which would tie it to the host's captures.
    pub fn create_stream(&self) -> Result<OwnedStream> {
        let (driver, mut raw) = (self.relaxed()?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuStreamCreate(&mut raw, CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(OwnedStream(self.own(raw, driver.table.cuStreamDestroy_v2)))
    }

    /// Refuses a stream of any other context.
    pub fn check_owns(&self, stream: RawStream) -> Result<()> {
        if stream.is_default() {
            return Ok(());
        }
        let (driver, mut owner) = (self.driver(), 0);
        // SAFETY: the stream is alive.
        unsafe { call!(driver, cuStreamGetCtx(stream.0, &mut owner)) }?;
        if owner == self.context.raw {
            return Ok(());
        }
        let named = self.context.ordinal;
        // SAFETY: a live stream's context is alive.
        match unsafe { driver.ordinal_of(owner) }? {
            Some(other) if other != named => fail!(
                DEVBOUND_ERROR_WRONG_DEVICE,
                "the stream belongs to GPU {other}, but the call names GPU {named}; pass a stream of GPU {named}"
            ),
            _ => fail!(
                DEVBOUND_ERROR_WRONG_DEVICE,
                "the stream belongs to another context on GPU {named} (a green context, or one from cuCtxCreate); \
                 pass a stream of the primary context"
            ),
        }
    }

    pub fn is_capturing(&self, stream: RawStream) -> Result<bool> {
        let (driver, mut status) = (self.for_stream(stream)?, 0);
        // SAFETY: the stream is alive.
        let code = unsafe { (driver.table.cuStreamIsCapturing)(stream.0, &mut status) };
        if code == code::CAPTURE_IMPLICIT {
            fail!(
                DEVBOUND_ERROR_CAPTURE,
                "the default stream cannot be used while the host captures a blocking stream; pass another stream"
            );
        }
        driver.check(code, "cuStreamIsCapturing").map(|()| status != 0)
    }

    /// Unlike handles, ids never recur. Asking during a capture breaks it.
    pub fn stream_id(&self, stream: RawStream) -> Result<u64> {
        let (driver, mut id) = (self.for_stream(stream)?, 0);
        // SAFETY: the stream is alive.
        unsafe { call!(driver, cuStreamGetId(stream.0, &mut id)) }.map(|()| id)
    }

    pub fn wait_for_stream(&self, stream: RawStream) -> Result<()> {
        let driver = self.relaxed()?;
        // SAFETY: the stream is alive.
        unsafe { call!(driver, cuStreamSynchronize(stream.0)) }
    }

    /// False if the host has asked that a thread give up its core while it waits for this context.
    pub fn may_spin(&self) -> Result<bool> {
        let (driver, mut flags) = (self.bound()?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuCtxGetFlags(&mut flags)) }?;
        Ok(flags & (CU_CTX_SCHED_YIELD as u32 | CU_CTX_SCHED_BLOCKING_SYNC as u32) == 0)
    }

    /// Queues a write of a word of pinned memory. Whoever sees it also sees what the stream wrote before.
    ///
    /// # Safety
    /// The word must be valid until the write has run.
    pub unsafe fn write_word(&self, address: usize, value: u32, stream: RawStream) -> Result<()> {
        let driver = self.bound()?;
        // SAFETY: the caller vouches for the word, and the stream is alive.
        unsafe { call!(driver, cuStreamWriteValue32_v2(stream.0, address, value, 0)) }
    }

    pub fn is_idle(&self, stream: RawStream) -> Result<bool> {
        let driver = self.relaxed()?;
        // SAFETY: the stream is alive.
        driver.check_ready(unsafe { (driver.table.cuStreamQuery)(stream.0) }, "cuStreamQuery")
    }

    pub fn create_event(&self) -> Result<Event> {
        let (driver, mut raw) = (self.relaxed()?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuEventCreate(&mut raw, CU_EVENT_DISABLE_TIMING as u32)) }?;
        Ok(Event(self.own(raw, driver.table.cuEventDestroy_v2)))
    }

    pub fn record(&self, event: &Event, stream: RawStream) -> Result<()> {
        let driver = self.bound()?;
        // SAFETY: the event and the stream are alive.
        unsafe { call!(driver, cuEventRecord(event.0.raw, stream.0)) }
    }

    /// Makes later work on `stream` wait for the event, which may be another context's.
    pub fn order_after(&self, stream: RawStream, event: &Event) -> Result<()> {
        let driver = self.relaxed()?;
        // SAFETY: the event and the stream are alive.
        unsafe { call!(driver, cuStreamWaitEvent(stream.0, event.0.raw, 0)) }
    }

    pub fn has_passed(&self, event: &Event) -> Result<bool> {
        let driver = self.relaxed()?;
        // SAFETY: the event is alive.
        driver.check_ready(unsafe { (driver.table.cuEventQuery)(event.0.raw) }, "cuEventQuery")
    }

    pub fn wait_for_event(&self, event: &Event) -> Result<()> {
        let driver = self.relaxed()?;
        // SAFETY: the event is alive.
        unsafe { call!(driver, cuEventSynchronize(event.0.raw)) }
    }
}
