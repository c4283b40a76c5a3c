//! Reading between the elements of a volume or an image.

use super::Volume;
use crate::error::{Result, fail};
use crate::kernel::{Builtin, Guard, Reads, Writes, builtin, parameters};
use crate::ops::numbers::is_float;
use crate::ops::shapes::row_major;
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::Layout;

const SAMPLE: Builtin = builtin!("sampling.ptx", c"devbound_sample_grid");
const ALIGN: Builtin = Builtin { name: c"devbound_align_boxes", ..SAMPLE };

parameters! { "sampling.cu":
    struct Sample { from: Volume, grid: Volume, to: Writes, takes_nearest: u32, outside: u32, aligns_corners: u64 }
    struct Align {
        from: Volume, boxes: Reads, to: Writes, bins: [i64; 2], samples: i64, scale: f64, is_centered: u64, items: u64,
        guard: Guard,
    }
}

/// The values of a volume at the points of a grid, whose coordinates go from -1 to 1.
pub struct GridSample<'t> {
    pub source: &'t Tensor,
    pub grid: &'t Tensor,
    /// ATen's codes for linear interpolation, and for the nearest element.
    pub interpolation: i64,
    /// Its codes for zeros outside, for the border's values, and for a reflection.
    pub outside: i64,
    pub aligns_corners: bool,
}

impl Operator for GridSample<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (source, grid) = (&self.source.layout, &self.grid.layout);
        let has_modes = (0..=1).contains(&self.interpolation) && (0..=2).contains(&self.outside);
        match (&*source.shape, &*grid.shape) {
            (&[batch, channels, (1..), (1..), (1..)], &[same, depth, rows, columns, 3])
                if batch == same && has_modes && is_float(source.dtype) && source.dtype == grid.dtype =>
            {
                Ok([row_major(source.dtype, &[batch, channels, depth, rows, columns])?])
            }
            _ => fail!(DEVBOUND_ERROR_MODEL, "the model cannot sample {source} at a grid of {grid} in that mode"),
        }
    }

    fn compute(&self, queue: &mut Queue, [samples]: &[Tensor; 1]) -> Result<()> {
        let (source, grid) = (queue.on_device(self.source)?, queue.on_device(self.grid)?);
        let job = Sample {
            from: Volume::of(&source),
            grid: Volume::of(&grid),
            to: samples.writes(),
            takes_nearest: self.interpolation as u32,
            outside: self.outside as u32,
            aligns_corners: self.aligns_corners.into(),
        };
        queue.launch_over(SAMPLE, grid.layout.elements() / 3, &job)
    }
}

/// Cuts each box into bins, and gives the mean of an image over each, as torchvision's `roi_align` does.
pub struct RoiAlign<'t> {
    pub images: &'t Tensor,
    /// Each row has an image's number and two corners.
    pub boxes: &'t Tensor,
    /// Of the corners.
    pub scale: f64,
    pub bins: [i64; 2],
    /// On each side of a bin. If it is not positive, it follows from the bin's size.
    pub samples: i64,
    /// Whether a pixel's value lies at its middle.
    pub is_centered: bool,
}

impl Operator for RoiAlign<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (images, boxes) = (&self.images.layout, &self.boxes.layout);
        match (&*images.shape, &*boxes.shape) {
            (&[batch, channels, (1..), (1..)], &[count, 5])
                if (batch > 0 || count == 0) && is_float(images.dtype) && images.dtype == boxes.dtype =>
            {
                Ok([row_major(images.dtype, &[count, channels, self.bins[0], self.bins[1]])?])
            }
            _ => fail!(DEVBOUND_ERROR_MODEL, "the model cannot pool images of {images} over boxes of {boxes}"),
        }
    }

    fn compute(&self, queue: &mut Queue, [means]: &[Tensor; 1]) -> Result<()> {
        let (images, boxes) = (queue.on_device(self.images)?.unsqueeze(2)?, queue.contiguous(self.boxes)?);
        let job = Align {
            from: Volume::of(&images),
            boxes: boxes.reads(),
            to: means.writes(),
            bins: self.bins,
            samples: self.samples,
            scale: self.scale,
            is_centered: self.is_centered.into(),
            items: means.layout.elements() as u64,
            guard: Guard::default(),
        };
        let check = format!("index out of bounds: 0 <= a box's image < {}", images.layout.shape[0]);
        queue.launch_checking(ALIGN, means.layout.elements(), &job, &[check])
    }
}
