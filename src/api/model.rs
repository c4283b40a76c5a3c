//! A model with all its methods.

use std::path::Path;

use itertools::Itertools;

use super::{Gpu, LoadOptions, Owner, Program, State, Stream, Takes, Weights};
use crate::error::{Error, Result, error, named_errors};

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

#[named_errors]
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
        Self::owning(&self.gpu, self.owner().copy(None)?)
    }

    /// As [`Program::fork`], for all methods.
    pub fn fork(&self, stream: &Stream) -> Result<Self> {
        Self::owning(&self.gpu, self.owner().copy(Some(stream))?)
    }

    /// As [`Program::reset`], for all methods.
    pub fn reset(&self, stream: &Stream) -> Result<()> {
        self.owner().reset(stream)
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
        self.owner().replace(&replacement.owner())
    }
}

impl Model {
    /// It lists no methods.
    pub(crate) fn borrowed(device: i32, handle: u64) -> Self {
        Self { gpu: Gpu::borrowed(device), handle, methods: Vec::new() }
    }

    pub(crate) fn lacks(name: &str, mut known: impl Iterator<Item = impl std::fmt::Display>) -> Error {
        error!(DEVBOUND_ERROR_NOT_FOUND, "the model has no method {name:?}; name one of these: {}", known.join(", "))
    }

    pub(crate) fn owner(&self) -> Owner<'_> {
        Owner { gpu: &self.gpu, handle: self.handle, takes: Takes::Model }
    }

    pub(super) fn owning(gpu: &Gpu, handle: u64) -> Result<Self> {
        let mut model = Self { gpu: gpu.clone(), handle, methods: Vec::new() };
        let members = gpu.look(|runtime| model.owner().members(&runtime.handles))?;
        let programs = members.handles.into_iter().map(|handle| Program { gpu: gpu.clone(), handle });
        model.methods = members.names.into_iter().zip(programs).collect();
        Ok(model)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if self.gpu.is_owned() {
            _ = self.owner().destroy();
        }
    }
}
