//! Events.

use std::sync::Arc;
use std::time::Duration;

use super::{Gpu, Stream};
use crate::device;
use crate::error::{Result, named_errors};
use crate::ledger;
use crate::logging::log_line;

/// A point in a stream's work. One that was never recorded counts as passed. It cannot be used in a capture.
#[derive(Debug)]
pub struct Event {
    pub(crate) gpu: Gpu,
    pub(crate) handle: u64,
}

#[named_errors]
impl Event {
    /// Makes one for the streams of that GPU.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let handle = gpu.with(|runtime, gpu| runtime.handles.insert(Arc::new(ledger::Event::new(gpu)?)))?;
        Ok(Self { gpu: gpu.clone(), handle })
    }

    /// Moves it to the end of the work queued on `stream`.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        self.gpu.with(|runtime, gpu| {
            let (event, stream) = (runtime.handles.get::<ledger::Event>(self.handle)?, stream.on(gpu)?);
            Self::refuse_capture(stream).and_then(|()| event.record(gpu, stream, None, false))
        })
    }

    /// Waits until it has passed, or gives [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) after `limit`.
    pub fn wait(&self, limit: Option<Duration>) -> Result<()> {
        self.gpu.with(|runtime, gpu| runtime.handles.get::<ledger::Event>(self.handle)?.wait(gpu, limit))
    }

    pub(super) fn inner(&self) -> Result<Arc<ledger::Event>> {
        self.gpu.with(|runtime, _| runtime.handles.get(self.handle))
    }

    pub(super) fn refuse_capture(stream: device::Stream) -> Result<()> {
        stream.refuse_capture("an event of devbound's", "use one of CUDA's")
    }

    pub(crate) fn destroy(&self) -> Result<()> {
        self.gpu.clean_up(|runtime, gpu| {
            let event = runtime.handles.remove::<ledger::Event>(self.handle)?;
            for failure in gpu.map(|gpu| event.take_unread(gpu)).unwrap_or_default() {
                log_line!(Warn, "an event was destroyed before a wait had given this: {failure}");
            }
            Ok(())
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.gpu.is_owned() {
            _ = self.destroy();
        }
    }
}
