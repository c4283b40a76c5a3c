//! A caller's event, which also knows the calls that a wait for it answers for.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::failures::{Failures, Mark, Turn};
use super::{Gpu, Stream, poll};
use crate::driver;
use crate::error::{Error, Result};
use crate::sync::Mutex;

/// How one submitted call has fared. It may be asked once the call has ended, also by a stream's callback.
#[derive(Clone)]
pub struct Fate {
    pub failures: Arc<Failures>,
    pub failure: Arc<OnceLock<Error>>,
    pub turn: Option<Turn>,
}

impl Fate {
    pub fn outcome(&self) -> Result<()> {
        self.failures.collect();
        self.turn.as_ref().map_or(Ok(()), Turn::check)?;
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

#[derive(Clone)]
enum Subject {
    Stream(Mark),
    Call(Fate),
}

pub struct Event {
    pub raw: driver::Event,
    subject: Mutex<Option<Subject>>,
}

impl Event {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { raw: gpu.create_event()?, subject: Mutex::default() })
    }

    /// With a `fate`, it answers for that call alone.
    pub fn record(&self, gpu: &Gpu, stream: Stream, fate: Option<Fate>) -> Result<()> {
        let mut subject = self.subject.lock();
        let next = fate.map_or_else(|| Subject::Stream(gpu.device.failures.mark(stream)), Subject::Call);
        gpu.record(&self.raw, stream.raw).map(|()| *subject = Some(next))
    }

    pub fn wait(&self, gpu: &Gpu, limit: Option<Duration>) -> Result<()> {
        let subject = self.subject.lock().clone();
        limit.map_or_else(|| gpu.wait_for_event(&self.raw), |limit| poll(limit, || gpu.has_passed(&self.raw)))?;
        match subject {
            Some(Subject::Stream(mark)) => gpu.device.failures.report(mark),
            Some(Subject::Call(fate)) => fate.outcome(),
            None => Ok(()),
        }
    }
}
