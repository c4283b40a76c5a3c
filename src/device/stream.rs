//! Streams that are known to belong to a device, and the ones that we create.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::Gpu;
use crate::driver::{Current, OwnedStream, RawStream};
use crate::error::{Result, fail};
use crate::sync::Mutex;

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
    pub fn refuse_capture(&self, what: &str, instead: &str) -> Result<()> {
        if self.is_capturing() {
            fail!(DEVBOUND_ERROR_CAPTURE, "{what} cannot be part of the stream's capture; {instead}");
        }
        Ok(())
    }
}

/// Further streams of ours are treated as the host's, which is slower and as safe.
const FAST_STREAMS: usize = 64;

struct OwnStream {
    stream: OwnedStream,
    id: u64,
    /// Destroyed by the caller, and kept until idle because fences may still refer to it.
    closed: bool,
}

pub struct OwnStreams {
    fast_len: AtomicUsize,
    /// Handles and ids of open streams, read without a lock and written under that of `all`.
    fast: [(AtomicUsize, AtomicU64); FAST_STREAMS],
    all: Mutex<Vec<OwnStream>>,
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
        Ok(Self {
            service: OwnStream::new(current)?,
            all: Mutex::default(),
            fast: std::array::from_fn(|_| Default::default()),
            fast_len: AtomicUsize::new(0),
        })
    }

    fn fast_slot(&self, handle: usize) -> Option<&(AtomicUsize, AtomicU64)> {
        let used = &self.fast[..self.fast_len.load(Ordering::Acquire)];
        used.iter().find(|(known, _)| known.load(Ordering::Acquire) == handle)
    }

    /// Runs `work` on our stream `id`. A stream that is gone was idle when it went, and gives `None`.
    pub(super) fn with<T>(&self, id: u64, work: impl FnOnce(RawStream) -> T) -> Option<T> {
        self.all.lock().iter().find(|own| own.id == id).map(|own| work(own.stream.raw()))
    }
}

impl Gpu<'_> {
    /// Refuses a stream of another GPU or context.
    pub fn stream(&self, raw: RawStream) -> Result<Stream> {
        let own = if raw.is_default() { None } else { self.device.streams.fast_slot(raw.handle()) };
        let id = match own {
            Some((_, id)) => (!self.is_capturing(raw)?).then(|| id.load(Ordering::Relaxed)),
            None => self.id_of_hosts(raw)?,
        };
        Ok(Stream { raw, id, is_ours: own.is_some() })
    }

    fn id_of_hosts(&self, raw: RawStream) -> Result<Option<u64>> {
        self.check_owns(raw)?;
        (!self.is_capturing(raw)?).then(|| self.stream_id(raw)).transpose()
    }

    pub fn service_stream(&self) -> Stream {
        let service = &self.device.streams.service;
        Stream { raw: service.stream.raw(), id: Some(service.id), is_ours: false }
    }

    pub fn open_stream(&self) -> Result<RawStream> {
        let (own, streams) = (OwnStream::new(self)?, &self.device.streams);
        let (raw, mut all) = (own.stream.raw(), streams.all.lock());
        let len = streams.fast_len.load(Ordering::Relaxed);
        if let Some((handle, id)) = streams.fast_slot(0).or(streams.fast.get(len)) {
            id.store(own.id, Ordering::Relaxed);
            handle.store(raw.handle(), Ordering::Release);
            if streams.fast_slot(raw.handle()).is_none() {
                streams.fast_len.store(len + 1, Ordering::Release);
            }
        }
        all.push(own);
        Ok(raw)
    }

    /// Does not wait: queued work still runs. Takes a number, since the handle may not be a stream at all.
    pub fn close_stream(&self, handle: usize) -> Result<()> {
        let streams = &self.device.streams;
        let mut all = streams.all.lock();
        let Some(own) = all.iter_mut().find(|own| own.stream.raw().handle() == handle && !own.closed) else {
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
        if let Some((known, _)) = streams.fast_slot(handle) {
            known.store(0, Ordering::Release);
        }
        drop(all);
        self.destroy_idle_closed_streams();
        Ok(())
    }

    pub(super) fn destroy_idle_closed_streams(&self) {
        let is_idle = |own: &OwnStream| self.is_idle(own.stream.raw()).unwrap_or_else(|error| error.is_terminal());
        self.device.streams.all.lock().retain(|own| !(own.closed && is_idle(own)));
    }

    /// Waits for every stream of ours that is not being captured.
    pub fn finish_own_streams(&self) -> Result<()> {
        for own in self.device.streams.all.lock().iter() {
            if !self.is_capturing(own.stream.raw())? {
                self.wait_for_stream(own.stream.raw())?;
            }
        }
        Ok(())
    }
}
