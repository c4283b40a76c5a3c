//! The unified address space: what lies at an address, and who may touch it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use memmap2::MmapRaw;

use super::Handle;
use super::context::Owner;
use super::footprint::{Marks, Touch};
use crate::ptx::{GlobalMemory, Window};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Pool,
    /// A module's variables.
    Variables,
    /// Part of a reservation, with one access bit for each device.
    Mapped {
        physical: Handle,
        readers: u64,
        writers: u64,
    },
    Managed,
    Pinned,
    Registered,
}

#[derive(Clone)]
pub struct Region {
    pub start: u64,
    pub bytes: u64,
    pub kind: Kind,
    pub device: usize,
    /// Zero for pool and mapped memory, which belong to no context.
    pub context: Handle,
    pub buffer_id: usize,
    /// Where the bytes really are. Registered memory is the host's own, at `start`.
    pub backing: Option<Arc<MmapRaw>>,
}

impl Region {
    pub fn end(&self) -> u64 {
        self.start + self.bytes
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.kind, Kind::Pinned | Kind::Registered)
    }

    pub fn host_can_touch(&self) -> bool {
        self.is_pinned() || self.kind == Kind::Managed
    }

    /// Whether kernels on `device` may read, and if so whether they may also write.
    pub fn access(&self, device: usize, peers: &[Handle]) -> Option<bool> {
        match self.kind {
            Kind::Mapped { readers, writers, .. } => (readers >> device & 1 == 1).then_some(writers >> device & 1 == 1),
            _ => (self.host_can_touch() || self.device == device || peers.contains(&self.context)).then_some(true),
        }
    }

    pub fn host(&self, address: u64) -> *mut u8 {
        let base = self.backing.as_ref().map_or(self.start as *mut u8, |backing| backing.as_mut_ptr());
        base.wrapping_add((address - self.start) as usize)
    }
}

/// Running work holds a snapshot of this, which keeps the memory behind it alive.
#[derive(Clone, Default)]
pub struct Space(pub(super) BTreeMap<u64, Region>);

impl Space {
    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        self.0.values()
    }

    pub fn find(&self, address: u64) -> Option<&Region> {
        self.overlapping(address, 1)
    }

    pub fn overlapping(&self, start: u64, bytes: u64) -> Option<&Region> {
        self.0
            .range(..start.saturating_add(bytes))
            .next_back()
            .map(|(_, region)| region)
            .filter(|region| start < region.end())
    }

    /// The regions that hold a range: one allocation, or neighbouring mappings.
    pub fn covering(&self, start: u64, bytes: u64) -> Option<Vec<&Region>> {
        let end = start.checked_add(bytes)?;
        let mut regions = vec![self.find(start)?];
        while let Some(last) = regions.last().filter(|last| last.end() < end) {
            let next = self.find(last.end())?;
            regions.push(matches!((last.kind, next.kind), (Kind::Mapped { .. }, Kind::Mapped { .. })).then_some(next)?);
        }
        Some(regions)
    }
}

/// The address space as one context sees it.
pub struct View {
    pub space: Arc<Space>,
    pub user: Owner,
    pub peers: Vec<Handle>,
    pub finds_races: bool,
    /// What the running kernel has touched, if that is wanted.
    pub marks: RefCell<Option<Marks>>,
}

// SAFETY: the snapshot owns every backing. Registered memory is the host's to keep valid, as on hardware.
unsafe impl GlobalMemory for View {
    fn window(&self, address: u64) -> Option<Window> {
        let region = self.space.find(address)?;
        let writable = region.access(self.user.device, &self.peers)?;
        Some(Window { start: region.start, bytes: region.bytes, host: region.host(region.start), writable })
    }

    fn is_watched(&self) -> bool {
        self.marks.borrow().is_some()
    }

    fn note(&self, touch: Touch, address: u64, bytes: u64) {
        self.marks.borrow_mut().iter_mut().for_each(|marks| marks.mark(touch, address, bytes));
    }
}
