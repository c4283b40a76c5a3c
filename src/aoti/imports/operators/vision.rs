//! Pooling and sampling.

use super::arguments::{List, Out, give};
use crate::error::Result;
use crate::ops::vision::{AveragePool, GridSample, MaxPool, Windows};
use crate::ops::{Queue, Tensor};

fn adaptive_means(queue: &mut Queue, source: &Tensor, rank: usize, counts: List) -> Result<[Tensor; 1]> {
    queue.run(&AveragePool { source, rank, windows: Windows::Adaptive(counts), counts_padding: false, divisor: None })
}

operators!(
    fn aoti_torch_cuda__adaptive_avg_pool2d(queue: &mut Queue, source: &Tensor, (counts, rank): List, out: Out) {
        give([out], adaptive_means(queue, source, 2, counts)?)
    }

    fn aoti_torch_cuda__adaptive_avg_pool3d(queue: &mut Queue, source: &Tensor, (counts, rank): List, out: Out) {
        give([out], adaptive_means(queue, source, 3, counts)?)
    }

    fn aoti_torch_cuda_adaptive_max_pool2d(
        queue: &mut Queue,
        source: &Tensor,
        (counts, rank): List,
        maxima: Out,
        places: Out,
    ) {
        give([maxima, places], queue.run(&MaxPool { source, rank: 2, counts })?)
    }

    fn aoti_torch_cuda_adaptive_max_pool3d(
        queue: &mut Queue,
        source: &Tensor,
        (counts, rank): List,
        maxima: Out,
        places: Out,
    ) {
        give([maxima, places], queue.run(&MaxPool { source, rank: 3, counts })?)
    }

    fn aoti_torch_cuda_avg_pool2d(
        queue: &mut Queue,
        source: &Tensor,
        (size, size_length): List,
        (stride, stride_length): List,
        (padding, padding_length): List,
        rounds_up: bool,
        counts_padding: bool,
        divisor: Option<i64>,
        out: Out,
    ) {
        let windows = Windows::Sliding { size, stride, padding, rounds_up };
        give([out], queue.run(&AveragePool { source, rank: 2, windows, counts_padding, divisor })?)
    }

    fn aoti_torch_cuda_avg_pool3d(
        queue: &mut Queue,
        source: &Tensor,
        (size, size_length): List,
        (stride, stride_length): List,
        (padding, padding_length): List,
        rounds_up: bool,
        counts_padding: bool,
        divisor: Option<i64>,
        out: Out,
    ) {
        let windows = Windows::Sliding { size, stride, padding, rounds_up };
        give([out], queue.run(&AveragePool { source, rank: 3, windows, counts_padding, divisor })?)
    }

    fn aoti_torch_cuda_grid_sampler_3d(
        queue: &mut Queue,
        source: &Tensor,
        grid: &Tensor,
        interpolation: i64,
        outside: i64,
        aligns_corners: bool,
        out: Out,
    ) {
        give([out], queue.run(&GridSample { source, grid, interpolation, outside, aligns_corners })?)
    }
);
