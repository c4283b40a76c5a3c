//! Where a submitted call leaves its verdict, and a captured call that of each launch.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::checks::{Checks, call_name, spoiled_by, spoiling};
use super::words::SharedWords;
use super::{Counters, OpenCall, Run};
use crate::device::Gpu;
use crate::error::{Error, Result, error};

/// A captured call keeps the details of this many failures that the host has not asked for.
const CAPTURED_FAILURES: u64 = 1024;
// The sizes of `Log` and `Failure` in `conclusion.cu`.
const HEAD_WORDS: usize = 2;
const FAILURE_WORDS: usize = 5;

pub struct Log {
    pub(super) words: SharedWords,
    /// How many of the newest failures it holds.
    pub(super) capacity: u64,
    call: u64,
    is_captured: bool,
    writes_state: bool,
    checks: Arc<Checks>,
    program: Weak<Counters>,
    /// How many of its failures the program's counter has, and how many the host has asked for.
    counted: AtomicU64,
    taken: AtomicU64,
}

impl Log {
    pub(super) fn new(gpu: &Gpu, call: &OpenCall, run: &Run) -> Result<Arc<Self>> {
        let is_captured = run.stream.is_capturing();
        let capacity = if is_captured { CAPTURED_FAILURES } else { 1 };
        Ok(Arc::new(Self {
            words: SharedWords::zeroed(gpu, call.resources, HEAD_WORDS + capacity as usize * FAILURE_WORDS)?,
            capacity,
            call: call.number,
            is_captured,
            writes_state: run.writes_state,
            checks: run.state.checks.clone(),
            program: Arc::downgrade(call.counters),
            counted: AtomicU64::new(0),
            taken: AtomicU64::new(0),
        }))
    }

    fn has_run(&self) -> bool {
        self.words.get(0) > 0
    }

    /// Also brings the program's counter up to date.
    pub(super) fn count_failures(&self) -> u64 {
        let count = self.words.get(1);
        let news = count.saturating_sub(self.counted.fetch_max(count, Relaxed));
        if let Some(program) = self.program.upgrade() {
            program.failures.fetch_add(news, Relaxed);
        }
        count
    }

    pub(super) fn has_more_to_tell(&self) -> bool {
        if self.is_captured {
            self.program.strong_count() > 0 && self.taken.load(Relaxed) < self.count_failures()
        } else {
            !self.has_run()
        }
    }

    /// Of a submitted call. `None` while that runs.
    pub(super) fn verdict(&self) -> Option<Result<()>> {
        self.has_run().then(|| if self.count_failures() == 0 { Ok(()) } else { Err(self.failure(0)) })
    }

    /// For the holder of the ledger's lock.
    pub(super) fn take_captured_failure(&self, program: &Arc<Counters>) -> Option<(u64, Error)> {
        let has_one = self.is_captured && self.program.as_ptr() == Arc::as_ptr(program) && self.has_more_to_tell();
        has_one.then(|| (self.call, self.failure(self.taken.fetch_add(1, Relaxed))))
    }

    fn failure(&self, index: u64) -> Error {
        let start = HEAD_WORDS + (index % self.capacity) as usize * FAILURE_WORDS;
        let cause = self.checks.explain(self.words.cause(start));
        let launch = self.words.get(start + 3);
        let is_own = self.words.get(start + 4) != 0;
        if self.count_failures() - index > self.capacity {
            let limit = format!("only the newest {CAPTURED_FAILURES} failures keep their details");
            return error!(DEVBOUND_ERROR_BAD_INDEX, "a launch of the captured call {} failed; {limit}", self.call);
        }
        match is_own {
            true if self.writes_state => spoiling(&cause),
            true => cause,
            false if self.is_captured => spoiled_by(&cause).about(call_name(self.call, launch)),
            false => spoiled_by(&cause),
        }
    }
}
