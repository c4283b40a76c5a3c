//! The inverse transform to real numbers. It is built on the complex one, since cuFFT's own overwrites its input.

use super::strides::{Rule, agreed, order_after, outer_first};
use super::{Fourier, Kind, is_one_group};
use crate::error::{Result, fail};
use crate::kernel::{Builtin, builtin, parameters};
use crate::ops::arithmetic::real_of;
use crate::ops::numbers::Walk;
use crate::ops::shapes::{dense_like, row_major};
use crate::ops::{Operator, Place, Queue, Tensor, views};
use crate::plan::Layout;

const UNFOLD: Builtin = builtin!("real.ptx", c"devbound_unfold_spectrum");

parameters! { "real.cu":
    struct Unfold { size: u64, length: i64, frequencies: i64, from_step: i64, factor: f64, walk: Walk }
}

/// The real signals whose spectra `source` holds, with only half the frequencies in the last of `dims`.
pub struct RealSignals<'t> {
    pub source: &'t Tensor,
    pub dims: &'t [i64],
    /// Of that last dimension.
    pub length: i64,
    /// As in [`Fourier`].
    pub normalization: f64,
}

fn inverse<'t>(source: &'t Tensor, dims: &'t [i64]) -> Fourier<'t> {
    Fourier { source, dims, kind: Kind::OfComplex { is_forward: false }, normalization: 0.0 }
}

impl Operator for RealSignals<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (given, dims) = (&self.source.layout, inverse(self.source, self.dims).dims()?);
        let fits = |(last, _): &(&usize, _)| self.length > 0 && given.shape[**last] == self.length / 2 + 1;
        let Some((&last, others)) = dims.split_last().filter(fits) else {
            fail!(DEVBOUND_ERROR_MODEL, "the model cannot make signals of length {} from {given}", self.length);
        };
        let mut shape = given.shape.clone();
        shape[last] = self.length;
        let plain = row_major(real_of(given.dtype), &shape)?;
        let result_by = |rule: Rule| {
            if is_one_group(&dims) {
                return rule.after(&Layout::row_major(given.dtype, &given.shape), &dims, plain.dtype, &shape);
            }
            let first = if rule == Rule::Runtime { outer_first(given, others) } else { others.to_vec() };
            rule.after(&rule.after(given, &first, given.dtype, &given.shape), &[last], plain.dtype, &shape)
        };
        Ok([agreed(given, self.dims, result_by)?])
    }

    fn compute(&self, queue: &mut Queue, [signals]: &[Tensor; 1]) -> Result<()> {
        let dims = inverse(self.source, self.dims).dims()?;
        let (last, mut spectra) = (dims[dims.len() - 1], queue.on_device(self.source)?);
        if let others @ [_, ..] = &self.dims[..dims.len() - 1] {
            let halfway = [queue.empty(dense_like(&spectra.layout, spectra.layout.dtype), Place::Device)?];
            inverse(&spectra, others).compute(queue, &halfway)?;
            [spectra] = halfway;
        }
        let elements: i64 = dims.iter().map(|&dim| signals.layout.shape[dim]).product();
        // In this order the signals are row-major.
        let order = order_after(&signals.layout, &[last]);
        let [spectra, signals] = [&spectra, signals].map(|tensor| tensor.permute(order.iter().copied()));

        let (last, is_even, mut shape) = (order.len() - 1, self.length % 2 == 0, signals.layout.shape.clone());
        shape[last] = if is_even { self.length / 2 } else { self.length };
        let unfolded = queue.scratch(spectra.layout.dtype, &shape)?;
        let job = Unfold {
            size: signals.layout.dtype.size() as u64,
            length: self.length,
            frequencies: shape[last],
            from_step: spectra.step(last),
            factor: (elements as f64).powf(-self.normalization),
            walk: Walk::new(&unfolded.permute(0..last), [Some(&spectra.permute(0..last)), None]),
        };
        queue.launch_over(UNFOLD, unfolded.layout.elements(), &job)?;

        let complex = [if is_even {
            signals.view(0, unfolded.layout.clone())?
        } else {
            queue.scratch(unfolded.layout.dtype, &shape)?
        }];
        inverse(&unfolded, &[-1]).compute(queue, &complex)?;
        if is_even { Ok(()) } else { queue.copy(&signals, &views::as_real(&complex[0])?.permute(0..=last)) }
    }
}
