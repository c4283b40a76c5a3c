//! A program or a model, as what owns a state and weights, and how the programs behind it are exchanged.

use std::sync::Arc;

use itertools::Itertools;

use super::Gpu;
use crate::device;
use crate::error::{Result, fail};
use crate::program::Program;
use crate::runtime::Runtime;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner<'a> {
    pub gpu: &'a Gpu,
    pub handle: u64,
}

/// A method's name, its handle and its program.
type Method = (String, u64, Arc<Program>);

impl Owner<'_> {
    /// Gives `work` all the programs that share its state.
    pub fn with_members<T>(&self, work: impl FnOnce(&device::Gpu, &[Arc<Program>]) -> Result<T>) -> Result<T> {
        self.gpu.with(|runtime, gpu| work(gpu, &runtime.handles.members_with(self.handle)?.1))
    }

    /// No update or replacement runs meanwhile.
    pub fn while_steady<T>(&self, work: impl FnOnce(&Runtime, &device::Gpu) -> Result<T>) -> Result<T> {
        self.locked(None, false, work)
    }

    /// Nor does anything that needs it steady. Calls do.
    pub fn while_changing<T>(&self, work: impl FnOnce(&Runtime, &device::Gpu) -> Result<T>) -> Result<T> {
        self.locked(None, true, work)
    }

    /// Locks its family, and that of its replacement if there is one.
    fn locked<T>(
        &self,
        replacement: Option<&Owner>,
        is_alone: bool,
        work: impl FnOnce(&Runtime, &device::Gpu) -> Result<T>,
    ) -> Result<T> {
        self.gpu.with(|runtime, gpu| {
            let families = || {
                let mut families = vec![runtime.handles.family_of(self.handle)?];
                let other = replacement.map(|it| runtime.handles.family_of(it.handle)).transpose();
                families.extend(other.map_err(|error| error.about("the replacement"))?);
                // One order for all threads, so that no two wait for each other.
                families.sort_by_key(Arc::as_ptr);
                families.dedup_by_key(|family| Arc::as_ptr(family));
                Result::Ok(families)
            };
            loop {
                let locked = families()?;
                let _written = Vec::from_iter(locked.iter().filter(|_| is_alone).map(|family| family.steady.write()));
                let _read = Vec::from_iter(locked.iter().filter(|_| !is_alone).map(|family| family.steady.read()));
                // A replacement that came first has brought its own.
                if locked.iter().map(Arc::as_ptr).eq(families()?.iter().map(Arc::as_ptr)) {
                    let result = work(runtime, gpu)?;
                    if is_alone {
                        gpu.reap();
                    }
                    return Ok(result);
                }
            }
        })
    }

    /// Moves the programs of `replacement` behind this one's handles. `methods_of` lists those of either.
    pub fn replace(
        &self,
        replacement: &Owner,
        methods_of: impl Fn(&Runtime, u64) -> Result<Vec<Method>>,
    ) -> Result<()> {
        if self.handle == replacement.handle {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the replacement is the very handle that it is to replace");
        }
        self.locked(Some(replacement), true, |runtime, gpu| {
            let [old, new] = [self.handle, replacement.handle].map(|handle| methods_of(runtime, handle));
            let (mut old, mut new) = (old?, new.map_err(|error| error.about("the replacement"))?);
            [&mut old, &mut new].into_iter().for_each(|methods| methods.sort_by(|one, other| one.0.cmp(&other.0)));
            let names = |methods: &[Method]| methods.iter().map(|(name, ..)| name).join(", ");
            if !old.iter().map(|it| &it.0).eq(new.iter().map(|it| &it.0)) {
                let (old, new) = (names(&old), names(&new));
                fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the replacement has the methods {new}, but the model has {old}");
            }
            let takes_part = |member: &u64| old.iter().chain(&new).any(|(_, handle, _)| handle == member);
            for (handle, which) in [(self.handle, "what is to be replaced"), (replacement.handle, "the replacement")] {
                if !runtime.handles.members_with(handle)?.0.iter().all(takes_part) {
                    fail!(
                        DEVBOUND_ERROR_INVALID_ARGUMENT,
                        "another program shares the state of {which}; load such methods as a model, and replace that"
                    );
                }
            }
            let succeed = |((name, handle, old), (.., new)): (&Method, &Method)| match old.successor_from(gpu, new) {
                Err(error) if !name.is_empty() => Err(error.about(format_args!("method {name}"))),
                successor => Ok((*handle, successor?)),
            };
            let successors = old.iter().zip(&new).map(succeed).collect::<Result<Vec<_>>>()?;
            let ending = Vec::from_iter([replacement.handle].into_iter().chain(new.iter().map(|it| it.1)));
            runtime.handles.exchange(successors.into_iter(), &ending)
        })
    }
}
