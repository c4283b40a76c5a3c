//! The callers' blocks that were looked up lately, so that checking a pointer to the start of one takes no lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::plan::GRANULE;

const SLOT_BITS: u32 = 8;
/// What a word has left for the size, beside the granule number of a 47-bit address.
const SIZE_BITS: u32 = 25;
const LARGEST_SIZE: u64 = (1 << SIZE_BITS) - 1;

/// Written only under the pool's lock. A slot is one word, so a reader never sees half of it.
pub struct Recent([AtomicU64; 1 << SLOT_BITS]);

impl Recent {
    pub fn new() -> Self {
        Self([const { AtomicU64::new(0) }; 1 << SLOT_BITS])
    }

    #[inline]
    fn slot(&self, address: usize) -> &AtomicU64 {
        const FIBONACCI: usize = 0x9E37_79B9_7F4A_7C15;
        &self.0[(address / GRANULE).wrapping_mul(FIBONACCI) >> (usize::BITS - SLOT_BITS)]
    }

    /// Whether a block is known to start at `address` and to have at least `bytes`.
    #[inline]
    pub fn has(&self, address: usize, bytes: usize) -> bool {
        let word = self.slot(address).load(Relaxed);
        address != 0 && (word >> SIZE_BITS) as usize * GRANULE == address && bytes as u64 <= word & LARGEST_SIZE
    }

    pub fn remember(&self, address: usize, bytes: usize) {
        if let Some(word) = ((address / GRANULE) as u64).checked_mul(1 << SIZE_BITS) {
            self.slot(address).store(word | (bytes as u64).min(LARGEST_SIZE), Relaxed);
        }
    }

    #[inline]
    pub fn forget(&self, address: usize) {
        self.slot(address).store(0, Relaxed);
    }
}
