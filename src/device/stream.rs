//! Streams that are known to belong to a device, and the ones that we create.

use rustc_hash::FxHashMap;

use super::Gpu;
use crate::driver::{Current, OwnedStream, RawStream};
use crate::error::{Advice, Result, fail};
use crate::sync::RwLock;

/// A stream of the named device, as it was when the call began.
#[derive(Clone, Copy)]
pub struct Stream {
    pub raw: RawStream,
    /// Never recurs, as a handle does. `None` during a capture, when asking would break it.
    pub id: Option<u64>,
    /// We decide when it is destroyed, so we may use it after the call.
    pub(super) is_ours: bool,
}

impl Stream {
    pub fn is_capturing(&self) -> bool {
        self.id.is_none()
    }

    /// `what` cannot be captured; `instead` says what to do.
    pub fn refuse_capture(&self, what: &str, instead: impl Into<Advice>) -> Result<()> {
        if self.is_capturing() {
            fail!(DEVBOUND_ERROR_CAPTURE, advice = instead.into(), "{what} cannot be part of the stream's capture");
        }
        Ok(())
    }
}

struct OwnStream {
    stream: OwnedStream,
    id: u64,
    /// Destroyed by the caller, and kept until idle because fences may still refer to it.
    closed: bool,
}

pub struct OwnStreams {
    by_handle: RwLock<FxHashMap<usize, OwnStream>>,
    /// For uploads and other set-up that no caller's stream should wait for.
    service: OwnStream,
}

impl OwnStream {
    fn new(current: &Current) -> Result<Self> {
        let stream = current.create_stream()?;
        Ok(Self { id: current.stream_id(stream.raw())?, stream, closed: false })
    }
}

impl OwnStreams {
    pub fn new(current: &Current) -> Result<Self> {
        Ok(Self { service: OwnStream::new(current)?, by_handle: RwLock::default() })
    }

    fn id_if_open(&self, raw: RawStream) -> Option<u64> {
        self.by_handle.read().get(&raw.handle()).filter(|own| !own.closed).map(|own| own.id)
    }

    /// Runs `work` on our stream `id`. A stream that is gone was idle when it went, and gives `None`.
    pub(super) fn with<T>(&self, id: u64, work: impl FnOnce(RawStream) -> T) -> Option<T> {
        self.by_handle.read().values().find(|own| own.id == id).map(|own| work(own.stream.raw()))
    }
}

impl Gpu<'_> {
    /// Refuses a stream of another GPU or context.
    pub fn stream(&self, raw: RawStream) -> Result<Stream> {
        let own_id = self.device.streams.id_if_open(raw);
        if own_id.is_none() {
            self.check_owns(raw)?;
        }
        let id = match own_id {
            _ if self.is_capturing(raw)? => None,
            Some(id) => Some(id),
            None => Some(self.stream_id(raw)?),
        };
        Ok(Stream { raw, id, is_ours: own_id.is_some() })
    }

    pub fn service_stream(&self) -> Stream {
        let service = &self.device.streams.service;
        Stream { raw: service.stream.raw(), id: Some(service.id), is_ours: false }
    }

    pub fn open_stream(&self) -> Result<RawStream> {
        let own = OwnStream::new(self)?;
        let raw = own.stream.raw();
        self.device.streams.by_handle.write().insert(raw.handle(), own);
        Ok(raw)
    }

    /// Does not wait: queued work still runs. Takes a number, since the handle may not be a stream at all.
    pub fn close_stream(&self, handle: usize) -> Result<()> {
        let mut streams = self.device.streams.by_handle.write();
        let Some(own) = streams.get_mut(&handle).filter(|own| !own.closed) else {
            fail!(
                DEVBOUND_ERROR_INVALID_HANDLE,
                "stream {handle:#x} was not made by devbound_stream_create on GPU {}, or is already destroyed",
                self.ordinal()
            );
        };
        if self.is_capturing(own.stream.raw()).unwrap_or(false) {
            fail!(DEVBOUND_ERROR_CAPTURE, "the stream is being captured; end the capture first");
        }
        own.closed = true;
        drop(streams);
        self.destroy_idle_closed_streams();
        Ok(())
    }

    pub(super) fn destroy_idle_closed_streams(&self) {
        let is_idle = |own: &OwnStream| self.is_idle(own.stream.raw()).unwrap_or_else(|error| error.is_terminal());
        self.device.streams.by_handle.write().retain(|_, own| !(own.closed && is_idle(own)));
    }

    /// Waits for every stream of ours that is not being captured.
    pub fn finish_own_streams(&self) -> Result<()> {
        for own in self.device.streams.by_handle.read().values() {
            if !self.is_capturing(own.stream.raw())? {
                self.wait_for_stream(own.stream.raw())?;
            }
        }
        Ok(())
    }
}
