//! A program's weights, as they were uploaded.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use index_vec::IndexVec;

use super::State;
use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::host;
use crate::memory::Block;
use crate::ops::Resources;
use crate::plan::{Access, GRANULE, Plan, WeightId, WeightPlace};
use crate::sync::Mutex;

pub struct Weight {
    pub bytes: usize,
    /// Its block and where in that it starts; `None` for zeros. It moves only while the first program is loaded.
    uploaded: Mutex<Option<(Arc<Block>, usize)>>,
    is_parameter: AtomicBool,
    /// Whether it is known to have the bytes that the model's file gave it.
    pub is_as_loaded: bool,
}

impl Weight {
    pub fn new(bytes: usize, uploaded: Option<Block>) -> Self {
        let uploaded = Mutex::new(uploaded.map(|block| (block.into(), 0)));
        Self { bytes, uploaded, is_parameter: false.into(), is_as_loaded: true }
    }

    /// One like it, at the same place in another block.
    pub(super) fn successor_in(&self, block: &Arc<Block>) -> Self {
        let uploaded = Mutex::new(Some((block.clone(), self.place().map_or(0, |place| place.offset))));
        Self { bytes: self.bytes, uploaded, is_parameter: self.is_parameter().into(), is_as_loaded: false }
    }

    /// Another weight over the same uploaded bytes, so that a state keeps a copy of each.
    pub fn twin(&self) -> Self {
        let uploaded = Mutex::new(self.uploaded.lock().clone());
        Self { bytes: self.bytes, uploaded, is_parameter: self.is_parameter().into(), is_as_loaded: self.is_as_loaded }
    }

    pub(super) fn block(&self) -> Option<Arc<Block>> {
        self.uploaded.lock().as_ref().map(|(block, _)| block.clone())
    }

    /// Its bytes as they were loaded, a piece at a time, so that a large weight takes little CPU memory.
    pub fn chunks(&self, gpu: &Gpu) -> impl Iterator<Item = Result<Vec<u8>>> {
        const CHUNK: usize = 8 << 20;
        (0..self.bytes).step_by(CHUNK).map(move |start| {
            let mut chunk = host::zeroed(CHUNK.min(self.bytes - start))?;
            if let Some(address) = self.uploaded() {
                gpu.download(&mut chunk, address + start, gpu.service_stream().raw)?;
            }
            Ok(chunk)
        })
    }

    /// Whether both were uploaded with the same bytes. Their uploads must be complete.
    pub fn equals(&self, gpu: &Gpu, other: &Self) -> Result<bool> {
        if self.bytes != other.bytes {
            return Ok(false);
        }
        for (ours, theirs) in self.chunks(gpu).zip(other.chunks(gpu)) {
            if ours? != theirs? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Where it is as it was loaded, unless it is zeros.
    pub fn uploaded(&self) -> Option<usize> {
        self.uploaded.lock().as_ref().map(|(block, offset)| block.address + offset)
    }

    pub(super) fn place(&self) -> Option<WeightPlace> {
        self.uploaded.lock().as_ref().map(|(block, offset)| WeightPlace { block: block.address, offset: *offset })
    }

    pub(super) fn is_parameter(&self) -> bool {
        self.is_parameter.load(Ordering::Relaxed)
    }

    /// Queues a copy of it as it was loaded.
    ///
    /// # Safety
    /// `to` must have room for it, and both must outlive the work.
    pub(super) unsafe fn copy_to(&self, gpu: &Gpu, to: usize, stream: Stream) -> Result<()> {
        // SAFETY: its own block holds that many bytes too.
        unsafe {
            match self.uploaded() {
                _ if self.bytes == 0 => Ok(()),
                Some(from) => gpu.copy(to, from, self.bytes, stream.raw),
                None => gpu.fill(to, 0, self.bytes, stream.raw),
            }
        }
    }

    pub fn mark_as_parameter(&self) {
        self.is_parameter.store(true, Ordering::Relaxed);
    }

    /// A kernel whose code cannot be read is taken to write buffers, and to leave parameters alone.
    pub fn becomes_state(&self, access: Access) -> bool {
        access == Access::Write || (access == Access::Unknown && !self.is_parameter())
    }
}

pub struct Weights {
    pub all: IndexVec<WeightId, Arc<Weight>>,
    pub state: Arc<State>,
}

impl Weights {
    pub fn resources(&self) -> &Resources {
        &self.state.resources
    }

    /// Whether they were uploaded as a plan that was made for other weights assumes.
    pub fn suit(&self, plan: &Plan) -> bool {
        plan.fits(|weight| self.all[weight].uploaded())
    }

    /// Moves each list of parameters into one block, evenly spaced, and frees where they were. Nothing may have their
    /// addresses yet. A list that cannot be moved, for want of memory too, stays as it is.
    pub fn join(&self, gpu: &Gpu, lists: &[Vec<WeightId>]) -> Result<()> {
        /// The pool cannot make a larger block of the freed ones, and would hold both.
        const MOST_BYTES: usize = 32 << 20;
        let stream = gpu.service_stream();
        let mut moved = HashSet::new();
        for list in lists {
            let weights = Vec::from_iter(list.iter().map(|&index| &self.all[index]));
            let stride = weights[0].bytes.next_multiple_of(GRANULE);
            let can_move =
                |it: &&Arc<Weight>| it.is_parameter() && it.bytes == weights[0].bytes && !self.state.has_copy_of(it);
            if !weights.iter().all(can_move)
                || stride * list.len() > MOST_BYTES
                || !list.iter().all(|&it| moved.insert(it))
            {
                continue;
            }
            let block = match self.resources().memory.device.block(gpu, stride * list.len(), None) {
                Err(error) if error.is_out_of_memory() => continue,
                block => Arc::new(block?),
            };
            let places = weights.iter().zip((0..).step_by(stride.max(1)));
            // SAFETY: each has its own part of the block, and the copies are waited for.
            let queued = places.clone().try_for_each(|(it, at)| unsafe { it.copy_to(gpu, block.address + at, stream) });
            queued.and(gpu.wait_for_stream(stream.raw))?;
            for (weight, offset) in places {
                *weight.uploaded.lock() = Some((block.clone(), offset));
            }
        }
        Ok(())
    }

    /// Gives every buffer its private copy. A host's graph keeps its addresses, so it could not follow a buffer that
    /// moves when another method first writes it.
    pub fn settle_buffers(&self, gpu: &Gpu) -> Result<()> {
        let mut buffers = self.all.iter().filter(|weight| weight.becomes_state(Access::Unknown));
        buffers.try_for_each(|buffer| self.state.place(gpu, buffer, true, false).map(drop))
    }

    /// Every weight's address, once those in `written` can be written, and the epoch that they are good for.
    pub fn addresses(
        &self,
        gpu: &Gpu,
        written: &BTreeMap<WeightId, Access>,
    ) -> Result<(IndexVec<WeightId, usize>, u64)> {
        for (&index, &access) in written {
            self.state.address(gpu, &self.all[index], access)?;
        }
        let epoch = self.state.epoch();
        let addresses = self.all.iter().map(|weight| self.state.address(gpu, weight, Access::Read));
        Ok((addresses.collect::<Result<_>>()?, epoch))
    }
}
