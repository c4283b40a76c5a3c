//! Device memory with an owner.

use std::ffi::c_void;

use super::{Element, PoolKind, Stream};
use crate::error::{Result, fail, named_errors};
use crate::plan::GRANULE;

/// Device memory from the GPU's pool, aligned to 256 bytes.
///
/// It belongs to the stream that it was made on: its copies are queued there, and dropping it frees it after that
/// stream's work, without waiting. A call on another stream may use it too, and is then ordered with this one.
///
/// The GPU's writes go through shared references, as a [`Cell`](std::cell::Cell)'s do.
#[derive(Debug)]
pub struct Buffer {
    pub(super) stream: Stream,
    pub(super) address: usize,
    pub(super) bytes: usize,
}

#[named_errors]
impl Buffer {
    /// Its contents are whatever the memory held before.
    pub fn new(stream: &Stream, bytes: usize) -> Result<Self> {
        let address = stream.gpu().allocate(PoolKind::Device, bytes, GRANULE, Some(stream))?;
        Ok(Self { stream: stream.clone(), address, bytes })
    }

    /// A copy of `values`.
    pub fn from_slice<T: Element>(stream: &Stream, values: &[T]) -> Result<Self> {
        let buffer = Self::new(stream, size_of_val(values))?;
        buffer.write(values).map(|()| buffer)
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.bytes
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// The stream that it belongs to.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The device pointer, for CUDA calls of your own on its stream. It is NULL if there are no bytes.
    pub fn as_raw(&self) -> *mut c_void {
        self.address as *mut c_void
    }

    /// Queues a copy of `values`, which must fill it. They are not needed afterwards.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        self.copy_with_cpu(self.address, values.as_ptr() as usize, values.as_ptr() as usize, size_of_val(values))
    }

    /// Waits for its stream, and copies all of it to `values`.
    pub fn read<T: Element>(&self, values: &mut [T]) -> Result<()> {
        let to = values.as_mut_ptr() as usize;
        self.copy_with_cpu(to, self.address, to, size_of_val(values))
    }

    /// Queues a copy of a buffer of the same size, which may be on another GPU.
    pub fn copy_from(&self, source: &Self) -> Result<()> {
        self.check_size(source.bytes)?;
        // SAFETY: neither range is in CPU memory.
        let copy = || unsafe { self.stream.copy(self.address, source.address, self.bytes) };
        self.stream.in_order_with([&source.stream].into_iter(), copy)
    }

    /// Queues the setting of each byte to `value`.
    pub fn fill(&self, value: u8) -> Result<()> {
        self.stream.fill(self.address, value, self.bytes)
    }

    fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes != self.bytes {
            fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "the buffer has {} bytes, but the other side has {bytes}",
                self.bytes
            );
        }
        Ok(())
    }

    /// `slice` is the end that is on the host.
    fn copy_with_cpu(&self, to: usize, from: usize, slice: usize, bytes: usize) -> Result<()> {
        self.check_size(bytes)?;
        self.stream.gpu().with(|runtime, gpu| {
            let stream = self.stream.on(gpu)?;
            stream.refuse_capture("a copy of a slice", "copy before the capture begins")?;
            let is_done_on_return = bytes == 0 || gpu.is_pageable(slice)?;
            // SAFETY: the slice outlives this function, which waits if somebody has pinned its memory.
            unsafe { runtime.memory().copy(gpu, to, from, bytes, stream) }?;
            if is_done_on_return { Ok(()) } else { gpu.synchronize(stream, None) }
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = self.stream.gpu().free(PoolKind::Device, self.address, Some(&self.stream));
    }
}
