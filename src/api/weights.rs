//! Listing and changing weights.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Descriptor, Owner, Stream, TensorView};
use crate::aoti::Files;
use crate::device;
use crate::error::{Error, Result};
use crate::program::{self, Catalog, NewWeights, Program, WeightInfo};
use crate::runtime::Runtime;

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

impl Weights<'_> {
    /// Those on the GPU, with the buffers, in the order of their names.
    pub fn list(&self) -> Result<Vec<WeightInfo>> {
        self.0.with_members(|_, programs| Ok(Catalog::of(programs).describe()))
    }

    /// Each tensor must have its weight's type and shape, and may have any strides. It waits for `stream`, on which it
    /// reads them.
    pub fn update(&self, tensors: &[(&str, TensorView)], stream: &Stream) -> Result<()> {
        let update = || self.update_from(tensors.iter().map(|(name, tensor)| (*name, tensor)), stream);
        stream.in_order_with(tensors.iter().filter_map(|(_, tensor)| tensor.stream()), update)
    }

    /// Takes all the tensors of a safetensors file, or of a `.ptd` from another export of the same program.
    pub fn update_from_file(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.change(|_, gpu, programs| {
            Files::with(|files| {
                let new = NewWeights::File(files, files.open(path)?);
                program::update(gpu, programs, gpu.service_stream(), new).map_err(|error| error.about(path.display()))
            })
        })
    }

    /// The same from the bytes of such a file.
    pub fn update_from_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.change(|_, gpu, programs| {
            program::update(gpu, programs, gpu.service_stream(), NewWeights::File(&Files::default(), bytes))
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
            let (handles, programs) = runtime.handles.members_with(self.0.handle)?;
            let successors = succeed(runtime, gpu, &programs)?;
            programs[0].family.has_updated_weights.fetch_or(!successors.is_empty(), Relaxed);
            runtime.handles.exchange(handles.into_iter().zip(successors), &[])
        })
    }
}
