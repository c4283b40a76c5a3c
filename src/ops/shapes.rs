//! PyTorch's rules for shapes and strides that several operators share.

use crate::error::{Error, Result, error};
use crate::format::DType;
use crate::plan::operators::{looks_channels_last, order_of};
use crate::plan::{Dims, Layout};

pub fn about_tensor(error: Error) -> Error {
    error!(DEVBOUND_ERROR_MODEL, "a tensor that the model asks for {error}")
}

/// Unlike [`Layout::row_major`], it refuses a shape that no memory could hold.
pub fn row_major(dtype: DType, shape: &[i64]) -> Result<Layout> {
    Layout::new(dtype, shape, None).map_err(about_tensor)
}

/// Whether ATen takes it for images or volumes whose channels are innermost.
pub fn is_channels_last(layout: &Layout) -> bool {
    matches!(layout.shape.len(), 4 | 5) && looks_channels_last(layout)
}

/// Channels-last if `like` is, which has as many dimensions, and otherwise row-major.
pub fn in_format_of(like: &Layout, dtype: DType, shape: &[i64]) -> Result<Layout> {
    let plain = row_major(dtype, shape)?;
    Ok(if is_channels_last(like) { Layout::dense(dtype, shape, order_of(shape.len(), true)) } else { plain })
}

/// A negative `dim` counts from the end.
pub fn dimension(layout: &Layout, dim: i64) -> Result<usize> {
    let rank = layout.shape.len() as i64;
    let found = (-rank..rank).contains(&dim).then(|| dim.rem_euclid(rank) as usize);
    found.ok_or_else(|| error!(DEVBOUND_ERROR_MODEL, "the model asks for dimension {dim} of {layout}"))
}

/// `layout` repeated to `shape`, by PyTorch's rules.
pub fn broadcast(layout: &Layout, shape: &[i64]) -> Result<Layout> {
    let mismatch = || error!(DEVBOUND_ERROR_MODEL, "the model cannot broadcast {layout} to {shape:?}");
    let added = shape.len().checked_sub(layout.shape.len()).ok_or_else(mismatch)?;
    let stride = |dim: usize| match dim.checked_sub(added) {
        Some(own) if layout.shape[own] == shape[dim] => Ok(layout.strides[own]),
        Some(own) if layout.shape[own] != 1 => Err(mismatch()),
        _ => Ok(0),
    };
    let strides = (0..shape.len()).map(stride).collect::<Result<Dims>>()?;
    Ok(Layout { dtype: layout.dtype, shape: shape.into(), strides })
}

/// The shape that all of `layouts` broadcast to, if they do.
pub fn common_shape<'l>(layouts: impl Iterator<Item = &'l Layout> + Clone) -> Dims {
    let mut common = Dims::from_elem(1, layouts.clone().map(|layout| layout.shape.len()).max().unwrap_or(0));
    for layout in layouts {
        let sizes = common.iter_mut().rev().zip(layout.shape.iter().rev());
        sizes.filter(|(size, _)| **size == 1).for_each(|(size, own)| *size = *own);
    }
    common
}

/// The layout of an ATen result that follows its operand: dense, with the dimensions in the order of the strides.
pub fn dense_like(layout: &Layout, dtype: DType) -> Layout {
    dense_like_all(&[layout], dtype)
}

/// As [`dense_like`] for operands of one shape, of which the first that can tell decides. A stride of 0 says nothing
/// about order, so this is ATen's own insertion sort and not a general one.
pub fn dense_like_all(layouts: &[&Layout], dtype: DType) -> Layout {
    let shape = &layouts[0].shape;
    let lies_outside = |a: usize, b: usize| {
        layouts.iter().find_map(|Layout { strides, .. }| match (strides[a], strides[b]) {
            (0, _) | (_, 0) => None,
            (first, second) if first == second => (shape[a] > shape[b]).then_some(true),
            (first, second) => Some(first > second),
        })
    };
    let mut inner_first: Vec<usize> = (0..shape.len()).rev().collect();
    for mut moving in 1..inner_first.len() {
        for earlier in (0..moving).rev() {
            match lies_outside(inner_first[earlier], inner_first[moving]) {
                Some(true) => inner_first.swap(earlier, std::mem::replace(&mut moving, earlier)),
                Some(false) => break,
                None => {}
            }
        }
    }
    Layout::dense(dtype, shape, inner_first.into_iter().rev())
}
