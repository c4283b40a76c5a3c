//! Completes a signature at load: how the inputs' sizes are related, how they lie in memory, and the outputs.
//!
//! A package's source says most of it. Dry runs find the rest.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;

use super::bounds::{Bounds, Free, equalities_first, formulas_for};
use super::wrapper::Wrapper;
use crate::aoti::compiled::{Compiled, Trial};
use crate::aoti::file::Parts;
use crate::aoti::session::survey::Survey;
use crate::device::Gpu;
use crate::error::{Error, Result, error};
use crate::format::stated::Stated;
use crate::logging::log_line;
use crate::plan::{Access, Dims};
use crate::signature::{Axis, Change, Declarations, Doubt, LeastSize, Relation, Spec};
use crate::status::*;

/// Under this key of its metadata, a file has declarations of its own.
const DECLARATIONS_KEY: &str = "devbound.declarations";
/// A bound above this is not worth trying.
const LARGEST_TRIED: i64 = 1 << 20;

fn high(spec: &Spec, dim: usize) -> i64 {
    if spec.max[dim] <= LARGEST_TRIED {
        spec.max[dim]
    } else {
        spec.least_usual(dim).saturating_mul(2).min(spec.max[dim])
    }
}

fn about_declarations(cause: Error) -> Error {
    error!(DEVBOUND_ERROR_INVALID_FILE, "its metadata {DECLARATIONS_KEY}: {cause}")
}

impl Compiled {
    pub(in crate::aoti) fn complete_signature(
        &mut self,
        gpu: &Gpu,
        parts: &Parts,
        declarations: &Declarations,
        allows_sizes_below_2: bool,
    ) -> Result<()> {
        let exporters = self.interface.metadata.get(DECLARATIONS_KEY).map(|text| Declarations::parse(text));
        let exporters = exporters.transpose().map_err(about_declarations)?.unwrap_or_default();
        if !self.signature.is_fixed() {
            let stated = parts.package.and_then(|package| package.source.zip(package.model.inputs.as_deref()));
            match stated.and_then(|(text, inputs)| Wrapper::read(text, inputs, &self.signature)) {
                Some(source) => source.complete(
                    &mut self.signature,
                    &self.generation.sources,
                    self.runs_on_cpu,
                    &[declarations, &exporters],
                ),
                None => {
                    self.take_stated_orders(parts);
                    self.relate_by_trial(gpu)?;
                    self.prove_orders_by_trial(gpu)?;
                }
            }
        }
        let stated = Stated::in_metadata(&self.interface.metadata)?;
        if let Some(stated) = &stated {
            self.signature.take_stated(stated)?;
        }
        // The caller's come last, so that they replace the exporter's.
        exporters.apply(&mut self.signature).map_err(about_declarations)?;
        if allows_sizes_below_2 {
            self.signature.set_least_size(&LeastSize::ANY_FROM_0)?;
        }
        declarations.apply(&mut self.signature)?;
        self.signature.report_gaps(&self.name);

        let [smallest, largest] = self.trials_with_right_layouts(gpu)?;
        for (weight, access) in smallest.iter().chain(&largest).flat_map(Trial::written_weights) {
            let most = self.written_weights.entry(weight).or_insert(access);
            *most = access.max(*most);
        }
        self.weights_to_join = largest.iter().chain(&smallest).flat_map(Trial::weights_to_join).collect();
        self.used_weights =
            smallest.iter().chain(&largest).filter_map(Trial::used_weights).reduce(|all, more| &all | &more);
        self.note_changed_inputs([smallest.as_ref(), largest.as_ref()]);
        if let Some(stated) = &stated {
            self.signature.take_stated_changes(stated);
            let state = self.named_weights.iter().filter(|weight| stated.state.contains(&weight.name));
            self.written_weights.extend(state.map(|weight| (weight.index, Access::Write)));
        }
        self.describe_outputs(smallest.as_ref(), largest.as_ref());
        *self.only_trial.lock() = smallest.filter(|_| self.signature.is_fixed());
        Ok(())
    }

    /// At the least sizes, and at large ones if there are others.
    fn trials(&self, gpu: &Gpu) -> Result<[Option<Trial>; 2]> {
        let smallest = self.try_guess(gpu, &self.shapes(Spec::least_usual))?;
        let largest = if self.signature.is_fixed() { None } else { self.try_guess(gpu, &self.shapes(high))? };
        Ok([smallest, largest])
    }

    /// The first trials also show how the model expects its convolutions' results to lie.
    fn trials_with_right_layouts(&self, gpu: &Gpu) -> Result<[Option<Trial>; 2]> {
        // From PyTorch 2.15 on, the wrapper asserts each result's strides.
        let is_about_a_result = |error: &Error| error.to_string().contains("Error in op: torch.ops.aten.convolution");
        let objects = |trials: &Result<[Option<Trial>; 2]>| match trials {
            Ok(trials) => trials.iter().flatten().filter_map(|trial| trial.failure.as_ref()).any(is_about_a_result),
            Err(error) => is_about_a_result(error),
        };
        self.container.lock().kernels.survey = Some(Survey::default());
        let usual = self.trials(gpu);
        let survey = self.container.lock().kernels.survey.take();
        if !objects(&usual) && !survey.is_some_and(|survey| survey.wants_row_major()) {
            return usual;
        }
        self.settings.convolves_row_major.store(true, Relaxed);
        let row_major = self.trials(gpu);
        if objects(&row_major) {
            self.settings.convolves_row_major.store(false, Relaxed);
            return usual;
        }
        log_line!(Info, "program {} expects row-major results of its convolutions, as without cuDNN", self.name);
        row_major
    }

    fn note_changed_inputs(&mut self, trials: [Option<&Trial>; 2]) {
        for (index, input) in self.signature.inputs.iter_mut().enumerate() {
            let seen = trials.iter().flatten().map(|trial| trial.change_to(index));
            input.change = seen.max().unwrap_or(Change::Possible);
        }
    }

    fn shapes(&self, size: fn(&Spec, usize) -> i64) -> Vec<Dims> {
        let mut shapes = self.signature.open_shapes();
        self.signature.complete(&mut shapes, size);
        shapes
    }

    /// Dynamic shapes that we made up may break a rule that we do not know, which says nothing against the model.
    fn try_guess(&self, gpu: &Gpu, shapes: &[Dims]) -> Result<Option<Trial>> {
        const MAY_BE_OURS: [devbound_status; 4] = [
            DEVBOUND_ERROR_MODEL,
            DEVBOUND_ERROR_TENSOR_MISMATCH,
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            DEVBOUND_ERROR_OUT_OF_MEMORY,
        ];
        let is_forgiven = |status| !self.signature.is_fixed() && MAY_BE_OURS.contains(&status);
        match self.try_out(gpu, shapes) {
            Ok(Some(Trial { failure: Some(error), .. })) | Err(error) if !is_forgiven(error.status()) => Err(error),
            outcome => Ok(outcome.ok().flatten()),
        }
    }

    fn describe_outputs(&mut self, smallest: Option<&Trial>, largest: Option<&Trial>) {
        let largest = if self.signature.is_fixed() { smallest } else { largest };
        let outputs = |trial: Option<&Trial>| trial?.outputs.clone();
        let (Some(smallest), Some(largest)) = (outputs(smallest), outputs(largest)) else { return };
        let tried_all = self.signature.inputs.iter().flat_map(|input| &input.spec.max).all(|&max| max <= LARGEST_TRIED);
        let tried_all = tried_all || self.signature.is_fixed();
        for (index, (small, large)) in smallest.iter().zip(&largest).enumerate() {
            let is_none = self.signature.outputs[index].is_none();
            let spec = &mut self.signature.outputs[index].spec;
            let bounds =
                |(dim, (&small, &large)): (usize, (&i64, &i64))| match spec.as_ref().and_then(|spec| spec.max.get(dim))
                {
                    _ if small == large => (small, small),
                    Some(&stated) => (0, stated),
                    None => (0, if tried_all { small.max(large) } else { i64::MAX }),
                };
            let (min, max) = small.layout.shape.iter().zip(&large.layout.shape).enumerate().map(bounds).unzip();
            let name = CString::new(format!("output{index}")).unwrap_or_default();
            *spec = Some(Spec { name, dtype: small.layout.dtype, min, max }).filter(|_| !is_none);
        }
    }

    /// A method states its inputs' order. So do the tensors that ExecuTorch passes to a delegate, though only in a call.
    fn take_stated_orders(&mut self, parts: &Parts) {
        for (index, input) in self.signature.inputs.iter_mut().enumerate().filter(|(_, it)| it.open_dims().len() > 1) {
            match parts.method.map(|method| input.order_like(&method.inputs[index].dim_order)) {
                Some(Some(order)) => input.order = order,
                Some(None) => input.doubt = Some(Doubt::Unknown("the method and its library disagree on it")),
                None if parts.package.is_none() => input.doubt = Some(Doubt::UnlessGivenSo),
                None => input.doubt = Some(Doubt::Unknown("the package lacks its wrapper's source")),
            }
        }
    }

    /// A library that asserts an input's strides fails on another order.
    fn prove_orders_by_trial(&mut self, gpu: &Gpu) -> Result<()> {
        const INPUT_ASSERTION: &str = "\nError in op: input\n";
        let shapes = self.shapes(Spec::least_usual);
        let doubtful = Vec::from_iter((0..shapes.len()).filter(|&index| self.signature.inputs[index].doubt.is_some()));
        if doubtful.is_empty() || self.try_guess(gpu, &shapes)?.is_none_or(|trial| trial.failure.is_some()) {
            return Ok(());
        }
        for index in doubtful {
            let input = &self.signature.inputs[index];
            let other = input.order_with(&Vec::from_iter(input.open_dims().into_iter().rev()));
            let usual = std::mem::replace(&mut self.signature.inputs[index].order, other);
            let failure = self.try_guess(gpu, &shapes)?.and_then(|trial| trial.failure);
            let input = &mut self.signature.inputs[index];
            input.order = usual;
            input.doubt.take_if(|_| failure.is_some_and(|error| error.to_string().contains(INPUT_ASSERTION)));
        }
        Ok(())
    }

    /// A dynamic dimension that the code never looks at is one whose size it computes from those that it does.
    fn relate_by_trial(&mut self, gpu: &Gpu) -> Result<()> {
        let dynamic = Vec::from_iter(self.signature.dynamic_axes().filter(|axis| self.is_passed(axis.0)));
        if dynamic.len() < 2 {
            return Ok(());
        }
        // The code reads the sizes before it does anything else, so a run that fails later has still shown which.
        let trial = self.try_guess(gpu, &self.shapes(Spec::least_usual))?;
        let Some(trial) = trial.filter(|trial| dynamic.iter().any(|axis| trial.reads_sizes_of(axis.0))) else {
            log_line!(
                Warn,
                "program {} cannot be tried out, so only declared relations of its sizes are checked",
                self.name
            );
            return Ok(());
        };
        let mut free = Vec::new();
        let mut unread = Vec::new();
        for &axis in &dynamic {
            let is_alone = dynamic.iter().all(|other| other.0 != axis.0 || *other == axis);
            if trial.reads_sizes_of(axis.0) && (is_alone || self.has_effect(gpu, &trial, axis)?) {
                free.push(Free { axis, bounds: Bounds::of(&self.signature, axis), step: None });
            } else {
                unread.push(axis);
            }
        }
        for axis in unread {
            let formulas = equalities_first(formulas_for(Bounds::of(&self.signature, axis), &free));
            // If no formula fits, the size is one that the model does not use.
            let must_be_known = !formulas.is_empty();
            self.signature.relate(Relation { axis, formulas }, must_be_known);
        }
        Ok(())
    }

    /// Where that cannot be told, it is taken to have one.
    fn has_effect(&self, gpu: &Gpu, smallest: &Trial, axis @ Axis(input, dim): Axis) -> Result<bool> {
        let mut shapes = self.shapes(Spec::least_usual);
        let other_size = high(&self.signature.inputs[input].spec, dim);
        if smallest.outputs.is_none() {
            log_line!(
                Warn,
                "program {} cannot be tried out to its end, so {axis} is checked only as declared",
                self.name
            );
        }
        if smallest.outputs.is_none() || std::mem::replace(&mut shapes[input][dim], other_size) == other_size {
            return Ok(true);
        }
        let changed = self.try_guess(gpu, &shapes)?;
        Ok(changed.is_none_or(|changed| changed.outputs.is_none() || changed.fingerprint() != smallest.fingerprint()))
    }
}
