//! Whether one program can stand for another. Callers cannot tell which of the two they reach, so every call that is right
//! for the old one must be right for the new.

use itertools::Itertools;

use super::Program;
use crate::aoti::Behaviour;
use crate::device::Gpu;
use crate::error::{Error, Result, error, fail};
use crate::format::nesting::numbered;
use crate::plan::{Dims, Layout};
use crate::signature::{Axis, Signature, Spec};
use crate::status::DEVBOUND_ERROR_TENSOR_MISMATCH;

impl Program {
    pub(super) fn check_replacement(&self, gpu: &Gpu, replacement: &Self) -> Result<()> {
        self.compare_interfaces(replacement)?;
        self.signature().check_covered_by(replacement.signature())?;
        self.sample_shapes().iter().try_for_each(|shapes| self.compare_runs(gpu, replacement, shapes))?;
        match (self.compiled.obstacle.get(), replacement.compiled.obstacle.get()) {
            (None, Some(obstacle)) => Err(cannot_be_captured(&obstacle.to_string_lossy())),
            _ => Ok(()),
        }
    }

    fn compare_interfaces(&self, replacement: &Self) -> Result<()> {
        let (old, new) = (self.signature(), replacement.signature());
        let counts = |signature: &Signature| (signature.inputs.len(), signature.outputs.len());
        if counts(old) != counts(new) {
            let ((inputs, outputs), (old_inputs, old_outputs)) = (counts(new), counts(old));
            fail!(
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                "the replacement has {inputs} inputs and {outputs} outputs, but the program has {old_inputs} and \
                 {old_outputs}"
            );
        }
        let inputs = old.inputs.iter().zip(&new.inputs).map(|(old, new)| Some((&old.spec, &new.spec)));
        let outputs = old.outputs.iter().zip(&new.outputs).map(|(old, new)| old.spec.as_ref().zip(new.spec.as_ref()));
        let (old, new) = (&self.compiled.interface, &replacement.compiled.interface);
        compare("input", inputs, [&old.input_paths, &new.input_paths], takes_all_of)?;
        compare("output", outputs, [&old.output_paths, &new.output_paths], may_equal)
    }

    /// Inputs that it takes: those that it has plans for, and some from the least up in which the free sizes differ.
    fn sample_shapes(&self) -> Vec<Vec<Dims>> {
        const STEPS: [i64; 5] = [0, 1, 3, 16, 127];
        const MOST_PLANNED: usize = 16;
        let signature = self.signature();
        let dynamic = Vec::from_iter(signature.dynamic_axes());
        let made_up = STEPS.map(|step| {
            let mut shapes = signature.open_shapes();
            signature.relations.complete(&mut shapes, |axis @ Axis(input, dim)| {
                let (spec, place) =
                    (&signature.inputs[input].spec, dynamic.iter().take_while(|it| **it != axis).count());
                spec.least_usual(dim).saturating_add(step * (place as i64 + 1)).min(spec.max[dim])
            });
            shapes
        });
        let entries = self.cache.entries().into_iter().filter(|entry| entry.linked.piece.is_none());
        let planned = entries.take(MOST_PLANNED).map(|entry| entry.linked.input_shapes());
        let is_admitted = |shapes: &Vec<Dims>| {
            let layouts =
                signature.inputs.iter().zip(shapes).map(|(it, shape)| Layout::new(it.spec.dtype, shape, None));
            layouts.collect::<Result<Vec<_>>>().is_ok_and(|layouts| signature.check_inputs(&layouts).is_ok())
        };
        made_up.into_iter().chain(planned).unique().filter(is_admitted).collect()
    }

    /// No file states how its outputs' sizes follow from its inputs', so dry runs show that.
    fn compare_runs(&self, gpu: &Gpu, replacement: &Self, shapes: &[Dims]) -> Result<()> {
        let Some(Ok(old)) = self.compiled.behaviour_at(gpu, shapes)? else { return Ok(()) };
        let compared = match replacement.compiled.behaviour_at(gpu, shapes)? {
            None => Ok(()),
            Some(Ok(new)) => compare_behaviours(&old, &new),
            Some(Err(cause)) if cause.is_terminal() || cause.is_out_of_memory() => Err(cause),
            Some(Err(cause)) => {
                return Err(cause.restated(DEVBOUND_ERROR_TENSOR_MISMATCH, |cause| {
                    format!("the replacement fails on inputs that the program takes, of the shapes {shapes:?}: {cause}")
                }));
            }
        };
        compared.map_err(|error| error.about(format_args!("for inputs of the shapes {shapes:?}")))
    }
}

fn cannot_be_captured(reason: &str) -> Error {
    error!(
        DEVBOUND_ERROR_TENSOR_MISMATCH,
        "the program's calls can be captured in a graph, but those of the replacement cannot be, because {reason}"
    )
}

fn compare_behaviours(old: &Behaviour, new: &Behaviour) -> Result<()> {
    let describe = |output: &Option<Layout>| output.as_ref().map_or("None".into(), Layout::to_string);
    for (index, (old, new)) in old.outputs.iter().map(describe).zip(new.outputs.iter().map(describe)).enumerate() {
        if old != new {
            fail!(
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                "output {index} is {new} in the replacement, but {old} in the program"
            );
        }
    }
    if new.draws_random_numbers && !old.draws_random_numbers {
        return Err(cannot_be_captured("it draws random numbers"));
    }
    Ok(())
}

fn takes_all_of(old: &Spec, new: &Spec, dim: usize) -> bool {
    new.min[dim] <= old.min[dim] && old.max[dim] <= new.max[dim]
}

/// The range of a dynamic output is only a guide.
fn may_equal(old: &Spec, new: &Spec, dim: usize) -> bool {
    old.min[dim].max(new.min[dim]) <= old.max[dim].min(new.max[dim])
}

fn compare<'s>(
    role: &str,
    specs: impl Iterator<Item = Option<(&'s Spec, &'s Spec)>>,
    [old_paths, new_paths]: [&[String]; 2],
    fits: fn(&Spec, &Spec, usize) -> bool,
) -> Result<()> {
    for (index, (specs, (old_path, new_path))) in specs.zip(old_paths.iter().zip(new_paths)).enumerate() {
        let differs = |(old, new): &(&Spec, &Spec)| {
            (old.dtype, old.min.len()) != (new.dtype, new.min.len())
                || !(0..old.min.len()).all(|dim| fits(old, new, dim))
        };
        if let Some((old, new)) = specs.filter(differs) {
            fail!(
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                "{role} {index} is {new} in the replacement, but {old} in the program"
            );
        }
        if old_path != new_path && ![old_path, new_path].contains(&&numbered(role, index)) {
            fail!(
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                "{role} {index} is {new_path:?} in the replacement, but {old_path:?} in the program"
            );
        }
    }
    Ok(())
}
