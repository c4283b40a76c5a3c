//! Operators on images, volumes and boxes.

mod pooling;
mod sampling;
mod suppression;

pub use self::pooling::{AveragePool, MaxPool, Windows};
pub use self::sampling::{GridSample, RoiAlign};
pub use self::suppression::suppress_overlaps;
use super::Tensor;
use super::numbers::Type;
use crate::kernel::{Reads, parameters};

parameters! { "volume.cuh":
    struct Volume { start: Reads, element: Type, sizes: [i64; 5], steps: [i64; 5] }
}

impl Volume {
    /// The tensor has five dimensions.
    fn of(tensor: &Tensor) -> Self {
        let (sizes, steps) =
            (std::array::from_fn(|dim| tensor.layout.shape[dim]), std::array::from_fn(|dim| tensor.step(dim)));
        Self { start: tensor.reads(), element: tensor.layout.dtype.into(), sizes, steps }
    }
}
