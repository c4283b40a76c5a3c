//! The memory of a direct run's tensors, which is allocated and freed in stream order.

use std::sync::{Arc, Weak};

use super::Direct;
use crate::error::Result;
use crate::memory::Block;
use crate::ops::{Place, Storage};
use crate::plan::{Access, Base, BufferId};

const IS_ALIVE: &str = "a buffer lasts as long as the model's tensors on it";

pub(super) struct Buffer {
    storage: Weak<Storage>,
    /// `None` until work that is queued needs it.
    pub address: Option<usize>,
    pub bytes: usize,
    /// `None` also for the caller's own memory.
    pub block: Option<Block>,
    pub access: Access,
}

/// What a buffer is to steps that are yet to be queued.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Standing {
    /// It has memory already, and perhaps a value.
    Placed,
    /// The model still holds it.
    Wanted,
    Temporary,
}

impl Direct<'_, '_> {
    /// A new buffer: the caller's memory at `borrowed`, or else a block. No step may be waiting to be queued.
    pub fn add(&mut self, bytes: usize, borrowed: Option<usize>) -> Result<Arc<Storage>> {
        self.sweep();
        let (id, storage) = self.push(bytes, borrowed)?;
        self.place(id).map(|_| storage)
    }

    /// A new buffer that has no memory yet.
    pub fn reserve(&mut self, bytes: usize) -> Result<Arc<Storage>> {
        self.push(bytes, None).map(|(_, storage)| storage)
    }

    fn push(&mut self, bytes: usize, address: Option<usize>) -> Result<(BufferId, Arc<Storage>)> {
        let id = self.free_ids.pop().unwrap_or_else(|| self.buffers.push(None));
        let storage = Storage::at(Base::Buffer(id).pointer(bytes)?, bytes, Place::Device);
        self.buffers[id] =
            Some(Buffer { storage: Arc::downgrade(&storage), address, bytes, block: None, access: Access::Read });
        Ok((id, storage))
    }

    /// Frees what the model has let go of. The lowest id is used again first, so a call's inputs always get the same.
    fn sweep(&mut self) {
        self.free_ids.clear();
        for (id, slot) in self.buffers.iter_mut_enumerated().rev() {
            if let Some(block) =
                slot.take_if(|buffer| buffer.storage.strong_count() == 0).and_then(|buffer| buffer.block)
            {
                block.free_on(self.gpu, self.stream);
            }
            self.free_ids.extend(slot.is_none().then_some(id));
        }
    }

    /// Once no step is waiting to be queued: the buffers that the model holds have memory, and no others do.
    pub fn settle(&mut self) -> Result<()> {
        self.sweep();
        self.buffers
            .indices()
            .try_for_each(|id| if self.buffers[id].is_some() { self.place(id).map(drop) } else { Ok(()) })
    }

    /// Its address. It gets a block if it has none.
    pub fn place(&mut self, id: BufferId) -> Result<usize> {
        let &Buffer { address, bytes, .. } = self.buffer(id);
        address.map_or_else(|| self.block(bytes).map(|block| self.give(id, block)).map(|()| self.address_of(id)), Ok)
    }

    /// For a buffer that has no memory.
    pub fn give(&mut self, id: BufferId, block: Block) {
        let buffer = self.buffers[id].as_mut().expect(IS_ALIVE);
        buffer.address = Some(block.address);
        buffer.block = Some(block);
    }

    pub fn block(&self, bytes: usize) -> Result<Block> {
        self.resources.memory.device.block(self.gpu, bytes, Some(self.stream))
    }

    pub fn free(&self, block: Block) {
        block.free_on(self.gpu, self.stream);
    }

    pub(super) fn buffer(&self, id: BufferId) -> &Buffer {
        self.buffers[id].as_ref().expect(IS_ALIVE)
    }

    pub(super) fn address_of(&self, id: BufferId) -> usize {
        self.buffer(id).address.expect("a buffer is placed before its use")
    }

    /// Its size, and how it stands.
    pub fn describe(&self, id: BufferId) -> (usize, Standing) {
        let Buffer { storage, address, bytes, .. } = self.buffer(id);
        match address {
            Some(_) => (*bytes, Standing::Placed),
            None if storage.strong_count() > 0 => (*bytes, Standing::Wanted),
            None => (*bytes, Standing::Temporary),
        }
    }

    /// The buffers that stand so, in the order of their ids.
    pub fn wanted(&self) -> Vec<BufferId> {
        self.buffers
            .indices()
            .filter(|&id| self.buffers[id].is_some() && self.describe(id).1 == Standing::Wanted)
            .collect()
    }

    /// Whether growing it to that size would queue a copy.
    pub fn would_move(&self, id: BufferId, bytes: usize) -> bool {
        self.buffers[id].as_ref().is_some_and(|buffer| buffer.block.is_some() && buffer.bytes < bytes)
    }

    pub(super) fn grow(&mut self, id: BufferId, bytes: usize) -> Result<()> {
        let larger = self.would_move(id, bytes).then(|| self.block(bytes)).transpose()?;
        let Some(buffer) = self.buffers[id].as_mut().filter(|it| it.address.is_none() || larger.is_some()) else {
            return Ok(());
        };
        buffer.bytes = buffer.bytes.max(bytes);
        let Some((larger, old)) = larger.zip(buffer.block.take()) else { return Ok(()) };
        // SAFETY: both hold that much, and the old block is freed in stream order.
        let copied = unsafe { self.gpu.copy(larger.address, old.address, old.bytes, self.stream.raw) };
        self.give(id, larger);
        self.free(old);
        copied
    }
}
