//! A program's weights, and the state that it keeps in some of them.
//!
//! What was uploaded is never written. A weight that a step writes gets a private copy first, so clones can share the
//! rest and a reset has something to go back to. A weight of zeros, such as an empty cache, is not uploaded at all
//! and exists only as that copy.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, MutexGuard};

use super::Seeds;
use crate::device::{Fence, Gpu, Stream, Urgency};
use crate::error::Result;
use crate::memory::Block;
use crate::ops::Resources;
use crate::plan::{Access, GRANULE};
use crate::sync::Mutex;

pub struct Weight {
    pub bytes: usize,
    /// Its block and where in that it starts; `None` for zeros. It moves only while the first program is loaded.
    uploaded: Mutex<Option<(Arc<Block>, usize)>>,
    is_parameter: AtomicBool,
}

impl Weight {
    pub fn new(bytes: usize, uploaded: Option<Block>) -> Self {
        Self { bytes, uploaded: Mutex::new(uploaded.map(|block| (block.into(), 0))), is_parameter: false.into() }
    }

    /// Where it is as it was loaded, unless it is zeros.
    pub fn uploaded(&self) -> Option<usize> {
        self.uploaded.lock().as_ref().map(|(block, offset)| block.address + offset)
    }

    /// The address of its block, and where in that it starts.
    pub(super) fn place(&self) -> Option<(usize, usize)> {
        self.uploaded.lock().as_ref().map(|(block, offset)| (block.address, *offset))
    }

    pub(super) fn is_parameter(&self) -> bool {
        self.is_parameter.load(Ordering::Relaxed)
    }

    /// Queues a copy of it as it was loaded.
    ///
    /// # Safety
    /// `to` must have room for it, and both must outlive the work.
    unsafe fn copy_to(&self, gpu: &Gpu, to: usize, stream: Stream) -> Result<()> {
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

struct Private {
    weight: Arc<Weight>,
    block: Block,
    is_written: bool,
}

/// The private copies of one program, or of several methods that share their buffers.
pub struct State {
    resources: Arc<Resources>,
    /// By the address of the [`Weight`].
    copies: Mutex<HashMap<usize, Private>>,
    /// Grows when a weight moves to a private copy, which outdates every address taken before.
    epoch: AtomicU64,
    is_written: AtomicBool,
    /// After the last call. A lock alone would not order two streams.
    turn: Mutex<Fence>,
    seed: AtomicU64,
}

pub struct Weights {
    pub all: Vec<Arc<Weight>>,
    pub state: Arc<State>,
}

impl Private {
    fn restore(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        // SAFETY: the block was made for the weight, and the state outlives its work.
        unsafe { self.weight.copy_to(gpu, self.block.address, stream) }
    }
}

impl State {
    pub fn new(resources: Arc<Resources>) -> Arc<Self> {
        let (copies, epoch, is_written, turn) = Default::default();
        Arc::new(Self { resources, copies, epoch, is_written, turn, seed: RandomState::new().hash_one(()).into() })
    }

    pub fn seed(&self, seed: u64) {
        self.seed.store(seed, Ordering::Relaxed);
    }

    pub fn take_seeds(&self, draws: usize) -> Seeds {
        Seeds(self.seed.fetch_add((draws as u64).wrapping_mul(Seeds::STRIDE), Ordering::Relaxed))
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    #[inline]
    pub fn is_written(&self) -> bool {
        self.is_written.load(Ordering::Acquire)
    }

    /// Waits for other threads' calls, and orders `stream` after their work. The holder moves the fence on.
    pub fn take_turn(&self, gpu: &Gpu, stream: Stream) -> Result<MutexGuard<'_, Fence>> {
        let mut turn = self.turn.lock();
        turn.order(gpu, stream).map(|()| turn)
    }

    /// Where `weight` is for this state. Zeros, and a weight that is to be written, get their copy now.
    pub fn address(&self, gpu: &Gpu, weight: &Arc<Weight>, access: Access) -> Result<usize> {
        let writes = weight.becomes_state(access);
        self.place(gpu, weight, writes, writes)
    }

    fn place(&self, gpu: &Gpu, weight: &Arc<Weight>, needs_copy: bool, writes: bool) -> Result<usize> {
        let (mut copies, key) = (self.copies.lock(), Arc::as_ptr(weight).addr());
        let copy = match (copies.get_mut(&key), weight.uploaded()) {
            (Some(copy), _) => copy,
            (None, Some(uploaded)) if !needs_copy => return Ok(uploaded),
            (None, _) => {
                let block = self.resources.memory.device.block(gpu, weight.bytes, None)?;
                let (copy, stream) =
                    (Private { weight: weight.clone(), block, is_written: false }, gpu.service_stream());
                if let Err(error) = copy.restore(gpu, stream).and_then(|()| gpu.wait_for_stream(stream.raw)) {
                    copy.block.free_on(gpu, stream);
                    return Err(error);
                }
                self.epoch.fetch_add(u64::from(weight.uploaded().is_some()), Ordering::AcqRel);
                copies.entry(key).or_insert(copy)
            }
        };
        if writes {
            copy.is_written = true;
            self.is_written.store(true, Ordering::Release);
        }
        Ok(copy.block.address)
    }

    /// Puts every written weight back as it was loaded, in order with the calls before and after.
    pub fn reset(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        stream.refuse_capture("a reset", "reset before the capture begins")?;
        let mut turn = self.take_turn(gpu, stream)?;
        let restored =
            self.copies.lock().values().filter(|copy| copy.is_written).try_for_each(|copy| copy.restore(gpu, stream));
        restored.and(turn.place_or_wait(gpu, stream))
    }

    pub(super) fn has_copy_of(&self, weight: &Arc<Weight>) -> bool {
        self.copies.lock().contains_key(&Arc::as_ptr(weight).addr())
    }

    pub fn written_bytes(&self) -> usize {
        self.copies.lock().values().filter(|copy| copy.is_written).map(|copy| copy.weight.bytes).sum()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let (copies, fence) = (std::mem::take(&mut *self.copies.lock()), std::mem::take(&mut *self.turn.lock()));
        if !fence.is_clear() {
            self.resources.device.retire(copies, fence, Urgency::Soon);
        }
    }
}

impl Weights {
    /// Moves each list of parameters into one block, evenly spaced, and frees where they were. Nothing may have their
    /// addresses yet. A list that cannot be moved, for want of memory too, stays as it is.
    pub fn join(&self, gpu: &Gpu, lists: &[Vec<usize>]) -> Result<()> {
        /// The pool cannot make a larger block of the freed ones, and would hold both.
        const MOST_BYTES: usize = 32 << 20;
        let (stream, mut moved) = (gpu.service_stream(), HashSet::new());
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
            let block = match self.state.resources.memory.device.block(gpu, stride * list.len(), None) {
                Err(error) if error.is_out_of_memory() => continue,
                block => Arc::new(block?),
            };
            let places = weights.iter().zip((0..).step_by(stride.max(1)));
            // SAFETY: each has its own part of the block, and the copies are waited for.
            let queued = places.clone().try_for_each(|(it, at)| unsafe { it.copy_to(gpu, block.address + at, stream) });
            queued.and(gpu.wait_for_stream(stream.raw))?;
            places.for_each(|(weight, offset)| *weight.uploaded.lock() = Some((block.clone(), offset)));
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
    pub fn addresses(&self, gpu: &Gpu, written: &[(usize, Access)]) -> Result<(Vec<usize>, u64)> {
        for &(index, access) in written {
            self.state.address(gpu, &self.all[index], access)?;
        }
        let epoch = self.state.epoch();
        let addresses = self.all.iter().map(|weight| self.state.address(gpu, weight, Access::Read));
        Ok((addresses.collect::<Result<_>>()?, epoch))
    }
}
