//! The executor for loading: it uploads each weight straight from the file's mapping, and runs constant folding.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::memory::Layout;
use crate::ops::{Executor, Place, Storage};
use crate::plan::{Access, Address, Base, Resources, State, Step, Weight, Weights};

/// What the library takes for its one block of weights. Each part that it copies in becomes a weight of its own.
const BLOB: Base = Base::Weight(Base::LAST_INDEX);

/// Told the bytes done and the total.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

pub struct Upload<'u, 'd> {
    gpu: &'u Gpu<'d>,
    resources: &'u Resources,
    state: Arc<State>,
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

fn is_all_zero(bytes: &[u8]) -> bool {
    const ZEROS: [u8; 4096] = [0; 4096];
    bytes.chunks(ZEROS.len()).all(|chunk| *chunk == ZEROS[..chunk.len()])
}

impl<'u, 'd> Upload<'u, 'd> {
    pub fn new(
        gpu: &'u Gpu<'d>,
        resources: &'u Resources,
        state: Arc<State>,
        library_file: &'u [u8],
        progress: Progress<'u>,
    ) -> Self {
        Self {
            gpu,
            resources,
            state,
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
        const PROGRESS_STEP: usize = 64 << 20;
        if is_all_zero(bytes) {
            self.advance(bytes.len());
            return Ok(self.add(Arc::new(Weight::new(bytes.len(), None))));
        }
        let block = self.resources.memory.device.block(self.gpu, bytes.len(), None)?;
        let mut to = block.address;
        // Added first, so that a failure leaves it for `Drop` to wait on.
        let index = self.add(Arc::new(Weight::new(bytes.len(), Some(block))));
        for chunk in bytes.chunks(PROGRESS_STEP) {
            self.copy_in(to, chunk)?;
            to += chunk.len();
            self.advance(chunk.len());
        }
        Ok(index)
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
        // SAFETY: the weight outlives the copy, and a source that is pinned outlives the load.
        unsafe { self.gpu.copy(to, from.as_ptr() as usize, from.len(), self.gpu.service_stream().raw) }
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

    fn submit(&mut self, step: Step) -> Result<()> {
        let resolved = step.operands.iter().map(|operand| Ok((operand.address, self.resolve(operand.address)?)));
        let resolved = resolved.collect::<Result<HashMap<_, _>>>()?;
        step.queue(self.gpu, |address| resolved[&address], self.gpu.service_stream())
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
            fail!(DEVBOUND_ERROR_INVALID_FILE, "the weights are shorter than the model's library expects");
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
        index.map_or(Ok(storage), |index| self.storage(index))
    }

    fn library_file(&self) -> &[u8] {
        self.library_file
    }
}
