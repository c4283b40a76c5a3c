//! The data that `.pte` and `.ptd` files keep after their flatbuffer. Both describe it with the same two tables.

use std::collections::HashMap;

use super::Result;
use super::flatbuffer::{Table, item};
use super::reader::slice;

const SEGMENT_OFFSET: usize = 0;
const SEGMENT_SIZE: usize = 1;
const NAMED_KEY: usize = 0;
const NAMED_SEGMENT: usize = 1;

/// All that comes before the segments, whose `base` the header gives.
pub(super) fn before(file: &[u8], base: Result<u64>) -> &[u8] {
    base.ok().filter(|&base| base != 0).and_then(|base| file.get(..base as usize)).unwrap_or(file)
}

/// The bytes of each `DataSegment`, whose offsets count from `base`.
pub(super) fn locate<'a>(file: &'a [u8], base: u64, segments: &[Table<'a>]) -> Result<Vec<&'a [u8]>> {
    let locate_one = |segment: &Table<'a>| match segment.scalar::<u64>(SEGMENT_SIZE)? {
        // An empty segment may be placed in padding that was never written.
        0 => Ok(&file[..0]),
        _ if base == 0 => Err(malformed!("the file is corrupt: it has data segments, but its header places none")),
        size => slice(file, base.saturating_add(segment.scalar(SEGMENT_OFFSET)?), size, "a data segment"),
    };
    segments.iter().map(locate_one).collect()
}

/// The segment of each `NamedData`, by key.
pub(super) fn by_key<'a>(segments: &[&'a [u8]], names: &[Table<'a>]) -> Result<HashMap<&'a str, &'a [u8]>> {
    let entry = |named: &Table<'a>| {
        Ok((named.string(NAMED_KEY)?, item(segments, named.scalar::<u32>(NAMED_SEGMENT)?, "segment")?))
    };
    names.iter().map(entry).collect()
}
