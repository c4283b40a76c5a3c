//! Embedding bags: rows of a table, pooled in groups.

use super::numbers::{Type, is_float, is_index};
use super::shapes::row_major;
use super::{Operator, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Guard, Reads, Writes, builtin, parameters};
use crate::plan::Layout;

const BAGS: Builtin = builtin!("bags.ptx", c"devbound_embedding_bags");

parameters! { "bags.cu":
    struct Bags {
        pooled: Writes, bag_of_index: Writes, bag_sizes: Writes, winners: Writes,
        table: Reads, indices: Reads, offsets: Reads, factors: Reads, element: Type, index: Type, mode: u64,
        bags: i64, width: i64, rows: i64, index_count: i64, offset_count: i64, padding_index: i64,
        table_steps: [i64; 2], guard: Guard,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pooling {
    Sum,
    Mean,
    Maximum,
}

/// Gives the pooled rows, each index's bag, each bag's size, and for a maximum the rows that it came from. An index or
/// an offset out of range fails the call.
pub struct EmbeddingBag<'t> {
    pub table: &'t Tensor,
    pub indices: &'t Tensor,
    /// Where each bag starts among the indices.
    pub offsets: &'t Tensor,
    /// Whether the offsets end with one that starts no bag. As on CUDA, the last bag goes to the end either way.
    pub includes_last_offset: bool,
    pub pooling: Pooling,
    /// One for each index, in a sum.
    pub factors: Option<&'t Tensor>,
    /// The row that is left out, if it is not negative.
    pub padding_index: i64,
}

impl Operator<4> for EmbeddingBag<'_> {
    fn outputs(&self) -> Result<[Layout; 4]> {
        let (table, indices, offsets) = (&self.table.layout, &self.indices.layout, &self.offsets.layout);
        let (bags, width) = match (&*table.shape, &*offsets.shape) {
            (&[_, width], &[count]) if is_float(table.dtype) && is_index(indices.dtype) && is_index(offsets.dtype) => {
                (count - i64::from(self.includes_last_offset), width)
            }
            _ => fail!(DEVBOUND_ERROR_MODEL, "the model pools rows of {table} by {indices} at offsets of {offsets}"),
        };
        if let Some(Tensor { layout: factors, .. }) = self.factors
            && (self.pooling != Pooling::Sum || !factors.describes(table.dtype, &indices.shape))
        {
            fail!(
                DEVBOUND_ERROR_MODEL,
                "the model's {factors} is not a factor for each of {indices} in a sum of {table}"
            );
        }
        Ok([
            row_major(table.dtype, &[bags, width])?,
            row_major(indices.dtype, &[indices.elements() as i64])?,
            row_major(indices.dtype, &offsets.shape)?,
            row_major(indices.dtype, &if self.pooling == Pooling::Maximum { vec![bags, width] } else { vec![0] })?,
        ])
    }

    fn compute(&self, queue: &mut Queue, [pooled, bag_of_index, bag_sizes, winners]: &[Tensor; 4]) -> Result<()> {
        let (bags, width, index) = (pooled.layout.shape[0], pooled.layout.shape[1], self.indices.layout.dtype);
        if bags == 0 {
            return queue.zero(bag_of_index).and_then(|()| queue.zero(bag_sizes));
        }
        if index == DType::Int32 && self.indices.layout.elements() > i32::MAX as usize {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model pools by {}, more than int32 can count", self.indices.layout);
        }
        let (table, indices) = (queue.on_device(self.table)?, queue.contiguous(self.indices)?);
        let offsets = queue.arranged(self.offsets, Layout::row_major(index, &self.offsets.layout.shape))?;
        let factors = self.factors.map(|factors| queue.contiguous(factors)).transpose()?;
        let job = Bags {
            pooled: pooled.writes(),
            bag_of_index: bag_of_index.writes(),
            bag_sizes: bag_sizes.writes(),
            winners: winners.writes(),
            table: table.reads(),
            indices: indices.reads(),
            offsets: offsets.reads(),
            factors: factors.as_ref().map(Tensor::reads).unwrap_or_default(),
            element: table.layout.dtype.into(),
            index: index.into(),
            mode: self.pooling as u64,
            bags,
            width,
            rows: table.layout.shape[0],
            index_count: indices.layout.elements() as i64,
            offset_count: offsets.layout.shape[0],
            padding_index: self.padding_index,
            table_steps: [table.step(0), table.step(1)],
            guard: Guard::default(),
        };
        let checks = [
            format!("offsets out of order: they must rise from 0 to at most {}", job.index_count),
            format!("index out of bounds: 0 <= index < {}", job.rows),
        ];
        queue.launch_checking(BAGS, (bags * width.max(1)) as usize, &job, &checks)
    }
}
