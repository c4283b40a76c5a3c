//! The pools, who owns an address, and how tensors lie in memory.

mod arena;
mod copy;
mod locate;
mod overlap;
mod pool;
mod strided;
mod tensor;

use std::sync::{Arc, Weak};

use self::pool::{Backing, Pin};
pub use self::pool::{Block, MemoryStats, Pool, Reclaim};
pub use self::strided::StridedCopy;
pub use self::tensor::{Claim, RealTensor};
use crate::device::{Gpu, MAX_DEVICES, Stream};
use crate::driver::MemoryKind;
use crate::error::{Error, Result, error, fail};
use crate::sync::Mutex;

/// Every device's pools, for the few calls that take another device's pointer.
static ALL: [Mutex<Weak<Memory>>; MAX_DEVICES] = [const { Mutex::new(Weak::new()) }; MAX_DEVICES];

pub struct Memory {
    pub device: Arc<Pool>,
    pub pinned: Arc<Pool>,
}

impl Memory {
    pub fn new(ordinal: i32) -> Arc<Self> {
        let memory = Arc::new(Self { device: Pool::new(Backing::Device), pinned: Pool::new(Backing::Pinned) });
        *ALL[ordinal as usize].lock() = Arc::downgrade(&memory);
        memory
    }

    fn of(ordinal: i32) -> Option<Arc<Self>> {
        ALL.get(ordinal as usize)?.lock().upgrade()
    }

    /// Frees from `pool`, which is one of these two. NULL is ignored.
    pub fn free(&self, gpu: &Gpu, pool: &Arc<Pool>, address: usize, stream: Option<Stream>) -> Result<()> {
        if address == 0 || pool.free(gpu, address, stream)? { Ok(()) } else { Err(self.not_ours(gpu, pool, address)?) }
    }

    fn not_ours(&self, gpu: &Gpu, pool: &Arc<Pool>, address: usize) -> Result<Error> {
        let (facts, named) = (gpu.pointer_facts(address)?, gpu.ordinal());
        let owner = Self::of(facts.ordinal).filter(|owner| owner.pin(address).is_some());
        Ok(match (facts.kind, owner) {
            (_, Some(_)) if facts.ordinal != named => error!(
                DEVBOUND_ERROR_WRONG_DEVICE,
                "pointer {address:#x} was allocated on GPU {}, but the call names GPU {named}", facts.ordinal
            ),
            (_, Some(_)) if Arc::ptr_eq(pool, &self.device) => {
                error!(DEVBOUND_ERROR_INVALID_POINTER, "pointer {address:#x} is pinned memory; use devbound_host_free")
            }
            (_, Some(_)) => {
                error!(DEVBOUND_ERROR_INVALID_POINTER, "pointer {address:#x} is device memory; use devbound_free")
            }
            (kind, None) => error!(
                DEVBOUND_ERROR_INVALID_POINTER,
                "pointer {address:#x} is foreign: it is {}, and not a live block of devbound's",
                locate::describe(kind)
            ),
        })
    }

    fn pin(&self, address: usize) -> Option<Pin> {
        self.device.pin_at(address).or_else(|| self.pinned.pin_at(address))
    }

    /// Pins the block around `address`, whichever device's pool it is in.
    fn pin_anywhere(&self, gpu: &Gpu, address: usize) -> Result<Option<Pin>> {
        if let Some(pin) = self.pin(address) {
            return Ok(Some(pin));
        }
        let facts = gpu.pointer_facts(address)?;
        let owner = if facts.kind == MemoryKind::Pageable { None } else { Self::of(facts.ordinal) };
        Ok(owner.and_then(|owner| owner.pin(address)))
    }

    /// Says that the work queued on `stream` so far uses the block around `address`.
    pub fn record_use(&self, gpu: &Gpu, address: usize, stream: Stream) -> Result<()> {
        let Some(pin) = self.pin_anywhere(gpu, address)? else {
            fail!(DEVBOUND_ERROR_INVALID_POINTER, "pointer {address:#x} is not in a live block of devbound's");
        };
        gpu.keep_for(stream, pin)?;
        gpu.reap_if_due();
        Ok(())
    }

    /// In a capture, keeps the blocks around `addresses` from being handed out again while that graph can replay.
    pub fn hold_if_captured(
        &self,
        gpu: &Gpu,
        stream: Stream,
        addresses: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        if !stream.is_capturing() {
            return Ok(());
        }
        let pins = addresses.into_iter().filter_map(|address| self.pin_anywhere(gpu, address).transpose());
        let pins = pins.collect::<Result<Vec<Pin>>>()?;
        if pins.is_empty() { Ok(()) } else { gpu.keep_for(stream, pins) }
    }

    pub fn trim(&self, gpu: &Gpu) -> Result<()> {
        self.device.trim(gpu)?;
        self.pinned.trim(gpu)
    }
}
