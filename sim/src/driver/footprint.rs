//! The global memory that one piece of work has touched.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use crate::ptx::Touch;

const PAGE: u64 = 4096;

/// A kernel, a copy or a fill, with what it did.
pub struct Footprint {
    pub name: Arc<str>,
    pub touches: Vec<(Touch, Range<u64>)>,
}

/// A bit for each byte, since a kernel touches the same ones again and again, and in no order.
#[derive(Default)]
pub struct Marks {
    places: BTreeMap<(Touch, u64), usize>,
    pages: Vec<[u64; PAGE as usize / 64]>,
    recent: Option<((Touch, u64), usize)>,
}

impl Marks {
    /// The access is aligned, and of at most 64 bytes.
    pub fn mark(&mut self, touch: Touch, address: u64, bytes: u64) {
        let (key, offset) = ((touch, address / PAGE), address % PAGE);
        let place =
            self.recent.filter(|(recent, _)| *recent == key).map_or_else(|| self.place(key), |(_, place)| place);
        self.pages[place][offset as usize / 64] |= u64::MAX >> (64 - bytes) << (offset % 64);
    }

    fn place(&mut self, key: (Touch, u64)) -> usize {
        let place = *self.places.entry(key).or_insert_with(|| {
            self.pages.push([0; _]);
            self.pages.len() - 1
        });
        self.recent = Some((key, place));
        place
    }

    pub fn ranges(&self) -> Vec<(Touch, Range<u64>)> {
        let mut ranges: Vec<(Touch, Range<u64>)> = Vec::new();
        for (&(touch, page), &place) in &self.places {
            for (mut bits, base) in self.pages[place].into_iter().zip((page * PAGE..).step_by(64)) {
                while bits != 0 {
                    let first = bits.trailing_zeros();
                    let end = first + (bits >> first).trailing_ones();
                    bits &= u64::MAX.checked_shl(end).unwrap_or(0);
                    let (start, end) = (base + u64::from(first), base + u64::from(end));
                    match ranges.last_mut() {
                        Some((last, range)) if *last == touch && range.end == start => range.end = end,
                        _ => ranges.push((touch, start..end)),
                    }
                }
            }
        }
        ranges
    }
}
