//! The numbers that stand for programs, modules, kernels and events.
//!
//! A handle spells its kind, its GPU and a serial number that never recurs in the process, so a stale or misplaced one
//! is told apart without touching anything that it once meant.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use crate::driver::Event;
use crate::error::{Error, Result, error};
use crate::kernel::{Kernel, Module};
use crate::program::Program;
use crate::sync::{Mutex, RwLock};

const SERIAL_BITS: u32 = 48;
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

pub struct LoadedModule {
    pub module: Module,
    /// The handles of its kernels, by name, which end with it. `None` once it is unloaded.
    pub kernels: Mutex<Option<HashMap<String, u64>>>,
}

pub trait Kind: Any + Send + Sync {
    const TAG: u64;
}

const NOUNS: [(u64, &str); 4] =
    [(Program::TAG, "program"), (LoadedModule::TAG, "module"), (Kernel::TAG, "kernel"), (Event::TAG, "event")];

impl Kind for Program {
    const TAG: u64 = 0xD1;
}

impl Kind for LoadedModule {
    const TAG: u64 = 0xD2;
}

impl Kind for Kernel {
    const TAG: u64 = 0xD3;
}

impl Kind for Event {
    const TAG: u64 = 0xD4;
}

fn noun(tag: u64) -> Option<&'static str> {
    NOUNS.iter().find(|(known, _)| *known == tag).map(|(_, noun)| *noun)
}

fn serial_of(handle: u64) -> u64 {
    handle & ((1 << SERIAL_BITS) - 1)
}

/// The GPU that a handle was made on, if it looks like one of ours.
pub fn ordinal_of(handle: u64) -> Option<i32> {
    let was_issued = (1..NEXT_SERIAL.load(Relaxed)).contains(&serial_of(handle));
    noun(handle >> 56).filter(|_| was_issued).map(|_| i32::from((handle >> SERIAL_BITS) as u8))
}

pub struct Handles {
    ordinal: i32,
    objects: RwLock<FxHashMap<u64, Arc<dyn Any + Send + Sync>>>,
    /// The serial numbers from before a context reset. This generation's start where they end.
    lost: Range<u64>,
}

impl Handles {
    pub(super) fn new(ordinal: i32, before_reset: Option<&Self>) -> Self {
        let first = NEXT_SERIAL.load(Relaxed);
        let lost = before_reset.map_or(first, |lost| lost.lost.start)..first;
        Self { ordinal, objects: RwLock::default(), lost }
    }

    pub fn insert<T: Kind>(&self, object: Arc<T>) -> Result<u64> {
        let handle = T::TAG << 56 | (self.ordinal as u64) << SERIAL_BITS | NEXT_SERIAL.fetch_add(1, Relaxed);
        let mut objects = self.objects.write();
        objects.try_reserve(1)?;
        objects.insert(handle, object);
        Ok(handle)
    }

    #[inline]
    pub fn get<T: Kind>(&self, handle: u64) -> Result<Arc<T>> {
        let object = self.objects.read().get(&handle).cloned();
        object.and_then(|object| object.downcast().ok()).ok_or_else(|| self.explain(handle, T::TAG))
    }

    pub fn remove<T: Kind>(&self, handle: u64) -> Result<Arc<T>> {
        let object = (handle >> 56 == T::TAG).then(|| self.objects.write().remove(&handle)).flatten();
        object.and_then(|object| object.downcast().ok()).ok_or_else(|| self.explain(handle, T::TAG))
    }

    #[cold]
    fn explain(&self, handle: u64, tag: u64) -> Error {
        let (wanted, named) = (noun(tag).unwrap_or_default(), self.ordinal);
        match (ordinal_of(handle), noun(handle >> 56)) {
            (None, _) | (_, None) => {
                error!(DEVBOUND_ERROR_INVALID_HANDLE, "{handle:#x} is no {wanted} handle of devbound's")
            }
            (_, Some(actual)) if actual != wanted => {
                error!(DEVBOUND_ERROR_INVALID_HANDLE, "the {wanted} argument is a handle of another kind: {actual}")
            }
            (Some(owner), _) if owner != named => {
                error!(
                    DEVBOUND_ERROR_WRONG_DEVICE,
                    "the {wanted} belongs to GPU {owner}, but the call names GPU {named}"
                )
            }
            _ if self.lost.contains(&serial_of(handle)) => error!(
                DEVBOUND_ERROR_CONTEXT_RESET,
                "the {wanted} was lost when the host reset the context of GPU {named}; make it again"
            ),
            _ if serial_of(handle) < self.lost.end => {
                error!(
                    DEVBOUND_ERROR_INVALID_HANDLE,
                    "the {wanted} is stale: it was destroyed when GPU {named} was shut down"
                )
            }
            _ => error!(DEVBOUND_ERROR_INVALID_HANDLE, "the {wanted} is stale: it was already destroyed"),
        }
    }
}
