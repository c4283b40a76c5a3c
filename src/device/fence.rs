//! A point in a stream's work that memory or another stream can wait for.

use super::{Gpu, Stream};
use crate::driver::{Event, RawStream};
use crate::error::{Result, fail};

/// The host may destroy its stream as soon as a call returns, so there the event is recorded at once. On a stream
/// of ours it is recorded only when somebody asks, which keeps it off the fast path.
#[derive(Default)]
pub struct Fence {
    event: Option<Event>,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Passed,
    Unrecorded(u64),
    Recorded(u64),
}

impl Fence {
    /// A fence after the work queued on `stream` so far.
    pub fn after(gpu: &Gpu, stream: Stream) -> Result<Self> {
        let mut fence = Self::default();
        fence.place(gpu, stream).map(|()| fence)
    }

    /// Moves the fence to the end of `stream`, which must already be ordered after the old place.
    pub fn place(&mut self, gpu: &Gpu, stream: Stream) -> Result<()> {
        let Some(id) = stream.id else { fail!(DEVBOUND_ERROR_INTERNAL, "a fence was placed in a capture") };
        if stream.is_ours {
            self.state = State::Unrecorded(id);
        } else {
            self.record(gpu, stream.raw)?;
            self.state = State::Recorded(id);
        }
        Ok(())
    }

    fn record(&mut self, gpu: &Gpu, stream: RawStream) -> Result<()> {
        gpu.record(self.event(gpu)?, stream)
    }

    /// For work that is already queued: if the fence cannot be placed, this waits for the work instead.
    pub fn place_or_wait(&mut self, gpu: &Gpu, stream: Stream) -> Result<()> {
        self.place(gpu, stream).or_else(|_| gpu.synchronize(stream, None).map(|()| self.clear()))
    }

    /// Says that the work is known to be done.
    pub fn clear(&mut self) {
        self.state = State::Passed;
    }

    pub fn is_clear(&self) -> bool {
        matches!(self.state, State::Passed)
    }

    /// Whether work queued on `stream` now would run after the fence anyway.
    pub fn precedes(&self, stream: Stream) -> bool {
        match self.state {
            State::Passed => true,
            State::Unrecorded(id) | State::Recorded(id) => stream.id == Some(id),
        }
    }

    /// Does not block.
    pub fn has_passed(&mut self, gpu: &Gpu) -> Result<bool> {
        if self.try_record(gpu)? && !self.is_clear() && gpu.has_passed(self.event(gpu)?)? {
            self.clear();
        }
        Ok(self.is_clear())
    }

    pub fn wait(&mut self, gpu: &Gpu) -> Result<()> {
        if let Some(event) = self.pending_event(gpu)? {
            gpu.wait_for_event(event)?;
        }
        self.clear();
        Ok(())
    }

    /// Makes later work on `stream` wait for the fence.
    pub fn order(&mut self, gpu: &Gpu, stream: Stream) -> Result<()> {
        if self.precedes(stream) {
            return Ok(());
        }
        self.pending_event(gpu)?.map_or(Ok(()), |event| gpu.order_after(stream.raw, event))
    }

    fn pending_event(&mut self, gpu: &Gpu) -> Result<Option<&Event>> {
        if !self.try_record(gpu)? {
            fail!(
                DEVBOUND_ERROR_CAPTURE,
                "the call must wait for earlier work on a stream that is now being captured; retry after the capture"
            );
        }
        if self.is_clear() { Ok(None) } else { self.event(gpu).map(Some) }
    }

    /// False while the host is capturing the stream, since a captured event can never be asked about.
    fn try_record(&mut self, gpu: &Gpu) -> Result<bool> {
        let State::Unrecorded(id) = self.state else { return Ok(true) };
        let event = self.event(gpu)?;
        // The second look catches a capture that began on another thread in between.
        let recorded = gpu.device.streams.with(id, |raw| -> Result<bool> {
            if gpu.is_capturing(raw)? {
                return Ok(false);
            }
            gpu.record(event, raw)?;
            Ok(!gpu.is_capturing(raw)?)
        });
        self.state = match recorded.transpose()? {
            None => State::Passed,
            Some(true) => State::Recorded(id),
            Some(false) => return Ok(false),
        };
        Ok(true)
    }

    fn event(&mut self, gpu: &Gpu) -> Result<&Event> {
        let event = match self.event.take() {
            Some(event) => event,
            None => gpu.create_event()?,
        };
        Ok(self.event.insert(event))
    }
}
