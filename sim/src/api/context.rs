//! Primary and created contexts, the thread's stack of them, and peer access.

use super::Out;
use crate::driver::{Handle, Locked};
use crate::status::{Error, Status, require};

export!(
    fn cuDevicePrimaryCtxRetain(driver: &mut Locked, context: Out<Handle>, device: i32) -> Status {
        let (primary, id) = (driver.device(device)?.primary, driver.fresh());
        driver.healthy(device as usize)?;
        context.set(primary)?;
        driver.device(device)?.retains += 1;
        driver.contexts.find(primary)?.id.get_or_insert(id);
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2(driver: &mut Locked, device: i32) -> Status {
        let device = driver.device(device)?;
        device.retains = device.retains.checked_sub(1).ok_or(Error::InvalidContext)?;
        if let (0, primary) = (device.retains, device.primary) {
            driver.destroy_context(primary);
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(driver: &mut Locked, device: i32, flags: Out<u32>, active: Out<i32>) -> Status {
        let primary = driver.device(device)?.primary;
        flags.set(driver.contexts[&primary].flags)?;
        active.set(driver.alive(primary).is_ok().into())
    }

    fn cuDevicePrimaryCtxSetFlags_v2(driver: &mut Locked, device: i32, flags: u32) -> Status {
        let primary = driver.device(device)?.primary;
        driver.contexts.find(primary)?.flags = flags;
        Ok(())
    }

    fn cuDevicePrimaryCtxReset_v2(driver: &mut Locked, device: i32) -> Status {
        let primary = driver.device(device)?.primary;
        driver.destroy_context(primary);
        Ok(())
    }

    fn cuCtxCreate_v2(driver: &mut Locked, context: Out<Handle>, _flags: u32, device: i32) -> Status {
        driver.device(device)?;
        driver.healthy(device as usize)?;
        context.set_with(|| {
            let id = driver.fresh();
            let handle = driver.add_context(device as usize, Some(id));
            driver.thread().contexts.push(handle);
            Ok(handle)
        })
    }

    fn cuCtxDestroy_v2(driver: &mut Locked, context: Handle) -> Status {
        require(context != 0, Error::InvalidValue)?;
        let device = driver.alive(context)?.device;
        require(driver.devices[device].primary != context, Error::InvalidContext)?;
        driver.destroy_context(context);
        driver.thread().contexts.pop_if(|current| *current == context);
        Ok(())
    }

    fn cuCtxGetCurrent(driver: &mut Locked, context: Out<Handle>) -> Status {
        context.set(driver.thread().contexts.last().copied().unwrap_or(0))
    }

    fn cuCtxSetCurrent(driver: &mut Locked, context: Handle) -> Status {
        require(context == 0 || driver.contexts.contains_key(&context), Error::InvalidContext)?;
        let stack = &mut driver.thread().contexts;
        stack.pop();
        stack.extend((context != 0).then_some(context));
        Ok(())
    }

    fn cuCtxPushCurrent_v2(driver: &mut Locked, context: Handle) -> Status {
        require(context != 0, Error::InvalidValue)?;
        require(driver.contexts.contains_key(&context), Error::InvalidContext)?;
        driver.thread().contexts.push(context);
        Ok(())
    }

    fn cuCtxPopCurrent_v2(driver: &mut Locked, context: Out<Handle>) -> Status {
        context.set_if_wanted(driver.thread().contexts.pop().ok_or(Error::InvalidContext)?);
        Ok(())
    }

    fn cuCtxGetId(driver: &mut Locked, context: Handle, id: Out<usize>) -> Status {
        let context = driver.alive(context)?.context;
        id.set(driver.contexts[&context].id.unwrap_or(0))
    }

    fn cuCtxGetDevice(driver: &mut Locked, device: Out<i32>) -> Status {
        device.set(driver.alive(0)?.device as i32)
    }

    fn cuCtxGetFlags(driver: &mut Locked, flags: Out<u32>) -> Status {
        let context = driver.alive(0)?.context;
        flags.set(driver.contexts[&context].flags)
    }

    fn cuCtxSynchronize(driver: &mut Locked) -> Status {
        let owner = driver.current()?;
        let captures = driver.captures_of(|stream| stream.owner == owner);
        driver.invalidate(captures, Error::CaptureUnsupported)?;
        driver.wait_for_context(owner)
    }

    fn cuCtxEnablePeerAccess(driver: &mut Locked, peer: Handle, flags: u32) -> Status {
        require(flags == 0, Error::InvalidValue)?;
        let (own, peer) = (driver.current()?, driver.alive(peer)?);
        require(driver.peer_access && own.device != peer.device, Error::PeerAccessUnsupported)?;
        let peers = &mut driver.contexts.find(own.context)?.peers;
        require(!peers.contains(&peer.context), Error::PeerAccessAlreadyEnabled)?;
        peers.push(peer.context);
        Ok(())
    }

    fn cuCtxDisablePeerAccess(driver: &mut Locked, peer: Handle) -> Status {
        let own = driver.current()?;
        let peers = &mut driver.contexts.find(own.context)?.peers;
        require(peers.extract_if(.., |enabled| *enabled == peer).count() > 0, Error::PeerAccessNotEnabled)
    }
);
