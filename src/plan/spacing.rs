//! What a plan assumes about where its weights lie.

use itertools::Itertools;

use super::{Plan, WeightId};

/// Where a weight was uploaded.
#[derive(Clone, Copy)]
pub struct WeightPlace {
    /// The address of its block of memory, which other weights may share.
    pub block: usize,
    pub offset: usize,
}

/// Parts of weights, each of which starts `stride` bytes after the one before. A batch of products is given only the
/// first one's address.
#[derive(Clone)]
pub struct Spacing {
    /// A weight, and an offset in it.
    pub parts: Vec<(WeightId, usize)>,
    pub stride: usize,
}

/// The distance from each address to the next, if they rise evenly.
fn even_stride(addresses: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    addresses.tuple_windows().map(|(one, next)| next?.checked_sub(one?)).all_equal_value().ok()?
}

impl Spacing {
    /// `None` unless the parts are evenly spaced in one block. An update moves a block as a whole, which keeps that so.
    pub fn of(parts: Vec<(WeightId, usize)>, place_of: impl Fn(WeightId) -> Option<WeightPlace>) -> Option<Self> {
        let block = place_of(parts.first()?.0)?.block;
        let offset_in_block = |weight| place_of(weight).filter(|place| place.block == block).map(|place| place.offset);
        let stride = even_stride(parts.iter().map(|&(weight, offset)| Some(offset_in_block(weight)? + offset)))?;
        Some(Self { parts, stride })
    }
}

impl Plan {
    /// Whether weights at those addresses lie as the plan assumes.
    pub fn fits(&self, address_of: impl Fn(WeightId) -> Option<usize>) -> bool {
        self.spacings.iter().all(|Spacing { parts, stride }| {
            even_stride(parts.iter().map(|&(weight, offset)| Some(address_of(weight)? + offset))) == Some(*stride)
        })
    }
}
