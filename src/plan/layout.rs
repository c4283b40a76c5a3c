//! How a tensor's elements lie in memory.

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

use crate::error::{Error, Result, error};
use crate::format::DType;

pub const MAX_RANK: usize = 16;

pub type Dims = SmallVec<[i64; 8]>;

/// Strides count elements. Every offset that they give fits an `isize` of bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub dtype: DType,
    pub shape: Dims,
    pub strides: Dims,
}

/// Checks a shape and its strides. Returns the bytes that the elements span, relative to the first, and whether they
/// are row-major. Errors are predicates, for the caller to put after the tensor's name.
pub fn measure(dtype: DType, shape: &[i64], strides: Option<&[i64]>) -> Result<(Range<isize>, bool)> {
    let element = dtype.size() as i64;
    let walk = || {
        let mut count = 1i64;
        let mut span = 0..element;
        let mut is_row_major = true;
        for (dim, &size) in shape.iter().enumerate().rev() {
            let stride = strides.map_or(count, |strides| strides[dim]);
            let last = size.checked_sub(1).filter(|&last| last >= -1)?.max(0);
            let reach = stride.checked_mul(last)?.checked_mul(element)?;
            span = span.start.checked_add(reach.min(0))?..span.end.checked_add(reach.max(0))?;
            is_row_major &= size == 1 || stride == count;
            count = count.checked_mul(size.max(1))?;
        }
        count.checked_mul(element).and(span.end.checked_sub(span.start))?;
        Some(if shape.contains(&0) { (0..0, true) } else { (span.start as isize..span.end as isize, is_row_major) })
    };
    walk().filter(|_| shape.len() <= MAX_RANK).ok_or_else(|| impossible(shape))
}

#[cold]
fn impossible(shape: &[i64]) -> Error {
    if shape.len() > MAX_RANK {
        error!(DEVBOUND_ERROR_UNSUPPORTED, "has {} dimensions, and the most is {MAX_RANK}", shape.len())
    } else if shape.iter().any(|&size| size < 0) {
        error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has a negative size in its shape {shape:?}")
    } else {
        error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has a shape {shape:?} or strides that no memory could hold")
    }
}

impl Layout {
    /// No strides mean row-major. Errors are predicates, for the caller to put after the tensor's name.
    pub fn new(dtype: DType, shape: &[i64], strides: Option<&[i64]>) -> Result<Self> {
        measure(dtype, shape, strides).map(|_| Self::unchecked(dtype, shape, strides))
    }

    pub fn unchecked(dtype: DType, shape: &[i64], strides: Option<&[i64]>) -> Self {
        match strides {
            Some(strides) => Self { dtype, shape: Dims::from_slice(shape), strides: Dims::from_slice(strides) },
            None => Self::row_major(dtype, shape),
        }
    }

    pub fn describes(&self, dtype: DType, shape: &[i64]) -> bool {
        self.dtype == dtype && *self.shape == *shape
    }

    pub fn row_major(dtype: DType, shape: &[i64]) -> Self {
        Self::dense(dtype, shape, 0..shape.len())
    }

    /// `order` lists the dimensions from the outermost in.
    pub fn dense(dtype: DType, shape: &[i64], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = Dims::from_slice(shape);
        let mut stride = 1i64;
        for dim in order.rev() {
            strides[dim] = stride;
            stride = stride.saturating_mul(shape[dim].max(1));
        }
        Self { dtype, shape: Dims::from_slice(shape), strides }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product::<i64>() as usize
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The bytes that the elements span, relative to the first element.
    pub fn span(&self) -> Range<isize> {
        if self.is_empty() {
            return 0..0;
        }
        let element = self.dtype.size() as isize;
        self.shape.iter().zip(&self.strides).fold(0..element, |span, (&size, &stride)| {
            let reach = ((size - 1) * stride) as isize * element;
            span.start + reach.min(0)..span.end + reach.max(0)
        })
    }

    pub fn span_bytes(&self) -> usize {
        self.span().len()
    }

    /// Whether a layout of the same shape puts every element in the same place.
    pub fn is_like(&self, other: &Self) -> bool {
        (0..self.shape.len()).all(|dim| self.shape[dim] == 1 || self.strides[dim] == other.strides[dim])
            || self.is_empty()
    }

    pub fn is_row_major(&self) -> bool {
        let follow = |inner: i64, (&size, &stride): (&i64, &i64)| (size == 1 || stride == inner).then(|| inner * size);
        self.shape.iter().zip(&self.strides).rev().try_fold(1, follow).is_some() || self.is_empty()
    }

    /// Whether two elements may share an address, as in a broadcast. Exotic interleavings count as sharing.
    pub fn may_repeat(&self) -> bool {
        let dims = self.shape.iter().zip(&self.strides).filter(|&(&size, _)| size > 1);
        let mut dims: SmallVec<[_; MAX_RANK]> = dims.map(|(&size, &stride)| (stride.abs(), size)).collect();
        dims.sort_unstable();
        let reach =
            dims.iter().try_fold(0, |reach, &(stride, size)| (stride > reach).then(|| reach + stride * (size - 1)));
        reach.is_none() && !self.is_empty()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {:?}", self.dtype, self.shape)
    }
}
