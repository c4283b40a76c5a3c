//! Listing GPUs. These functions start the driver, but open no context.

use crate::driver::{Driver, Properties, refuse_if_forked};
use crate::error::{Result, named_errors};

/// What a GPU is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Such as "NVIDIA H200".
    pub name: String,
    /// As `nvidia-smi -L` prints it: "GPU-" and 36 characters.
    pub uuid: String,
    /// All of its memory, used or not.
    pub memory_bytes: usize,
    /// 90 for `sm_90`.
    pub architecture: u32,
    /// How many streaming multiprocessors it has.
    pub multiprocessors: u32,
}

fn driver() -> Result<&'static Driver> {
    refuse_if_forked().and_then(|()| Driver::get())
}

/// How many GPUs the driver shows, after `CUDA_VISIBLE_DEVICES`.
#[named_errors]
pub fn device_count() -> Result<i32> {
    driver().map(|driver| driver.device_count)
}

/// Describes a GPU without opening it.
#[named_errors]
pub fn device_info(ordinal: i32) -> Result<DeviceInfo> {
    let Properties { name, uuid, memory_bytes, architecture, multiprocessors, .. } = driver()?.properties(ordinal)?;
    Ok(DeviceInfo { name, uuid, memory_bytes, architecture, multiprocessors })
}

/// The ordinal of the GPU with that UUID, in either case and with or without its "GPU-".
#[named_errors]
pub fn find_device(uuid: &str) -> Result<i32> {
    driver()?.find(uuid)
}

/// The GPU of the thread's current context, if it has one. It is for choosing a default ordinal.
#[named_errors]
pub fn current_device() -> Result<Option<i32>> {
    driver()?.current_ordinal()
}
