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
