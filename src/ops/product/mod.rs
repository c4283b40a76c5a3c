//! Products of matrices of real numbers.

pub(super) mod cublas;
mod grouped;
mod lines;

pub use self::grouped::GroupedProduct;
use super::numbers::is_float;
use super::shapes::row_major;
use super::{Operator, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::Layout;

/// `alpha * left @ right + addend`, for matrices or batches of them.
pub struct Product<'t> {
    pub left: &'t Tensor,
    pub right: &'t Tensor,
    pub alpha: f64,
    /// With its factor.
    pub addend: Option<(&'t Tensor, f64)>,
    /// The result's. Factors of 16 bits can give `float32`.
    pub dtype: DType,
}

/// Refuses tensors that the libraries cannot combine.
pub(super) fn check_operands(dtype: DType, others: impl IntoIterator<Item = DType>) -> Result<()> {
    if !is_float(dtype) {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model multiplies or convolves {dtype}; only real floating types work");
    }
    match others.into_iter().find(|&other| other != dtype) {
        Some(other) => fail!(DEVBOUND_ERROR_MODEL, "the model multiplies or convolves {dtype} with {other}"),
        None => Ok(()),
    }
}

/// The shape of `left @ right`, for two matrices or two batches.
pub(super) fn product_layout(left: &Layout, right: &Layout, dtype: DType) -> Result<Layout> {
    match (&*left.shape, &*right.shape) {
        (&[rows, inner], &[same, columns]) if inner == same => row_major(dtype, &[rows, columns]),
        (&[batch, rows, inner], &[same_batch, same, columns]) if (batch, inner) == (same_batch, same) => {
            row_major(dtype, &[batch, rows, columns])
        }
        _ => fail!(DEVBOUND_ERROR_MODEL, "the model multiplies {left} by {right}"),
    }
}

impl Operator for Product<'_> {
    const MAY_BE_SKIPPED: bool = true;

    fn outputs(&self) -> Result<[Layout; 1]> {
        let (dtype, addend) = (self.left.layout.dtype, self.addend.map(|(tensor, _)| tensor.layout.dtype));
        let widens = addend.is_none() && dtype.size() == 2 && self.dtype == DType::Float32;
        check_operands(
            dtype,
            [Some(self.right.layout.dtype), (!widens).then_some(self.dtype), addend].into_iter().flatten(),
        )?;
        Ok([product_layout(&self.left.layout, &self.right.layout, self.dtype)?])
    }

    fn compute(&self, queue: &mut Queue, [out]: &[Tensor; 1]) -> Result<()> {
        let batched = |it: &Tensor| if it.layout.shape.len() == 2 { it.unsqueeze(0) } else { Ok(it.clone()) };
        let (out, mut factors) = (batched(out)?, [batched(self.left)?, batched(self.right)?]);
        if let (true, &[batch, rows, columns]) = (self.left.layout.is_empty(), &*out.layout.shape) {
            // cuBLAS refuses empty matrices, and a product of zeros is the same.
            for (factor, shape) in factors.iter_mut().zip([[batch, rows, 1], [batch, 1, columns]]) {
                *factor = queue.scratch(factor.layout.dtype, &shape)?;
                queue.zero(factor)?;
            }
        }
        // With a factor of 0, not even a NaN in the addend counts.
        cublas::multiply(queue, &out, factors, self.alpha, self.addend.filter(|&(_, beta)| beta != 0.0))
    }
}
