//! The element of some rank along a dimension, such as the median.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::{Term, Type, is_float};
use crate::ops::shapes::{dimension, row_major};
use crate::ops::sort::Sort;
use crate::ops::{Operator, Queue, Tensor, views};
use crate::plan::Layout;

const PICK: Builtin = builtin!("ranks.ptx", c"devbound_pick_rank");

parameters! { "ranks.cu":
    struct Pick { sorted: Reads, order: Reads, values: Writes, positions: Writes, element: Type, rank: u64, rows: u64, length: u64 }
}

#[derive(Clone, Copy)]
pub enum Rank {
    /// The smallest is the first.
    Nth(i64),
    /// The lower of the middle two, or NaN if there is one.
    Median,
    MedianOfNumbers,
}

/// Gives the values, and where they are along the dimension.
pub struct Ranked<'t> {
    pub source: &'t Tensor,
    pub rank: Rank,
    pub dim: i64,
    pub keeps_dim: bool,
}

impl Operator<2> for Ranked<'_> {
    fn outputs(&self) -> Result<[Layout; 2]> {
        let (given, source) = (&self.source.layout, self.source.at_least_1d()?.layout);
        let (dim, mut shape) = (dimension(&source, self.dim)?, source.shape.clone());
        let least = if let Rank::Nth(rank) = self.rank { rank } else { 1 };
        if !(1..=shape[dim]).contains(&least) {
            fail!(
                DEVBOUND_ERROR_MODEL,
                "the model asks for the element of rank {least} along dimension {dim} of {given}"
            );
        }
        shape[dim] = 1;
        if !self.keeps_dim || given.shape.is_empty() {
            shape.remove(dim);
        }
        Ok([row_major(given.dtype, &shape)?, row_major(DType::Int64, &shape)?])
    }

    fn compute(&self, queue: &mut Queue, [values, positions]: &[Tensor; 2]) -> Result<()> {
        let source = self.source.at_least_1d()?;
        let dim = dimension(&source.layout, self.dim)?;
        let others = (0..source.layout.shape.len()).filter(|&other| other != dim);
        let rows = queue.contiguous(&source.permute(others.chain([dim])))?;
        let (rank, count) = match self.rank {
            Rank::Nth(rank) => (0, rank),
            Rank::Median => (1, source.layout.shape[dim]),
            Rank::MedianOfNumbers => (2, source.layout.shape[dim]),
        };
        let [sorted, order] = queue.run(&Sort { source: &rows, dim: -1, descends: false, count: Some(count) })?;
        let job = Pick {
            sorted: sorted.reads(),
            order: order.reads(),
            values: values.writes(),
            positions: positions.writes(),
            element: source.layout.dtype.into(),
            rank,
            rows: values.layout.elements() as u64,
            length: count as u64,
        };
        queue.launch_over(PICK, values.layout.elements(), &job)
    }
}

/// The value of that rank among all elements. With none it is NaN.
pub fn rank_of_all(queue: &mut Queue, source: &Tensor, rank: Rank) -> Result<Tensor> {
    if source.layout.is_empty() && is_float(source.layout.dtype) {
        let result = queue.scratch(source.layout.dtype, &[])?;
        return queue.fill(&result, Term::Real(f64::NAN)).map(|()| result);
    }
    let source = &views::reshape(queue, source, &[-1])?;
    queue.run(&Ranked { source, rank, dim: 0, keeps_dim: false }).map(|[value, _]| value)
}
