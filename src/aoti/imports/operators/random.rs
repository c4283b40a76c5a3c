//! Random numbers.

use super::arguments::{List, NoGenerator, Out, give};
use crate::error::Result;
use crate::format::DType;
use crate::ops::random::{Distribution, Permutation, Random};
use crate::ops::{Place, Queue, Tensor, dense_like};
use crate::plan::Layout;

fn draw(queue: &mut Queue, distribution: Distribution, shape: List, dtype: Option<DType>, out: Out) -> Result<()> {
    let default = if matches!(distribution, Distribution::Integers { .. }) { DType::Int64 } else { DType::Float32 };
    give([out], queue.run(&Random { distribution, dtype: dtype.unwrap_or(default), shape })?)
}

fn draw_into(queue: &mut Queue, distribution: Distribution, layout: Layout, out: Out) -> Result<()> {
    let result = queue.empty(layout.clone(), Place::Device)?;
    queue.run_into(&Random { distribution, dtype: layout.dtype, shape: &layout.shape }, &result)?;
    out.give(result)
}

operators!(
    fn aoti_torch_cuda_uniform(
        queue: &mut Queue,
        like: &Tensor,
        low: f64,
        high: f64,
        _generator: NoGenerator,
        out: Out,
    ) {
        // The compiler assumes even the gaps between its elements.
        draw_into(queue, Distribution::Uniform { low, high }, like.layout.clone(), out)
    }

    fn aoti_torch_cuda_exponential(queue: &mut Queue, like: &Tensor, rate: f64, _generator: NoGenerator, out: Out) {
        draw_into(queue, Distribution::Exponential { rate }, dense_like(&like.layout, like.layout.dtype), out)
    }

    fn aoti_torch_cuda_randperm(
        queue: &mut Queue,
        length: i64,
        dtype: Option<DType>,
        _layout: Option<i32>,
        _device: Option<i32>,
        _device_index: i32,
        _is_pinned: Option<i32>,
        out: Out,
    ) {
        give([out], queue.run(&Permutation { length, dtype: dtype.unwrap_or(DType::Int64) })?)
    }

    fn aoti_torch_cuda_rand(
        queue: &mut Queue,
        (shape, rank): List,
        dtype: Option<DType>,
        _layout: Option<i32>,
        _device: Option<i32>,
        _device_index: i32,
        _is_pinned: Option<i32>,
        out: Out,
    ) {
        draw(queue, Distribution::UNIT, shape, dtype, out)
    }

    fn aoti_torch_cuda_randn(
        queue: &mut Queue,
        (shape, rank): List,
        dtype: Option<DType>,
        _layout: Option<i32>,
        _device: Option<i32>,
        _device_index: i32,
        _is_pinned: Option<i32>,
        out: Out,
    ) {
        draw(queue, Distribution::Normal, shape, dtype, out)
    }

    fn aoti_torch_cuda_randint(
        queue: &mut Queue,
        high: i64,
        (shape, rank): List,
        dtype: Option<DType>,
        _layout: Option<i32>,
        _device: Option<i32>,
        _device_index: i32,
        _is_pinned: Option<i32>,
        out: Out,
    ) {
        draw(queue, Distribution::Integers { low: 0, high }, shape, dtype, out)
    }

    fn aoti_torch_cuda_randint_low(
        queue: &mut Queue,
        low: i64,
        high: i64,
        (shape, rank): List,
        dtype: Option<DType>,
        _layout: Option<i32>,
        _device: Option<i32>,
        _device_index: i32,
        _is_pinned: Option<i32>,
        out: Out,
    ) {
        draw(queue, Distribution::Integers { low, high }, shape, dtype, out)
    }

    /// This is how generated kernels get their seeds. The shape is that of `out`.
    fn aoti_torch_cuda_randint_low_out(queue: &mut Queue, out: &Tensor, low: i64, high: i64, (_shape, rank): List) {
        let (distribution, dtype, shape) = (Distribution::Integers { low, high }, out.layout.dtype, &out.layout.shape);
        queue.run_into(&Random { distribution, dtype, shape }, out)
    }
);
