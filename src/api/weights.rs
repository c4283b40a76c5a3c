//! Listing and changing weights.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::{Descriptor, Owner, Stream, TensorView};
use crate::device;
use crate::error::{Error, Result, named_errors};
use crate::program::{self, Catalog, Checkpoint, NewWeights, Program, WeightInfo};
use crate::runtime::{Members, Runtime};

/// The weights of a [`Program`](super::Program) or a [`Model`](super::Model), which can change while other threads call
/// it.
///
/// An update changes all the weights that it names or none, for every method that shares the state, and that state
/// stays. Each call sees all old or all new weights, and one that begins after the update has returned sees the new.
/// Clones and forks from before it, and graphs that the host has captured, keep the old ones.
///
/// An unknown name is refused, and so is a new value for a weight that is [fixed](WeightInfo::why_fixed).
#[derive(Clone, Copy, Debug)]
pub struct Weights<'a>(pub(crate) Owner<'a>);

#[named_errors]
impl Weights<'_> {
    /// Those on the GPU, with the buffers, in the order of their names.
    pub fn list(&self) -> Result<Vec<WeightInfo>> {
        self.0.with_members(|_, programs| Ok(Catalog::of(programs).describe()))
    }

    /// The elements of one, row-major, as an update would take them. For state, those that a reset goes back to.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.0.with_members(|gpu, programs| Catalog::of(programs).require(name)?.read(gpu))
    }

    /// Each tensor must have its weight's type and shape, and may have any strides. It waits for `stream`, on which it
    /// reads them.
    pub fn update(&self, tensors: &[(&str, TensorView)], stream: &Stream) -> Result<()> {
        let update = || self.update_from(tensors.iter().map(|(name, tensor)| (*name, tensor)), stream);
        stream.in_order_with(tensors.iter().filter_map(|(_, tensor)| tensor.stream()), update)
    }

    /// Takes all the tensors of a safetensors file, of a sharded checkpoint, or of a `.ptd` from another export of the
    /// same program. A sharded checkpoint is given by its `.safetensors.index.json` or by its folder, and one of its
    /// shards is refused.
    pub fn update_from_file(&self, path: impl AsRef<Path>) -> Result<()> {
        self.change(|_, gpu, programs| {
            let checkpoint = Checkpoint::find(path.as_ref())?;
            program::update(gpu, programs, gpu.service_stream(), NewWeights::Checkpoint(&checkpoint))
                .map_err(|error| error.about(checkpoint.path.display()))
        })
    }

    /// The files that [`Weights::update_from_file`] would read for `path`.
    pub fn files_of(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let Checkpoint { path, parts } = Checkpoint::find(path.as_ref())?;
        Ok([path].into_iter().chain(parts.into_iter().map(|part| part.path)).dedup().collect())
    }

    /// As [`Weights::update_from_file`], from the bytes of one safetensors file or `.ptd`.
    pub fn update_from_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.change(|_, gpu, programs| {
            program::update(gpu, programs, gpu.service_stream(), NewWeights::Bytes(bytes))
                .map_err(|error| error.about("the new weights"))
        })
    }

    pub(crate) fn update_from<'t, D: Descriptor + 't>(
        &self,
        tensors: impl Iterator<Item = (&'t str, &'t D)>,
        stream: &Stream,
    ) -> Result<()> {
        self.change(|runtime, gpu, programs| {
            let check = |(name, given): (&'t str, &'t D)| {
                let named = |error: Error| error.of(format_args!("the new {name:?}"));
                let (tensor, claim) = given.read().map_err(named)?;
                runtime.memory().check_program_argument(gpu, &tensor, claim).map_err(named)?;
                Ok((name, tensor))
            };
            let tensors = tensors.map(check).collect::<Result<Vec<_>>>()?;
            program::update(gpu, programs, stream.on(gpu)?, NewWeights::Tensors(&tensors))
        })
    }

    fn change(
        &self,
        succeed: impl FnOnce(&Runtime, &device::Gpu, &[Arc<Program>]) -> Result<Vec<Program>>,
    ) -> Result<()> {
        self.0.while_changing(|runtime, gpu| {
            let Members { handles, programs, .. } = self.0.members(&runtime.handles)?;
            let successors = succeed(runtime, gpu, &programs)?;
            runtime.handles.exchange(handles.into_iter().zip(successors), &[])
        })
    }
}
