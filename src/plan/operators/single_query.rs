//! Attention for one query, such as a new token's, as our kernels do it.

use crate::format::DType;

#[derive(Clone, Hash)]
pub enum AttentionPart {
    KeyRanges(KeyRanges),
    Attend(SingleQuery),
}

/// Finds the keys that count for each row of a batch, and clears the counters of the splits.
#[derive(Clone, PartialEq, Hash)]
pub struct KeyRanges {
    pub dtype: DType,
    pub rows: i32,
    pub heads: i32,
    /// The bias's, in bytes, for a row and for a head.
    pub steps: [i64; 2],
    /// The first key that may count, and the end of those.
    pub band: [i32; 2],
    pub counters: i32,
}

/// Steps are in bytes: for a row of the batch, for a head, and for a key.
#[derive(Clone, Hash)]
pub struct SingleQuery {
    pub dtype: DType,
    pub batch: i32,
    pub heads: i32,
    /// How many neighbouring heads share a key and a value.
    pub group: i32,
    pub keys: i32,
    pub width: i32,
    pub band: [i32; 2],
    pub query_steps: [i64; 2],
    pub key_steps: [i64; 3],
    pub value_steps: [i64; 3],
    pub bias_steps: [i64; 2],
    pub out_steps: [i64; 2],
    /// Whether each row has a range of keys of its own.
    pub has_own_ranges: bool,
    /// As many as there is room for.
    pub most_splits: i32,
    pub log_sum_length: i32,
    /// The bits of the scale, of the lowest score that counts, and of the log-sum of a query that sees no key.
    pub numbers: [u32; 3],
}
