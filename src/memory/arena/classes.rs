//! Size classes: sixteen per power of two, so a good fit is found in constant time.

use super::{BlockId, GRANULE, NONE};

const STEPS_LOG2: u32 = 4;
const CLASSES: usize = 640;

pub fn class_of(bytes: usize) -> usize {
    let granules = bytes / GRANULE;
    let shift = (granules | 1).ilog2().saturating_sub(STEPS_LOG2);
    (((shift as usize) << STEPS_LOG2) + (granules >> shift)).min(CLASSES - 1)
}

/// The first free block of each class.
pub struct Heads {
    first: [BlockId; CLASSES],
    occupied: [u64; CLASSES / 64],
}

impl Default for Heads {
    fn default() -> Self {
        Self { first: [NONE; CLASSES], occupied: [0; CLASSES / 64] }
    }
}

impl Heads {
    pub fn get(&self, class: usize) -> BlockId {
        self.first[class]
    }

    pub fn set(&mut self, class: usize, block: BlockId) {
        self.first[class] = block;
        let (word, bit) = (&mut self.occupied[class / 64], 1 << (class % 64));
        *word = if block == NONE { *word & !bit } else { *word | bit };
    }

    /// The first block of the smallest occupied class from `class` up.
    pub fn at_least(&self, class: usize) -> Option<BlockId> {
        let mut mask = u64::MAX << (class % 64);
        for word in class / 64..self.occupied.len() {
            let bits = self.occupied[word] & std::mem::replace(&mut mask, u64::MAX);
            if bits != 0 {
                return Some(self.first[word * 64 + bits.trailing_zeros() as usize]);
            }
        }
        None
    }

    /// The first block of each occupied class, from the largest down.
    pub fn descending(&self) -> impl Iterator<Item = BlockId> {
        let words = self.occupied.iter().zip(self.first.chunks(64)).rev().filter(|(bits, _)| **bits != 0);
        words.flat_map(|(_, firsts)| firsts.iter().rev().copied().filter(|&first| first != NONE))
    }
}
