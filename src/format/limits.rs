//! Bounds on what a file may declare. Each is far above what real models need.

use super::Result;

/// Dimensions of one tensor.
pub const MAX_RANK: usize = 64;
/// Bytes in one name or key.
pub const MAX_NAME_BYTES: usize = 4096;
/// Inputs or outputs of one method.
pub const MAX_ARGUMENTS: usize = 1 << 16;
/// Entries in any other list: weights, segments, instructions, symbols, archive members.
pub const MAX_ENTRIES: usize = 1 << 20;
/// Per-architecture libraries of one method.
pub const MAX_VARIANTS: usize = 256;
/// Methods of a `.pte`, with those that only state a constant.
pub const MAX_METHODS: usize = 1024;
/// Models of a `.pt2`.
pub const MAX_MODELS: usize = 256;
/// Bytes that are read to find the members of a zip archive.
pub const MAX_DIRECTORY_BYTES: usize = 16 << 20;
/// Bytes in one name of an ELF file, which C++ makes long.
pub const MAX_SYMBOL_BYTES: usize = 1 << 16;
/// Segments of a model library, and entries of its dynamic section or its list of versions.
pub const MAX_LINKING_ENTRIES: usize = 1024;
/// Bytes in all the names of an ELF file, or in all the constants and settings of a `.pte`.
pub const MAX_TEXT_BYTES: usize = 64 << 20;
/// Bytes in the pickle that describes one tensor.
pub const MAX_PICKLE_BYTES: usize = 1 << 16;
/// Bytes in one JSON text, such as a safetensors header or a checkpoint's index.
pub const MAX_JSON_BYTES: usize = 16 << 20;
/// Keys and values in one JSON text.
pub const MAX_JSON_VALUES: usize = 1 << 21;

/// Returns `count` if it is within `limit`. `what` is the plural of the thing counted.
pub(super) fn at_most(limit: usize, count: usize, what: &str) -> Result<usize> {
    if count > limit {
        return Err(malformed!("the file declares {count} {what}, over the limit of {limit}; it is probably corrupt"));
    }
    Ok(count)
}

/// As [`at_most`] for the entries of a list that is about to be made, which must also fit in memory.
pub(super) fn entries(count: usize, what: &str) -> Result<usize> {
    const ENTRY_BYTES: usize = 256;
    /// Every load has checked that there is room for so many.
    const FEW: usize = 4096;
    if at_most(MAX_ENTRIES, count, what)? > FEW {
        super::check_room(ENTRY_BYTES * count, &format!("{count} {what}"))?;
    }
    Ok(count)
}

/// A limit on a sum. Offsets let a file list one thing many times, so its size does not bound the work of reading it.
pub(super) struct Total {
    limit: usize,
    what: &'static str,
    sum: usize,
}

impl Total {
    pub fn new(limit: usize, what: &'static str) -> Self {
        Self { limit, what, sum: 0 }
    }

    pub fn add(&mut self, count: usize) -> Result<()> {
        self.sum = at_most(self.limit, self.sum.saturating_add(count), self.what)?;
        Ok(())
    }
}
