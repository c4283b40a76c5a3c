//! What the pool's lock protects: who holds each block, and the counts.

use std::sync::MutexGuard;

use super::lanes::Lanes;
use crate::device::Stream;
use crate::driver::Allocation;
use crate::error::{Result, fail};
use crate::memory::arena::{Arena, BlockId, ListId};
use crate::plan::GRANULE;
use crate::sync::Mutex;

pub type Blocks = Arena<User, Allocation>;
/// A block and its address.
pub type Served = (BlockId, usize);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Holder {
    #[default]
    Caller,
    /// A [`super::Block`].
    Library,
    /// Freed, but on no list while it has a [`super::Pin`] or is set aside.
    Nobody { needs_quarantine: bool },
}

#[derive(Clone, Copy, Default)]
pub struct User {
    pub holder: Holder,
    pub requested: usize,
    pub pins: u32,
}

/// The state of a GPU's pool, with the memory of programs. A block counts as its size rounded up to 256 bytes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MemoryStats {
    /// In blocks that are allocated.
    pub in_use_bytes: usize,
    /// The most that `in_use_bytes` has been.
    pub peak_in_use_bytes: usize,
    /// Taken from the driver: in use or cached.
    pub reserved_bytes: usize,
    /// The most that `reserved_bytes` has been.
    pub peak_reserved_bytes: usize,
    /// The most that can be allocated without asking the driver.
    pub largest_free_block_bytes: usize,
    /// See [`Gpu::set_memory_limit`](crate::Gpu::set_memory_limit).
    pub limit_bytes: Option<usize>,
    /// How many blocks are allocated.
    pub blocks_in_use: usize,
    /// How often the pool has grown.
    pub driver_allocations: u64,
    /// How often it has given memory back.
    pub driver_frees: u64,
}

impl MemoryStats {
    /// Counts one more block in use, unless that would pass the limit.
    fn count(&mut self, request: Request) -> Option<()> {
        let in_use = self.in_use_bytes + request.rounded();
        self.limit_bytes.is_none_or(|limit| in_use <= limit).then(|| {
            self.in_use_bytes = in_use;
            self.peak_in_use_bytes = self.peak_in_use_bytes.max(in_use);
            self.blocks_in_use += 1;
        })
    }
}

#[derive(Clone, Copy)]
pub struct Request {
    pub bytes: usize,
    pub alignment: usize,
    /// Without one, or in a capture, only a clean block will do.
    pub stream: Option<Stream>,
    pub holder: Holder,
}

impl Request {
    pub fn rounded(&self) -> usize {
        self.bytes.max(1).next_multiple_of(GRANULE)
    }

    /// A block of this size has room wherever it starts.
    pub fn padded(&self) -> usize {
        self.rounded() + self.alignment - GRANULE
    }
}

/// The block that a stream freed last, which has yet to join that stream's list. The stream's next request is often
/// for the same size, and then the block is neither merged nor split.
#[derive(Clone, Copy)]
struct SetAside {
    id: BlockId,
    list: ListId,
    stream: u64,
}

pub struct State {
    pub blocks: Blocks,
    pub lanes: Lanes,
    pub quarantine: ListId,
    pub inexact_fits: usize,
    /// Without the largest free block, which is looked for only when asked.
    pub statistics: MemoryStats,
    set_aside: Option<SetAside>,
}

pub struct StateLock(Mutex<State>);

impl StateLock {
    pub fn new() -> Self {
        let mut blocks = Blocks::new();
        Self(Mutex::new(State {
            quarantine: blocks.open_list(),
            blocks,
            lanes: Lanes::default(),
            inexact_fits: 0,
            statistics: MemoryStats::default(),
            set_aside: None,
        }))
    }

    /// The state, with every free block on its list.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        state.list_set_aside();
        state
    }

    /// The block that was set aside if it suits `request`, and otherwise what [`StateLock::lock`] gives.
    pub fn reuse_or_lock(&self, request: Request) -> std::result::Result<Served, MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        state.reuse(request).ok_or_else(|| {
            state.list_set_aside();
            state
        })
    }
}

impl State {
    fn list_set_aside(&mut self) {
        if let Some(SetAside { id, list, .. }) = self.set_aside.take() {
            self.blocks.give(id, list);
        }
    }

    fn reuse(&mut self, request: Request) -> Option<Served> {
        let SetAside { id, stream, .. } = self.set_aside?;
        let block = &self.blocks[id];
        let suits = block.bytes == request.rounded() && block.address & (request.alignment - 1) == 0;
        if !suits || request.stream?.id != Some(stream) {
            return None;
        }
        self.statistics.count(request)?;
        self.set_aside = None;
        Some(self.assign(id, request))
    }

    pub fn try_allocate(&mut self, request: Request) -> Option<Served> {
        let id = self.lanes.fit(&self.blocks, request.stream.and_then(|stream| stream.id), request.padded())?;
        self.inexact_fits += usize::from(self.blocks[id].bytes != request.rounded());
        self.hand_out(id, request)
    }

    pub fn hand_out(&mut self, id: BlockId, request: Request) -> Option<Served> {
        self.statistics.count(request)?;
        let id = self.blocks.take(id, request.rounded(), request.alignment);
        Some(self.assign(id, request))
    }

    fn assign(&mut self, id: BlockId, request: Request) -> Served {
        let block = &mut self.blocks[id];
        block.user = User { holder: request.holder, requested: request.bytes, pins: 0 };
        (id, block.address)
    }

    fn end_use(&mut self, id: BlockId, list: ListId) {
        let block = &mut self.blocks[id];
        block.user.holder = Holder::Nobody { needs_quarantine: list == self.quarantine };
        self.statistics.in_use_bytes -= block.bytes;
        self.statistics.blocks_in_use -= 1;
    }

    /// Ends the holder's use of a block, and frees it to `list` unless it is pinned.
    pub fn release(&mut self, id: BlockId, list: ListId) {
        self.end_use(id, list);
        if self.blocks[id].user.pins == 0 {
            self.blocks.give(id, list);
        }
    }

    /// As [`State::release`], for an unpinned block and a list of `stream`'s. The lock must be let go next.
    pub fn set_aside(&mut self, id: BlockId, list: ListId, stream: u64) {
        self.end_use(id, list);
        self.set_aside = Some(SetAside { id, list, stream });
    }

    pub fn callers(&self, id: BlockId) -> bool {
        !self.blocks[id].is_free() && self.blocks[id].user.holder == Holder::Caller
    }

    /// The caller's block that starts at `address`, or `None` outside the pool.
    pub fn block_to_free(&self, address: usize) -> Result<Option<BlockId>> {
        let Some(id) = self.blocks.find(address) else { return Ok(None) };
        let start = self.blocks[id].address;
        if !self.callers(id) {
            fail!(DEVBOUND_ERROR_INVALID_POINTER, "pointer {address:#x} is already free: this is a double free");
        }
        if start != address {
            fail!(
                DEVBOUND_ERROR_INVALID_POINTER,
                "pointer {address:#x} is an interior pointer, {} bytes into a block; free {start:#x}",
                address - start
            );
        }
        Ok(Some(id))
    }
}
