//! The numbers that stand for programs, models, modules, kernels and events.
//!
//! A handle spells its kind, its GPU and a serial number that never recurs in the process, so a stale or misplaced one
//! is told apart without touching anything that it once meant.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::device::operator_scope;
use crate::error::{Error, Result, error};
use crate::kernel::{Kernel, Module};
use crate::ledger::Event;
use crate::program::{Family, Program};
use crate::sync::{Mutex, RwLock};

const SERIAL_BITS: u32 = 48;
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

pub struct LoadedModule {
    pub module: Module,
    /// The handles of its kernels, by name, which end with it. `None` once it is unloaded.
    pub kernels: Mutex<Option<HashMap<String, u64>>>,
}

/// The methods of one file, which share a state.
pub struct LoadedModel {
    /// The handles of their programs, which end with it. There is at least one.
    pub methods: Vec<u64>,
    pub names: Vec<CString>,
    /// The address of each name, for C.
    pub name_list: Vec<usize>,
}

type Objects = FxHashMap<u64, Arc<dyn Any + Send + Sync>>;

pub trait Kind: Any + Send + Sync {
    const TAG: u64;
}

const NOUNS: [(u64, &str); 5] = [
    (Program::TAG, "program"),
    (LoadedModel::TAG, "model"),
    (LoadedModule::TAG, "module"),
    (Kernel::TAG, "kernel"),
    (Event::TAG, "event"),
];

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

impl Kind for LoadedModel {
    const TAG: u64 = 0xD5;
}

#[inline]
fn refuse_in_operator<T: Kind>() -> Result<()> {
    if [Program::TAG, LoadedModel::TAG].contains(&T::TAG) { operator_scope::refuse("use a program") } else { Ok(()) }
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

fn program_behind(objects: &Objects, handle: u64) -> Option<&Program> {
    objects.get(&handle)?.downcast_ref()
}

fn is_member(objects: &Objects, handle: u64, family: &Arc<Family>) -> bool {
    program_behind(objects, handle).is_some_and(|program| Arc::ptr_eq(&program.family, family))
}

/// If the handle is a program's, its family learns of it, and forgets those that are no longer its own.
fn tell_family(objects: &Objects, handle: u64) {
    if let Some(Program { family, .. }) = program_behind(objects, handle) {
        let mut handles = family.handles.lock();
        handles.retain(|&mut known| known != handle && is_member(objects, known, family));
        handles.push(handle);
    }
}

pub struct Handles {
    ordinal: i32,
    objects: RwLock<Objects>,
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
        tell_family(&objects, handle);
        Ok(handle)
    }

    #[inline(always)]
    pub fn get<T: Kind>(&self, handle: u64) -> Result<Arc<T>> {
        self.get_from(&self.objects.read(), handle)
    }

    #[inline(always)]
    fn get_from<T: Kind>(&self, objects: &Objects, handle: u64) -> Result<Arc<T>> {
        refuse_in_operator::<T>()?;
        let object = objects.get(&handle).cloned();
        object.and_then(|object| object.downcast().ok()).ok_or_else(|| self.explain(handle, T::TAG))
    }

    /// The program, or the first method of the model.
    fn first_from(&self, objects: &Objects, owner: u64) -> Result<Arc<Program>> {
        let is_model = owner >> 56 == LoadedModel::TAG;
        self.get_from(objects, if is_model { self.get_from::<LoadedModel>(objects, owner)?.methods[0] } else { owner })
    }

    pub fn family_of(&self, owner: u64) -> Result<Arc<Family>> {
        Ok(self.first_from(&self.objects.read(), owner)?.family.clone())
    }

    /// All that share a state with a program or a model, as they are at one moment and in the order of their loads.
    pub fn members_with(&self, owner: u64) -> Result<(Vec<u64>, Vec<Arc<Program>>)> {
        let objects = self.objects.read();
        let first = self.first_from(&objects, owner)?;
        let handles = first.family.handles.lock();
        let members = handles.iter().filter(|&&handle| is_member(&objects, handle, &first.family));
        let handles = members.copied().sorted().collect_vec();
        let programs = handles.iter().map(|&handle| self.get_from(&objects, handle)).collect::<Result<_>>()?;
        Ok((handles, programs))
    }

    /// A model and its methods, as they are at one moment.
    pub fn model(&self, handle: u64) -> Result<(Arc<LoadedModel>, Vec<Arc<Program>>)> {
        let objects = self.objects.read();
        let model = self.get_from::<LoadedModel>(&objects, handle)?;
        let programs = model.methods.iter().map(|&method| self.get_from(&objects, method)).collect::<Result<_>>()?;
        Ok((model, programs))
    }

    /// At one stroke, puts each program behind its handle, unless that has ended meanwhile, and ends the handles in
    /// `ending`. If one of those has ended already, nothing changes.
    pub fn exchange(&self, successors: impl Iterator<Item = (u64, Program)>, ending: &[u64]) -> Result<()> {
        // What these hold is dropped after the lock is.
        let mut swapped =
            Vec::from_iter(successors.map(|(handle, it)| (handle, Arc::new(it) as Arc<dyn Any + Send + Sync>)));
        let mut ended = Vec::with_capacity(ending.len());
        let mut objects = self.objects.write();
        if let Some(&stale) = ending.iter().find(|handle| !objects.contains_key(handle)) {
            return Err(self.explain(stale, stale >> 56));
        }
        for (handle, successor) in &mut swapped {
            objects.get_mut(handle).into_iter().for_each(|object| std::mem::swap(object, successor));
            tell_family(&objects, *handle);
        }
        ended.extend(ending.iter().map(|handle| objects.remove(handle)));
        Ok(())
    }

    pub fn remove<T: Kind>(&self, handle: u64) -> Result<Arc<T>> {
        refuse_in_operator::<T>()?;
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
