//! A GPU's pools, by address.

use std::sync::Arc;

use super::{Gpu, Stream};
use crate::error::{Result, named_errors};
use crate::memory::{Memory, MemoryStats, Pool};
use crate::runtime;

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
        self.look(|runtime| Ok(runtime.memory().device.statistics()))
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
            let stream = Stream::on_if_any(stream, gpu)?;
            if bytes == 0 { Ok(0) } else { pool.of(runtime.memory()).allocate(gpu, bytes, alignment, stream) }
        })
    }

    /// After the work queued on `stream` so far or, without one, on the GPU.
    pub(crate) fn free(&self, pool: PoolKind, address: usize, stream: Option<&Stream>) -> Result<()> {
        self.clean_up(|runtime, gpu| {
            let (memory, Some(gpu)) = (runtime.memory(), gpu) else { return Ok(()) };
            memory.free(gpu, pool.of(memory), address, Stream::on_if_any(stream, gpu)?)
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
