//! Random indices: with given chances, or all in some order.

use super::{Distribution, Random};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::arithmetic::Arithmetic;
use crate::ops::indexing::Shares;
use crate::ops::numbers::{Term, is_float};
use crate::ops::shapes::row_major;
use crate::ops::sort::Sort;
use crate::ops::{Operator, Queue, Tensor, views};
use crate::plan::Layout;

/// Draws `count` indices from each row, with chances in proportion to its values.
pub struct Multinomial<'t> {
    pub chances: &'t Tensor,
    pub count: i64,
    /// Whether an index can be drawn again.
    pub replaces: bool,
}

impl Operator for Multinomial<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (chances, count) = (&self.chances.layout, self.count);
        match chances.shape.split_last() {
            Some((&choices @ 1.., rows @ ([] | [_])))
                if is_float(chances.dtype) && count > 0 && (self.replaces || count <= choices) =>
            {
                Ok([row_major(DType::Int64, &[rows, &[count]].concat())?])
            }
            _ => fail!(DEVBOUND_ERROR_MODEL, "the model cannot draw {count} samples with chances of {chances}"),
        }
    }

    fn compute(&self, queue: &mut Queue, [indices]: &[Tensor; 1]) -> Result<()> {
        const SOME_CHANCE: &str = "the probabilities of a row add up to more than 0";
        let positive = f64::MIN_POSITIVE..=f64::INFINITY;
        queue.require_between(self.chances, 0.0..=f64::MAX, "each probability is finite, and not negative")?;
        if self.replaces {
            let shares = Shares::of(queue, self.chances)?;
            queue.require_between(&shares.totals()?, positive, SOME_CHANCE)?;
            let [fractions] = queue.run(&Random {
                distribution: Distribution::UNIT,
                dtype: DType::Float64,
                shape: &indices.layout.shape,
            })?;
            return shares.find(queue, indices, Some(&fractions));
        }
        // A race: each index waits for an exponential time, at a rate that is its chance.
        let shape = &self.chances.layout.shape;
        let [times] = queue.run(&Random {
            distribution: Distribution::Exponential { rate: 1.0 },
            dtype: DType::Float64,
            shape,
        })?;
        let speeds = queue
            .scratch(if self.chances.layout.dtype.size() == 8 { DType::Float64 } else { DType::Float32 }, shape)?;
        Arithmetic::Divide(Term::Tensor(self.chances), Term::Tensor(&times))
            .compute(queue, std::array::from_ref(&speeds))?;
        let fastest = queue.scratch(speeds.layout.dtype, &indices.layout.shape)?;
        let race = Sort { source: &speeds, dim: -1, descends: true, count: Some(self.count) };
        race.compute(queue, &[fastest.clone(), indices.clone()])?;
        queue.require_between(&views::narrow(&fastest, -1, 0, 1)?, positive, SOME_CHANCE)
    }
}

/// The numbers below `length`, in random order.
pub struct Permutation {
    pub length: i64,
    pub dtype: DType,
}

impl Operator for Permutation {
    fn outputs(&self) -> Result<[Layout; 1]> {
        Ok([row_major(self.dtype, &[self.length])?])
    }

    fn compute(&self, queue: &mut Queue, [numbers]: &[Tensor; 1]) -> Result<()> {
        let distribution = Distribution::Integers { low: 0, high: i64::MAX };
        let [keys] = queue.run(&Random { distribution, dtype: DType::Int64, shape: &[self.length] })?;
        let [_, order] = queue.run(&Sort { source: &keys, dim: 0, descends: false, count: None })?;
        queue.copy(numbers, &order)
    }
}
