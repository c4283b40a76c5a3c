//! Gives each call one verdict, whether it was replayed or run directly.
//!
//! A kernel that finds a bad index stops, and notes that in its call's [`Guard`]. What happens next depends on who can be told:
//!
//! - A call that returns its verdict waits for its checks, and reads the guard.
//! - Any other call ends with one more kernel, its conclusion, which copies the verdict to a log that only that call uses.
//!
//! The conclusion of a failed call also overwrites the outputs, marks the state as spoiled and clears the guard. That happens
//! in stream order, so the GPU decides which calls a failure reaches and which reset ends it.

mod call;
mod checks;
mod conclusion;
mod event;
mod guard;
mod log;
mod soundness;
mod words;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use self::call::{Delivery, OpenCall, Run};
pub use self::event::Event;
pub use self::guard::Guard;
pub use self::log::Log;
pub use self::soundness::Soundness;
use crate::device::{Gpu, Stream};
use crate::error::{Error, Result};
use crate::logging::log_line;
use crate::sync::{Mutex, RwLock};

/// How many calls a program has had, and how many have failed.
#[derive(Default)]
pub struct Counters {
    pub calls: AtomicU64,
    pub failures: AtomicU64,
}

/// One GPU's calls whose verdicts are still to come.
#[derive(Default)]
pub struct Ledger {
    logs: Mutex<Logs>,
    /// Callbacks hold it for reading while they run.
    is_closed: Arc<RwLock<bool>>,
}

#[derive(Default)]
struct Logs {
    list: Vec<Arc<Log>>,
    /// Sweeping only once the list has doubled keeps the cost of a call constant.
    survivors: usize,
}

impl Logs {
    /// An event, a callback or a graph may hold a log too. The ledger lets go last, since a callback must free nothing.
    fn sweep(&mut self) {
        self.list.retain(|log| {
            let is_needed = Arc::strong_count(log) > 1 || log.has_more_to_tell();
            log.count_failures();
            is_needed
        });
        self.survivors = self.list.len();
    }
}

impl Ledger {
    fn add(&self, log: Arc<Log>) {
        const FEW: usize = 8;
        let mut logs = self.logs.lock();
        if logs.list.len() >= 2 * logs.survivors + FEW {
            logs.sweep();
        }
        logs.list.push(log);
    }

    /// Counts the failures of the calls that have ended. The `Gpu` proves that their logs still exist.
    pub fn catch_up(&self, _: &Gpu) {
        self.logs.lock().sweep();
    }

    /// The next failure among the launches of graphs that have captured that program, and the number of the captured call.
    pub fn take_captured_failure(&self, _: &Gpu, program: &Arc<Counters>) -> Option<(u64, Error)> {
        self.logs.lock().list.iter().find_map(|log| log.take_captured_failure(program))
    }

    /// Has `callback` told how a call has ended, once `stream` gets here. One without a log cannot fail.
    pub fn call_back(
        &self,
        gpu: &Gpu,
        stream: Stream,
        log: Option<Arc<Log>>,
        callback: Box<dyn FnOnce(Result<()>) + Send>,
    ) -> Result<()> {
        let is_closed = self.is_closed.clone();
        let tell = move || {
            let is_closed = is_closed.read();
            if !*is_closed {
                callback(log.map_or(Ok(()), |log| log.verdict().expect("the call has ended")));
            }
        };
        gpu.call_back(stream.raw, Box::new(tell))?;
        // The last shutdown waits for this fence, and so for the callback. An error would promise that no callback comes.
        if let Err(error) = gpu.keep_for(stream, ()) {
            log_line!(Warn, "a shutdown may not wait for a call's callback: {error}");
        }
        Ok(())
    }
}

impl Drop for Ledger {
    /// Waits for the callbacks that are running. Any later one, as after a fault, does nothing.
    fn drop(&mut self) {
        *self.is_closed.write() = true;
    }
}
