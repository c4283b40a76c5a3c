//! The ways for a thread to wait for a stream.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::{Gpu, Stream};
use crate::error::{Result, fail};

impl Gpu<'_> {
    /// Waits for the work queued on `stream` so far, for at most `limit`.
    pub fn synchronize(&self, stream: Stream, limit: Option<Duration>) -> Result<()> {
        stream.refuse_capture("a wait", "end the capture first")?;
        let ticket = self.device.journal.ticket();
        match limit {
            None => self.wait_for_stream(stream.raw)?,
            Some(limit) => poll(limit, || self.is_idle(stream.raw))?,
        }
        self.device.journal.settle(stream, ticket);
        Ok(())
    }

    /// Waits for the work queued on `stream` so far by having it raise a flag, which takes a microsecond less than asking
    /// the driver. After a fault the flag stays down, so the driver is asked in the end.
    ///
    /// # Safety
    /// `flag` must be a word of pinned memory that nothing else uses. After a failure the stream may still write it.
    pub unsafe fn synchronize_by_flag(&self, stream: Stream, flag: usize) -> Result<()> {
        // SAFETY: the caller vouches for the word.
        let (word, ticket) = (unsafe { AtomicU32::from_ptr(flag as *mut u32) }, self.device.journal.ticket());
        word.store(0, Ordering::SeqCst);
        // SAFETY: as above. Not every system supports the write, and the driver's wait does without it.
        let is_queued = self.may_spin()? && unsafe { self.write_word(flag, 1, stream.raw) }.is_ok();
        if !(is_queued && rises_soon(word)) {
            self.wait_for_stream(stream.raw)?;
        }
        self.device.journal.settle(stream, ticket);
        Ok(())
    }
}

fn rises_soon(flag: &AtomicU32) -> bool {
    // Beyond this, a microsecond is not worth having.
    const PATIENCE: Duration = Duration::from_millis(1);
    // Reading the clock can be a system call.
    const LOOKS_PER_READING: u32 = 1024;
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        for _ in 0..LOOKS_PER_READING {
            if flag.load(Ordering::Acquire) != 0 {
                return true;
            }
            std::hint::spin_loop();
        }
    }
    false
}

/// The driver has no wait with a time limit, so this asks it, less and less often.
pub fn poll(limit: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    const SPIN: Duration = Duration::from_micros(200);
    const LONGEST_SLEEP: Duration = Duration::from_millis(1);
    let start = Instant::now();
    while !is_done()? {
        let waited = start.elapsed();
        if waited >= limit {
            fail!(DEVBOUND_ERROR_TIMEOUT, "the work is still running after {limit:?}; it is not cancelled");
        }
        if waited > SPIN {
            std::thread::sleep((waited / 8).min(LONGEST_SLEEP).min(limit - waited));
        }
    }
    Ok(())
}
