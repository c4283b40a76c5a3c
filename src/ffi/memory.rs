//! The allocator.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use super::arguments::{self, Growing, result, write_growing};
use super::barrier::entry;
use crate::error::Result;
use crate::memory::{Memory, Pool};
use crate::plan::GRANULE;
use crate::runtime;
use crate::status::devbound_status;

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

type Which = fn(&Memory) -> &Arc<Pool>;
const DEVICE: Which = |memory| &memory.device;
const PINNED: Which = |memory| &memory.pinned;

/// # Safety
/// `stream`, if any, must be a default stream or a live one, and `pointer` null or writable.
#[inline(always)]
unsafe fn allocate(
    device: i32,
    which: Which,
    bytes: usize,
    alignment: usize,
    stream: Option<*mut c_void>,
    pointer: *mut *mut c_void,
) -> Result<()> {
    // SAFETY: passed on from the caller.
    let pointer = unsafe { result(pointer, "pointer", null_mut()) }?;
    runtime::with(
        device,
        #[inline(always)]
        |runtime, gpu| {
            // SAFETY: passed on from the caller.
            let stream = stream.map(|stream| unsafe { arguments::stream(gpu, stream) }).transpose()?;
            if bytes > 0 {
                let alignment = if alignment == 0 { GRANULE } else { alignment };
                *pointer = which(runtime.memory()).allocate(gpu, bytes, alignment, stream)? as *mut c_void;
            }
            Ok(())
        },
    )
}

/// # Safety
/// `stream`, if any, must be a default stream or a live one.
#[inline(always)]
unsafe fn free(device: i32, which: Which, address: usize, stream: Option<*mut c_void>) -> Result<()> {
    runtime::clean_up(
        device,
        #[inline(always)]
        |runtime, gpu| {
            let (memory, Some(gpu)) = (runtime.memory(), gpu) else { return Ok(()) };
            // SAFETY: passed on from the caller.
            let stream = stream.map(|stream| unsafe { arguments::stream(gpu, stream) }).transpose()?;
            memory.free(gpu, which(memory), address, stream)
        },
    )
}

/// Device memory, aligned to 256 bytes, for work that is queued on `stream` or ordered after it. 0 bytes give NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_alloc(
    device: i32,
    bytes: usize,
    stream: *mut c_void,
    pointer: *mut *mut c_void,
) -> devbound_status {
    // SAFETY: here and below, the header states what each pointer must be.
    entry("devbound_alloc", || unsafe { allocate(device, DEVICE, bytes, GRANULE, Some(stream), pointer) })
}

/// As `devbound_alloc`, aligned to a power of two. 0 means 256.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_alloc_aligned(
    device: i32,
    bytes: usize,
    alignment: usize,
    stream: *mut c_void,
    pointer: *mut *mut c_void,
) -> devbound_status {
    // SAFETY: as above.
    entry("devbound_alloc_aligned", || unsafe { allocate(device, DEVICE, bytes, alignment, Some(stream), pointer) })
}

/// Frees a block after the work queued on `stream` so far. Any other stream that used the block, the one that it was
/// allocated on included, must be ordered before that or named to `devbound_record_use`. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_free(device: i32, pointer: *mut c_void, stream: *mut c_void) -> devbound_status {
    // SAFETY: as above.
    entry("devbound_free", || unsafe { free(device, DEVICE, pointer as usize, Some(stream)) })
}

/// Says that the work already queued on `stream` uses the block around `pointer`, which is then not handed out again
/// until that work is done. Call it after queuing. The block may be another GPU's, or pinned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_record_use(
    device: i32,
    pointer: *const c_void,
    stream: *mut c_void,
) -> devbound_status {
    entry("devbound_record_use", || {
        runtime::with(device, |runtime, gpu| {
            // SAFETY: as above.
            runtime.memory().record_use(gpu, pointer as usize, unsafe { arguments::stream(gpu, stream) }?)
        })
    })
}

/// Device memory that any stream may use at once, as from `cudaMalloc`. `alignment` is a power of two; 0 means 256.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_alloc_unordered(
    device: i32,
    bytes: usize,
    alignment: usize,
    pointer: *mut *mut c_void,
) -> devbound_status {
    // SAFETY: as above.
    entry("devbound_alloc_unordered", || unsafe { allocate(device, DEVICE, bytes, alignment, None, pointer) })
}

/// Frees any block after all the work queued on its GPU so far. It does not wait, but the later allocation that reuses
/// such blocks waits once for the whole GPU. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_free_unordered(device: i32, pointer: *mut c_void) -> devbound_status {
    // SAFETY: there is no stream, and the pointer is only looked up.
    entry("devbound_free_unordered", || unsafe { free(device, DEVICE, pointer as usize, None) })
}

/// Pinned host memory, aligned to 256 bytes, which every GPU can reach. It ends with the shutdown of `device`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_host_alloc(device: i32, bytes: usize, pointer: *mut *mut c_void) -> devbound_status {
    // SAFETY: the header states what the pointer must be.
    entry("devbound_host_alloc", || unsafe { allocate(device, PINNED, bytes, GRANULE, None, pointer) })
}

/// Frees pinned memory after all the work queued on `device` so far. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_host_free(device: i32, pointer: *mut c_void) -> devbound_status {
    // SAFETY: there is no stream, and the pointer is only looked up.
    entry("devbound_host_free", || unsafe { free(device, PINNED, pointer as usize, None) })
}

/// Copies in any direction, on `stream`. Between two GPUs, `device` is either of them. Pageable memory is read or
/// written during the call; pinned memory is stream-ordered. The ranges must not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_copy(
    device: i32,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    stream: *mut c_void,
) -> devbound_status {
    entry("devbound_copy", || {
        // SAFETY: here and below, the header states what each pointer must be.
        runtime::with(device, |runtime, gpu| unsafe {
            runtime.memory().copy(gpu, to as usize, from as usize, bytes, arguments::stream(gpu, stream)?)
        })
    })
}

/// Sets `bytes` of device, pinned or managed memory to `value`, on `stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_memset(
    device: i32,
    to: *mut c_void,
    value: u8,
    bytes: usize,
    stream: *mut c_void,
) -> devbound_status {
    entry("devbound_memset", || {
        runtime::with(device, |runtime, gpu| {
            // SAFETY: as above.
            runtime.memory().fill(gpu, to as usize, value, bytes, unsafe { arguments::stream(gpu, stream) }?)
        })
    })
}

/// Gives the driver back all cached memory, and that of replay plans which are idle and not prepared. It may wait for
/// the GPU.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_trim(device: i32) -> devbound_status {
    entry("devbound_trim", || {
        runtime::reap_orphans(device)?;
        runtime::with(device, |runtime, gpu| runtime.memory().trim(gpu))
    })
}

/// Limits the device memory that devbound reserves; 0 lifts the limit. Blocks in use stay, even above it.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_set_memory_limit(device: i32, bytes: usize) -> devbound_status {
    entry("devbound_set_memory_limit", || {
        runtime::with(device, |runtime, gpu| {
            runtime.memory().device.set_limit(gpu, Some(bytes).filter(|&bytes| bytes > 0))
        })
    })
}

/// Does not wait for the GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_memory_get_stats(device: i32, stats: *mut devbound_memory_stats) -> devbound_status {
    let read = |runtime: &runtime::Runtime, _: &crate::device::Gpu| {
        let pool = &runtime.memory().device;
        let statistics = pool.statistics();
        Ok(devbound_memory_stats {
            size: 0,
            in_use_bytes: statistics.in_use,
            peak_in_use_bytes: statistics.peak_in_use,
            reserved_bytes: statistics.reserved,
            peak_reserved_bytes: statistics.peak_reserved,
            largest_free_block_bytes: pool.largest_free_block(),
            limit_bytes: statistics.limit.unwrap_or(0),
            blocks_in_use: statistics.blocks_in_use,
            driver_allocations: statistics.driver_allocations,
            driver_frees: statistics.driver_frees,
        })
    };
    // SAFETY: as above.
    entry("devbound_memory_get_stats", || unsafe { write_growing(stats, "stats", || runtime::with(device, read)) })
}
