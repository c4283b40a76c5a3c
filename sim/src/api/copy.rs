//! Copies and fills, which return as early as the driver's rules for each kind of memory allow.

use crate::driver::context::Owner;
use crate::driver::space::Region;
use crate::driver::work::{End, Work};
use crate::driver::{Handle, Locked};
use crate::status::{Error, Status, require};

/// Between GPUs, memory that has no context takes `cuMemcpyPeerAsync` unless the stream's GPU can reach both ends.
fn needs_peer_copy(driver: &Locked, user: Owner, ends: [u64; 2]) -> bool {
    let on_device = |address| driver.memory.space.find(address).filter(|region| !region.host_can_touch());
    let [Some(to), Some(from)] = ends.map(on_device) else { return false };
    let is_out_of_reach =
        |region: &&Region| region.access(user.device, &driver.contexts[&user.context].peers).is_none();
    to.device != from.device && (to.context == 0 || from.context == 0) && [to, from].iter().any(is_out_of_reach)
}

/// `stream` is None for the calls without `Async` in their name, which use the legacy stream.
fn copy(driver: &mut Locked, to: u64, from: u64, bytes: u64, stream: Option<Handle>) -> Status {
    let (_, owner) = driver.resolve(stream.unwrap_or(0))?;
    require(bytes == 0 || !needs_peer_copy(driver, owner, [to, from]), Error::InvalidValue)?;
    copy_anywhere(driver, to, from, bytes, stream)
}

fn copy_anywhere(driver: &mut Locked, to: u64, from: u64, bytes: u64, stream: Option<Handle>) -> Status {
    let (key, owner) = driver.resolve(stream.unwrap_or(0))?;
    if bytes == 0 {
        return Ok(());
    }
    let is_captured = driver.stream(key).capture.is_some();
    let space = &driver.memory.space;
    let on_host = |address| space.find(address).is_none_or(Region::is_pinned);
    let (to_host, from_host) = (on_host(to), on_host(from));
    let (work, must_wait) = match Work::copy(space, to, from, bytes)? {
        work if is_captured => (work, false),
        work @ Work::Copy { to: End::Pageable(_), .. } => (work, true),
        work if to_host && from_host => (work, true),
        Work::Copy { to, from: from @ End::Pageable(_), .. } => {
            let staged = Work::Staged { to, bytes: from.read(space, bytes).map_err(|fault| fault.error)?.into() };
            if stream.is_none() {
                // It waits for earlier work, but not for its own bytes to reach the device.
                let earlier = driver.submit(key, Work::Nothing, 0)?;
                driver.wait(owner.device, &[earlier])?;
                driver.resolve(0)?;
            }
            (staged, false)
        }
        work => (work, stream.is_none() && (to_host || from_host)),
    };
    let ticket = driver.submit(key, work, 0)?;
    if must_wait { driver.wait(owner.device, &[ticket]) } else { Ok(()) }
}

/// Like [`copy`], for a call whose name says that some of its addresses are the device's.
fn directed(driver: &mut Locked, on_device: &[u64], [to, from, bytes]: [u64; 3], stream: Option<Handle>) -> Status {
    driver.resolve(stream.unwrap_or(0))?;
    require(
        bytes == 0 || on_device.iter().all(|&address| driver.memory.space.find(address).is_some()),
        Error::InvalidValue,
    )?;
    copy(driver, to, from, bytes, stream)
}

fn fill(driver: &mut Locked, to: u64, pattern: &[u8], count: u64, stream: Handle) -> Status {
    let (key, _) = driver.resolve(stream)?;
    if count == 0 {
        return Ok(());
    }
    let work = Work::fill(&driver.memory.space, to, pattern, count)?;
    driver.submit(key, work, 0).map(drop)
}

export!(
    fn cuMemcpy(driver: &mut Locked, to: u64, from: u64, bytes: u64) -> Status {
        copy(driver, to, from, bytes, None)
    }

    fn cuMemcpyAsync(driver: &mut Locked, to: u64, from: u64, bytes: u64, stream: Handle) -> Status {
        copy(driver, to, from, bytes, Some(stream))
    }

    fn cuMemcpyHtoD_v2(driver: &mut Locked, to: u64, from: u64, bytes: u64) -> Status {
        directed(driver, &[to], [to, from, bytes], None)
    }

    fn cuMemcpyDtoH_v2(driver: &mut Locked, to: u64, from: u64, bytes: u64) -> Status {
        directed(driver, &[from], [to, from, bytes], None)
    }

    fn cuMemcpyDtoD_v2(driver: &mut Locked, to: u64, from: u64, bytes: u64) -> Status {
        directed(driver, &[to, from], [to, from, bytes], None)
    }

    fn cuMemcpyHtoDAsync_v2(driver: &mut Locked, to: u64, from: u64, bytes: u64, stream: Handle) -> Status {
        directed(driver, &[to], [to, from, bytes], Some(stream))
    }

    fn cuMemcpyDtoHAsync_v2(driver: &mut Locked, to: u64, from: u64, bytes: u64, stream: Handle) -> Status {
        directed(driver, &[from], [to, from, bytes], Some(stream))
    }

    fn cuMemcpyDtoDAsync_v2(driver: &mut Locked, to: u64, from: u64, bytes: u64, stream: Handle) -> Status {
        directed(driver, &[to, from], [to, from, bytes], Some(stream))
    }

    fn cuMemcpyPeerAsync(
        driver: &mut Locked,
        to: u64,
        to_context: Handle,
        from: u64,
        from_context: Handle,
        bytes: u64,
        stream: Handle,
    ) -> Status {
        let ends = [(to, driver.alive(to_context)?), (from, driver.alive(from_context)?)];
        let (key, _) = driver.resolve(stream)?;
        driver.forbid_on_captured(key)?;
        let is_there = |&(address, owner): &(u64, Owner)| {
            driver
                .memory
                .space
                .find(address)
                .is_some_and(|region| region.host_can_touch() || region.device == owner.device)
        };
        require(bytes == 0 || ends.iter().all(is_there), Error::InvalidValue)?;
        copy_anywhere(driver, to, from, bytes, Some(stream))
    }

    fn cuMemsetD8Async(driver: &mut Locked, to: u64, value: u8, count: u64, stream: Handle) -> Status {
        fill(driver, to, &[value], count, stream)
    }

    fn cuMemsetD16Async(driver: &mut Locked, to: u64, value: u16, count: u64, stream: Handle) -> Status {
        fill(driver, to, &value.to_le_bytes(), count, stream)
    }

    fn cuMemsetD32Async(driver: &mut Locked, to: u64, value: u32, count: u64, stream: Handle) -> Status {
        fill(driver, to, &value.to_le_bytes(), count, stream)
    }
);
