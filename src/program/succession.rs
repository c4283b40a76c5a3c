//! A program that takes another's place behind a handle, and is as ready for calls as that was.

use std::sync::atomic::Ordering::Relaxed;

use super::Program;
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::format::nesting::numbered;
use crate::replay::Weights;
use crate::signature::{Signature, Spec};

impl Program {
    /// The same code, plans and state over other weights. A plan holds no address or value, and its instances, which
    /// have the results of its constant steps, are made anew.
    pub(super) fn successor_over(&self, gpu: &Gpu, weights: Weights) -> Result<Self> {
        let successor = self.over(gpu, weights, self.family.clone(), self.record.clone())?;
        for entry in self.cache.entries().iter().filter(|entry| entry.promised() > 0) {
            let same = successor.cache.insert(entry.newest().clone())?;
            successor.prepare_entry(gpu, &same, entry.promised())?;
        }
        successor.cache.evictions.store(self.cache.evictions.load(Relaxed), Relaxed);
        Ok(successor)
    }

    /// What stands for `replacement` behind this one's handle. It is prepared for all that this one was.
    pub fn successor_from(&self, gpu: &Gpu, replacement: &Self) -> Result<Self> {
        self.check_replacement(replacement)?;
        let replays = replacement.replay && replacement.compiled.obstacle.get().is_none();
        for entry in self.cache.entries().iter().filter(|entry| replays && entry.promised() > 0) {
            let inputs = Vec::from_iter(entry.linked.plan.inputs().iter().map(|input| input.layout.clone()));
            replacement.prepare(gpu, &inputs, entry.promised())?;
        }
        Ok(Self {
            cache: replacement.cache.clone(),
            weights: replacement.weights.clone(),
            compiled: replacement.compiled.clone(),
            replay: replacement.replay,
            direct_runs: Default::default(),
            family: replacement.family.clone(),
            record: self.record.clone(),
        })
    }

    /// Callers cannot tell which of the two they reach, so what they pass to one must be right for the other.
    fn check_replacement(&self, replacement: &Self) -> Result<()> {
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
