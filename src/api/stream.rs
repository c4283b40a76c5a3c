//! Streams.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use super::{Event, Gpu};
use crate::device;
use crate::driver::RawStream;
use crate::error::{Result, named_errors};

/// A queue of work on one GPU. Clones name the same stream, and dropping the last does not wait: queued work still runs.
#[derive(Clone, Debug)]
pub struct Stream {
    gpu: Gpu,
    raw: RawStream,
    _owner: Option<Arc<Owner>>,
}

#[derive(Debug)]
struct Owner(Gpu, usize);

impl Drop for Owner {
    fn drop(&mut self) {
        _ = self.0.destroy_stream(self.1);
    }
}

impl Gpu {
    pub(crate) fn destroy_stream(&self, handle: usize) -> Result<()> {
        self.clean_up(|_, gpu| gpu.map_or(Ok(()), |gpu| gpu.close_stream(handle)))
    }
}

#[named_errors]
impl Stream {
    /// Makes a stream that does not wait for CUDA's legacy one.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let raw = gpu.with(|_, gpu| gpu.open_stream())?;
        Ok(Self { gpu: gpu.clone(), raw, _owner: gpu.is_owned().then(|| Arc::new(Owner(gpu.clone(), raw.handle()))) })
    }

    /// A `CUstream` that other code made. Each use checks that it is of this GPU.
    ///
    /// # Safety
    /// It must be NULL, the legacy stream, or a stream that outlives the result, its clones and their buffers.
    pub unsafe fn from_raw(gpu: &Gpu, stream: *mut c_void) -> Self {
        // SAFETY: that is the condition of a `RawStream`.
        Self { gpu: gpu.clone(), raw: unsafe { RawStream::new(stream as usize) }, _owner: None }
    }

    /// The `CUstream`, for CUDA calls of your own.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.handle() as *mut c_void
    }

    /// The GPU that it is on.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.with(|gpu, stream| gpu.synchronize(stream, None).inspect(|()| gpu.reap_if_due()))
    }

    /// As [`Stream::synchronize`], or [`ErrorKind::Timeout`](crate::ErrorKind::Timeout) after `limit`.
    pub fn synchronize_for(&self, limit: Duration) -> Result<()> {
        // Nothing is reaped, since that can wait for other streams.
        self.with(|gpu, stream| gpu.synchronize(stream, Some(limit)))
    }

    /// Makes later work on this stream wait for an event of any GPU.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let event = event.inner()?;
        self.with(|gpu, stream| Event::refuse_capture(stream).and_then(|()| gpu.order_after(stream.raw, &event.raw)))
    }

    /// Makes later work on this stream wait for the work queued on `other` so far.
    pub fn follow(&self, other: &Self) -> Result<()> {
        let event = Event::new(other.gpu())?;
        event.record(other).and_then(|()| self.wait_for(&event))
    }
}

impl Stream {
    /// Refuses it if it is not of that GPU.
    pub(crate) fn on(&self, gpu: &device::Gpu) -> Result<device::Stream> {
        self.gpu.check_is(gpu.device, "the stream")?;
        gpu.stream(self.raw)
    }

    pub(super) fn on_if_any(stream: Option<&Self>, gpu: &device::Gpu) -> Result<Option<device::Stream>> {
        stream.map(|stream| stream.on(gpu)).transpose()
    }

    pub(crate) fn with<T>(&self, work: impl FnOnce(&device::Gpu, device::Stream) -> Result<T>) -> Result<T> {
        self.gpu.with(|_, gpu| work(gpu, self.on(gpu)?))
    }

    /// Runs `queue`, whose work on this stream uses buffers of those streams, in order with all that they have before
    /// and after.
    pub(super) fn in_order_with<'s, T>(
        &self,
        others: impl Iterator<Item = &'s Self> + Clone,
        queue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut others = others.filter(|other| other.raw != self.raw || !other.gpu.is_same_as(&self.gpu));
        others.clone().try_for_each(|other| self.follow(other))?;
        // Also after a failure, since some of the work may be queued.
        let (queued, followed) = (queue(), others.try_for_each(|other| other.follow(self)));
        queued.and_then(|result| followed.map(|()| result))
    }
}
