//! The allocator.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::arguments::{self, Growing, result, write_growing};
use super::barrier::c_function;
use crate::api::PoolKind::{self, Device, Pinned};
use crate::api::{Gpu, Stream};
use crate::error::Result;
use crate::memory::MemoryStats;
use crate::plan::GRANULE;

/// Device memory only, with that of programs. A block counts as its size rounded up to 256 bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct devbound_memory_stats {
    /// Set this to `sizeof(devbound_memory_stats)`.
    pub size: usize,
    pub in_use_bytes: usize,
    pub peak_in_use_bytes: usize,
    /// Taken from the driver: in use or cached.
    pub reserved_bytes: usize,
    pub peak_reserved_bytes: usize,
    pub largest_free_block_bytes: usize,
    /// 0 if there is none.
    pub limit_bytes: usize,
    pub blocks_in_use: usize,
    pub driver_allocations: u64,
    pub driver_frees: u64,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_memory_stats {}

/// # Safety
/// `pointer` must be null or writable.
unsafe fn allocate(
    device: i32,
    pool: PoolKind,
    bytes: usize,
    alignment: usize,
    stream: Option<&Stream>,
    pointer: *mut *mut c_void,
) -> Result<()> {
    let (pointer, alignment) =
        (result(pointer, "pointer", null_mut())?, if alignment == 0 { GRANULE } else { alignment });
    Gpu::borrowed(device).allocate(pool, bytes, alignment, stream).map(|address| *pointer = address as *mut c_void)
}

/// Device memory, aligned to 256 bytes, for work that is queued on `stream` or ordered after it. 0 bytes give NULL.
#[c_function]
pub unsafe fn devbound_alloc(device: i32, bytes: usize, stream: *mut c_void, pointer: *mut *mut c_void) -> Result<()> {
    allocate(device, Device, bytes, GRANULE, Some(&arguments::stream(device, stream)), pointer)
}

/// As `devbound_alloc`, aligned to a power of two. 0 means 256.
#[c_function]
pub unsafe fn devbound_alloc_aligned(
    device: i32,
    bytes: usize,
    alignment: usize,
    stream: *mut c_void,
    pointer: *mut *mut c_void,
) -> Result<()> {
    allocate(device, Device, bytes, alignment, Some(&arguments::stream(device, stream)), pointer)
}

/// Frees a block after the work queued on `stream` so far. Any other stream that used the block, the one that it was
/// allocated on included, must be ordered before that or named to `devbound_record_use`. NULL is ignored.
#[c_function]
pub unsafe fn devbound_free(device: i32, pointer: *mut c_void, stream: *mut c_void) -> Result<()> {
    Gpu::borrowed(device).free(Device, pointer as usize, Some(&arguments::stream(device, stream)))
}

/// Says that the work already queued on `stream` uses the block around `pointer`, which is then not handed out again
/// until that work is done. Call it after queuing. `device` is the GPU of `stream`. The block may be another GPU's, or
/// pinned.
#[c_function]
pub unsafe fn devbound_record_use(device: i32, pointer: *const c_void, stream: *mut c_void) -> Result<()> {
    arguments::stream(device, stream).record_use(pointer as usize)
}

/// Device memory that any stream may use at once, as from `cudaMalloc`. `alignment` is a power of two; 0 means 256.
#[c_function]
pub unsafe fn devbound_alloc_unordered(
    device: i32,
    bytes: usize,
    alignment: usize,
    pointer: *mut *mut c_void,
) -> Result<()> {
    allocate(device, Device, bytes, alignment, None, pointer)
}

/// Frees any block after all the work queued on its GPU so far. It does not wait, but the later allocation that reuses
/// such blocks waits once for the whole GPU. NULL is ignored.
#[c_function]
pub fn devbound_free_unordered(device: i32, pointer: *mut c_void) -> Result<()> {
    Gpu::borrowed(device).free(Device, pointer as usize, None)
}

/// Pinned CPU memory, aligned to 256 bytes, which every GPU can reach. It ends with the shutdown of `device`.
#[c_function]
pub unsafe fn devbound_host_alloc(device: i32, bytes: usize, pointer: *mut *mut c_void) -> Result<()> {
    allocate(device, Pinned, bytes, GRANULE, None, pointer)
}

/// Frees pinned memory after all the work queued on `device` so far. NULL is ignored.
#[c_function]
pub fn devbound_host_free(device: i32, pointer: *mut c_void) -> Result<()> {
    Gpu::borrowed(device).free(Pinned, pointer as usize, None)
}

/// Copies in any direction, on `stream`. Between two GPUs, `device` is either of them. Pageable memory is read or
/// written during the call; pinned memory is stream-ordered. The ranges must not overlap.
#[c_function]
pub unsafe fn devbound_copy(
    device: i32,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    stream: *mut c_void,
) -> Result<()> {
    arguments::stream(device, stream).copy(to as usize, from as usize, bytes)
}

/// Sets `bytes` of device, pinned or managed memory to `value`, on `stream`.
#[c_function]
pub unsafe fn devbound_memset(
    device: i32,
    to: *mut c_void,
    value: u8,
    bytes: usize,
    stream: *mut c_void,
) -> Result<()> {
    arguments::stream(device, stream).fill(to as usize, value, bytes)
}

/// Gives the driver back all cached memory, and that of replay plans which are idle and not prepared. It may wait for
/// the GPU.
#[c_function]
pub fn devbound_trim(device: i32) -> Result<()> {
    Gpu::borrowed(device).trim()
}

/// Limits the device memory that devbound reserves; 0 lifts the limit. Blocks in use stay, even above it.
#[c_function]
pub fn devbound_set_memory_limit(device: i32, bytes: usize) -> Result<()> {
    Gpu::borrowed(device).set_memory_limit(Some(bytes).filter(|&bytes| bytes > 0))
}

fn converted(stats: MemoryStats) -> devbound_memory_stats {
    devbound_memory_stats {
        size: 0,
        in_use_bytes: stats.in_use_bytes,
        peak_in_use_bytes: stats.peak_in_use_bytes,
        reserved_bytes: stats.reserved_bytes,
        peak_reserved_bytes: stats.peak_reserved_bytes,
        largest_free_block_bytes: stats.largest_free_block_bytes,
        limit_bytes: stats.limit_bytes.unwrap_or(0),
        blocks_in_use: stats.blocks_in_use,
        driver_allocations: stats.driver_allocations,
        driver_frees: stats.driver_frees,
    }
}

/// It does not wait for the GPU, and also answers after a fatal fault.
#[c_function]
pub unsafe fn devbound_memory_get_stats(device: i32, stats: *mut devbound_memory_stats) -> Result<()> {
    write_growing(stats, "stats", || Gpu::borrowed(device).memory_stats().map(converted))
}
