//! Ranks, histograms and distances.

use super::arguments::{Out, give};
use crate::ops::statistics::{Distances, Histogram, Rank, Ranked, rank_of_all};
use crate::ops::{Queue, Tensor};

operators!(
    fn aoti_torch_cuda_kthvalue(
        queue: &mut Queue,
        source: &Tensor,
        rank: i64,
        dim: i64,
        keeps_dim: bool,
        values: Out,
        positions: Out,
    ) {
        give([values, positions], queue.run(&Ranked { source, rank: Rank::Nth(rank), dim, keeps_dim })?)
    }

    fn aoti_torch_cuda_median(queue: &mut Queue, source: &Tensor, out: Out) {
        out.give(rank_of_all(queue, source, Rank::Median)?)
    }

    fn aoti_torch_cuda_nanmedian(queue: &mut Queue, source: &Tensor, out: Out) {
        out.give(rank_of_all(queue, source, Rank::MedianOfNumbers)?)
    }

    fn aoti_torch_cuda_histc(queue: &mut Queue, source: &Tensor, bins: i64, least: f64, greatest: f64, out: Out) {
        give([out], queue.run(&Histogram { source, bins, range: [least, greatest] })?)
    }

    /// The mode only says whether a less exact way may be taken.
    fn aoti_torch_cuda__cdist_forward(
        queue: &mut Queue,
        first: &Tensor,
        second: &Tensor,
        power: f64,
        _mode: Option<i64>,
        out: Out,
    ) {
        give([out], queue.run(&Distances { sets: [first, second], power })?)
    }
);
