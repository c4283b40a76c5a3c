//! Products that our own kernel makes.

use smallvec::SmallVec;

use crate::format::DType;

/// `out = left * right + bias` for several right factors, where all factors are contiguous along the inner dimension.
/// That dimension and the factors' steps from line to line count words of 16 bytes.
#[derive(Clone, Hash)]
pub struct LineProducts {
    pub dtype: DType,
    pub rows: u32,
    pub words: u32,
    pub left_step: u32,
    pub parts: SmallVec<[LinePart; 4]>,
}

#[derive(Clone, Copy, Hash)]
pub struct LinePart {
    pub columns: u32,
    pub right_step: u32,
    /// In elements.
    pub out_step: u32,
}

impl LineProducts {
    pub const MOST_PARTS: usize = 4;
}
