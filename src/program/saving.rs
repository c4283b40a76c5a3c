//! The state of the programs that share one, to bytes and back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use itertools::Itertools;

use super::Program;
use super::catalog::{Catalog, Item};
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::format::safetensors::{self, Entry};
use crate::format::saved_state::{self, Origin, SavedState};
use crate::host;
use crate::replay::{Values, Weight};

/// They differ only where ExecuTorch's delegates share a state.
fn identity(programs: &[Arc<Program>]) -> String {
    programs.iter().map(|program| &program.compiled.identity).sorted().dedup().join(",")
}

/// A buffer as PyTorch would show it or, if that is not how it lies in memory, as its bytes.
fn forms(name: String, item: Item) -> (Option<Entry>, Entry) {
    let layout = &item.view.layout;
    let typed = Entry { name: name.clone(), dtype: layout.dtype, shape: layout.shape.to_vec() };
    let raw = Entry { name, dtype: DType::Uint8, shape: vec![item.weight().bytes as i64] };
    (Some(typed).filter(|_| item.is_plain() && safetensors::has_type(layout.dtype)), raw)
}

/// What to write of each buffer, and where it is. Larger elements come first, which aligns them all.
fn entries(programs: &[Arc<Program>], catalog: &Catalog, values: &Values) -> Result<(Vec<Entry>, Vec<usize>)> {
    let mut unnamed = HashMap::<_, _>::from_iter(values.buffers.iter().map(|(weight, at)| (Arc::as_ptr(weight), *at)));
    let mut entries = Vec::new();
    for (name, item) in catalog.items() {
        if let Some(address) = unnamed.remove(&Arc::as_ptr(item.weight())) {
            let (typed, raw) = forms(name, item);
            entries.push((typed.unwrap_or(raw), address));
        }
    }
    if programs.iter().flat_map(|program| &program.weights.all).any(|it| unnamed.contains_key(&Arc::as_ptr(it))) {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the state cannot be saved, because the model writes a constant that has no name"
        );
    }
    if !unnamed.is_empty() {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the state cannot be saved, because it has buffers of a delegate that was destroyed; add that again"
        );
    }
    entries.sort_by_key(|(entry, _)| Reverse(entry.dtype.size()));
    Ok(entries.into_iter().unzip())
}

/// Saves into the bytes that `room` gives for that size, unless it gives none. Returns the size.
pub fn save<'b>(
    gpu: &Gpu,
    programs: &[Arc<Program>],
    stream: Stream,
    room: impl FnOnce(usize) -> Result<Option<&'b mut [u8]>>,
) -> Result<usize> {
    stream.refuse_capture("saving a state", "end the capture first")?;
    programs.iter().try_for_each(|program| program.refuse_cpu_state("saved"))?;
    host::check_room(512 * programs.iter().map(|it| it.weights.all.len()).sum::<usize>(), "saving a state")?;
    let catalog = Catalog::of(programs);
    let state = &programs[0].weights.state;
    // A seed alone owes nothing to the weights.
    let weights = if state.is_written() { programs[0].checksums.to_save(gpu, &catalog)? } else { BTreeMap::new() };
    let origin = Origin { model: identity(programs), weights };
    let (size, read) = state.read(gpu, stream, |values| {
        let (entries, addresses) = entries(programs, &catalog, &values)?;
        let header_bytes = saved_state::header(&origin, 0, &entries, &[]).len();
        let size = header_bytes + entries.iter().map(Entry::bytes).sum::<usize>();
        let Some(bytes) = room(size)? else { return Ok((size, None)) };
        let ((header, data), mut done) = (bytes[..size].split_at_mut(header_bytes), 0);
        for (entry, address) in entries.iter().zip(addresses).filter(|(entry, _)| entry.bytes() > 0) {
            gpu.download(&mut data[done..][..entry.bytes()], address, stream.raw)?;
            done += entry.bytes();
        }
        Ok((size, Some((header, data, entries, values.seed))))
    })?;
    // Calls need not wait for the checksum.
    if let Some((header, data, entries, seed)) = read {
        header.copy_from_slice(&saved_state::header(&origin, seed, &entries, data));
    }
    Ok(size)
}

/// Nothing is written until all of `bytes` has been checked.
pub fn restore(gpu: &Gpu, programs: &[Arc<Program>], stream: Stream, bytes: &[u8]) -> Result<()> {
    stream.refuse_capture("restoring a state", "restore before the capture begins")?;
    programs.iter().try_for_each(|program| program.refuse_cpu_state("restored"))?;
    let SavedState { origin, seed, buffers } = saved_state::parse(bytes)?;
    let model = identity(programs);
    if origin.model != model {
        fail!(
            DEVBOUND_ERROR_INVALID_FILE,
            "it is the state of another model: it was saved from {:.12}, and {} is {model:.12}",
            origin.model.escape_debug().to_string(),
            programs[0].compiled.name
        );
    }
    let catalog = Catalog::of(programs);
    let state = &programs[0].weights.state;
    let mut given = HashMap::<_, (&Arc<Weight>, &[u8])>::new();
    for (entry, data) in buffers {
        let weight = buffer_for(&catalog, &entry)?;
        if given.insert(Arc::as_ptr(weight), (weight, data)).is_some_and(|(_, other)| other != data) {
            fail!(
                DEVBOUND_ERROR_INVALID_FILE,
                "it has two values for the buffer {:?}, which the methods share here; load them with separate state",
                entry.name
            );
        }
    }
    programs[0].checksums.compare(gpu, &catalog, &origin.weights)?;
    let buffers = given.into_values().map(|(weight, data)| (weight.clone(), data.as_ptr() as usize)).collect();
    // SAFETY: each buffer has the size of its weight.
    unsafe { state.restore(gpu, stream, &Values { buffers, seed }) }
}

/// The weight that a saved buffer is all the bytes of.
fn buffer_for<'p>(catalog: &Catalog<'p>, entry: &Entry) -> Result<&'p Arc<Weight>> {
    let Entry { name, dtype, shape } = entry;
    let Some(item) = catalog.find(name)? else {
        fail!(
            DEVBOUND_ERROR_INVALID_FILE,
            "its buffer {name:?} belongs to a method that is not loaded, and would be lost; load the file as a model"
        );
    };
    let (typed, raw) = forms(name.clone(), item);
    if typed.as_ref() != Some(entry) && raw != *entry {
        let wanted = &item.view.layout;
        fail!(DEVBOUND_ERROR_INVALID_FILE, "its buffer {name:?} is {dtype} {shape:?}, but the model's is {wanted}");
    }
    Ok(item.weight())
}
