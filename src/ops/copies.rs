//! New tensors that hold others' elements. Inductor leaves these to the runtime where the elements are complex.

use super::arithmetic::{Arithmetic, promote};
use super::numbers::{Category, Term, category};
use super::shapes::{dense_like, dimension, in_format_of, is_channels_last, row_major};
use super::{Place, Queue, Tensor, views};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::Layout;
use crate::plan::operators::order_of;

/// `format` is PyTorch's name for a memory format.
pub fn converted(queue: &mut Queue, source: &Tensor, dtype: DType, format: Option<&str>) -> Result<Tensor> {
    let shape = &source.layout.shape;
    let layout = match (format, shape.len()) {
        (None | Some("preserve_format"), _) => dense_like(&source.layout, dtype),
        (Some("contiguous_format"), _) => row_major(dtype, shape)?,
        (Some("channels_last"), rank @ 4) | (Some("channels_last_3d"), rank @ 5) => {
            Layout::dense(dtype, shape, order_of(rank, true))
        }
        (Some(format), _) => fail!(DEVBOUND_ERROR_MODEL, "the model asks for {} in {format}", source.layout),
    };
    queue.duplicate(source, layout, Place::Device)
}

/// Room for a changed copy, which keeps even the gaps between the elements.
fn with_strides_of(queue: &mut Queue, Tensor { layout, .. }: &Tensor) -> Result<Tensor> {
    let repeats = std::iter::zip(&layout.shape, &layout.strides).any(|(&size, &stride)| size > 1 && stride == 0);
    queue.empty(if repeats { dense_like(layout, layout.dtype) } else { layout.clone() }, Place::Device)
}

/// A tensor like `like`, with the values of `source`.
pub fn overwritten(queue: &mut Queue, like: &Tensor, source: &Tensor) -> Result<Tensor> {
    let result = with_strides_of(queue, like)?;
    queue.copy(&result, source).map(|()| result)
}

/// `whole`, with `values` in the view that `part` takes of it.
pub fn with_part(
    queue: &mut Queue,
    whole: &Tensor,
    values: &Tensor,
    part: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let result = overwritten(queue, whole, whole)?;
    queue.copy(&part(&result)?, values).map(|()| result)
}

/// In PyTorch it is a view with a flag, so it has the source's strides.
pub fn conjugate(queue: &mut Queue, source: &Tensor) -> Result<Tensor> {
    if category(source.layout.dtype) != Category::Complex {
        return Ok(source.clone());
    }
    let result = queue.empty(source.layout.clone(), Place::Device)?;
    queue.run_into(&Arithmetic::Conjugate(source), &result).map(|()| result)
}

pub fn flipped(queue: &mut Queue, source: &Tensor, dims: &[i64]) -> Result<Tensor> {
    let mut backwards = source.clone();
    for &dim in dims {
        let (dim, mut layout) = (dimension(&source.layout, dim)?, backwards.layout.clone());
        let last = (layout.shape[dim] - 1).max(0) * backwards.step(dim);
        layout.strides[dim] *= -1;
        backwards = backwards.view(last as isize, layout)?;
    }
    let result = queue.empty(dense_like(&source.layout, source.layout.dtype), Place::Device)?;
    queue.fill(&result, Term::Tensor(&backwards)).map(|()| result)
}

pub fn filled(queue: &mut Queue, dtype: DType, shape: &[i64], value: Term) -> Result<Tensor> {
    let result = queue.scratch(dtype, shape)?;
    queue.fill(&result, value).map(|()| result)
}

/// `pads` are what comes before and after each dimension, from the last one back. A negative one cuts.
pub fn padded(queue: &mut Queue, source: &Tensor, pads: &[i64], value: Term) -> Result<Tensor> {
    let (Layout { dtype, shape, .. }, (pairs, rest)) = (&source.layout, pads.as_chunks::<2>());
    if pairs.len() > shape.len() || !rest.is_empty() {
        fail!(DEVBOUND_ERROR_MODEL, "the model pads {} by {pads:?}", source.layout);
    }
    let (mut kept, mut new_shape) = (source.clone(), shape.clone());
    let each = (0..shape.len()).rev().zip(pairs);
    for (dim, &[before, after]) in each.clone() {
        let length = shape[dim].saturating_add(before.min(0)).saturating_add(after.min(0));
        kept = views::narrow(&kept, dim as i64, before.min(0).saturating_neg(), length)?;
        new_shape[dim] = length.saturating_add(before.max(0)).saturating_add(after.max(0));
    }
    if pads.iter().all(|&pad| pad <= 0) {
        return converted(queue, &kept, *dtype, None);
    }
    let result = queue.empty(in_format_of(&source.layout, *dtype, &new_shape)?, Place::Device)?;
    queue.fill(&result, value)?;
    let mut inside = result.clone();
    for (dim, &[before, _]) in each {
        inside = views::narrow(&inside, dim as i64, before.max(0), kept.layout.shape[dim])?;
    }
    queue.copy(&inside, &kept).map(|()| result)
}

pub fn concatenated(queue: &mut Queue, all: &[&Tensor], dim: i64) -> Result<Tensor> {
    // An empty vector goes with any shape.
    let parts = Vec::from_iter(all.iter().filter(|part| part.layout.shape[..] != [0]));
    let Some(Tensor { layout: first, .. }) = parts.first().copied().or(all.first()) else {
        fail!(DEVBOUND_ERROR_MODEL, "the model concatenates no tensors");
    };
    let dtype = all.iter().try_fold(first.dtype, |dtype, part| promote(dtype, part.layout.dtype))?;
    let (dim, mut shape) = (if parts.is_empty() { 0 } else { dimension(first, dim)? }, first.shape.clone());
    shape[dim] = 0;
    for Tensor { layout, .. } in &parts {
        if layout.shape.len() != shape.len() || (0..shape.len()).any(|at| at != dim && layout.shape[at] != shape[at]) {
            fail!(DEVBOUND_ERROR_MODEL, "the model concatenates {first} and {layout} along dimension {dim}");
        }
        shape[dim] += layout.shape[dim];
    }
    let is_alike = all.iter().all(|part| is_channels_last(&part.layout));
    let layout = if is_alike { in_format_of(first, dtype, &shape) } else { row_major(dtype, &shape) };
    let (result, mut start) = (queue.empty(layout?, Place::Device)?, 0);
    for part in parts {
        queue.copy(&views::narrow(&result, dim as i64, start, part.layout.shape[dim])?, part)?;
        start += part.layout.shape[dim];
    }
    Ok(result)
}
