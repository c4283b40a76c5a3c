//! The strides of a transform's result. PyTorch's runtime and its compiler each have a rule, and the file does not say whether
//! its kernels follow the compiler's of version 2.11. So a transform is taken only where both give the same.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::{Dims, Layout};

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Runtime,
    Compiler,
}

impl Rule {
    /// The result of transforming that group of the dimensions of `before` in one go.
    pub fn after(self, before: &Layout, group: &[usize], dtype: DType, shape: &[i64]) -> Layout {
        // The compiler takes the dimensions for ascending, but leaves their sizes in the order of the group.
        let taken = if self == Self::Compiler { group.iter().copied().sorted().collect() } else { group.to_vec() };
        let mut sizes = Dims::from_slice(shape);
        for (&dim, &given) in taken.iter().zip(group) {
            sizes[dim] = shape[given];
        }
        Layout { shape: shape.into(), ..Layout::dense(dtype, &sizes, order_after(before, &taken).into_iter()) }
    }
}

/// `result_by` gives the result of transforming those dimensions of `given`.
pub fn agreed(given: &Layout, dims: &[i64], result_by: impl Fn(Rule) -> Layout) -> Result<Layout> {
    let result = result_by(Rule::Runtime);
    if !result.is_like(&result_by(Rule::Compiler)) {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the model transforms dimensions {dims:?} of {given} with strides {:?}, where PyTorch's compiler and its \
             runtime disagree on the result's strides; transform one dimension at a time",
            given.strides
        );
    }
    Ok(result)
}

/// The dimensions as they lie after a transform of `dims`: the others in the order of their strides, and then those.
pub fn order_after(layout: &Layout, dims: &[usize]) -> Vec<usize> {
    let others = (0..layout.shape.len()).filter(|dim| !dims.contains(dim)).collect_vec();
    [&outer_first(layout, &others), dims].concat()
}

pub fn outer_first(layout: &Layout, dims: &[usize]) -> Vec<usize> {
    let mut dims = dims.to_vec();
    dims.sort_by_key(|&dim| Reverse(layout.strides[dim]));
    dims
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_compiler_keeps_the_sizes_of_unordered_dimensions_in_their_order() {
        let given = Layout::row_major(DType::Complex64, &[3, 20, 2, 8]);
        let by = |rule: Rule, group: &[usize]| rule.after(&given, group, given.dtype, &given.shape);
        assert_eq!(by(Rule::Compiler, &[1, 0, 2]).strides[..], [6, 2, 1, 120]);
        assert_eq!(by(Rule::Compiler, &[0, 1, 2]).strides[..], [40, 2, 1, 120]);
        assert_eq!(by(Rule::Runtime, &[1, 0, 2]).strides[..], [2, 6, 1, 120]);
    }
}
