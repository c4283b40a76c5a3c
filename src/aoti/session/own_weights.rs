//! Follows a library that loads its own weights: it maps or is given a blob, copies each weight from there to what it
//! takes for GPU memory, and makes a tensor over each.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::aoti::file::Files;
use crate::error::{Error, Result, error, fail};
use crate::ops::{Place, Storage};
use crate::plan::{Address, Base, Layout, WeightId};

/// What the library takes for its one block of weights. Each part that it copies in becomes a weight of its own.
pub const BLOB: Base = Base::Weight(WeightId::from_usize_unchecked(Base::LAST_INDEX));

pub struct OwnWeights<'w> {
    pub files: &'w Files,
    /// The library looks in it for weights that are too large to link in.
    pub library_file: &'w [u8],
    /// The only CPU memory that the library may take weights from.
    source: RefCell<Range<usize>>,
    /// The index and the storage of the weight at each offset of the blob.
    parts: RefCell<HashMap<usize, (WeightId, Arc<Storage>)>>,
    /// For each constant that the library made, in order: its weight, unless it is on the CPU or empty, and how and
    /// from which byte on it lies in that.
    pub adopted: RefCell<Vec<(Option<WeightId>, Layout, usize)>>,
    pub has_cpu_constants: Cell<bool>,
}

impl<'w> OwnWeights<'w> {
    pub fn new(files: &'w Files, library_file: &'w [u8]) -> Self {
        let (source, parts, adopted, has_cpu_constants) = Default::default();
        let own = Self { files, library_file, source, parts, adopted, has_cpu_constants };
        own.set_source(library_file);
        own
    }

    /// The bytes must last for as long as the library loads from them.
    pub fn set_source(&self, bytes: &[u8]) {
        self.source.replace(bytes.as_ptr() as usize..bytes.as_ptr() as usize + bytes.len());
    }

    pub fn check_in_source(&self, start: usize, bytes: usize) -> Result<()> {
        let source = self.source.borrow();
        if start < source.start || start.saturating_add(bytes) > source.end {
            fail!(DEVBOUND_ERROR_INVALID_FILE, "the weights are shorter than the model's library expects");
        }
        Ok(())
    }

    pub fn note_part(&self, offset: usize, weight: WeightId, storage: Arc<Storage>) {
        self.parts.borrow_mut().insert(offset, (weight, storage));
    }

    /// The storage for a tensor that the library makes over memory it already has.
    pub fn adopt(&self, storage: Arc<Storage>, layout: &Layout, offset: usize) -> Result<Arc<Storage>> {
        let in_blob = Address::of(storage.address).filter(|address| address.base == BLOB);
        let (index, part) = in_blob.and_then(|address| self.parts.borrow().get(&address.offset).cloned()).unzip();
        if in_blob.is_some() && part.is_none() {
            return Err(unknown_way());
        }
        self.adopted.borrow_mut().push((index, layout.clone(), offset));
        self.has_cpu_constants.update(|has| has || storage.place == Place::Cpu);
        // A library for the CPU leaves its weights in the file, which is gone after the load.
        if storage.place == Place::Cpu && self.source.borrow().contains(&storage.address) {
            self.check_in_source(storage.address, storage.bytes)?;
            // SAFETY: the range was just seen to be in the source.
            let bytes = unsafe { std::slice::from_raw_parts(storage.address as *const u8, storage.bytes) };
            return copy_on_cpu(self.files, bytes);
        }
        Ok(part.unwrap_or(storage))
    }
}

pub fn unknown_way() -> Error {
    error!(DEVBOUND_ERROR_UNSUPPORTED, "the model's library loads its weights in a way that devbound does not know")
}

pub fn copy_on_cpu(files: &Files, bytes: &[u8]) -> Result<Arc<Storage>> {
    let storage = Storage::on_cpu(bytes.len())?;
    let mut to = storage.address as *mut u8;
    files.stream(bytes, |chunk| {
        // SAFETY: the storage is new, and as long as all the chunks.
        unsafe { to.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len()) };
        to = to.wrapping_add(chunk.len());
        Ok(())
    })?;
    Ok(storage)
}
