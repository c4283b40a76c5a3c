//! Products of 4 and 8 bits.

use super::arguments::{Out, give};
use crate::format::DType;
use crate::ops::quantized::{Int4Product, Int8WeightProduct, IntegerProduct, ScaledProduct};
use crate::ops::{Queue, Tensor};

operators!(
    fn aoti_torch_cuda__weight_int4pack_mm(
        queue: &mut Queue,
        left: &Tensor,
        weights: &Tensor,
        group: i64,
        scales_and_zeros: &Tensor,
        out: Out,
    ) {
        give([out], queue.run(&Int4Product { left, weights, group, scales_and_zeros })?)
    }

    fn aoti_torch_cuda__weight_int8pack_mm(
        queue: &mut Queue,
        left: &Tensor,
        weights: &Tensor,
        scales: &Tensor,
        out: Out,
    ) {
        give([out], queue.run(&Int8WeightProduct { left, weights, scales })?)
    }

    fn aoti_torch_cuda__int_mm_out(queue: &mut Queue, out: &Tensor, left: &Tensor, right: &Tensor) {
        queue.run_into(&IntegerProduct { left, right }, out)
    }

    /// PyTorch's CUDA kernels take no notice of a scale for the result.
    fn aoti_torch_cuda__scaled_mm(
        queue: &mut Queue,
        left: &Tensor,
        right: &Tensor,
        left_scale: &Tensor,
        right_scale: &Tensor,
        bias: Option<&Tensor>,
        _result_scale: Option<&Tensor>,
        dtype: Option<DType>,
        sums_coarsely: bool,
        out: Out,
    ) {
        let (scales, dtype) = ([left_scale, right_scale], dtype.unwrap_or(left.layout.dtype));
        give([out], queue.run(&ScaledProduct { left, right, scales, bias, dtype, sums_coarsely })?)
    }

    fn aoti_torch_cuda__scaled_mm_out(
        queue: &mut Queue,
        out: &Tensor,
        left: &Tensor,
        right: &Tensor,
        left_scale: &Tensor,
        right_scale: &Tensor,
        bias: Option<&Tensor>,
        _result_scale: Option<&Tensor>,
        dtype: Option<DType>,
        sums_coarsely: bool,
    ) {
        let (scales, dtype) = ([left_scale, right_scale], dtype.unwrap_or(out.layout.dtype));
        queue.run_into(&ScaledProduct { left, right, scales, bias, dtype, sums_coarsely }, out)
    }
);
