//! Hands out addresses and the memory behind them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};

use super::context::Owner;
use super::space::{Kind, Region, Space};
use super::{Driver, Table};
use crate::POISON;
use crate::status::{Error, Status, require};

const ALIGNMENT: u64 = 512;
/// Only the start of a large allocation is poisoned, so that the rest costs nothing until it is used.
const POISONED_BYTES: usize = 4 << 20;
const ARENA_BYTES: usize = 1 << 40;
/// Left free after each allocation, so that an overrun does not land in the next.
const GAP: u64 = 2 << 20;

/// Device addresses come from here. Linux maps nothing this far from a program and its stack unless it is asked to, so the
/// host cannot dereference one and none of its own pointers looks like one. Reserving the range would count against
/// `ulimit -v`.
const ARENA: Range<u64> = 1 << 46..(1 << 46) + ARENA_BYTES as u64;

pub fn is_device_address(address: u64) -> bool {
    ARENA.contains(&address)
}

/// Memory from `cuMemCreate`. It lasts until it is both released and unmapped.
pub struct Physical {
    pub device: usize,
    pub backing: Arc<MmapRaw>,
    pub released: bool,
}

#[derive(Default)]
pub struct Memory {
    pub space: Arc<Space>,
    pub physical: Table<Physical>,
    /// The length of each allocation and reservation in the arena, by its start.
    claims: BTreeMap<u64, u64>,
    pub reservations: BTreeMap<u64, u64>,
}

pub fn backing(bytes: u64) -> Status<Arc<MmapRaw>> {
    backing_with_gap(bytes, 0)
}

fn backing_with_gap(bytes: u64, gap: u64) -> Status<Arc<MmapRaw>> {
    let mut map =
        MmapOptions::new().len((bytes + gap) as usize).no_reserve_swap().map_anon().map_err(|_| Error::OutOfMemory)?;
    map[..POISONED_BYTES.min(bytes as usize)].fill(POISON);
    Ok(Arc::new(map.into()))
}

impl Memory {
    /// Takes the lowest free addresses, so freed ones come round again, on any device.
    pub fn claim(&mut self, bytes: u64, alignment: u64) -> Status<u64> {
        require(bytes.max(alignment) <= ARENA_BYTES as u64, Error::OutOfMemory)?;
        let mut start = ARENA.start.next_multiple_of(alignment);
        for (&taken, &length) in &self.claims {
            if start + bytes + GAP <= taken {
                break;
            }
            start = (taken + length + GAP).next_multiple_of(alignment);
        }
        require(start + bytes <= ARENA.end, Error::OutOfMemory)?;
        self.claims.insert(start, bytes);
        Ok(start)
    }

    pub fn unclaim(&mut self, start: u64) {
        self.claims.remove(&start);
    }

    pub fn reservation(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &bytes) = self.reservations.range(..=address).next_back()?;
        Some(start..start + bytes).filter(|range| range.contains(&address))
    }

    pub fn insert(&mut self, region: Region) {
        Arc::make_mut(&mut self.space).0.insert(region.start, region);
    }

    pub fn remove(&mut self, start: u64) {
        match Arc::make_mut(&mut self.space).0.remove(&start).map(|region| region.kind) {
            Some(Kind::Mapped { .. }) => self.collect_physical(),
            Some(_) => self.unclaim(start),
            None => {}
        }
    }

    pub fn collect_physical(&mut self) {
        let maps = |region: &Region, handle| matches!(region.kind, Kind::Mapped { physical, .. } if physical == handle);
        self.physical
            .retain(|&handle, memory| !memory.released || self.space.regions().any(|region| maps(region, handle)));
    }

    /// The size of each allocation that takes up a device's memory.
    pub fn allocations(&self, device: usize) -> impl Iterator<Item = u64> {
        let regions = self.space.regions().filter(move |region| region.device == device);
        let regions = regions.filter(|region| matches!(region.kind, Kind::Plain | Kind::Pool | Kind::Managed));
        let physical = self.physical.values().filter(move |memory| memory.device == device);
        regions.map(|region| region.bytes).chain(physical.map(|memory| memory.backing.len() as u64))
    }
}

impl Driver {
    pub fn free_bytes(&self, device: usize) -> u64 {
        self.devices[device].config.memory.saturating_sub(self.memory.allocations(device).sum())
    }

    pub fn allocate(&mut self, owner: Owner, kind: Kind, bytes: u64) -> Status<u64> {
        require(bytes > 0, Error::InvalidValue)?;
        let is_counted = !matches!(kind, Kind::Pinned | Kind::Variables);
        require(
            bytes <= if is_counted { self.free_bytes(owner.device) } else { ARENA_BYTES as u64 },
            Error::OutOfMemory,
        )?;
        let is_on_host = matches!(kind, Kind::Pinned | Kind::Managed);
        let backing = backing_with_gap(bytes, if is_on_host { GAP } else { 0 })?;
        let start = if is_on_host { backing.as_ptr() as u64 } else { self.memory.claim(bytes, ALIGNMENT)? };
        let (context, buffer_id) = (if kind == Kind::Pool { 0 } else { owner.context }, self.fresh());
        self.memory.insert(Region {
            start,
            bytes,
            kind,
            device: owner.device,
            context,
            buffer_id,
            backing: Some(backing),
        });
        Ok(start)
    }
}
