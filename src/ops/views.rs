//! The operators that only look at a tensor's memory in another way.

use super::arithmetic::{complex_of, real_of};
use super::shapes::{dimension, row_major};
use super::{Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::{Dims, Layout};

pub fn permute(source: &Tensor, dims: &[i64]) -> Result<Tensor> {
    let order = dims.iter().map(|&dim| dimension(&source.layout, dim)).collect::<Result<Vec<_>>>()?;
    let rank = source.layout.shape.len();
    if order.len() != rank || !(0..rank).all(|dim| order.contains(&dim)) {
        fail!(DEVBOUND_ERROR_MODEL, "the model permutes {} by {dims:?}", source.layout);
    }
    Ok(source.permute(order))
}

/// A dimension whose size is not 1 stays.
pub fn squeeze(source: &Tensor, dim: i64) -> Result<Tensor> {
    let (dim, shape) = (dimension(&source.at_least_1d()?.layout, dim)?, &source.layout.shape);
    Ok(source.permute((0..shape.len()).filter(|&other| other != dim || shape[dim] != 1)))
}

/// As Python's `start:end:step`.
pub fn slice(source: &Tensor, dim: i64, start: Option<i64>, end: Option<i64>, step: i64) -> Result<Tensor> {
    let (dim, mut layout) = (dimension(&source.layout, dim)?, source.layout.clone());
    if step < 1 {
        fail!(DEVBOUND_ERROR_MODEL, "the model slices {layout} with a step of {step}");
    }
    let size = layout.shape[dim];
    let place = |index: i64| (if index < 0 { index + size } else { index }).clamp(0, size);
    let (start, end) = (start.map_or(0, place), end.map_or(size, place));
    layout.shape[dim] = ((end - start).max(0) as u64).div_ceil(step as u64) as i64;
    layout.strides[dim] *= step.min(size.max(1));
    source.view((start * source.step(dim)) as isize, layout)
}

pub fn narrow(source: &Tensor, dim: i64, start: i64, length: i64) -> Result<Tensor> {
    let size = source.layout.shape[dimension(&source.layout, dim)?];
    let first = if start < 0 { start + size } else { start };
    if !(0..=size).contains(&first) || !(0..=size - first).contains(&length) {
        fail!(DEVBOUND_ERROR_MODEL, "the model takes {length} from {start} along dimension {dim} of {}", source.layout);
    }
    slice(source, dim, Some(first), Some(first + length), 1)
}

pub fn select(source: &Tensor, dim: i64, index: i64) -> Result<Tensor> {
    squeeze(&narrow(source, dim, index, 1)?, dim)
}

/// A negative `dim` counts from the end of the result.
pub fn unsqueeze(source: &Tensor, dim: i64) -> Result<Tensor> {
    source.unsqueeze(dimension(&source.unsqueeze(0)?.layout, dim)?)
}

/// A size of -1 stays as it is.
pub fn expand(source: &Tensor, wanted: &[i64]) -> Result<Tensor> {
    let mut shape = Dims::from_slice(wanted);
    for (size, own) in shape.iter_mut().rev().zip(source.layout.shape.iter().rev()).filter(|(size, _)| **size == -1) {
        *size = *own;
    }
    source.expand(&row_major(source.layout.dtype, &shape)?.shape)
}

/// The strides that give `layout`, which is not empty, another shape of as many elements, if any do.
pub(super) fn strides_for(layout: &Layout, shape: &[i64]) -> Option<Dims> {
    let mut old = layout.shape.iter().zip(&layout.strides).rev().filter(|&(&size, _)| size != 1);
    // What is left of a run of old dimensions that continue each other, and the stride at which it goes on.
    let (mut left, mut stride, mut strides) = (1, 1, Dims::from_slice(shape));
    for (dim, &size) in shape.iter().enumerate().rev() {
        while left % size != 0 {
            let (&old_size, &old_stride) = old.next()?;
            if left == 1 {
                stride = old_stride;
            } else if old_stride != stride * left {
                return None;
            }
            left *= old_size;
        }
        strides[dim] = stride;
        (left, stride) = (left / size, stride * size);
    }
    Some(strides)
}

/// A view if the strides allow one, and otherwise a copy. One size may be -1, for whatever is left.
pub fn reshape(queue: &mut Queue, source: &Tensor, wanted: &[i64]) -> Result<Tensor> {
    let (layout, mut shape) = (&source.layout, Dims::from_slice(wanted));
    if let Some(open) = shape.iter().position(|&size| size == -1) {
        shape[open] = 1;
        shape[open] = layout.elements().checked_div(row_major(layout.dtype, &shape)?.elements()).unwrap_or(0) as i64;
    }
    let plain = row_major(layout.dtype, &shape)?;
    if plain.elements() != layout.elements() {
        fail!(DEVBOUND_ERROR_MODEL, "the model reshapes {layout} to {wanted:?}");
    }
    if layout.is_empty() {
        return source.view(0, plain);
    }
    match strides_for(layout, &shape) {
        Some(strides) => source.view(0, Layout { strides, ..plain }),
        None => queue.row_major_copy(source, source.storage.place)?.view(0, plain),
    }
}

/// The same bytes as another type. If that has another size, the last dimension makes up for it.
pub fn as_type(source: &Tensor, dtype: DType) -> Result<Tensor> {
    let (old, new) = (source.layout.dtype.size() as i64, dtype.size() as i64);
    let mut layout = Layout { dtype, ..source.layout.clone() };
    if old != new
        && let (Some(size), Some((stride, outer))) = (layout.shape.last_mut(), layout.strides.split_last_mut())
    {
        let is_whole = |(&stride, &size): (&i64, &i64)| size == 1 || stride * old % new == 0;
        let fits = (*stride == 1 || *size == 1)
            && *size * old % new == 0
            && source.offset as i64 % new == 0
            && outer.iter().zip(&source.layout.shape).all(is_whole);
        if fits || source.layout.is_empty() {
            (*size, *stride) = (*size * old / new, 1);
            outer.iter_mut().for_each(|stride| *stride = *stride * old / new);
            return source.view(0, layout);
        }
    }
    if old != new {
        let strides = &source.layout.strides;
        fail!(DEVBOUND_ERROR_MODEL, "the model views {} with strides {strides:?} as {dtype}", source.layout);
    }
    source.view(0, layout)
}

pub fn as_real(source: &Tensor) -> Result<Tensor> {
    let real = real_of(source.layout.dtype);
    if real == source.layout.dtype {
        fail!(DEVBOUND_ERROR_MODEL, "the model takes {} for complex numbers", source.layout);
    }
    as_type(&source.unsqueeze(source.layout.shape.len())?, real)
}

pub fn as_complex(source: &Tensor) -> Result<Tensor> {
    let (complex, layout) = (complex_of(source.layout.dtype)?, &source.layout);
    if layout.shape.last() != Some(&2) || real_of(complex) != layout.dtype {
        fail!(DEVBOUND_ERROR_MODEL, "the model takes {layout} for pairs of a real and an imaginary part");
    }
    squeeze(&as_type(source, complex)?, -1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn offsets(shape: &[i64], strides: &[i64]) -> Vec<i64> {
        let grow = |all: Vec<i64>, (&size, &stride): (&i64, &i64)| {
            all.iter().flat_map(|offset| (0..size).map(move |index| offset + index * stride)).collect()
        };
        shape.iter().zip(strides).fold(vec![0], grow)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, ..Default::default() })]

        #[test]
        fn a_reshape_is_a_view_exactly_if_some_strides_keep_the_elements_in_order(
            factors in [1..4i64, 1..4i64, 1..4i64, 1..4i64],
            strides in [0..19i64, 0..7i64, 0..3i64],
        ) {
            let [a, b, c, d] = factors;
            let (old, new) = ([a, b * c, d], [c, a * d, b]);
            let wanted = offsets(&old, &strides);
            // The only candidates: each stride is the offset of the first step along its dimension.
            let forced = [a * d * b, b, 1].map(|first_step| wanted.get(first_step as usize).copied().unwrap_or(0));
            let found = strides_for(&Layout::new(DType::Uint8, &old, Some(&strides)).unwrap(), &new);
            let possible = Some(wanted.clone()).filter(|wanted| *wanted == offsets(&new, &forced));
            prop_assert_eq!(found.map(|strides| offsets(&new, &strides)), possible);
        }
    }
}
