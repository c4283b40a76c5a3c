//! A stream-ordered caching pool, of device or of pinned memory.
//!
//! A free block is in one of three places. It is *clean* when no queued work can touch it, in a stream's *lane* when
//! only that stream's can, and in *quarantine* when anything's might. This file hands blocks out and takes them back,
//! `state` keeps the books, `lanes` orders streams, and `growth` decides when to go to the driver.

mod growth;
mod lanes;
mod state;

use std::sync::{Arc, Weak};

pub use self::state::MemoryStats;
use self::state::{Blocks, Holder, Request, Served, State, StateLock};
use super::arena::{BlockId, CLEAN};
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::plan::GRANULE;
use crate::sync::{Mutex, RwLock};

/// Far above any GPU, and low enough that sums of sizes cannot overflow.
const LARGEST_REQUEST: usize = 1 << 46;

/// Left alone, the lanes become pools of their own, whose blocks interleave and cannot merge. A stream that gets back
/// exactly what it freed does no such harm, and never pays for a collection.
const INEXACT_FITS_PER_COLLECTION: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Backing {
    Device,
    Pinned,
}

/// Something that holds memory it could do without.
pub trait Reclaim: Send + Sync {
    fn release_idle_memory(&self);
}

pub struct Pool {
    backing: Backing,
    state: StateLock,
    reclaimers: Mutex<Vec<Weak<dyn Reclaim>>>,
    /// Read while free memory is out of other threads' sight, being waited for or made. Written to find there is none.
    in_transit: RwLock<()>,
}

/// What the pool knows of an address.
pub enum Lookup {
    Outside,
    Freed,
    /// In a caller's block, with this many bytes left before its end.
    Live(usize),
}

/// Memory that the library holds. Whoever drops it must know that no queued work uses it.
pub struct Block {
    pool: Arc<Pool>,
    /// `None` once freed on a stream.
    id: Option<BlockId>,
    pub address: usize,
    pub bytes: usize,
}

/// Keeps a caller's block from being handed out again, even once it is freed.
pub struct Pin {
    pool: Arc<Pool>,
    id: BlockId,
}

impl Pool {
    pub fn new(backing: Backing) -> Arc<Self> {
        Arc::new(Self { backing, state: StateLock::new(), reclaimers: Mutex::default(), in_transit: RwLock::default() })
    }

    /// A block for the caller: usable on `stream` or, without one, anywhere at once.
    pub fn allocate(
        self: &Arc<Self>,
        gpu: &Gpu,
        bytes: usize,
        alignment: usize,
        stream: Option<Stream>,
    ) -> Result<usize> {
        if !alignment.is_power_of_two() || alignment > LARGEST_REQUEST {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the alignment is {alignment}, but must be a power of two");
        }
        let request = Request { bytes, alignment: alignment.max(GRANULE), stream, holder: Holder::Caller };
        let (id, address) = self.serve(gpu, request)?;
        if let Some(stream) = stream.filter(Stream::is_capturing) {
            self.keep_for_graph(gpu, id, stream)?;
        }
        Ok(address)
    }

    fn keep_for_graph(self: &Arc<Self>, gpu: &Gpu, id: BlockId, stream: Stream) -> Result<()> {
        let pin = self.pin(&mut self.state.lock(), id);
        gpu.keep_for(stream, pin).inspect_err(|_| self.state.lock().release(id, CLEAN))
    }

    /// A block for the library: usable on `stream` or, without one, anywhere at once.
    pub fn block(self: &Arc<Self>, gpu: &Gpu, bytes: usize, stream: Option<Stream>) -> Result<Block> {
        let (id, address) = self.serve(gpu, Request { bytes, alignment: GRANULE, stream, holder: Holder::Library })?;
        Ok(Block { pool: self.clone(), id: Some(id), address, bytes })
    }

    fn serve(&self, gpu: &Gpu, request: Request) -> Result<Served> {
        if request.bytes > LARGEST_REQUEST {
            return Err(self.out_of_memory(gpu, request));
        }
        let mut locked = match self.state.reuse_or_lock(request) {
            Ok(served) => return Ok(served),
            Err(locked) => locked,
        };
        let state = &mut *locked;
        if state.inexact_fits >= INEXACT_FITS_PER_COLLECTION {
            state.inexact_fits = 0;
            state.lanes.collect(gpu, &mut state.blocks)?;
        }
        let cached = state.try_allocate(request);
        drop(locked);
        cached.map_or_else(|| self.serve_miss(gpu, request), Ok)
    }

    /// Frees a caller's block after the work queued on `stream` or, without one, after all work queued anywhere.
    /// False if the address is not in this pool.
    pub fn free(self: &Arc<Self>, gpu: &Gpu, address: usize, stream: Option<Stream>) -> Result<bool> {
        let mut locked = self.state.lock();
        let state = &mut *locked;
        let Some(id) = state.block_to_free(address)? else { return Ok(false) };
        match stream {
            None => state.release(id, state.quarantine),
            Some(stream @ Stream { id: Some(stream_id), .. }) if state.blocks[id].user.pins == 0 => {
                let list = state.lanes.list_for_free(gpu, &mut state.blocks, stream, stream_id)?;
                state.set_aside(id, list, stream_id);
            }
            Some(stream) => {
                let pin = self.pin(state, id);
                drop(locked);
                self.free_pinned(gpu, pin, address, stream)?;
            }
        }
        Ok(true)
    }

    /// For a block that other streams or a graph use too: `stream` becomes one more that holds a pin.
    fn free_pinned(&self, gpu: &Gpu, pin: Pin, address: usize, stream: Stream) -> Result<()> {
        let id = pin.id;
        gpu.keep_for(stream, pin)?;
        let mut state = self.state.lock();
        // No fence can be placed after work that was queued before a capture began.
        let list = if stream.is_capturing() { state.quarantine } else { CLEAN };
        if state.block_to_free(address)? == Some(id) {
            state.release(id, list);
        }
        Ok(())
    }

    /// Pins the caller's block around `address`, if there is one.
    pub fn pin_at(self: &Arc<Self>, address: usize) -> Option<Pin> {
        let mut state = self.state.lock();
        let id = state.blocks.find(address).filter(|&id| state.callers(id))?;
        Some(self.pin(&mut state, id))
    }

    fn pin(self: &Arc<Self>, state: &mut State, id: BlockId) -> Pin {
        state.blocks[id].user.pins += 1;
        Pin { pool: self.clone(), id }
    }

    pub fn lookup(&self, address: usize) -> Lookup {
        let state = self.state.lock();
        match state.blocks.find(address) {
            None => Lookup::Outside,
            Some(id) if state.callers(id) => {
                let block = &state.blocks[id];
                Lookup::Live((block.address + block.user.requested).saturating_sub(address))
            }
            Some(_) => Lookup::Freed,
        }
    }

    pub fn statistics(&self) -> MemoryStats {
        let state = self.state.lock();
        MemoryStats { largest_free_block_bytes: state.blocks.largest_free(), ..state.statistics }
    }

    pub fn add_reclaimer(&self, reclaimer: Weak<dyn Reclaim>) -> Result<()> {
        let mut reclaimers = self.reclaimers.lock();
        // Sweeping only a full list, and leaving it half empty, keeps the cost per item constant.
        if reclaimers.len() == reclaimers.capacity() {
            reclaimers.retain(|known| known.strong_count() > 0);
            let living = reclaimers.len();
            reclaimers.try_reserve(living + 1)?;
        }
        reclaimers.push(reclaimer);
        Ok(())
    }

    /// Takes back what the caller never freed, and returns each block's address and size.
    pub fn take_leaks(&self) -> Vec<(usize, usize)> {
        let state = &mut *self.state.lock();
        let leaked: Vec<BlockId> = state.blocks.taken().filter(|&id| state.callers(id)).collect();
        let mut leaks: Vec<_> =
            leaked.iter().map(|&id| (state.blocks[id].address, state.blocks[id].user.requested)).collect();
        leaked.into_iter().for_each(|id| state.release(id, state.quarantine));
        leaks.sort_unstable();
        leaks
    }
}

impl Block {
    /// Makes it the caller's, as if allocated on the stream that has used it. Returns its address.
    pub fn give_to_caller(mut self) -> usize {
        self.id.take().into_iter().for_each(|id| self.pool.state.lock().blocks[id].user.holder = Holder::Caller);
        self.address
    }

    /// Frees the block after the work queued on `stream`, which may reuse it at once. If that fails, it is freed
    /// after all work.
    pub fn free_on(mut self, gpu: &Gpu, stream: Stream) {
        let Some(block) = self.id.take() else { return };
        let state = &mut *self.pool.state.lock();
        let lane = stream.id.and_then(|id| state.lanes.list_for_free(gpu, &mut state.blocks, stream, id).ok());
        state.release(block, lane.unwrap_or(state.quarantine));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.pool.state.lock().release(id, CLEAN);
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let state = &mut *self.pool.state.lock();
        let user = &mut state.blocks[self.id].user;
        user.pins -= 1;
        if let (0, Holder::Nobody { needs_quarantine }) = (user.pins, user.holder) {
            state.blocks.give(self.id, if needs_quarantine { state.quarantine } else { CLEAN });
        }
    }
}
