//! Listing, starting and stopping GPUs, and the checks for hosts that launch their own work.

use std::ffi::{c_char, c_void};

use super::arguments::{self, Growing, read_growing, result, text, write_growing};
use super::barrier::{c_function, silence_own_panics};
use crate::api::{self, Gpu};
use crate::error::Result;

#[repr(C)]
pub struct devbound_device_info {
    /// Set this to `sizeof(devbound_device_info)`.
    pub size: usize,
    pub name: [c_char; 256],
    /// As `nvidia-smi -L` prints it: "GPU-" and 36 characters.
    pub uuid: [c_char; 48],
    pub memory_bytes: u64,
    /// 90 for `sm_90`.
    pub architecture: i32,
    pub multiprocessors: i32,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_device_info {}

#[repr(C)]
#[derive(Default)]
pub struct devbound_init_options {
    /// Set this to `sizeof(devbound_init_options)`.
    pub size: usize,
    /// As for `devbound_set_memory_limit`. 0 leaves the limit as it is, which at first is none.
    pub memory_limit: usize,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_init_options {}

fn c_array<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).filter(|_| index + 1 < N).map_or(0, |&byte| byte as c_char))
}

/// How many GPUs the driver shows, after `CUDA_VISIBLE_DEVICES`. This and the next three start the driver, but need no
/// `devbound_init` and open no context.
#[c_function]
pub unsafe fn devbound_device_count(count: *mut i32) -> Result<()> {
    let count = result(count, "count", 0)?;
    api::device_count().map(|counted| *count = counted)
}

#[c_function]
pub unsafe fn devbound_device_get_info(device: i32, info: *mut devbound_device_info) -> Result<()> {
    let describe = || {
        let properties = api::device_info(device)?;
        Ok(devbound_device_info {
            size: 0,
            name: c_array(&properties.name),
            uuid: c_array(&properties.uuid),
            memory_bytes: properties.memory_bytes as u64,
            architecture: properties.architecture as i32,
            multiprocessors: properties.multiprocessors as i32,
        })
    };
    write_growing(info, "info", describe)
}

/// The ordinal of the GPU with that UUID, in either case and with or without its "GPU-".
#[c_function]
pub unsafe fn devbound_device_find(uuid: *const c_char, device: *mut i32) -> Result<()> {
    let (device, uuid) = (result(device, "device", -1)?, text(uuid, "uuid")?);
    api::find_device(&uuid.to_string_lossy()).map(|ordinal| *device = ordinal)
}

/// The GPU of the thread's current context, or -1 if it has none. It is for choosing a default ordinal.
#[c_function]
pub unsafe fn devbound_device_current(device: *mut i32) -> Result<()> {
    let device = result(device, "device", -1)?;
    api::current_device().map(|ordinal| *device = ordinal.unwrap_or(-1))
}

/// Readies a GPU, in its primary context. Calls are counted, so each user in a process makes its own. A later call
/// whose options conflict fails and is not counted. After a context reset it starts afresh, and streams from
/// before must not be passed again.
#[c_function]
pub unsafe fn devbound_init(device: i32, options: *const devbound_init_options) -> Result<()> {
    silence_own_panics();
    let options = read_growing(options, "options")?;
    Gpu::borrowed(device).init(Some(options.memory_limit).filter(|&limit| limit > 0)).map(drop)
}

/// Undoes one `devbound_init`. The last waits for the GPU, ends every handle, stream and block, and logs the blocks
/// that were never freed. What a host's graph can still replay stays.
#[c_function]
pub fn devbound_shutdown(device: i32) -> Result<()> {
    Gpu::borrowed(device).shut_down()
}

/// `DEVBOUND_OK`, or the status of a fault or reset that has happened so far. It does not wait for the GPU.
#[c_function]
pub fn devbound_health(device: i32) -> Result<()> {
    Gpu::borrowed(device).health()
}

/// Lets kernels on `device` take pointers into the memory of `peer`. Both must be initialized. Copies do not need it.
#[c_function]
pub fn devbound_enable_peer_access(device: i32, peer: i32) -> Result<()> {
    Gpu::borrowed(device).enable_peer_access(&Gpu::borrowed(peer))
}

/// Makes the GPU current on this thread, for the host's own CUDA calls, until `devbound_scope_leave`. Scopes nest.
#[c_function]
pub fn devbound_scope_enter(device: i32) -> Result<()> {
    Gpu::borrowed(device).enter_scope()
}

/// Ends this thread's innermost scope, and restores the context, or the lack of one, from before it.
#[c_function]
pub fn devbound_scope_leave(device: i32) -> Result<()> {
    Gpu::borrowed(device).leave_scope()
}

/// Whether a kernel on the GPU may touch `bytes` from `pointer` on, by the rules of `devbound_launch`.
#[c_function]
pub fn devbound_check_pointer(device: i32, pointer: *const c_void, bytes: usize) -> Result<()> {
    Gpu::borrowed(device).check_pointer(pointer as usize, bytes)
}

/// Whether a live stream belongs to the GPU's primary context.
#[c_function]
pub unsafe fn devbound_check_stream(device: i32, stream: *mut c_void) -> Result<()> {
    arguments::stream(device, stream).with(|_, _| Ok(()))
}
