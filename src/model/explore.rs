//! Completes a signature by dry runs at load: the outputs, and which input dimensions are really one.

use std::ffi::CString;

use super::compiled::{Compiled, Trial};
use super::signature::{Axis, Spec, Tie};
use crate::device::Gpu;
use crate::error::Result;
use crate::format::TensorSpec;
use crate::memory::Dims;
use crate::status::{DEVBOUND_ERROR_INVALID_ARGUMENT, DEVBOUND_ERROR_MODEL, DEVBOUND_ERROR_OUT_OF_MEMORY};

/// A bound above this is not worth trying.
const LARGEST_TRIED: i64 = 1 << 20;

/// Exported code is compiled for sizes from 2 up, whatever else it allows.
fn low(spec: &Spec, dim: usize) -> i64 {
    spec.min[dim].max(2).min(spec.max[dim])
}

fn high(spec: &Spec, dim: usize) -> i64 {
    if spec.max[dim] <= LARGEST_TRIED { spec.max[dim] } else { low(spec, dim).saturating_mul(2).min(spec.max[dim]) }
}

impl Compiled {
    pub(super) fn explore(&mut self, gpu: &Gpu, stated: Option<&[TensorSpec]>) -> Result<()> {
        let smallest = self.try_guess(gpu, &self.shapes(low))?;
        let largest = if self.signature.is_fixed() { None } else { self.try_guess(gpu, &self.shapes(high))? };
        self.written_weights = smallest.iter().chain(&largest).flat_map(Trial::written_weights).collect();
        self.describe_outputs(smallest.as_ref(), largest.as_ref());
        let mut ties = stated.filter(|stated| self.agrees_with(stated)).map(ties_by_symbol).unwrap_or_default();
        if let Some(smallest) = &smallest {
            ties.extend(self.ties_by_trial(gpu, smallest)?);
        }
        self.signature.ties = ties;
        *self.only_trial.lock() = smallest.filter(|_| self.signature.is_fixed());
        Ok(())
    }

    fn shapes(&self, size: fn(&Spec, usize) -> i64) -> Vec<Dims> {
        self.signature
            .inputs
            .iter()
            .map(|input| (0..input.order.len()).map(|dim| size(&input.spec, dim)).collect())
            .collect()
    }

    /// Dynamic shapes that we made up may break a rule that we do not know, which says nothing against the model.
    fn try_guess(&self, gpu: &Gpu, shapes: &[Dims]) -> Result<Option<Trial>> {
        self.try_out(gpu, shapes).or_else(|error| match error.status() {
            DEVBOUND_ERROR_MODEL | DEVBOUND_ERROR_INVALID_ARGUMENT | DEVBOUND_ERROR_OUT_OF_MEMORY
                if !self.signature.is_fixed() =>
            {
                Ok(None)
            }
            _ => Err(error),
        })
    }

    fn describe_outputs(&mut self, smallest: Option<&Trial>, largest: Option<&Trial>) {
        let largest = if self.signature.is_fixed() { smallest } else { largest };
        let outputs = |trial: Option<&Trial>| trial?.outputs.clone();
        let (Some(smallest), Some(largest)) = (outputs(smallest), outputs(largest)) else { return };
        let tried_all = self.signature.inputs.iter().flat_map(|input| &input.spec.max).all(|&max| max <= LARGEST_TRIED);
        let tried_all = tried_all || self.signature.is_fixed();
        for (index, (spec, (small, large))) in
            self.signature.outputs.iter_mut().zip(smallest.iter().zip(&largest)).enumerate()
        {
            let bounds =
                |(dim, (&small, &large)): (usize, (&i64, &i64))| match spec.as_ref().and_then(|spec| spec.max.get(dim))
                {
                    _ if small == large => (small, small),
                    Some(&stated) => (0, stated),
                    None => (0, if tried_all { small.max(large) } else { i64::MAX }),
                };
            let (min, max) = small.layout.shape.iter().zip(&large.layout.shape).enumerate().map(bounds).unzip();
            let name = CString::new(format!("output{index}")).unwrap_or_default();
            *spec = Some(Spec { name, dtype: small.layout.dtype, min, max });
        }
    }

    fn agrees_with(&self, stated: &[TensorSpec]) -> bool {
        stated.iter().map(|spec| spec.dims.len()).eq(self.signature.inputs.iter().map(|input| input.order.len()))
    }

    /// A dynamic dimension that the code never looks at is one whose size it takes from another with the same range.
    fn ties_by_trial(&self, gpu: &Gpu, smallest: &Trial) -> Result<Vec<Tie>> {
        let inputs = &self.signature.inputs;
        let range = |(input, dim): Axis| (inputs[input].spec.min[dim], inputs[input].spec.max[dim]);
        let axes = (0..inputs.len()).flat_map(|input| (0..inputs[input].order.len()).map(move |dim| (input, dim)));
        let dynamic: Vec<Axis> =
            axes.filter(|&axis| range(axis).0 != range(axis).1 && self.is_passed(axis.0)).collect();

        let (mut read, mut unread) = (Vec::new(), Vec::new());
        for &axis @ (input, dim) in &dynamic {
            let has_twin = dynamic.iter().any(|&other| other != axis && range(other) == range(axis));
            let is_alone = dynamic.iter().all(|other| other.0 != input || other.1 == dim);
            let is_read = smallest.reads_sizes_of(input)
                && (is_alone || !has_twin || smallest.outputs.is_none() || self.has_effect(gpu, smallest, axis)?);
            if is_read { read.push(axis) } else { unread.push(axis) }
        }
        let tie = |axis: Axis| Tie {
            axis,
            candidates: read.iter().copied().filter(|&other| range(other) == range(axis)).collect(),
        };
        Ok(unread.into_iter().map(tie).filter(|tie| !tie.candidates.is_empty()).collect())
    }

    fn has_effect(&self, gpu: &Gpu, smallest: &Trial, (input, dim): Axis) -> Result<bool> {
        let mut shapes = self.shapes(low);
        let other_size = high(&self.signature.inputs[input].spec, dim);
        let is_same_size = std::mem::replace(&mut shapes[input][dim], other_size) == other_size;
        Ok(is_same_size
            || self.try_guess(gpu, &shapes)?.is_none_or(|changed| changed.fingerprint() != smallest.fingerprint()))
    }
}

fn ties_by_symbol(stated: &[TensorSpec]) -> Vec<Tie> {
    let dims = stated
        .iter()
        .enumerate()
        .flat_map(|(input, spec)| spec.dims.iter().enumerate().map(move |(dim, it)| ((input, dim), it)));
    let symbols: Vec<(Axis, &str)> = dims.filter_map(|(axis, dim)| Some((axis, dim.symbol.as_deref()?))).collect();
    let tie = |&(axis, symbol): &(Axis, &str)| {
        let &(first, _) = symbols.iter().find(|(_, other)| *other == symbol)?;
        (first != axis).then(|| Tie { axis, candidates: vec![first] })
    };
    symbols.iter().filter_map(tie).collect()
}
