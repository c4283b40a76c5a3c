//! New values for some weights. They go into new memory, so calls that have the old ones are not disturbed.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Weight, Weights, copy_on_device};
use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::memory::Block;
use crate::ops::Resources;
use crate::plan::Layout;

/// Its work is queued on `stream`, and waited for when it is dropped.
pub struct Revision<'r, 'd> {
    pub gpu: &'r Gpu<'d>,
    pub stream: Stream,
    pub resources: &'r Resources,
    /// Of all the programs that are to change.
    weights: Vec<&'r Weights>,
    successors: HashMap<*const Weight, Arc<Weight>>,
    temporaries: Vec<Block>,
}

impl<'r, 'd> Revision<'r, 'd> {
    pub fn new(gpu: &'r Gpu<'d>, resources: &'r Resources, weights: Vec<&'r Weights>, stream: Stream) -> Self {
        Self { gpu, stream, resources, weights, successors: HashMap::new(), temporaries: Vec::new() }
    }

    fn block(&self, bytes: usize) -> Result<Block> {
        self.resources.memory.device.block(self.gpu, bytes, None)
    }

    pub fn is_empty(&self) -> bool {
        self.successors.is_empty()
    }

    pub fn successor(&self, weight: &Arc<Weight>) -> Option<&Arc<Weight>> {
        self.successors.get(&Arc::as_ptr(weight))
    }

    /// The address of the weight's successor, which starts as a copy of it. Plans find joined weights by their
    /// distances, so those of one block move together.
    pub fn open(&mut self, weight: &Arc<Weight>) -> Result<usize> {
        if let Some(address) = self.successor(weight).and_then(|successor| successor.uploaded()) {
            return Ok(address);
        }
        let (bytes, old) = weight.block().map_or((weight.bytes, None), |block| (block.bytes, Some(block.address)));
        let block = Arc::new(self.block(bytes)?);
        let mut moving = vec![weight];
        for weights in self.weights.iter().filter(|_| bytes > weight.bytes) {
            let is_beside = |other: &&Arc<Weight>| other.place().map(|place| place.block) == old;
            moving.extend(weights.all.iter().filter(is_beside).filter(|other| !weights.state.has_copy_of(other)));
        }
        self.successors.extend(moving.into_iter().map(|it| (Arc::as_ptr(it), Arc::new(it.successor_in(&block)))));
        // SAFETY: both blocks hold that much, and outlive the work.
        unsafe {
            match old {
                _ if bytes == 0 => {}
                Some(from) => self.gpu.copy(block.address, from, bytes, self.stream.raw)?,
                None => self.gpu.fill(block.address, 0, bytes, self.stream.raw)?,
            }
        }
        Ok(block.address + weight.place().map_or(0, |place| place.offset))
    }

    /// The address of memory that lasts as long as the revision.
    pub fn temporary(&mut self, bytes: usize) -> Result<usize> {
        let block = self.block(bytes)?;
        Ok(self.temporaries.push_mut(block).address)
    }

    /// Copies a tensor from the CPU. `upload` queues the copy of all the bytes that it spans to the address given.
    ///
    /// # Safety
    /// The layouts must have one type and shape, and `to` must lie in a successor.
    pub unsafe fn copy_in(
        &self,
        to: (usize, &Layout),
        layout: &Layout,
        upload: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        let first = layout.span().start.unsigned_abs();
        if layout.is_like(to.1) && layout.span_bytes() == layout.elements() * layout.dtype.size() {
            return upload(to.0 - first);
        }
        let spare = self.resources.memory.device.block(self.gpu, layout.span_bytes(), Some(self.stream))?;
        // SAFETY: the spare block holds the tensor, and is freed in stream order.
        let queued = upload(spare.address).and_then(|()| unsafe { self.copy(to, (spare.address + first, layout)) });
        spare.free_on(self.gpu, self.stream);
        queued
    }

    /// # Safety
    /// As for [`Revision::copy_in`], and `from` must be on this GPU until the revision is dropped.
    pub unsafe fn copy(&self, to: (usize, &Layout), from: (usize, &Layout)) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { copy_on_device(self.gpu, self.resources, to, from, self.stream) }
    }

    /// The same weights and state, but for those that have successors.
    pub fn apply(&self, weights: &Weights) -> Weights {
        let all = weights.all.iter().map(|weight| self.successor(weight).unwrap_or(weight).clone());
        Weights { all: all.collect(), state: weights.state.clone() }
    }

    pub fn wait(&self) -> Result<()> {
        self.gpu.synchronize(self.stream, None)
    }
}

impl Drop for Revision<'_, '_> {
    /// After a failure, work may still be queued on the memory that goes now.
    fn drop(&mut self) {
        if !self.is_empty() {
            _ = self.wait();
        }
    }
}
