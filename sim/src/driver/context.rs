//! Contexts, and what dies with one.

use std::collections::BTreeMap;

use super::queue::Ticket;
use super::{Driver, Handle};
use crate::status::{Error, Status, require};

#[derive(Default)]
pub struct Context {
    pub device: usize,
    /// None once destroyed, and for a primary context that is not active.
    pub id: Option<usize>,
    pub flags: u32,
    pub peers: Vec<Handle>,
    pub has_been_captured: bool,
    /// By stream id, the last work of each blocking stream since the legacy stream's last.
    pub blocking_tails: BTreeMap<usize, Ticket>,
}

/// A context that is alive.
#[derive(Clone, Copy, PartialEq)]
pub struct Owner {
    pub context: Handle,
    pub device: usize,
}

impl Driver {
    pub fn add_context(&mut self, device: usize, id: Option<usize>) -> Handle {
        let handle = self.fresh();
        self.contexts.insert(handle, Context { device, id, ..Context::default() });
        handle
    }

    /// The context that a handle names; NULL names the current one.
    pub fn alive(&mut self, handle: Handle) -> Status<Owner> {
        let handle = if handle == 0 { self.thread().contexts.last().copied().unwrap_or(0) } else { handle };
        let context = self.contexts.get(&handle).ok_or(Error::InvalidContext)?;
        require(context.id.is_some(), Error::ContextIsDestroyed)?;
        Ok(Owner { context: handle, device: context.device })
    }

    pub fn healthy(&self, device: usize) -> Status {
        self.devices[device].fault.map_or(Ok(()), Err)
    }

    /// Like [`Self::alive`], on a device that has not faulted.
    pub fn usable(&mut self, handle: Handle) -> Status<Owner> {
        let owner = self.alive(handle)?;
        self.healthy(owner.device).map(|()| owner)
    }

    pub fn current(&mut self) -> Status<Owner> {
        self.usable(0)
    }

    /// For a launch. Hardware lets one go without its stream's context, but nothing promises that.
    pub fn require_current(&mut self, owner: Owner) -> Status {
        require(self.alive(0)? == owner, Error::InvalidContext)
    }

    /// Drops the context's queued work and all that it owns. Pool and virtual-memory allocations outlive it.
    pub fn destroy_context(&mut self, handle: Handle) {
        let survives = |owner: Owner| owner.context != handle;
        self.drop_work_of(|owner| !survives(owner));
        self.streams.retain(|_, stream| survives(stream.owner));
        self.events.retain(|_, event| survives(event.owner));
        self.captures.retain(|_, capture| self.streams.contains_key(&capture.origin));
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|position| !self.captures.contains_key(&position.capture));
        }
        self.executables.retain(|_, executable| survives(executable.owner));
        let modules = self.modules.iter().filter(|(_, module)| !survives(module.owner));
        for module in Vec::from_iter(modules.map(|(&module, _)| module)) {
            self.unload(module);
        }
        let regions = self.memory.space.regions().filter(|region| region.context == handle);
        for start in Vec::from_iter(regions.map(|region| region.start)) {
            self.memory.remove(start);
        }
        for (&other, context) in self.contexts.iter_mut() {
            context.peers.retain(|&peer| peer != handle);
            if other == handle {
                *context = Context { device: context.device, ..Context::default() };
            }
        }
    }
}
