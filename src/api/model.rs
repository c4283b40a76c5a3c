//! A model with all its methods.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use itertools::{Itertools, izip};

use super::{Gpu, LoadOptions, Owner, Program, State, Stream, Weights};
use crate::device;
use crate::error::{Error, Result, error};
use crate::host::c_string;
use crate::program;
use crate::runtime::{LoadedModel, Runtime};

/// All the methods of a file on one GPU, over one set of weights and one state, as prefill and decode share a cache.
///
/// ```no_run
/// # use devbound::{Gpu, Model, Stream, TensorView};
/// let gpu = Gpu::open(0)?;
/// let (model, stream) = (Model::load(&gpu, "model.pte")?, Stream::new(&gpu)?);
/// model.method("prefill")?.run(&[TensorView::of_slice(&[5i64, 7, 2], &[1, 3])], &stream)?;
/// let other_answer = model.fork(&stream)?;
/// other_answer.method("decode")?.run(&[TensorView::of_slice(&[9i64], &[1, 1])], &stream)?;
/// # Ok::<(), devbound::Error>(())
/// ```
#[derive(Debug)]
pub struct Model {
    gpu: Gpu,
    pub(crate) handle: u64,
    /// Their handles end with the model's.
    methods: Vec<(String, Program)>,
}

impl Model {
    /// Loads every method of a `.pte`, or every model of a `.pt2`. The warning of [`Program::load`] applies.
    pub fn load(gpu: &Gpu, path: impl AsRef<Path>) -> Result<Self> {
        LoadOptions::new().load_model(gpu, path)
    }

    /// The GPU that it is on.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Each with its name. A method that only states a constant is [metadata](crate::Interface::metadata) instead.
    pub fn methods(&self) -> impl Iterator<Item = (&str, &Program)> {
        self.methods.iter().map(|(name, program)| (&**name, program))
    }

    /// The one of that name.
    pub fn method(&self, name: &str) -> Result<&Program> {
        let found = self.methods().find(|(known, _)| *known == name);
        found.map(|(_, program)| program).ok_or_else(|| Self::lacks(name, self.methods().map(|(name, _)| name)))
    }

    /// Another model over the same weights, with its state as it was at load.
    pub fn try_clone(&self) -> Result<Self> {
        self.copy(program::clone_together)
    }

    /// As [`Program::fork`], for all methods.
    pub fn fork(&self, stream: &Stream) -> Result<Self> {
        self.copy(|gpu, programs| program::fork_together(gpu, programs, stream.on(gpu)?))
    }

    /// As [`Program::reset`], for all methods.
    pub fn reset(&self, stream: &Stream) -> Result<()> {
        self.gpu.with(|runtime, gpu| {
            let (_, programs) = runtime.handles.model(self.handle)?;
            programs.iter().try_for_each(|program| program.refuse_host_state("reset"))?;
            programs[0].reset(gpu, stream.on(gpu)?)
        })
    }

    /// To save and restore its state.
    pub fn state(&self) -> State<'_> {
        State(self.owner())
    }

    /// To list and change its weights.
    pub fn weights(&self) -> Weights<'_> {
        Weights(self.owner())
    }

    /// As [`Program::replace`], for all methods at one stroke. The replacement must have methods of the same names.
    pub fn replace(&self, replacement: Self) -> Result<()> {
        self.owner().replace(&replacement.owner(), |runtime, handle| {
            let (model, programs) = runtime.handles.model(handle)?;
            Ok(izip!(names_of(&model), model.methods.clone(), programs).collect())
        })
    }
}

fn names_of(model: &LoadedModel) -> Vec<String> {
    model.names.iter().map(|name| name.to_string_lossy().into()).collect()
}

impl Model {
    /// It lists no methods.
    pub(crate) fn borrowed(device: i32, handle: u64) -> Self {
        Self { gpu: Gpu::borrowed(device), handle, methods: Vec::new() }
    }

    pub(crate) fn lacks(name: &str, mut known: impl Iterator<Item = impl std::fmt::Display>) -> Error {
        error!(DEVBOUND_ERROR_NOT_FOUND, "the model has no method {name:?}; name one of these: {}", known.join(", "))
    }

    fn owner(&self) -> Owner<'_> {
        Owner { gpu: &self.gpu, handle: self.handle }
    }

    /// `make` gives the names of the methods and their programs.
    pub(super) fn made_by(
        gpu: &Gpu,
        make: impl FnOnce(&Runtime, &device::Gpu) -> Result<(Vec<String>, Vec<program::Program>)>,
    ) -> Result<Self> {
        let (handle, names, methods) = gpu.with(|runtime, gpu| {
            let ((names, programs), mut methods) = (make(runtime, gpu)?, Vec::new());
            let register = || {
                for program in programs {
                    program.record.is_method.store(true, Relaxed);
                    methods.push(runtime.handles.insert(Arc::new(program))?);
                }
                let names = Vec::from_iter(names.iter().map(c_string));
                let name_list = names.iter().map(|name| name.as_ptr() as usize).collect();
                runtime.handles.insert(Arc::new(LoadedModel { methods: methods.clone(), names, name_list }))
            };
            let handle = register().inspect_err(|_| _ = runtime.handles.exchange(std::iter::empty(), &methods))?;
            Ok((handle, names, methods))
        })?;
        let programs = methods.into_iter().map(|handle| Program { gpu: gpu.clone(), handle });
        Ok(Self { gpu: gpu.clone(), handle, methods: names.into_iter().zip(programs).collect() })
    }

    fn copy(
        &self,
        make: impl FnOnce(&device::Gpu, &[Arc<program::Program>]) -> Result<Vec<program::Program>>,
    ) -> Result<Self> {
        Self::made_by(&self.gpu, |runtime, gpu| {
            let (model, programs) = runtime.handles.model(self.handle)?;
            Ok((names_of(&model), make(gpu, &programs)?))
        })
    }

    pub(crate) fn destroy(&self) -> Result<()> {
        self.gpu.clean_up(|runtime, gpu| {
            let model = runtime.handles.get::<LoadedModel>(self.handle)?;
            runtime.handles.exchange(std::iter::empty(), &[&[self.handle], &model.methods[..]].concat())?;
            gpu.inspect(|gpu| gpu.reap());
            Ok(())
        })
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if self.gpu.is_owned() {
            _ = self.destroy();
        }
    }
}
