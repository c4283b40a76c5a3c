//! The executor for loading: it uploads each weight straight from its file, and runs constant folding.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::files::Files;
use crate::device::Gpu;
use crate::error::{Error, Result, error, fail};
use crate::ops::{Code, Executor, Place, Resources, Storage};
use crate::plan::{Access, Address, Base, Layout, Step};
use crate::replay::{Runnable, Seeds, State, Weight, Weights};

/// What the library takes for its one block of weights. Each part that it copies in becomes a weight of its own.
const BLOB: Base = Base::Weight(Base::LAST_INDEX);

/// Told the bytes done and the total.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

pub struct Upload<'u, 'd> {
    gpu: &'u Gpu<'d>,
    resources: &'u Resources,
    state: Arc<State>,
    pub files: &'u Files,
    library_file: &'u [u8],
    /// The only host memory that the library may take weights from.
    pub source: Range<usize>,
    pub weights: Vec<Arc<Weight>>,
    /// The weight at each offset of the blob.
    parts: HashMap<usize, usize>,
    /// For each constant that the library made itself, in order: its weight, unless it is on the host or empty.
    pub adopted: Vec<(Option<usize>, Layout)>,
    pub has_host_constants: bool,
    /// Folding's tensors. Those that the library lets go of were only temporaries.
    folded: Vec<(usize, Weak<Storage>)>,
    progress: Progress<'u>,
    done_bytes: usize,
    pub total_bytes: usize,
}

pub fn addresses_of(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr() as usize..bytes.as_ptr() as usize + bytes.len()
}

fn too_short() -> Error {
    error!(DEVBOUND_ERROR_INVALID_FILE, "the weights are shorter than the model's library expects")
}

fn is_all_zero(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()])
}

impl<'u, 'd> Upload<'u, 'd> {
    pub fn new(
        gpu: &'u Gpu<'d>,
        resources: &'u Resources,
        state: Arc<State>,
        files: &'u Files,
        library_file: &'u [u8],
        progress: Progress<'u>,
    ) -> Self {
        Self {
            gpu,
            resources,
            state,
            files,
            library_file,
            source: addresses_of(library_file),
            weights: Vec::new(),
            parts: HashMap::new(),
            adopted: Vec::new(),
            has_host_constants: false,
            folded: Vec::new(),
            progress,
            done_bytes: 0,
            total_bytes: 0,
        }
    }

    /// Returns the weight's index.
    pub fn upload(&mut self, bytes: &[u8]) -> Result<usize> {
        let (index, mut done) = (self.add(Arc::new(Weight::new(bytes.len(), None))), 0);
        self.files.stream(bytes, |chunk| {
            // A weight of zeros gets no block, so that waits for the first other byte.
            let start = match &self.weights[index].uploaded {
                Some(block) => Some(block.address),
                None if is_all_zero(chunk) => None,
                None => Some(self.give_block(index, done)?),
            };
            start.map_or(Ok(()), |start| self.copy_in(start + done, chunk))?;
            done += chunk.len();
            self.advance(chunk.len());
            Ok(())
        })?;
        Ok(index)
    }

    /// Returns the address of the weight's new block, whose first `zeros` bytes are cleared.
    fn give_block(&mut self, index: usize, zeros: usize) -> Result<usize> {
        let block = self.resources.memory.device.block(self.gpu, self.weights[index].bytes, None)?;
        let address = block.address;
        // Stored first, so that a failure leaves it for `Drop` to wait on.
        self.weights[index] = Arc::new(Weight::new(block.bytes, Some(block)));
        if zeros > 0 {
            // SAFETY: the block is larger than that, and outlives the work.
            unsafe { self.gpu.fill(address, 0, zeros, self.gpu.service_stream().raw) }?;
        }
        Ok(address)
    }

    pub fn copy_on_host(&self, bytes: &[u8]) -> Result<Arc<Storage>> {
        let storage = Storage::on_host(bytes.len())?;
        let mut to = storage.address as *mut u8;
        self.files.stream(bytes, |chunk| {
            // SAFETY: the storage is new, and as long as all the chunks.
            unsafe { to.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len()) };
            to = to.wrapping_add(chunk.len());
            Ok(())
        })?;
        Ok(storage)
    }

    pub fn add(&mut self, weight: Arc<Weight>) -> usize {
        self.weights.push(weight);
        self.weights.len() - 1
    }

    pub fn storage(&self, index: usize) -> Result<Arc<Storage>> {
        let bytes = self.weights[index].bytes;
        Ok(Storage::at(Base::Weight(index).pointer(bytes)?, bytes, Place::Device))
    }

    pub fn advance(&mut self, bytes: usize) {
        self.done_bytes += bytes;
        if self.done_bytes < self.total_bytes {
            (self.progress)(self.done_bytes, self.total_bytes);
        }
    }

    fn copy_in(&self, to: usize, from: &[u8]) -> Result<()> {
        let from_address = from.as_ptr() as usize;
        // SAFETY: the weight outlives the copy. The driver has read a pageable source when it returns, and any other is
        // waited for, since its owner may take it back at once.
        unsafe { self.gpu.copy(to, from_address, from.len(), self.gpu.service_stream().raw) }?;
        if self.gpu.is_pageable(from_address).unwrap_or(false) { Ok(()) } else { self.wait() }
    }

    fn resolve(&self, address: Address) -> Result<usize> {
        let Base::Weight(index) = address.base else { fail!(DEVBOUND_ERROR_MODEL, "the model uses a stray pointer") };
        Ok(self.state.address(self.gpu, &self.weights[index], Access::Read)? + address.offset)
    }

    pub fn wait(&self) -> Result<()> {
        self.gpu.wait_for_stream(self.gpu.service_stream().raw)
    }

    pub fn finish(mut self) -> Result<Weights> {
        self.wait()?;
        let total = self.total_bytes.max(self.done_bytes);
        (self.progress)(total, total);
        for (index, _) in self.folded.iter().filter(|(_, storage)| storage.strong_count() == 0) {
            self.weights[*index] = Arc::new(Weight::new(0, None));
        }
        Ok(Weights { all: std::mem::take(&mut self.weights), state: self.state.clone() })
    }
}

impl Drop for Upload<'_, '_> {
    /// After a failure, uploads may still be queued into the weights that go now.
    fn drop(&mut self) {
        if !self.weights.is_empty() {
            _ = self.wait();
        }
    }
}

impl Executor for Upload<'_, '_> {
    fn allocate(&mut self, bytes: usize) -> Result<Arc<Storage>> {
        let block = self.resources.memory.device.block(self.gpu, bytes, None)?;
        let index = self.add(Arc::new(Weight::new(bytes, Some(block))));
        self.weights[index].mark_as_parameter();
        let storage = self.storage(index)?;
        self.folded.push((index, Arc::downgrade(&storage)));
        Ok(storage)
    }

    fn knows(&self, base: Base) -> bool {
        matches!(base, Base::Weight(index) if index < self.weights.len())
    }

    fn submit(&mut self, step: Step, code: Code) -> Result<()> {
        let resolved = step.operands.iter().map(|operand| Ok((operand.address, self.resolve(operand.address)?)));
        let resolved = resolved.collect::<Result<HashMap<_, _>>>()?;
        let step = Runnable { step: &step, code: &code };
        step.queue(self.gpu, |address| resolved[&address], Seeds::default(), self.gpu.service_stream())
    }

    fn read(&mut self, to: &mut [u8], from: Address) -> Result<()> {
        self.gpu.download(to, self.resolve(from)?, self.gpu.service_stream().raw)
    }

    fn write(&mut self, to: Address, from: &[u8]) -> Result<()> {
        if to.base != BLOB {
            return self.copy_in(self.resolve(to)?, from);
        }
        let wanted = addresses_of(from);
        if wanted.start < self.source.start || wanted.end > self.source.end {
            return Err(too_short());
        }
        let index = self.upload(from)?;
        self.parts.insert(to.offset, index);
        Ok(())
    }

    fn reserve(&mut self) -> Result<usize> {
        BLOB.pointer(0)
    }

    fn adopt(&mut self, storage: Arc<Storage>, layout: &Layout) -> Result<Arc<Storage>> {
        let part = Address::of(storage.address).filter(|address| address.base == BLOB);
        let index = part.and_then(|part| self.parts.get(&part.offset).copied());
        if part.is_some() && index.is_none() {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model's library loads its weights in a way that devbound does not know"
            );
        }
        self.adopted.push((index, layout.clone()));
        self.has_host_constants |= storage.place == Place::Host;
        // A library for the CPU leaves its weights in the file, which is gone after the load.
        if storage.place == Place::Host && self.source.contains(&storage.address) {
            if storage.bytes > self.source.end - storage.address {
                return Err(too_short());
            }
            // SAFETY: the range was just seen to be in the source.
            return self
                .copy_on_host(unsafe { std::slice::from_raw_parts(storage.address as *const u8, storage.bytes) });
        }
        index.map_or(Ok(storage), |index| self.storage(index))
    }

    fn library_file(&self) -> &[u8] {
        self.library_file
    }

    fn before_reading(&self, bytes: &[u8]) -> Result<()> {
        self.files.hold(bytes).map(drop)
    }
}
