//! What is done alike to a model, and to a program as a model of one method.

use std::sync::Arc;

use itertools::Itertools;

use super::{Gpu, Stream};
use crate::device;
use crate::error::{Result, fail};
use crate::program::{self, Model, ModelKind, Program};
use crate::runtime::{Handles, Members, Runtime};

/// Which handles a function takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Takes {
    Program,
    Model,
    Either,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner<'a> {
    pub gpu: &'a Gpu,
    pub handle: u64,
    pub takes: Takes,
}

impl Owner<'_> {
    fn model(&self, handles: &Handles) -> Result<Arc<Model>> {
        if self.takes == Takes::Model || self.takes == Takes::Either && Handles::is_model(self.handle) {
            return handles.get(self.handle);
        }
        Ok(handles.get::<Program>(self.handle)?.record.model.clone())
    }

    fn refuse_method(&self, model: &Model, verb: &str) -> Result<()> {
        if self.takes == Takes::Program && model.kind != ModelKind::OneProgram {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the program is a method of a model; {verb} that model instead");
        }
        Ok(())
    }

    /// All that share its state. There is at least one.
    pub fn members(&self, handles: &Handles) -> Result<Members> {
        let members = handles.members(&*self.model(handles)?)?;
        if members.programs.is_empty() {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the model has no method left; add a delegate");
        }
        Ok(members)
    }

    pub fn with_members<T>(&self, work: impl FnOnce(&device::Gpu, &[Arc<Program>]) -> Result<T>) -> Result<T> {
        self.gpu.with(|runtime, gpu| work(gpu, &self.members(&runtime.handles)?.programs))
    }

    /// No update or replacement runs meanwhile.
    pub fn while_steady<T>(&self, work: impl FnOnce(&Runtime, &device::Gpu) -> Result<T>) -> Result<T> {
        self.gpu.with(|runtime, gpu| {
            let model = self.model(&runtime.handles)?;
            let _steady = model.steady.read();
            work(runtime, gpu)
        })
    }

    /// Nor does anything that needs it steady. Calls do.
    pub fn while_changing(&self, work: impl FnOnce(&Runtime, &device::Gpu) -> Result<()>) -> Result<()> {
        self.gpu.with(|runtime, gpu| {
            let model = self.model(&runtime.handles)?;
            let _alone = model.steady.write();
            work(runtime, gpu).map(|()| gpu.reap())
        })
    }

    /// Returns the handle of a fork if there is a stream, and otherwise of a clone.
    pub fn copy(&self, stream: Option<&Stream>) -> Result<u64> {
        self.gpu.with(|runtime, gpu| {
            let model = self.model(&runtime.handles)?;
            let Members { names, programs, .. } = self.members(&runtime.handles)?;
            if programs.len() > 1 {
                self.refuse_method(&model, "clone or fork")?;
            }
            let stream = Stream::on_if_any(stream, gpu)?;
            let kind = if self.takes == Takes::Program { ModelKind::OneProgram } else { model.kind };
            runtime.handles.insert_model(kind, |copy| Ok((names, program::copy_methods(gpu, &programs, copy, stream)?)))
        })
    }

    pub fn reset(&self, stream: &Stream) -> Result<()> {
        self.with_members(|gpu, programs| {
            programs.iter().try_for_each(|program| program.refuse_cpu_state("reset"))?;
            programs[0].reset(gpu, stream.on(gpu)?)
        })
    }

    /// Moves the programs of `replacement` behind this one's handles.
    pub fn replace(&self, replacement: &Owner) -> Result<()> {
        if self.handle == replacement.handle {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the replacement is the very handle that it is to replace");
        }
        self.gpu.with(|runtime, gpu| {
            let handles = &runtime.handles;
            let whole =
                |owner: &Owner| owner.model(handles).and_then(|it| owner.refuse_method(&it, "replace").map(|()| it));
            let mut models = [whole(self)?, whole(replacement).map_err(|error| error.about("the replacement"))?];
            // One order for all threads, so that no two wait for each other.
            models.sort_by_key(Arc::as_ptr);
            let _alone = models.each_ref().map(|model| model.steady.write());
            let old = self.members(handles)?;
            let new = replacement.members(handles).map_err(|error| error.about("the replacement"))?;
            let successors = successors(gpu, &old, &new)?;
            let ending = [&[replacement.handle], &new.handles[..]].concat();
            handles.exchange(old.handles.into_iter().zip(successors), &ending)?;
            drop((old.programs, new.programs));
            gpu.reap();
            Ok(())
        })
    }

    pub fn destroy(&self) -> Result<()> {
        self.gpu.clean_up(|runtime, gpu| {
            let model = self.model(&runtime.handles)?;
            if model.kind != ModelKind::Delegates {
                self.refuse_method(&model, "destroy")?;
            }
            runtime.handles.remove_owner(self.handle, &model)?;
            gpu.inspect(|gpu| gpu.reap());
            Ok(())
        })
    }
}

/// For each of the `old` methods, what stands for the `new` one of its name.
fn successors(gpu: &device::Gpu, old: &Members, new: &Members) -> Result<Vec<Program>> {
    let [old_names, new_names] = [old, new].map(|members| members.names.iter().sorted().collect_vec());
    if old_names != new_names {
        let [old, new] = [old_names, new_names].map(|names| names.iter().join(", "));
        fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the replacement has the methods {new}, but the model has {old}");
    }
    let succeed = |(name, program): (&String, &Arc<Program>)| {
        let place = new.names.iter().position(|other| other == name).expect("the names are the same");
        let successor = program.successor_from(gpu, &new.programs[place]);
        successor.map_err(|error| if name.is_empty() { error } else { error.about(format_args!("method {name}")) })
    };
    old.names.iter().zip(&old.programs).map(succeed).collect()
}
