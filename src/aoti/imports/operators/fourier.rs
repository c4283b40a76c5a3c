//! Fourier transforms.

use super::arguments::{List, Out, give};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::fourier::{Fourier, HannWindow, Kind};
use crate::ops::{Queue, Tensor};

/// ATen's codes are for no division, for one by the root of the size, and for one by the size.
pub fn power_of(normalization: i64) -> Result<f64> {
    if !(0..=2).contains(&normalization) {
        fail!(DEVBOUND_ERROR_MODEL, "the model asks for a transform with normalization {normalization}");
    }
    Ok(normalization as f64 / 2.0)
}

operators!(
    fn aoti_torch_cuda__fft_r2c(
        queue: &mut Queue,
        source: &Tensor,
        (dims, count): List,
        normalization: i64,
        keeps_half: bool,
        out: Out,
    ) {
        let (kind, normalization) = (Kind::OfReals { keeps_half }, power_of(normalization)?);
        give([out], queue.run(&Fourier { source, dims, kind, normalization })?)
    }

    fn aoti_torch_cuda__fft_c2c(
        queue: &mut Queue,
        source: &Tensor,
        (dims, count): List,
        normalization: i64,
        is_forward: bool,
        out: Out,
    ) {
        let (kind, normalization) = (Kind::OfComplex { is_forward }, power_of(normalization)?);
        give([out], queue.run(&Fourier { source, dims, kind, normalization })?)
    }

    fn aoti_torch_cuda_hann_window(
        queue: &mut Queue,
        length: i64,
        dtype: Option<DType>,
        _layout: Option<i32>,
        _device: Option<i32>,
        _device_index: i32,
        _is_pinned: Option<i32>,
        out: Out,
    ) {
        give([out], queue.run(&HannWindow { length, dtype: dtype.unwrap_or(DType::Float32) })?)
    }
);
