//! The state of the programs that share one, to bytes and back.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use super::Program;
use super::catalog::{Catalog, Item};
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::format::safetensors::{self, Entry};
use crate::format::{DType, saved_state};
use crate::host;
use crate::replay::Values;

/// They differ only where programs from several files, or ExecuTorch's delegates, share a state.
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
fn entries(programs: &[Arc<Program>], values: &Values) -> Result<(Vec<Entry>, Vec<usize>)> {
    let mut unnamed = HashMap::<_, _>::from_iter(values.buffers.iter().map(|(weight, at)| (Arc::as_ptr(weight), *at)));
    let mut entries = Vec::new();
    for (name, item) in Catalog::of(programs).items() {
        if let Some(address) = unnamed.remove(&Arc::as_ptr(item.weight())) {
            let (typed, raw) = forms(name, item);
            entries.push((typed.unwrap_or(raw), address));
        }
    }
    // Any others are those of a method that is gone.
    if programs.iter().flat_map(|program| &program.weights.all).any(|it| unnamed.contains_key(&Arc::as_ptr(it))) {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the state cannot be saved, because the model writes a constant that has no name"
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
    programs.iter().try_for_each(|program| program.refuse_host_state("saved"))?;
    host::check_room(512 * programs.iter().map(|it| it.weights.all.len()).sum::<usize>(), "saving a state")?;
    let model = identity(programs);
    let (size, read) = programs[0].weights.state.read(gpu, stream, |values| {
        let (entries, addresses) = entries(programs, &values)?;
        let header_bytes = saved_state::header(&model, 0, &entries, &[]).len();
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
        header.copy_from_slice(&saved_state::header(&model, seed, &entries, data));
    }
    Ok(size)
}

/// Nothing is written until all of `bytes` has been checked.
pub fn restore(gpu: &Gpu, programs: &[Arc<Program>], stream: Stream, bytes: &[u8]) -> Result<()> {
    stream.refuse_capture("restoring a state", "restore before the capture begins")?;
    programs.iter().try_for_each(|program| program.refuse_host_state("restored"))?;
    host::check_room(16 * safetensors::index(bytes).len(), "restoring a state")?;
    let (saved, model, catalog) = (saved_state::parse(bytes)?, identity(programs), Catalog::of(programs));
    if saved.model != model {
        fail!(
            DEVBOUND_ERROR_INVALID_FILE,
            "it is the state of another model: it was saved from {:.12}, and {} is {model:.12}",
            saved.model.escape_debug().to_string(),
            programs[0].compiled.name
        );
    }
    let (mut buffers, mut seen) = (Vec::new(), HashSet::new());
    for (entry, data) in saved.buffers {
        // The model is the right one, so this is a buffer of a method that is not loaded here.
        let Some(item) = catalog.find(&entry.name)? else { continue };
        let (typed, raw) = forms(entry.name.clone(), item);
        if typed.as_ref() != Some(&entry) && raw != entry {
            let Entry { name, dtype, shape } = entry;
            let wanted = &item.view.layout;
            fail!(DEVBOUND_ERROR_INVALID_FILE, "its buffer {name:?} is {dtype} {shape:?}, but the model's is {wanted}");
        }
        if seen.insert(Arc::as_ptr(item.weight())) {
            buffers.push((item.weight().clone(), data.as_ptr() as usize));
        }
    }
    // SAFETY: each buffer has the size of its weight.
    unsafe { programs[0].weights.state.restore(gpu, stream, &Values { buffers, seed: saved.seed }) }
}
