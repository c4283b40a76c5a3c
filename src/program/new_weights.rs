//! The sources of an update, read as a list of changes to a model's weights.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use super::catalog::{Catalog, Item};
use super::checkpoint::{Checkpoint, Part};
use crate::aoti::{Check, Files, check_beside};
use crate::error::{Result, fail};
use crate::format::digest::Digest;
use crate::format::ptd::{self, Ptd};
use crate::format::{DType, safetensors, shard_index};
use crate::memory::RealTensor;
use crate::plan::Layout;
use crate::replay::Revision;

pub enum NewWeights<'a> {
    /// Each has been checked against the memory that it is in.
    Tensors(&'a [(&'a str, RealTensor<'a>)]),
    /// Safetensors or a `.ptd`.
    Bytes(&'a [u8]),
    Checkpoint(&'a Checkpoint),
}

enum Source<'a> {
    Tensor(&'a RealTensor<'a>),
    RowMajor(&'a Files, &'a [u8]),
    /// All of the weight's memory, as a `.ptd` has it.
    Storage(&'a Files, &'a [u8]),
}

pub(super) struct Change<'a> {
    /// As it was given.
    pub name: String,
    pub item: Item<'a>,
    source: Source<'a>,
}

impl NewWeights<'_> {
    /// Hands the changes to `then`, since they borrow from files that end with this call.
    pub(super) fn with_changes<T>(self, catalog: &Catalog, then: impl FnOnce(&[Change]) -> Result<T>) -> Result<T> {
        match self {
            NewWeights::Tensors(tensors) => then(&from_tensors(catalog, tensors)?),
            NewWeights::Bytes(bytes) if shard_index::is_index(bytes) => fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "it is JSON, such as the index of a checkpoint; give its path, so that the shards can be found"
            ),
            NewWeights::Bytes(bytes) => with_changes_of_file(catalog, &Files::default(), bytes, then),
            NewWeights::Checkpoint(checkpoint) => with_changes_of_checkpoint(catalog, checkpoint, then),
        }
    }
}

fn with_changes_of_file<T>(
    catalog: &Catalog,
    files: &Files,
    bytes: &[u8],
    then: impl FnOnce(&[Change]) -> Result<T>,
) -> Result<T> {
    if !ptd::is_ptd(files.hold_head(bytes)?) {
        return then(&from_safetensors(catalog, files, bytes, None)?);
    }
    let (changes, checks) = from_ptd(catalog, files, bytes)?;
    check_beside(files, &checks, || then(&changes))
}

fn with_changes_of_checkpoint<T>(
    catalog: &Catalog,
    checkpoint: &Checkpoint,
    then: impl FnOnce(&[Change]) -> Result<T>,
) -> Result<T> {
    if let [Part { path, listed: None }] = &checkpoint.parts[..] {
        let whole = |changes: &[Change]| {
            if checkpoint.is_one_shard() {
                refuse_incomplete_shard(catalog, changes)?;
            }
            then(changes)
        };
        return Files::with(|files| with_changes_of_file(catalog, files, files.open(path)?, whole));
    }
    let shards = Vec::from_iter(checkpoint.parts.iter().map(|part| (part, Files::default())));
    let mut changes = Vec::new();
    for (Part { path, listed }, files) in &shards {
        let bytes = files.open(path).map_err(|error| error.about("a shard that it lists"))?;
        let of_shard = from_safetensors(catalog, files, bytes, listed.as_ref());
        changes.extend(of_shard.map_err(|error| error.about(format_args!("the shard {}", path.display())))?);
    }
    let outcome = then(&changes);
    shards.iter().try_for_each(|(_, files)| files.check_unchanged()).and(outcome)
}

/// The other shards' weights would stay as they were, and the model would be neither the old one nor the new.
fn refuse_incomplete_shard(catalog: &Catalog, changes: &[Change]) -> Result<()> {
    let given = changes.iter().into_group_map_by(|change| Arc::as_ptr(change.item.weight()));
    let is_given = |item: &Item| {
        let sharing = given.get(&Arc::as_ptr(item.weight()));
        sharing.is_some_and(|sharing| sharing.iter().any(|change| change.item.is_same_tensor(item)))
    };
    match catalog.items().find(|(_, item)| !is_given(item) && catalog.why_fixed(*item).is_none()) {
        None => Ok(()),
        Some((name, _)) => fail!(
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            "it is one shard of a checkpoint, and lacks {name:?}; give the .safetensors.index.json or its folder, so that \
             all weights change together"
        ),
    }
}

fn find_like<'a>(catalog: &Catalog<'a>, name: &str, dtype: DType, shape: &[i64]) -> Result<Item<'a>> {
    let item = catalog.require(name)?;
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
        let item = find_like(catalog, name, tensor.dtype, &tensor.shape)?;
        Ok(Change { name: name.to_string(), item, source: Source::Tensor(tensor) })
    };
    tensors.iter().map(change).collect()
}

/// A shard must have just the tensors that are `listed` for it.
fn from_safetensors<'a>(
    catalog: &Catalog<'a>,
    files: &'a Files,
    bytes: &'a [u8],
    listed: Option<&BTreeSet<String>>,
) -> Result<Vec<Change<'a>>> {
    files.hold_head(bytes)?;
    files.hold(safetensors::index(bytes)?)?;
    let tensors = safetensors::parse(bytes)?.tensors;
    if let Some(listed) = listed {
        let names = BTreeSet::from_iter(tensors.iter().map(|(entry, _)| entry.name.clone()));
        if let Some(name) = listed.difference(&names).next() {
            fail!(DEVBOUND_ERROR_INVALID_FILE, "it lacks {name:?}, which the index puts there");
        }
        if let Some(name) = names.difference(listed).next() {
            fail!(DEVBOUND_ERROR_INVALID_FILE, "it has {name:?}, which the index does not put there");
        }
    }
    let change = |(entry, data): (safetensors::Entry, &'a [u8])| {
        let item = find_like(catalog, &entry.name, entry.dtype, &entry.shape)?;
        Ok(Change { name: entry.name, item, source: Source::RowMajor(files, data) })
    };
    tensors.into_iter().map(change).collect()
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
        let item = loaded.map_or_else(|| catalog.require(name), Ok)?;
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
            changes.push(Change { name: name.into(), item, source: Source::Storage(files, data) });
        }
    }
    // It would stay as it is, among the weights of another export.
    let is_left_out = |item: &Item| item.weight().bytes > 0 && !seen.contains(&Arc::as_ptr(item.weight()));
    if let Some((name, _)) = catalog.items().find(|(_, item)| is_left_out(item) && catalog.why_fixed(*item).is_none()) {
        fail!(
            DEVBOUND_ERROR_INVALID_FILE,
            "it lacks the weight {name:?}, so it is not of the same program; replace the program instead"
        );
    }
    Ok((changes, checks))
}

impl Change<'_> {
    pub fn write(&self, revision: &mut Revision) -> Result<()> {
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
                Source::Tensor(tensor) if tensor.on_cpu => revision
                    .copy_in(to, &tensor.layout(), |to| gpu.copy(to, tensor.range.start, tensor.range.len(), stream)),
                Source::Tensor(tensor) => revision.copy(to, (tensor.address, &tensor.layout())),
            }
        }
    }
}
