//! The executor for loading: it uploads each weight straight from its file, and runs constant folding.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use index_vec::IndexVec;

use super::folding::{Folding, run_step};
use super::link::Caller;
use super::session::own_weights::{BLOB, OwnWeights, unknown_way};
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::ops::{Code, Executor, Place, Resources, Storage};
use crate::plan::{Access, Address, Base, Step, WeightId};
use crate::replay::{State, Weight, Weights};

/// Told the bytes done and the total.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

pub struct Upload<'u, 'd> {
    pub gpu: &'u Gpu<'d>,
    resources: &'u Resources,
    state: Arc<State>,
    pub own_weights: &'u OwnWeights<'u>,
    pub weights: IndexVec<WeightId, Arc<Weight>>,
    /// The weights that the library has asked to copy, by the address of their bytes in the file. They have no memory
    /// yet, since only their names will show whether another method holds them already.
    postponed: BTreeMap<WeightId, usize>,
    /// Folding's tensors. Those that the library lets go of were only temporaries.
    folded: Vec<(WeightId, Weak<Storage>)>,
    folding: Folding,
    progress: Progress<'u>,
    done_bytes: usize,
    pub total_bytes: usize,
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
        own_weights: &'u OwnWeights<'u>,
        progress: Progress<'u>,
    ) -> Self {
        Self {
            gpu,
            resources,
            state,
            own_weights,
            weights: IndexVec::new(),
            postponed: BTreeMap::new(),
            folded: Vec::new(),
            folding: Folding::default(),
            progress,
            done_bytes: 0,
            total_bytes: 0,
        }
    }

    /// For a call into the library whose work is part of the load.
    pub fn caller(&mut self) -> Caller<'_, 'd> {
        Caller { gpu: self.gpu, resources: self.resources, own_weights: Some(self.own_weights), executor: self }
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<WeightId> {
        let index = self.weights.push(Arc::new(Weight::new(bytes.len(), None)));
        self.fill(index, bytes).map(|()| index)
    }

    /// The weights that the library has asked to copy from `source`. Each is zeros until it is filled or replaced.
    pub fn take_postponed<'s>(&mut self, source: &'s [u8]) -> Result<BTreeMap<WeightId, &'s [u8]>> {
        let find = |(index, address): (WeightId, usize)| {
            let rest = address.checked_sub(source.as_ptr() as usize).and_then(|start| source.get(start..));
            Ok((index, rest.and_then(|rest| rest.get(..self.weights[index].bytes)).ok_or_else(unknown_way)?))
        };
        std::mem::take(&mut self.postponed).into_iter().map(find).collect()
    }

    /// Whether `weight` was uploaded with those bytes of the file. Its upload must be complete.
    pub fn has_bytes(&self, weight: &Weight, bytes: &[u8]) -> Result<bool> {
        let mut rest = bytes;
        for held in weight.chunks(self.gpu) {
            let held = held?;
            let Some(part) = rest.split_off(..held.len()) else { return Ok(false) };
            let mut unmatched = Some(&held[..]);
            self.own_weights.files.stream(part, |chunk| {
                unmatched = unmatched.and_then(|held| held.strip_prefix(chunk));
                Ok(())
            })?;
            if unmatched.is_none() {
                return Ok(false);
            }
        }
        Ok(rest.is_empty())
    }

    /// Gives its bytes to a weight that has no memory yet.
    pub fn fill(&mut self, index: WeightId, bytes: &[u8]) -> Result<()> {
        let mut done = 0;
        self.own_weights.files.stream(bytes, |chunk| {
            // A weight of zeros gets no block, so that waits for the first other byte.
            let start = match self.weights[index].uploaded() {
                Some(address) => Some(address),
                None if is_all_zero(chunk) => None,
                None => Some(self.give_block(index, done)?),
            };
            start.map_or(Ok(()), |start| self.copy_in(start + done, chunk))?;
            done += chunk.len();
            self.advance(chunk.len());
            Ok(())
        })
    }

    /// Returns the address of the weight's new block, whose first `zeros` bytes are cleared.
    fn give_block(&mut self, index: WeightId, zeros: usize) -> Result<usize> {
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

    pub fn storage(&self, index: WeightId) -> Result<Arc<Storage>> {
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
        if self.postponed.contains_key(&index) {
            return Err(unknown_way());
        }
        Ok(self.state.address(self.gpu, &self.weights[index], Access::Read)? + address.offset)
    }

    pub fn wait(&self) -> Result<()> {
        self.gpu.wait_for_stream(self.gpu.service_stream().raw)
    }

    pub fn finish(mut self) -> Result<(Weights, Folding)> {
        self.wait()?;
        let total = self.total_bytes.max(self.done_bytes);
        (self.progress)(total, total);
        for (index, _) in self.folded.iter().filter(|(_, storage)| storage.strong_count() == 0) {
            self.weights[*index] = Arc::new(Weight::new(0, None));
        }
        let weights = Weights { all: std::mem::take(&mut self.weights), state: self.state.clone() };
        Ok((weights, std::mem::take(&mut self.folding)))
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
        let index = self.weights.push(Arc::new(Weight::new(bytes, Some(block))));
        self.weights[index].mark_as_parameter();
        let storage = self.storage(index)?;
        self.folded.push((index, Arc::downgrade(&storage)));
        self.folding.note_made(index, bytes);
        Ok(storage)
    }

    fn bytes_of(&self, base: Base) -> Option<usize> {
        let Base::Weight(index) = base else { return None };
        self.weights.get(index).map(|weight| weight.bytes)
    }

    fn submit(&mut self, step: Step, code: Code) -> Result<()> {
        let resolved = step.operands.iter().map(|operand| Ok((operand.address, self.resolve(operand.address)?)));
        let resolved = resolved.collect::<Result<HashMap<_, _>>>()?;
        let step = (step, code);
        run_step(self.gpu, self.resources, &step, |address| resolved[&address], self.gpu.service_stream())?;
        self.folding.note_step(step);
        Ok(())
    }

    fn read(&mut self, to: &mut [u8], from: Address) -> Result<()> {
        self.folding.note_transfer(from);
        self.gpu.download(to, self.resolve(from)?, self.gpu.service_stream().raw)
    }

    fn write(&mut self, to: Address, from: &[u8]) -> Result<()> {
        if to.base != BLOB {
            self.folding.note_transfer(to);
            return self.copy_in(self.resolve(to)?, from);
        }
        self.own_weights.check_in_source(from.as_ptr() as usize, from.len())?;
        let index = self.weights.push(Arc::new(Weight::new(from.len(), None)));
        self.postponed.insert(index, from.as_ptr() as usize);
        self.own_weights.note_part(to.offset, index, self.storage(index)?);
        Ok(())
    }

    fn stream_for_host(&mut self, _takes_any_values: bool) -> Result<Stream> {
        Ok(self.gpu.service_stream())
    }

    fn expose(&mut self, address: Address, _access: Access) -> Result<usize> {
        self.folding.note_transfer(address);
        self.resolve(address)
    }
}
