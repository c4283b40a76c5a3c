//! A GPU's pools, by address.

use std::sync::Arc;

use super::{Gpu, Stream};
use crate::device;
use crate::error::{Result, named_errors};
use crate::memory::{Memory, Pool};
use crate::runtime;

/// The state of a GPU's pool, with the memory of programs. A block counts as its size rounded up to 256 bytes.
#[derive(Clone, Copy, Debug)]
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
    /// See [`Gpu::set_memory_limit`].
    pub limit_bytes: Option<usize>,
    /// How many blocks are allocated.
    pub blocks_in_use: usize,
    /// How often the pool has grown.
    pub driver_allocations: u64,
    /// How often it has given memory back.
    pub driver_frees: u64,
}

impl MemoryStats {
    fn of(memory: &Memory) -> Self {
        let pool = &memory.device;
        let statistics = pool.statistics();
        Self {
            in_use_bytes: statistics.in_use,
            peak_in_use_bytes: statistics.peak_in_use,
            reserved_bytes: statistics.reserved,
            peak_reserved_bytes: statistics.peak_reserved,
            largest_free_block_bytes: pool.largest_free_block(),
            limit_bytes: statistics.limit,
            blocks_in_use: statistics.blocks_in_use,
            driver_allocations: statistics.driver_allocations,
            driver_frees: statistics.driver_frees,
        }
    }
}

#[named_errors]
impl Gpu {
    /// Gives the driver back all cached memory, and that of plans which are idle and not prepared. It may wait for the
    /// GPU.
    pub fn trim(&self) -> Result<()> {
        crate::driver::refuse_if_forked().and_then(|()| runtime::reap_orphans(self.ordinal()))?;
        self.with(|runtime, gpu| runtime.memory().trim(gpu))
    }

    /// Limits the device memory that devbound reserves, for all its users in the process. Blocks in use stay, even
    /// above it.
    pub fn set_memory_limit(&self, bytes: Option<usize>) -> Result<()> {
        self.with(|runtime, gpu| runtime.memory().device.set_limit(gpu, bytes))
    }

    /// It does not wait for the GPU, and also answers after a fatal fault.
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        self.look(|runtime| Ok(MemoryStats::of(runtime.memory())))
    }

    /// Whether a kernel on this GPU may touch `bytes` from `address` on.
    pub fn check_pointer(&self, address: usize, bytes: usize) -> Result<()> {
        self.with(|runtime, gpu| {
            runtime.memory().check_reachable(gpu, address, bytes).map_err(|error| error.of("the pointer"))
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum PoolKind {
    Device,
    Pinned,
}

impl PoolKind {
    fn of(self, memory: &Memory) -> &Arc<Pool> {
        match self {
            Self::Device => &memory.device,
            Self::Pinned => &memory.pinned,
        }
    }
}

fn checked(stream: Option<&Stream>, gpu: &device::Gpu) -> Result<Option<device::Stream>> {
    stream.map(|stream| stream.on(gpu)).transpose()
}

impl Gpu {
    /// A block for `stream` or, without one, for any at once. No bytes give 0.
    pub(crate) fn allocate(
        &self,
        pool: PoolKind,
        bytes: usize,
        alignment: usize,
        stream: Option<&Stream>,
    ) -> Result<usize> {
        self.with(|runtime, gpu| {
            let stream = checked(stream, gpu)?;
            if bytes == 0 { Ok(0) } else { pool.of(runtime.memory()).allocate(gpu, bytes, alignment, stream) }
        })
    }

    /// After the work queued on `stream` so far or, without one, on the GPU.
    pub(crate) fn free(&self, pool: PoolKind, address: usize, stream: Option<&Stream>) -> Result<()> {
        self.clean_up(|runtime, gpu| {
            let (memory, Some(gpu)) = (runtime.memory(), gpu) else { return Ok(()) };
            memory.free(gpu, pool.of(memory), address, checked(stream, gpu)?)
        })
    }
}

impl Stream {
    pub(crate) fn record_use(&self, address: usize) -> Result<()> {
        self.gpu().with(|runtime, gpu| runtime.memory().record_use(gpu, address, self.on(gpu)?))
    }

    /// # Safety
    /// A range in CPU memory must stay valid until the copy has run, which for pageable memory is during the call.
    pub(crate) unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: pageable memory is all that the copy cannot check.
        self.gpu().with(|runtime, gpu| unsafe { runtime.memory().copy(gpu, to, from, bytes, self.on(gpu)?) })
    }

    pub(crate) fn fill(&self, to: usize, value: u8, bytes: usize) -> Result<()> {
        self.gpu().with(|runtime, gpu| runtime.memory().fill(gpu, to, value, bytes, self.on(gpu)?))
    }
}
