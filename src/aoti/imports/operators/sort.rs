//! Sorting.

use super::arguments::{Out, give};
use crate::ops::sort::Sort;
use crate::ops::{Queue, Tensor};

operators!(
    fn aoti_torch_cuda_sort(queue: &mut Queue, source: &Tensor, dim: i64, descends: bool, values: Out, positions: Out) {
        give([values, positions], queue.run(&Sort { source, dim, descends, count: None })?)
    }

    fn aoti_torch_cuda_sort_stable(
        queue: &mut Queue,
        source: &Tensor,
        _is_stable: Option<i32>,
        dim: i64,
        descends: bool,
        values: Out,
        positions: Out,
    ) {
        give([values, positions], queue.run(&Sort { source, dim, descends, count: None })?)
    }

    fn aoti_torch_cuda_topk(
        queue: &mut Queue,
        source: &Tensor,
        count: i64,
        dim: i64,
        descends: bool,
        _is_sorted: bool,
        values: Out,
        positions: Out,
    ) {
        give([values, positions], queue.run(&Sort { source, dim, descends, count: Some(count) })?)
    }
);
