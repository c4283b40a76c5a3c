//! Starting the driver, error text, and what a device says about itself.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering;

use super::{Array, FORKED, Out};
use crate::config;
use crate::driver::module::{DEFAULT_SHARED_BYTES, MAX_BLOCK, MAX_GRID, MAX_THREADS, max_shared_bytes};
use crate::driver::{Device, Locked};
use crate::status::{Error, Status, describe, require};

fn give_text(text: Option<&CStr>, out: Out<*const c_char>) -> u32 {
    let given = out.set(text.map_or(std::ptr::null(), CStr::as_ptr));
    if given.is_ok() && text.is_some() { 0 } else { Error::InvalidValue as u32 }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> u32 {
    give_text(describe(code).map(|(name, _)| name), name)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: u32, text: Out<*const c_char>) -> u32 {
    give_text(describe(code).map(|(_, text)| text), text)
}

extern "C" fn note_fork() {
    FORKED.store(true, Ordering::Relaxed);
}

/// By the numbers of `CUdevice_attribute`. Features that the simulator lacks read as zero.
fn attribute_value(attribute: u32, ordinal: u32, architecture: u32) -> Status<u32> {
    const THREADS_PER_BLOCK: u32 = 1;
    const BLOCK_X: u32 = 2;
    const GRID_X: u32 = 5;
    const SHARED_PER_BLOCK: u32 = 8;
    const WARP_SIZE: u32 = 10;
    const REGISTERS_PER_BLOCK: u32 = 12;
    const MULTIPROCESSORS: u32 = 16;
    const CAN_MAP_HOST_MEMORY: u32 = 19;
    const PCI_BUS: u32 = 33;
    const CACHE_BYTES: u32 = 38;
    const THREADS_PER_MULTIPROCESSOR: u32 = 39;
    const UNIFIED_ADDRESSING: u32 = 41;
    const MAJOR: u32 = 75;
    const MINOR: u32 = 76;
    const SHARED_PER_MULTIPROCESSOR: u32 = 81;
    const MANAGED_MEMORY: u32 = 83;
    const HOST_POINTER_FOR_REGISTERED: u32 = 91;
    const SHARED_PER_BLOCK_OPT_IN: u32 = 97;
    const VIRTUAL_MEMORY: u32 = 102;
    const MEMORY_POOLS: u32 = 115;
    const TENSOR_MAPS: u32 = 127;
    const END: u32 = 148;
    Ok(match attribute {
        0 | END.. => return Err(Error::InvalidValue),
        THREADS_PER_BLOCK => MAX_THREADS,
        BLOCK_X..GRID_X => MAX_BLOCK[(attribute - BLOCK_X) as usize],
        GRID_X..SHARED_PER_BLOCK => MAX_GRID[(attribute - GRID_X) as usize],
        SHARED_PER_BLOCK => DEFAULT_SHARED_BYTES,
        WARP_SIZE => 32,
        REGISTERS_PER_BLOCK => 65536,
        // Few, so that code which sizes its grid by this launches little.
        MULTIPROCESSORS => 4,
        PCI_BUS => ordinal + 1,
        CACHE_BYTES => 48 << 20,
        THREADS_PER_MULTIPROCESSOR => 2048,
        MAJOR => architecture / 10,
        MINOR => architecture % 10,
        SHARED_PER_MULTIPROCESSOR => max_shared_bytes(architecture) + 1024,
        SHARED_PER_BLOCK_OPT_IN => max_shared_bytes(architecture),
        CAN_MAP_HOST_MEMORY | UNIFIED_ADDRESSING | MANAGED_MEMORY | HOST_POINTER_FOR_REGISTERED => 1,
        VIRTUAL_MEMORY | MEMORY_POOLS => 1,
        TENSOR_MAPS => (architecture >= 90).into(),
        _ => 0,
    })
}

export!(
    fn cuInit(driver: &mut Locked, flags: u32) -> Status {
        require(flags == 0, Error::InvalidValue)?;
        if driver.devices.is_empty() {
            driver.peer_access = config::setting("DEVBOUND_SIM_PEER_ACCESS", 1)? != 0;
            driver.races.is_on = config::setting("DEVBOUND_SIM_RACES", 1)? != 0;
            for (ordinal, config) in config::visible_devices()?.into_iter().enumerate() {
                let primary = driver.add_context(ordinal, None);
                driver.devices.push(Device {
                    config,
                    primary,
                    retains: 0,
                    fault: None,
                    fault_report: Default::default(),
                });
            }
            // SAFETY: the handler only stores to an atomic, and this library is never unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        }
        Ok(())
    }

    fn cuDriverGetVersion(_: &mut Locked, version: Out<u32>) -> Status {
        version.set(config::driver_version()?)
    }

    fn cuDeviceGetCount(driver: &mut Locked, count: Out<i32>) -> Status {
        count.set(driver.devices.len() as i32)
    }

    fn cuDeviceGet(driver: &mut Locked, device: Out<i32>, ordinal: i32) -> Status {
        driver.device(ordinal)?;
        device.set(ordinal)
    }

    fn cuDeviceGetName(driver: &mut Locked, name: Array<u8>, capacity: i32, device: i32) -> Status {
        name.write_text(&driver.device(device)?.config.name, capacity.max(0) as usize).map(drop)
    }

    fn cuDeviceGetUuid_v2(driver: &mut Locked, uuid: Out<[u8; 16]>, device: i32) -> Status {
        uuid.set(driver.device(device)?.config.uuid)
    }

    fn cuDeviceGetAttribute(driver: &mut Locked, value: Out<u32>, attribute: u32, device: i32) -> Status {
        value.set(attribute_value(attribute, device as u32, driver.device(device)?.config.architecture)?)
    }

    fn cuDeviceTotalMem_v2(driver: &mut Locked, bytes: Out<u64>, device: i32) -> Status {
        bytes.set(driver.device(device)?.config.memory)
    }

    fn cuDeviceCanAccessPeer(driver: &mut Locked, can: Out<i32>, device: i32, peer: i32) -> Status {
        driver.device(device)?;
        driver.device(peer)?;
        can.set((driver.peer_access && device != peer).into())
    }
);
