//! Words of pinned memory that kernels write while the CPU reads them.

use std::sync::atomic::{AtomicU64, Ordering};

use super::checks::Cause;
use crate::device::Gpu;
use crate::error::Result;
use crate::memory::Block;
use crate::ops::Resources;

pub const WORD: usize = size_of::<u64>();

/// A reset of the context takes the memory away, so only read it with a `Gpu` at hand or in a stream's callback.
pub struct SharedWords(Block);

impl SharedWords {
    pub fn zeroed(gpu: &Gpu, resources: &Resources, count: usize) -> Result<Self> {
        let block = resources.memory.pinned.block(gpu, count * WORD, None)?;
        // SAFETY: the block is pinned CPU memory of that size, which nothing else uses.
        unsafe { (block.address as *mut u64).write_bytes(0, count) };
        Ok(Self(block))
    }

    pub fn address(&self) -> usize {
        self.0.address
    }

    pub fn word(&self, index: usize) -> &AtomicU64 {
        assert!(index < self.0.bytes / WORD);
        // SAFETY: the word is in the block.
        unsafe { AtomicU64::from_ptr((self.0.address as *mut u64).add(index)) }
    }

    pub fn get(&self, index: usize) -> u64 {
        self.word(index).load(Ordering::Acquire)
    }

    pub fn cause(&self, index: usize) -> Cause {
        Cause { code: self.get(index), call: self.get(index + 1), launch: self.get(index + 2) }
    }
}
