//! Whose memory an address is.
//!
//! Our own blocks are looked up in the pool. For all others the driver is asked every time, because the host can
//! free them and get the same address on another GPU without our knowing.

use super::Memory;
use super::pool::Lookup;
use crate::device::{Gpu, operator_scope};
use crate::driver::{MemoryKind, PointerFacts};
use crate::error::{Advice, Result, fail};

pub fn describe(kind: MemoryKind) -> String {
    match kind {
        MemoryKind::Pageable => "plain CPU memory or already freed".into(),
        MemoryKind::Pinned => "pinned CPU memory".into(),
        MemoryKind::Managed => "managed memory".into(),
        MemoryKind::Device(ordinal) => format!("in the memory of GPU {ordinal}"),
    }
}

/// How many bytes from `address` on are mapped, counting no further than `wanted`.
fn room(gpu: &Gpu, facts: &PointerFacts, address: usize, wanted: usize) -> Result<usize> {
    if facts.has_context || !matches!(facts.kind, MemoryKind::Device(_)) {
        return Ok(facts.range.end.saturating_sub(address));
    }
    // The range of a virtual-memory mapping is its reservation, which may have holes and other GPUs' pages.
    let mut end = address;
    while end - address < wanted && end < facts.range.end {
        match gpu.mapping_end(end)? {
            Some(next) if end == address || gpu.pointer_facts(end)?.kind == facts.kind => end = next,
            _ => break,
        }
    }
    Ok(end.min(facts.range.end).saturating_sub(address))
}

impl Memory {
    /// What `address` is, once `bytes` from it on are known to lie in one allocation. Errors are predicates, such
    /// as "is NULL", for the caller to put after the argument's name.
    pub fn locate(&self, gpu: &Gpu, address: usize, bytes: usize) -> Result<MemoryKind> {
        if address == 0 {
            fail!(DEVBOUND_ERROR_INVALID_POINTER, "is NULL");
        }
        let (kind, room) = match self.device.lookup(address) {
            Lookup::Outside => self.locate_outside(gpu, address, bytes)?,
            Lookup::Live(room) => (MemoryKind::Device(gpu.ordinal()), Some(room)),
            Lookup::Freed => (MemoryKind::Device(gpu.ordinal()), operator_scope::lent_from(address)),
        };
        match room {
            Some(room) if room >= bytes => Ok(kind),
            Some(room) => fail!(
                DEVBOUND_ERROR_INVALID_POINTER,
                "runs past the end of its allocation: it needs {bytes} bytes, and {room} are left from {address:#x}"
            ),
            None => fail!(DEVBOUND_ERROR_INVALID_POINTER, "points to {address:#x}, in a block that was freed"),
        }
    }

    fn locate_outside(&self, gpu: &Gpu, address: usize, bytes: usize) -> Result<(MemoryKind, Option<usize>)> {
        let facts = gpu.pointer_facts(address)?;
        let in_pool = match facts.kind {
            MemoryKind::Pageable => return Ok((facts.kind, Some(usize::MAX - address))),
            MemoryKind::Pinned => Self::of(facts.ordinal).map(|owner| owner.pinned.lookup(address)),
            MemoryKind::Device(other) if other != gpu.ordinal() => {
                Self::of(other).map(|owner| owner.device.lookup(address))
            }
            _ => None,
        };
        Ok(match in_pool {
            Some(Lookup::Live(room)) => (facts.kind, Some(room)),
            Some(Lookup::Freed) => (facts.kind, None),
            Some(Lookup::Outside) | None => (facts.kind, Some(room(gpu, &facts, address, bytes)?)),
        })
    }

    /// Refuses memory that a kernel on this GPU could not touch. Errors are predicates, as for [`Memory::locate`].
    pub fn check_reachable(&self, gpu: &Gpu, address: usize, bytes: usize) -> Result<()> {
        let named = gpu.ordinal();
        let kind = self.locate(gpu, address, bytes)?;
        match kind {
            MemoryKind::Device(owner) if owner == named => Ok(()),
            MemoryKind::Pageable => fail!(
                DEVBOUND_ERROR_INVALID_POINTER,
                advice = Advice::UseReachableMemory,
                "is {}, which GPU {named} cannot reach",
                describe(kind)
            ),
            // Enabling peer access does not cover driver pools or virtual-memory mappings, so the driver is asked too.
            MemoryKind::Device(other) if !(gpu.device.has_peer(other) && gpu.can_access(address)?) => {
                fail!(
                    DEVBOUND_ERROR_WRONG_DEVICE,
                    advice = Advice::CopyToGpu,
                    "is {}, but the call names GPU {named}",
                    describe(kind)
                )
            }
            _ => Ok(()),
        }
    }
}
