//! A caller's event, which holds the verdicts of the calls that were submitted with it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::Log;
use crate::device::{Gpu, Stream, poll};
use crate::driver;
use crate::error::{Error, Result};
use crate::sync::Mutex;

pub struct Event {
    pub raw: driver::Event,
    verdicts: Mutex<Verdicts>,
}

#[derive(Default)]
struct Verdicts {
    /// Of the call after which it was last recorded. Every wait gives this one, once no other is unread.
    latest: Option<Arc<Log>>,
    /// Those that nobody has been given: first the failures, and then the calls that may still run, in their order.
    failures: VecDeque<Error>,
    running: VecDeque<Arc<Log>>,
}

impl Verdicts {
    fn catch_up(&mut self) {
        while let Some(outcome) = self.running.front().and_then(|log| log.verdict()) {
            self.running.pop_front();
            self.failures.extend(outcome.err());
        }
    }
}

impl Event {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { raw: gpu.create_event()?, verdicts: Mutex::default() })
    }

    /// `log` is that of the call that it comes after. Its verdict is kept until a wait has given it, unless a callback does that.
    pub fn record(&self, gpu: &Gpu, stream: Stream, log: Option<Arc<Log>>, has_callback: bool) -> Result<()> {
        let mut verdicts = self.verdicts.lock();
        verdicts.catch_up();
        // The next wait answers for the earlier calls too, which may be on another stream.
        if !verdicts.running.is_empty() {
            gpu.order_after(stream.raw, &self.raw)?;
        }
        gpu.record(&self.raw, stream.raw)?;
        verdicts.running.extend(log.clone().filter(|_| !has_callback));
        verdicts.latest = log;
        Ok(())
    }

    /// Gives the oldest unread failure, or else the verdict of the latest call.
    pub fn wait(&self, gpu: &Gpu, limit: Option<Duration>) -> Result<()> {
        let latest = self.verdicts.lock().latest.clone();
        match limit {
            None => gpu.wait_for_event(&self.raw)?,
            Some(limit) => poll(limit, || gpu.has_passed(&self.raw))?,
        }
        let mut verdicts = self.verdicts.lock();
        verdicts.catch_up();
        match verdicts.failures.pop_front() {
            Some(failure) => Err(failure),
            // Another thread may have moved the event to an earlier place meanwhile.
            None => latest.and_then(|log| log.verdict()).unwrap_or(Ok(())),
        }
    }

    /// For an event that is being destroyed: the failures that nobody will now be given.
    pub fn take_unread(&self, _: &Gpu) -> VecDeque<Error> {
        let mut verdicts = self.verdicts.lock();
        verdicts.catch_up();
        std::mem::take(&mut verdicts.failures)
    }
}
