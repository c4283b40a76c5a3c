//! Allocating and freeing device, pinned, managed and pool memory.

use super::Out;
use crate::driver::context::Owner;
use crate::driver::memory::is_device_address;
use crate::driver::space::{Kind, Region};
use crate::driver::work::Work;
use crate::driver::{Handle, Locked};
use crate::status::{Error, Status, require};

fn allocate(driver: &mut Locked, address: Out<u64>, kind: Kind, bytes: u64) -> Status {
    let owner = driver.current()?;
    driver.forbid_unsafe_call()?;
    address.set_with(|| driver.allocate(owner, kind, bytes))
}

/// The owner, identity and end of the allocation that starts at `address`.
fn allocation(driver: &Locked, address: u64, kinds: &[Kind]) -> Option<(Owner, usize, u64)> {
    let region =
        driver.memory.space.find(address).filter(|region| region.start == address && kinds.contains(&region.kind))?;
    Some((Owner { context: region.context, device: region.device }, region.buffer_id, region.end()))
}

/// Frees an allocation once the work that names it is done. Pool memory has no context, so nothing is waited for.
fn free(driver: &mut Locked, address: u64, kinds: &[Kind], unknown: Error) -> Status {
    let found = allocation(driver, address, kinds);
    let (owner, _, end) = found.ok_or_else(|| driver.current().err().unwrap_or(unknown))?;
    driver.forbid_unsafe_call()?;
    driver.wait_before_release(owner, |work| work.names(&(address..end)))?;
    require(allocation(driver, address, kinds) == found, unknown)?;
    driver.memory.remove(address);
    Ok(())
}

/// Allocation nodes are not simulated, so a captured stream is refused.
fn uncaptured(driver: &mut Locked, stream: Handle) -> Status<(crate::driver::stream::Key, Owner)> {
    let (key, owner) = driver.resolve(stream)?;
    require(driver.stream(key).capture.is_none(), Error::NotSupported).map(|()| (key, owner))
}

export!(
    fn cuMemGetInfo_v2(driver: &mut Locked, free: Out<u64>, total: Out<u64>) -> Status {
        let device = driver.current()?.device;
        free.set_if_wanted(driver.free_bytes(device));
        total.set_if_wanted(driver.devices[device].config.memory);
        Ok(())
    }

    fn cuMemAlloc_v2(driver: &mut Locked, address: Out<u64>, bytes: u64) -> Status {
        allocate(driver, address, Kind::Plain, bytes)
    }

    fn cuMemAllocManaged(driver: &mut Locked, address: Out<u64>, bytes: u64, flags: u32) -> Status {
        require(matches!(flags, 1 | 2), Error::InvalidValue)?;
        allocate(driver, address, Kind::Managed, bytes)
    }

    fn cuMemFree_v2(driver: &mut Locked, address: u64) -> Status {
        if address == 0 {
            Ok(())
        } else {
            free(driver, address, &[Kind::Plain, Kind::Managed, Kind::Pool], Error::InvalidValue)
        }
    }

    fn cuMemHostAlloc(driver: &mut Locked, address: Out<u64>, bytes: u64, _flags: u32) -> Status {
        allocate(driver, address, Kind::Pinned, bytes)
    }

    fn cuMemFreeHost(driver: &mut Locked, address: u64) -> Status {
        if address == 0 { Ok(()) } else { free(driver, address, &[Kind::Pinned], Error::InvalidValue) }
    }

    fn cuMemHostRegister_v2(driver: &mut Locked, start: u64, bytes: u64, _flags: u32) -> Status {
        let Owner { context, device } = driver.current()?;
        driver.forbid_unsafe_call()?;
        require(
            start != 0 && start.checked_add(bytes) > Some(start) && !is_device_address(start),
            Error::InvalidValue,
        )?;
        require(driver.memory.space.overlapping(start, bytes).is_none(), Error::HostMemoryAlreadyRegistered)?;
        let buffer_id = driver.fresh();
        driver.memory.insert(Region {
            start,
            bytes,
            kind: Kind::Registered,
            device,
            context,
            buffer_id,
            backing: None,
        });
        Ok(())
    }

    fn cuMemHostUnregister(driver: &mut Locked, address: u64) -> Status {
        free(driver, address, &[Kind::Registered], Error::HostMemoryNotRegistered)
    }

    fn cuMemHostGetDevicePointer_v2(driver: &mut Locked, on_device: Out<u64>, address: u64, flags: u32) -> Status {
        driver.current()?;
        require(flags == 0 && driver.memory.space.find(address).is_some_and(Region::is_pinned), Error::InvalidValue)?;
        on_device.set(address)
    }

    fn cuMemAllocAsync(driver: &mut Locked, address: Out<u64>, bytes: u64, stream: Handle) -> Status {
        let (key, owner) = uncaptured(driver, stream)?;
        if bytes == 0 {
            return address.set(0);
        }
        address.set_with(|| {
            let start = driver.allocate(owner, Kind::Pool, bytes)?;
            driver
                .submit(key, Work::Allocate(start..start + bytes), 0)
                .map(|_| start)
                .inspect_err(|_| driver.memory.remove(start))
        })
    }

    fn cuMemFreeAsync(driver: &mut Locked, address: u64, stream: Handle) -> Status {
        let (key, _) = uncaptured(driver, stream)?;
        let (_, _, end) = allocation(driver, address, &[Kind::Pool, Kind::Plain]).ok_or(Error::InvalidValue)?;
        driver.submit(key, Work::Free(address..end), 0).map(drop)
    }
);
