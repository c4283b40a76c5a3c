//! Discrete Fourier transforms.

mod cufft;
mod direct;
mod real;

use std::cmp::Reverse;

pub use self::direct::HannWindow;
pub use self::real::RealSignals;
use super::arithmetic::{Arithmetic, complex_of, real_of};
use super::numbers::Term;
use super::shapes::{dense_like, dimension, row_major};
use super::{Operator, Place, Queue, Tensor};
use crate::error::{Error, Result, error, fail};
use crate::format::DType;
use crate::logging::log_line;
use crate::nvidia;
use crate::plan::{Dims, Layout};
use crate::status::DEVBOUND_ERROR_CAPTURE;

/// The most dimensions that cuFFT transforms at once.
const MOST_AT_ONCE: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// If it keeps half, the last of the dimensions loses the frequencies that mirror the others.
    OfReals {
        keeps_half: bool,
    },
    OfComplex {
        is_forward: bool,
    },
}

pub struct Fourier<'t> {
    pub source: &'t Tensor,
    pub dims: &'t [i64],
    pub kind: Kind,
    /// The result is divided by the number of elements in a signal to this power.
    pub normalization: f64,
}

/// The dimensions as they lie after a transform of `dims`: the others in the order of their strides, and then those.
fn order_after(layout: &Layout, dims: &[usize]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..layout.shape.len()).filter(|dim| !dims.contains(dim)).collect();
    order.sort_by_key(|&dim| Reverse(layout.strides[dim]));
    [&order, dims].concat()
}

fn outer_first(layout: &Layout, dims: &[usize]) -> Vec<usize> {
    let mut dims = dims.to_vec();
    dims.sort_by_key(|&dim| Reverse(layout.strides[dim]));
    dims
}

fn unknown_strides(dims: &[i64], given: &Layout) -> Error {
    error!(
        DEVBOUND_ERROR_UNSUPPORTED,
        "the model transforms dimensions {dims:?} of {given} with strides {:?}, where PyTorch's compiler and its runtime \
         disagree on the result's strides; transform one dimension at a time",
        given.strides
    )
}

impl Fourier<'_> {
    fn dims(&self) -> Result<Vec<usize>> {
        let layout = &self.source.layout;
        let dims = self.dims.iter().map(|&dim| dimension(layout, dim)).collect::<Result<Vec<_>>>()?;
        let is_real = matches!(layout.dtype, DType::Float32 | DType::Float64);
        let has_type = match self.kind {
            Kind::OfReals { .. } => complex_of(layout.dtype).map(|_| is_real && !dims.is_empty())?,
            Kind::OfComplex { .. } => real_of(layout.dtype) != layout.dtype,
        };
        if !has_type || dims.iter().enumerate().any(|(at, dim)| layout.shape[*dim] == 0 || dims[..at].contains(dim)) {
            fail!(DEVBOUND_ERROR_MODEL, "the model cannot transform dimensions {:?} of {layout}", self.dims);
        }
        Ok(dims)
    }

    /// The groups of dimensions that ATen transforms one after another, and the layout that it is left with.
    fn stages(&self, dims: &[usize], shape: &[i64], dtype: DType) -> Vec<(Vec<usize>, Layout)> {
        let (mut left, mut stages) = (dims.to_vec(), Vec::<(_, Layout)>::new());
        while !left.is_empty() {
            let before = stages.last().map_or(&self.source.layout, |(_, layout)| layout);
            let count =
                match self.kind {
                    Kind::OfReals { .. } if stages.is_empty() => {
                        if dims.len() > MOST_AT_ONCE || dims.starts_with(&[0, 1]) { 1 } else { dims.len() }
                    }
                    _ => {
                        left = outer_first(before, &left);
                        left.len().min(MOST_AT_ONCE)
                    }
                };
            let group = left.split_off(left.len() - count);
            let layout = Layout::dense(dtype, shape, order_after(before, &group).into_iter());
            stages.push((group, layout));
        }
        stages
    }

    fn transform(&self, queue: &mut Queue, output: &Tensor, dims: &[usize], uses_library: bool) -> Result<()> {
        let (Layout { dtype, shape, .. }, mut current) = (&output.layout, queue.on_device(self.source)?);
        let is_forward = self.kind != Kind::OfComplex { is_forward: false };
        // cuFFT wants no lengths of 1, and gives only half of a real signal's transform.
        let is_trivial = |dim: &usize| self.source.layout.shape[*dim] == 1;
        let keeps_half = self.kind == Kind::OfReals { keeps_half: true } && !dims.last().is_some_and(is_trivial);
        if !keeps_half && current.layout.dtype != *dtype {
            current = queue.duplicate(&current, dense_like(&current.layout, *dtype), Place::Device)?;
        }
        let lengths: Dims = dims.iter().map(|&dim| self.source.layout.shape[dim]).collect();
        let dims: Vec<usize> = dims.iter().copied().filter(|dim| !is_trivial(dim)).collect();
        let groups = dims.rchunks(if uses_library { MOST_AT_ONCE } else { 1 });
        for (number, group) in groups.clone().enumerate() {
            let order = order_after(&current.layout, group);
            let layout = Layout::dense(*dtype, shape, order.iter().copied());
            let is_last = number + 1 == groups.len() && (!uses_library || output.layout.is_like(&layout));
            let next = if is_last { output.clone() } else { queue.empty(layout, Place::Device)? };
            if uses_library {
                let [to, from] = [&next, &current].map(|tensor| tensor.permute(order.iter().copied()));
                cufft::transform(queue, &to, &from, group.len(), is_forward)?;
            } else {
                direct::transform(queue, &next, &current, group[0], is_forward)?;
            }
            current = next;
        }
        if self.normalization != 0.0 {
            let factor = (lengths.iter().product::<i64>() as f64).powf(-self.normalization);
            return queue.run_into(&Arithmetic::Multiply(Term::Tensor(&current), Term::Real(factor)), output);
        }
        if current.pointer() == output.pointer() { Ok(()) } else { queue.copy(output, &current) }
    }
}

impl Operator for Fourier<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (given, dims) = (&self.source.layout, self.dims()?);
        let (dtype, mut shape) = (complex_of(given.dtype)?, given.shape.clone());
        if let (Kind::OfReals { keeps_half: true }, Some(&last)) = (self.kind, dims.last()) {
            shape[last] = shape[last] / 2 + 1;
        }
        let (plain, mut stages) = (row_major(dtype, &shape)?, self.stages(&dims, &shape, dtype));
        let Some((group, layout)) = stages.pop() else { return Ok([dense_like(given, dtype)]) };
        let halved = dims.last().map(|&last| shape[last]).is_some_and(|size| size / 2 + 1 != size);
        if self.kind == (Kind::OfReals { keeps_half: false }) && !stages.is_empty() && halved {
            return Ok([plain]);
        }
        // The meta function takes the last group for ascending, and a transform of complex numbers for one group.
        let mut assumed = if matches!(self.kind, Kind::OfComplex { .. }) { dims } else { group };
        assumed.sort_unstable();
        let before = stages.last().filter(|_| matches!(self.kind, Kind::OfReals { .. })).map_or(given, |(_, it)| it);
        if !layout.is_like(&Layout::dense(dtype, &shape, order_after(before, &assumed).into_iter())) {
            return Err(unknown_strides(self.dims, given));
        }
        Ok([layout])
    }

    fn compute(&self, queue: &mut Queue, [output]: &[Tensor; 1]) -> Result<()> {
        let dims = self.dims()?;
        let is_short = dims.iter().all(|&dim| self.source.layout.shape[dim] <= direct::LONGEST);
        if !is_short || queue.settings.wants_library(true) {
            let unavailable = match nvidia::cufft::open(queue.gpu).map(|()| self.transform(queue, output, &dims, true))
            {
                Err(error) => error,
                Ok(Err(error)) if error.status() == DEVBOUND_ERROR_CAPTURE => error,
                Ok(outcome) => return outcome,
            };
            if !is_short {
                return Err(unavailable);
            }
            log_line!(Warn, "a transform of {} has no fast kernel, since {unavailable}", self.source.layout);
        }
        self.transform(queue, output, &dims, false)
    }
}
