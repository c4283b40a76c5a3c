//! Pooling in two and three dimensions.

use super::Volume;
use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Writes, builtin, parameters};
use crate::ops::numbers::is_float;
use crate::ops::shapes::{in_format_of, row_major};
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::{Dims, Layout};

const POOL: Builtin = builtin!("pooling.ptx", c"devbound_pool");
/// From this size on, a warp shares a window.
const WIDE_WINDOW: usize = 64;
/// Of a window, a stride or a padding, so that sums of them cannot overflow.
const LARGEST: i64 = i32::MAX as i64;

parameters! { "pooling.cu":
    struct Pool {
        from: Volume, to: Writes, places: Writes, sizes: [i64; 5], strides: [i64; 5],
        window: [i64; 3], stride: [i64; 3], padding: [i64; 3], divisor: i64, counts_padding: u32, lanes: u32, items: u64,
    }
}

#[derive(Clone, Copy)]
pub enum Windows<'t> {
    /// As many as these sizes say, which cover the source between them.
    Adaptive(&'t [i64]),
    /// A list of one holds for every dimension, and no stride means the size.
    Sliding { size: &'t [i64], stride: &'t [i64], padding: &'t [i64], rounds_up: bool },
}

impl Windows<'_> {
    /// The size, the stride and the padding in one of the pooled dimensions. All are 0 if it adapts.
    fn along(self, dim: usize) -> [i64; 3] {
        let Self::Sliding { size, stride, padding, .. } = self else { return [0; 3] };
        let stride = if stride.is_empty() { size } else { stride };
        [size, stride, padding].map(|list| list.get(dim.min(list.len().saturating_sub(1))).copied().unwrap_or(0))
    }

    /// `None` if there can be no such windows.
    fn count(self, dim: usize, length: i64) -> Option<i64> {
        let rounds_up = match self {
            Self::Adaptive(counts) => return counts.get(dim).copied().filter(|&count| count >= 0 && length > 0),
            Self::Sliding { rounds_up, .. } => rounds_up,
        };
        let [size, stride, padding] = self.along(dim);
        if !(1..=LARGEST).contains(&size) || !(1..=LARGEST).contains(&stride) || !(0..=size / 2).contains(&padding) {
            return None;
        }
        let count = (length + 2 * padding - size + if rounds_up { stride - 1 } else { 0 }).div_euclid(stride) + 1;
        // No window starts in the padding at the end.
        Some(count - i64::from(rounds_up && (count - 1) * stride >= length + padding)).filter(|&count| count > 0)
    }

    /// `rank` is how many dimensions are pooled.
    fn layout(self, source: &Layout, rank: usize, dtype: DType) -> Result<Layout> {
        let outer =
            source.shape.len().checked_sub(rank).filter(|outer| (1..=2).contains(outer) && is_float(source.dtype));
        let shape = outer.and_then(|outer| {
            let counts = source.shape[outer..].iter().enumerate().map(|(dim, &length)| self.count(dim, length));
            source.shape[..outer].iter().copied().map(Some).chain(counts).collect::<Option<Dims>>()
        });
        let Some(shape) = shape else {
            fail!(DEVBOUND_ERROR_MODEL, "the model cannot pool {rank} dimensions of {source} with those windows");
        };
        // PyTorch follows the source's format only for images.
        if rank == 2 { in_format_of(source, dtype, &shape) } else { row_major(dtype, &shape) }
    }

    fn job(self, queue: &mut Queue, source: &Tensor, rank: usize, output: &Tensor) -> Result<Pool> {
        let as_volume = |tensor: &Tensor| {
            let batched = if tensor.layout.shape.len() == rank + 1 { tensor.unsqueeze(0)? } else { tensor.clone() };
            if rank == 2 { batched.unsqueeze(2) } else { Ok(batched) }
        };
        let (from, to) = (as_volume(&queue.on_device(source)?)?, as_volume(output)?.layout);
        let each =
            |part: usize| std::array::from_fn(|dim| (dim + rank).checked_sub(3).map_or(0, |dim| self.along(dim)[part]));
        let window: [i64; 3] = each(0);
        let window_size = match self {
            Self::Adaptive(_) => from.layout.elements() / to.elements(),
            Self::Sliding { .. } => window.iter().fold(1, |all: usize, &size| all.saturating_mul(size.max(1) as usize)),
        };
        // Where channels are the innermost, a warp's threads read neighbours as it is.
        let shares_windows = window_size >= WIDE_WINDOW && (from.layout.strides[1] != 1 || to.shape[1] < 32);
        Ok(Pool {
            from: Volume::of(&from),
            to: output.writes(),
            sizes: std::array::from_fn(|dim| to.shape[dim]),
            strides: std::array::from_fn(|dim| to.strides[dim].max(1)),
            window,
            stride: each(1),
            padding: each(2),
            lanes: if shares_windows { 32 } else { 1 },
            items: to.elements() as u64,
            ..Pool::default()
        })
    }
}

impl Pool {
    fn launch(self, queue: &mut Queue) -> Result<()> {
        queue.launch_over(POOL, self.items as usize * self.lanes as usize, &self)
    }
}

/// The mean of each window of the last `rank` dimensions.
pub struct AveragePool<'t> {
    pub source: &'t Tensor,
    pub rank: usize,
    pub windows: Windows<'t>,
    pub counts_padding: bool,
    /// In the place of the window's size.
    pub divisor: Option<i64>,
}

impl Operator for AveragePool<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        if self.divisor == Some(0) {
            fail!(DEVBOUND_ERROR_MODEL, "the model pools {} with a divisor of 0", self.source.layout);
        }
        Ok([self.windows.layout(&self.source.layout, self.rank, self.source.layout.dtype)?])
    }

    fn compute(&self, queue: &mut Queue, [means]: &[Tensor; 1]) -> Result<()> {
        let job = self.windows.job(queue, self.source, self.rank, means)?;
        Pool { divisor: self.divisor.unwrap_or(0), counts_padding: self.counts_padding.into(), ..job }.launch(queue)
    }
}

/// The maximum of each adaptive window, and its place in its channel.
pub struct MaxPool<'t> {
    pub source: &'t Tensor,
    pub rank: usize,
    pub counts: &'t [i64],
}

impl Operator<2> for MaxPool<'_> {
    fn outputs(&self) -> Result<[Layout; 2]> {
        let layout = |dtype| Windows::Adaptive(self.counts).layout(&self.source.layout, self.rank, dtype);
        Ok([layout(self.source.layout.dtype)?, layout(DType::Int64)?])
    }

    fn compute(&self, queue: &mut Queue, [maxima, places]: &[Tensor; 2]) -> Result<()> {
        let job = Windows::Adaptive(self.counts).job(queue, self.source, self.rank, maxima)?;
        Pool { places: places.writes(), ..job }.launch(queue)
    }
}
