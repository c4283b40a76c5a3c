//! Indices that occur in proportion to some values: repeated, or drawn.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::{Type, is_index};
use crate::ops::{Place, Queue, Tensor, views};
use crate::plan::Layout;

const SUM: Builtin = builtin!("shares.ptx", c"devbound_sum_shares");
const FIND: Builtin = Builtin { name: c"devbound_find_owners", ..SUM };
/// Of a block, which sums one row.
const THREADS: usize = 256;

parameters! { "shares.cu":
    struct Ends { lengths: Reads, ends: Writes, element: Type, rows: u64, columns: u64 }
    struct Owners { ends: Reads, fractions: Reads, owners: Writes, size: u64, rows: u64, columns: u64, points: u64 }
}

/// Each element of a row has a share of a line, as long as its value.
pub struct Shares {
    /// Where each ends.
    ends: Tensor,
    rows: u64,
    columns: u64,
}

impl Shares {
    /// The rows are along the last dimension, and are not empty.
    pub fn of(queue: &mut Queue, lengths: &Tensor) -> Result<Self> {
        let lengths = queue.contiguous(lengths)?;
        let ends = queue.scratch(DType::Float64, &lengths.layout.shape)?;
        let columns = lengths.layout.shape[lengths.layout.shape.len() - 1] as u64;
        let rows = lengths.layout.elements() as u64 / columns;
        let job =
            Ends { lengths: lengths.reads(), ends: ends.writes(), element: lengths.layout.dtype.into(), rows, columns };
        queue.launch_over(SUM, rows as usize * THREADS, &job).map(|()| Self { ends, rows, columns })
    }

    /// The length of each row's line.
    pub fn totals(&self) -> Result<Tensor> {
        views::narrow(&self.ends, -1, -1, 1)
    }

    /// Fills row-major `owners` with whose share each point lies in. The points are `fractions` of the line, or else the
    /// whole numbers.
    pub fn find(&self, queue: &mut Queue, owners: &Tensor, fractions: Option<&Tensor>) -> Result<()> {
        let job = Owners {
            ends: self.ends.reads(),
            fractions: fractions.map(Tensor::reads).unwrap_or_default(),
            owners: owners.writes(),
            size: owners.layout.dtype.size() as u64,
            rows: self.rows,
            columns: self.columns,
            points: owners.layout.elements() as u64 / self.rows,
        };
        queue.launch_over(FIND, owners.layout.elements(), &job)
    }
}

/// Each index as often as `repeats` says. Unless their `total` is known, it is read from the GPU.
pub fn repeat_indices(queue: &mut Queue, repeats: &Tensor, total: Option<i64>) -> Result<Tensor> {
    let layout = &repeats.layout;
    if layout.shape.len() != 1 || !is_index(layout.dtype) || layout.is_empty() && total.is_some_and(|total| total != 0)
    {
        fail!(DEVBOUND_ERROR_MODEL, "the model takes {layout} for numbers of repeats");
    }
    if layout.is_empty() {
        return queue.scratch(layout.dtype, &[0]);
    }
    queue.require_between(repeats, 0.0..=f64::MAX, "no number of repeats is negative")?;
    let shares = Shares::of(queue, repeats)?;
    let total = match total {
        Some(total) => {
            let check = format!("the repeats add up to output_size, which is {total}");
            queue.require_between(&shares.totals()?, total as f64..=total as f64, &check).map(|()| total)?
        }
        None => {
            let total = queue.duplicate(&shares.totals()?, Layout::row_major(DType::Int64, &[1]), Place::Device)?;
            queue.read_counts(&total, "a size depends on numbers of repeats")?[0]
        }
    };
    let indices = queue.scratch(layout.dtype, &[total])?;
    shares.find(queue, &indices, None).map(|()| indices)
}
