//! The numbers that stand for programs, models, modules, kernels and events.
//!
//! A handle spells its kind, its GPU and a serial number that never recurs in the process, so a stale or misplaced one
//! is told apart without touching anything that it once meant.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use crate::device::operator_scope;
use crate::error::{Error, Result, error};
use crate::kernel::{Kernel, Module};
use crate::ledger::Event;
use crate::program::{Model, ModelKind, Program};
use crate::sync::{Mutex, RwLock};

const SERIAL_BITS: u32 = 48;
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

pub struct LoadedModule {
    pub module: Module,
    /// The handles of its kernels, by name, which end with it. `None` once it is unloaded.
    pub kernels: Mutex<Option<HashMap<String, u64>>>,
}

/// A model's methods as they are at one moment, in the order of their loads.
pub struct Members {
    pub names: Vec<String>,
    pub handles: Vec<u64>,
    pub programs: Vec<Arc<Program>>,
}

type Objects = FxHashMap<u64, Arc<dyn Any + Send + Sync>>;

pub trait Kind: Any + Send + Sync {
    const TAG: u64;
}

macro_rules! kinds {
    ($($kind:ty = $tag:literal, $noun:literal;)*) => {
        $(impl Kind for $kind {
            const TAG: u64 = $tag;
        })*

        const NOUNS: &[(u64, &str)] = &[$(($tag, $noun)),*];
    };
}

kinds! {
    Program = 0xD1, "program";
    LoadedModule = 0xD2, "module";
    Kernel = 0xD3, "kernel";
    Event = 0xD4, "event";
    Model = 0xD5, "model";
}

fn refuse_in_operator<T: Kind>() -> Result<()> {
    if [Program::TAG, Model::TAG].contains(&T::TAG) { operator_scope::refuse("use a program") } else { Ok(()) }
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

    pub fn is_model(handle: u64) -> bool {
        handle >> 56 == Model::TAG
    }

    fn next_handle<T: Kind>(&self) -> u64 {
        T::TAG << 56 | (self.ordinal as u64) << SERIAL_BITS | NEXT_SERIAL.fetch_add(1, Relaxed)
    }

    pub fn insert<T: Kind>(&self, object: Arc<T>) -> Result<u64> {
        let handle = self.next_handle::<T>();
        let mut objects = self.objects.write();
        objects.try_reserve(1)?;
        objects.insert(handle, object);
        Ok(handle)
    }

    /// `make` gives the names and the programs of a new model's methods. Returns the handle that owns them.
    pub fn insert_model(
        &self,
        kind: ModelKind,
        make: impl FnOnce(&Arc<Model>) -> Result<(Vec<String>, Vec<Program>)>,
    ) -> Result<u64> {
        let model = Model::new(kind);
        let (names, programs) = make(&model)?;
        let mut objects = self.objects.write();
        objects.try_reserve(programs.len() + 1)?;
        let mut owner = 0;
        for (name, program) in names.iter().zip(programs) {
            owner = self.insert_method(&mut objects, if kind == ModelKind::OneProgram { "" } else { name }, program);
        }
        if kind != ModelKind::OneProgram {
            owner = self.next_handle::<Model>();
            objects.insert(owner, model);
        }
        Ok(owner)
    }

    /// Adds the program to its model, unless the handle `owner` of that has ended meanwhile.
    pub fn add_method(&self, owner: u64, name: &str, program: Program) -> Result<u64> {
        let mut objects = self.objects.write();
        self.get_from::<Model>(&objects, owner)?;
        objects.try_reserve(1)?;
        Ok(self.insert_method(&mut objects, name, program))
    }

    fn insert_method(&self, objects: &mut Objects, name: &str, program: Program) -> u64 {
        let handle = self.next_handle::<Program>();
        program.record.model.methods.lock().add(name, handle);
        objects.insert(handle, Arc::new(program));
        handle
    }

    pub fn get<T: Kind>(&self, handle: u64) -> Result<Arc<T>> {
        self.get_from(&self.objects.read(), handle)
    }

    fn get_from<T: Kind>(&self, objects: &Objects, handle: u64) -> Result<Arc<T>> {
        refuse_in_operator::<T>()?;
        let object = objects.get(&handle).cloned();
        object.and_then(|object| object.downcast().ok()).ok_or_else(|| self.explain(handle, T::TAG))
    }

    pub fn members(&self, model: &Model) -> Result<Members> {
        let objects = self.objects.read();
        let methods = model.methods.lock();
        Ok(Members {
            names: methods.names.iter().map(|name| name.to_string_lossy().into()).collect(),
            handles: methods.handles.clone(),
            programs: methods.handles.iter().map(|&handle| self.get_from(&objects, handle)).collect::<Result<_>>()?,
        })
    }

    /// Ends the handle of that model with those of its methods, or the handle of one of its methods.
    pub fn remove_owner(&self, owner: u64, model: &Model) -> Result<()> {
        // What these hold is dropped after the locks are.
        let mut ended = Vec::new();
        let mut objects = self.objects.write();
        let mut methods = model.methods.lock();
        ended.push(objects.remove(&owner).ok_or_else(|| self.explain(owner, owner >> 56))?);
        if Self::is_model(owner) {
            ended.extend(methods.handles.iter().filter_map(|handle| objects.remove(handle)));
        } else if model.kind == ModelKind::Delegates {
            methods.remove(owner);
        }
        Ok(())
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
            if let Some(object) = objects.get_mut(handle) {
                std::mem::swap(object, successor);
            }
        }
        ended.extend(ending.iter().map(|handle| objects.remove(handle)));
        Ok(())
    }

    pub fn remove<T: Kind>(&self, handle: u64) -> Result<Arc<T>> {
        refuse_in_operator::<T>()?;
        let object = (handle >> 56 == T::TAG).then(|| self.objects.write().remove(&handle)).flatten();
        object.and_then(|object| object.downcast().ok()).ok_or_else(|| self.explain(handle, T::TAG))
    }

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
