//! Discrete Fourier transforms.

mod cufft;
mod direct;
mod real;
mod strides;

pub use self::direct::HannWindow;
pub use self::real::RealSignals;
use self::strides::{Rule, agreed, order_after, outer_first};
use super::arithmetic::{Arithmetic, complex_of, real_of};
use super::numbers::Term;
use super::shapes::{dense_like, dimension, row_major};
use super::{Operator, Place, Queue, Tensor};
use crate::error::{Result, fail};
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

/// Whether ATen transforms these dimensions of real signals in one go. Otherwise the last has a turn of its own.
fn is_one_group(dims: &[usize]) -> bool {
    dims.len() <= MOST_AT_ONCE && !dims.starts_with(&[0, 1])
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

    /// ATen transforms groups of dimensions one after another, each from the layout that the last one has left.
    fn result_by(&self, rule: Rule, dims: &[usize], dtype: DType, shape: &[i64]) -> Layout {
        let (mut left, mut layout) = (dims.to_vec(), self.source.layout.clone());
        match self.kind {
            Kind::OfComplex { .. } if rule == Rule::Compiler => return rule.after(&layout, dims, dtype, shape),
            Kind::OfComplex { .. } => {}
            Kind::OfReals { .. } => {
                let group = left.split_off(if is_one_group(dims) { 0 } else { dims.len() - 1 });
                layout = rule.after(&layout, &group, dtype, shape);
            }
        }
        while !left.is_empty() {
            left = outer_first(&layout, &left);
            let group = left.split_off(left.len().saturating_sub(MOST_AT_ONCE));
            layout = rule.after(&layout, &group, dtype, shape);
        }
        layout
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
        let plain = row_major(dtype, &shape)?;
        let Some(&last) = dims.last() else { return Ok([dense_like(given, dtype)]) };
        let has_mirror = shape[last] / 2 + 1 != shape[last];
        if self.kind == (Kind::OfReals { keeps_half: false }) && !is_one_group(&dims) && has_mirror {
            return Ok([plain]);
        }
        Ok([agreed(given, self.dims, |rule| self.result_by(rule, &dims, dtype, &shape))?])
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
