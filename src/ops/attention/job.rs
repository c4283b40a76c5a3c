//! The parameters of our attention kernels, and the one that works anywhere.

use super::Attention;
use crate::error::Result;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::logging::warn_once;
use crate::ops::numbers::Type;
use crate::ops::{Queue, Tensor};

const ROWS: Builtin = builtin!("rows.ptx", c"devbound_attend_rows");
pub const JOIN_SPLITS: Builtin = Builtin { name: c"devbound_join_splits", ..ROWS };

parameters! { "job.cuh":
    pub struct Operand { start: Reads, steps: [i64; 4] }
    pub struct Job {
        query: Operand, key: Operand, value: Operand, bias: Operand, out: Writes, out_steps: [i64; 4],
        log_sums: Writes, partials: Writes, element: Type, bias_element: Type,
        batch: i32, heads: i32, queries: i32, keys: i32, key_width: i32, value_width: i32, log_sum_length: i32,
        heads_per_key: i32, heads_per_value: i32, earliest: i32, latest: i32,
        scale: f32, lowest: f32, empty_log_sum: f32, group: i32, row_warps: i32, splits: i32, keys_per_split: i32,
        piece_bytes: u64,
    }
}

/// The stride of a dimension of size 1 means nothing, and may be anything.
fn steps(tensor: &Tensor) -> [i64; 4] {
    std::array::from_fn(|dim| if tensor.layout.shape[dim] == 1 { 0 } else { tensor.step(dim) })
}

impl Job {
    /// `bias` has the shape of the scores.
    pub fn new(attention: &Attention, bias: Option<&Tensor>, out: &Tensor, log_sums: Option<&Tensor>) -> Self {
        let Attention { query, key, value, .. } = attention;
        let operand = |tensor: &Tensor| Operand { start: tensor.reads(), steps: steps(tensor) };
        let size = |tensor: &Tensor, dim: usize| tensor.layout.shape[dim] as i32;
        let (queries, keys, reach) = (size(query, 2), size(key, 2), attention.reach());
        Self {
            query: operand(query),
            key: operand(key),
            value: operand(value),
            bias: bias.map(operand).unwrap_or_default(),
            out: out.writes(),
            out_steps: steps(out),
            log_sums: log_sums.map(Tensor::writes).unwrap_or_default(),
            element: query.layout.dtype.into(),
            bias_element: bias.unwrap_or(query).layout.dtype.into(),
            batch: size(query, 0),
            heads: size(query, 1),
            queries,
            keys,
            key_width: size(key, 3),
            value_width: size(value, 3),
            log_sum_length: log_sums.map_or(0, |log_sums| size(log_sums, 2)),
            heads_per_key: size(query, 1) / size(key, 1),
            heads_per_value: size(query, 1) / size(value, 1),
            earliest: *reach.start() as i32,
            latest: *reach.end() as i32,
            scale: attention.scale() as f32,
            lowest: attention.flavor.lowest_score(),
            empty_log_sum: attention.flavor.empty_log_sum(),
            ..Self::default()
        }
    }

    /// Whether every row is contiguous and made of aligned pieces of 16 bytes.
    pub fn is_in_words(&self) -> bool {
        let size = i64::from(self.element.size);
        let suits = |start: usize, steps: [i64; 4], width: i32| {
            let outer = steps[0] | steps[1] | steps[2] | start as i64 | (i64::from(width) * size);
            width > 0 && steps[3] == size && outer % 16 == 0
        };
        let bias_suits = self.bias_element.kind == self.element.kind
            && self.bias_element.size == self.element.size
            && (self.bias.steps[3] == size || self.keys == 1);
        suits(self.query.start.0, self.query.steps, self.key_width)
            && suits(self.key.start.0, self.key.steps, self.key_width)
            && suits(self.value.start.0, self.value.steps, self.value_width)
            && suits(self.out.0, self.out_steps, self.value_width)
            && (self.bias.start.0 == 0 || bias_suits)
    }

    /// Whether a slow kernel would take long enough to be worth a warning.
    pub fn is_large(&self) -> bool {
        let sizes = [self.batch, self.heads, self.queries, self.keys, self.key_width];
        sizes.map(f64::from).iter().product::<f64>() > 1e7
    }

    pub fn attend_by_rows(&self, queue: &mut Queue) -> Result<()> {
        if self.is_large() {
            warn_once!(
                "attention takes a slow kernel; the fast ones need sm_75, and heads that are contiguous and aligned to 16 bytes"
            );
        }
        const COLUMNS: usize = 128;
        let rows: usize = [self.batch, self.heads, self.queries].iter().map(|&size| size as usize).product();
        queue.launch_over(ROWS, 32 * rows * (self.value_width as usize).div_ceil(COLUMNS).max(1), self)
    }
}
