//! The stand-in pointers that a model's code is given instead of device addresses.
//!
//! Its code only passes them on, so each launch shows which buffer or weight it uses, and the real memory can be
//! chosen later. The top byte makes them values that no real pointer, size or index has.

use super::{BufferId, WeightId};
use crate::error::{Result, fail};

const TAG: usize = 0xDB;
const OFFSET_BITS: u32 = 38;
const INDEX_BITS: u32 = 17;
const WEIGHT_BIT: usize = 1 << (OFFSET_BITS + INDEX_BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Base {
    Buffer(BufferId),
    Weight(WeightId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Base,
    pub offset: usize,
}

impl Base {
    pub const LAST_INDEX: usize = (1 << INDEX_BITS) - 1;

    /// The stand-in for the start of a base that holds `bytes`.
    pub fn pointer(self, bytes: usize) -> Result<usize> {
        let (kind, index) = match self {
            Self::Buffer(buffer) => (0, buffer.index()),
            Self::Weight(weight) => (WEIGHT_BIT, weight.index()),
        };
        if bytes >> OFFSET_BITS != 0 {
            fail!(DEVBOUND_ERROR_OUT_OF_MEMORY, "the model asks for a tensor of {bytes} bytes; the most is 256 GiB");
        }
        if index > Self::LAST_INDEX {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model has more than {} tensors", 1 << INDEX_BITS);
        }
        Ok(TAG << 56 | kind | index << OFFSET_BITS)
    }
}

impl From<BufferId> for Address {
    fn from(buffer: BufferId) -> Self {
        Self { base: Base::Buffer(buffer), offset: 0 }
    }
}

impl Address {
    pub fn pointer(self) -> Result<usize> {
        self.base.pointer(0).map(|start| start + self.offset)
    }

    /// `None` for a value that is not a stand-in.
    pub fn of(pointer: usize) -> Option<Self> {
        let index = pointer >> OFFSET_BITS & Base::LAST_INDEX;
        let base = if pointer & WEIGHT_BIT != 0 { Base::Weight(index.into()) } else { Base::Buffer(index.into()) };
        (pointer >> 56 == TAG).then_some(Self { base, offset: pointer & ((1 << OFFSET_BITS) - 1) })
    }
}
