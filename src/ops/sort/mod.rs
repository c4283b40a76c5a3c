//! Sorting, which is always stable, and the largest or smallest few.

mod passes;

use std::cmp::Reverse;

use super::elements::refuse_unordered;
use super::shapes::{dense_like, dimension};
use super::{Operator, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::Layout;

/// Gives the sorted values and their positions, or only the first `count` of each.
pub struct Sort<'t> {
    pub source: &'t Tensor,
    pub dim: i64,
    pub descends: bool,
    pub count: Option<i64>,
}

impl Operator<2> for Sort<'_> {
    fn outputs(&self) -> Result<[Layout; 2]> {
        let (given, mut first) = (&self.source.layout, self.source.at_least_1d()?.layout);
        let dim = dimension(&first, self.dim)?;
        refuse_unordered(given.dtype)?;
        if let Some(count) = self.count {
            if !(0..=first.shape[dim]).contains(&count) {
                fail!(DEVBOUND_ERROR_MODEL, "the model asks for the top {count} along dimension {dim} of {given}");
            }
            first.shape[dim] = count;
        }
        Ok([given.dtype, DType::Int64].map(|dtype| match self.count {
            Some(_) if !given.shape.is_empty() => Layout::row_major(dtype, &first.shape),
            _ => dense_like(given, dtype),
        }))
    }

    fn compute(&self, queue: &mut Queue, [values, positions]: &[Tensor; 2]) -> Result<()> {
        let source = queue.on_device(self.source)?.at_least_1d()?;
        let (dim, outputs) = (dimension(&source.layout, self.dim)?, [values.at_least_1d()?, positions.at_least_1d()?]);
        // The outputs are dense, so they are row-major with their dimensions in this order.
        let mut order: Vec<usize> = (0..source.layout.shape.len()).collect();
        order.sort_by_key(|&dim| Reverse(outputs[0].layout.strides[dim]));
        let dim = order.iter().position(|&other| other == dim).expect("the order has every dimension");
        let outputs = outputs.map(|output| output.permute(order.iter().copied()));
        let source = queue.contiguous(&source.permute(order))?;
        passes::sort(queue, &source, dim, self.descends, &outputs)
    }
}
