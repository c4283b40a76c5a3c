//! New weights for the programs that share a state.
//!
//! No program is changed. Each gets a successor over the new weights and the same state, which takes its place behind
//! its handle. So a call has the old weights or the new, takes no lock for that, and never waits for an update.

use std::collections::HashSet;
use std::sync::Arc;

use super::Program;
use super::catalog::{Catalog, Item};
use crate::aoti::{Check, Files, check_beside};
use crate::device::{Gpu, Stream};
use crate::error::{Error, Result, error, fail};
use crate::format::digest::Digest;
use crate::format::ptd::{self, Ptd};
use crate::format::{DType, safetensors};
use crate::host;
use crate::memory::RealTensor;
use crate::plan::Layout;
use crate::replay::Revision;

pub enum NewWeights<'a> {
    /// Each has been checked against the memory that it is in.
    Tensors(&'a [(&'a str, RealTensor<'a>)]),
    /// Safetensors or a `.ptd`, in those files or in memory.
    File(&'a Files, &'a [u8]),
}

enum Source<'a> {
    Tensor(&'a RealTensor<'a>),
    RowMajor(&'a Files, &'a [u8]),
    /// All of the weight's memory, as a `.ptd` has it.
    Storage(&'a Files, &'a [u8]),
}

struct Change<'a> {
    item: Item<'a>,
    source: Source<'a>,
}

/// The successors of `programs`, ready for calls, or none if nothing changes.
pub fn update(gpu: &Gpu, programs: &[Arc<Program>], stream: Stream, new: NewWeights) -> Result<Vec<Program>> {
    stream.refuse_capture("an update of weights", "end the capture first")?;
    programs.iter().try_for_each(|program| program.refuse_host_state("updated"))?;
    let parts = programs.iter().map(|program| program.weights.all.len() + program.cache.plan_count());
    host::check_room(2048 * parts.sum::<usize>(), "an update of weights")?;
    gpu.reap();
    programs[0].weights.state.drop_unused_copies();
    let catalog = Catalog::of(programs);
    let revise = |changes: &[Change]| revise(gpu, programs, &catalog, stream, changes);
    match new {
        NewWeights::Tensors(tensors) => revise(&from_tensors(&catalog, tensors)?),
        NewWeights::File(files, bytes) if ptd::is_ptd(files.hold_head(bytes)?) => {
            let (changes, checks) = from_ptd(&catalog, files, bytes)?;
            check_beside(files, &checks, || revise(&changes))
        }
        NewWeights::File(files, bytes) => revise(&from_safetensors(&catalog, files, bytes)?),
    }
}

fn unknown(name: &str) -> Error {
    error!(
        DEVBOUND_ERROR_NOT_FOUND,
        "the model has no weight {name:?}: either the name is wrong, or the exporter dropped that tensor or baked it into \
         a kernel, which only a new export changes"
    )
}

fn find_like<'a>(catalog: &Catalog<'a>, name: &str, dtype: DType, shape: &[i64]) -> Result<Item<'a>> {
    let item = catalog.find(name)?.ok_or_else(|| unknown(name))?;
    let wanted = &item.view.layout;
    if !wanted.describes(dtype, shape) {
        fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the new {name:?} is {dtype} {shape:?}, but the model's is {wanted}");
    }
    Ok(item)
}

fn from_tensors<'a>(catalog: &Catalog<'a>, tensors: &'a [(&'a str, RealTensor<'a>)]) -> Result<Vec<Change<'a>>> {
    let mut seen = HashSet::new();
    let change = |(name, tensor): &'a (&str, RealTensor)| {
        if !seen.insert(name) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the weight {name:?} is given twice");
        }
        Ok(Change { item: find_like(catalog, name, tensor.dtype, &tensor.shape)?, source: Source::Tensor(tensor) })
    };
    tensors.iter().map(change).collect()
}

fn from_safetensors<'a>(catalog: &Catalog<'a>, files: &'a Files, bytes: &'a [u8]) -> Result<Vec<Change<'a>>> {
    files.hold(safetensors::index(bytes))?;
    let change = |(entry, data): (safetensors::Entry, &'a [u8])| {
        let item = find_like(catalog, &entry.name, entry.dtype, &entry.shape)?;
        Ok(Change { item, source: Source::RowMajor(files, data) })
    };
    safetensors::parse(bytes)?.tensors.into_iter().map(change).collect()
}

fn from_ptd<'a>(catalog: &Catalog<'a>, files: &'a Files, bytes: &'a [u8]) -> Result<(Vec<Change<'a>>, Vec<Check<'a>>)> {
    files.hold(ptd::index(bytes))?;
    let (mut changes, mut checks, by_key) = (Vec::new(), Vec::new(), catalog.by_key());
    let mut entries = Vec::from_iter(Ptd::parse(bytes)?.entries().filter(|(_, data)| !data.is_empty()));
    entries.sort_by_key(|(_, data)| data.as_ptr());
    let mut seen = HashSet::new();
    for (key, data) in entries {
        let Some(name) = ptd::weight_name(key) else {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "its entry {key:?} is not a named weight; export with ExecuTorch 1.5 or later, or replace the program"
            );
        };
        let (digest, loaded) = (Digest::in_key(key), by_key.get(key).copied());
        let item = loaded.map_or_else(|| catalog.find(name)?.ok_or_else(|| unknown(name)), Ok)?;
        let (weight, given) = (item.weight(), data.len());
        if given != weight.bytes {
            fail!(
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                "the new {name:?} has {given} bytes, but the model's has {}",
                weight.bytes
            );
        }
        if !seen.insert(Arc::as_ptr(weight)) {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "it has two values for {name:?}, where the model has one; replace the program"
            );
        }
        // The digest in the key shows that it has these bytes already.
        if !(digest.is_some() && loaded.is_some() && weight.is_as_loaded) {
            checks.extend(digest.map(|digest| Check { subject: format!("the weight {name:?}"), bytes: data, digest }));
            changes.push(Change { item, source: Source::Storage(files, data) });
        }
    }
    Ok((changes, checks))
}

fn revise(
    gpu: &Gpu,
    programs: &[Arc<Program>],
    catalog: &Catalog,
    stream: Stream,
    changes: &[Change],
) -> Result<Vec<Program>> {
    let resources = &*programs[0].compiled.resources;
    let begin = || Revision::new(gpu, resources, programs.iter().map(|program| &*program.weights).collect(), stream);
    let mut revision = begin();
    for change in changes {
        let Some(reason) = catalog.why_fixed(change.item) else {
            change.write(&mut revision)?;
            continue;
        };
        // A whole checkpoint has these too, which is no harm while they are as they were.
        let (mut trial, weight) = (begin(), change.item.weight());
        change.write(&mut trial).and_then(|()| trial.wait())?;
        if !trial.successor(weight).map_or(Ok(false), |given| given.equals(gpu, weight))? {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the weight {:?} cannot change, because {reason}", change.item.view.name);
        }
    }
    if revision.is_empty() {
        return Ok(Vec::new());
    }
    let revised = programs.iter().map(|program| program.compiled.folding.revise(&mut revision, &program.weights));
    let revised = revised.collect::<Result<Vec<_>>>()?;
    revision.wait()?;
    programs.iter().zip(revised).map(|(program, weights)| program.successor_over(gpu, weights)).collect()
}

impl Change<'_> {
    fn write(&self, revision: &mut Revision) -> Result<()> {
        let (view, start) = (self.item.view, revision.open(self.item.weight())?);
        let (gpu, stream, to) = (revision.gpu, revision.stream.raw, (start + view.offset, &view.layout));
        let upload = |files: &Files, bytes: &[u8], mut to: usize| {
            files.stream(bytes, |chunk| {
                // SAFETY: there is room for all chunks. One in pageable memory has been read when this returns, and any
                // other is the caller's until the revision has been waited for.
                unsafe { gpu.copy(to, chunk.as_ptr() as usize, chunk.len(), stream) }.map(|()| to += chunk.len())
            })
        };
        // SAFETY: the source has the type and shape of the view, which lies in the successor.
        unsafe {
            match self.source {
                Source::Storage(files, bytes) => upload(files, bytes, start),
                _ if view.layout.is_empty() => Ok(()),
                Source::RowMajor(files, bytes) => {
                    let layout = Layout::row_major(view.layout.dtype, &view.layout.shape);
                    revision.copy_in(to, &layout, |to| upload(files, bytes, to))
                }
                Source::Tensor(tensor) if tensor.on_host => revision
                    .copy_in(to, &tensor.layout(), |to| gpu.copy(to, tensor.range.start, tensor.range.len(), stream)),
                Source::Tensor(tensor) => revision.copy(to, (tensor.address, &tensor.layout())),
            }
        }
    }
}
