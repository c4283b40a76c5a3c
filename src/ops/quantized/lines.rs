//! An operand of our kernels for products of 8 bits.

use super::{BLOCK, Scaled};
use crate::kernel::{Reads, parameters};
use crate::ops::Tensor;
use crate::ops::numbers::Type;
use crate::plan::operators::Scaling;

parameters! { "lines.cuh":
    pub struct Lines { start: Reads, element: Type, steps: [i64; 2] }
}

impl Lines {
    /// A dimension that is absent or of size 1 is repeated.
    pub fn of(tensor: &Tensor) -> Self {
        let step =
            |dim: usize| if tensor.layout.shape.get(dim).is_some_and(|&size| size > 1) { tensor.step(dim) } else { 0 };
        Self { start: tensor.reads(), element: tensor.layout.dtype.into(), steps: [step(0), step(1)] }
    }
}

impl Scaled {
    pub fn scales(&self) -> Lines {
        self.scale.as_ref().map(|(scale, _)| Lines::of(scale)).unwrap_or_default()
    }

    /// A scale is shared by 2 to this power of lines.
    pub fn line_shift(&self) -> u32 {
        if let Some((_, Scaling::Block)) = self.scale { BLOCK.ilog2() } else { 0 }
    }

    /// Whether its scales change along the inner dimension.
    pub fn has_segments(&self) -> bool {
        matches!(self.scale, Some((_, Scaling::Segment | Scaling::Block)))
    }
}
