//! The steps with which a library computed constants from its weights at load, kept to run again when those change.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::ledger::{Guard, Soundness};
use crate::ops::{Code, Resources};
use crate::plan::{Access, Address, Base, Operand, Step, WeightId};
use crate::replay::{Revision, Runnable, Seeds, Weights};

/// Queues a step of folding. One that checks indices is waited for, so that nothing runs on what it leaves unwritten.
pub(super) fn run_step(
    gpu: &Gpu,
    resources: &Resources,
    (step, code): &(Step, Code),
    resolve: impl Fn(Address) -> usize,
    stream: Stream,
) -> Result<()> {
    let mut runnable = Runnable { step, code, resolve, seeds: Seeds::default(), guard: Default::default() };
    let Some(launch) = step.guarded().filter(|_| step.checks_indices()) else {
        return runnable.queue(gpu, stream);
    };
    // A failure here is no call's, and spoils no state.
    let no_state = Soundness::default();
    let guard = Guard::new(gpu, resources, &no_state, "the folding of constants".into(), stream)?;
    runnable.guard = guard.argument(launch, false);
    runnable.queue(gpu, stream).and(gpu.wait_for_stream(stream.raw))?;
    guard.verdict(0)
}

#[derive(Default)]
pub struct Folding {
    steps: Vec<(Step, Code)>,
    /// The index and the size of each weight that they made, with the temporaries.
    made: Vec<(WeightId, usize)>,
    used: HashSet<WeightId>,
    /// Then the steps are not all that it did.
    pub used_the_cpu: bool,
}

impl Folding {
    pub(super) fn note_made(&mut self, index: WeightId, bytes: usize) {
        self.made.push((index, bytes));
    }

    pub(super) fn note_step(&mut self, (step, code): (Step, Code)) {
        self.used.extend(step.operands.iter().filter_map(Operand::weight));
        self.steps.push((step, code));
    }

    pub(super) fn note_transfer(&mut self, address: Address) {
        self.used_the_cpu = true;
        if let Base::Weight(index) = address.base {
            self.used.insert(index);
        }
    }

    pub fn uses(&self, weight: WeightId) -> bool {
        self.used.contains(&weight)
    }

    /// Gives the constants among `weights` successors, if a source has changed, and makes them anew there.
    pub fn repeat(&self, revision: &mut Revision, weights: &Weights) -> Result<()> {
        if self.used_the_cpu || self.used.iter().all(|&index| revision.successor(&weights.all[index]).is_none()) {
            return Ok(());
        }
        let mut addresses = HashMap::new();
        for &(index, bytes) in &self.made {
            let constant = &weights.all[index];
            // The load left an empty weight in the place of each temporary. One that calls write stays as it is.
            let is_kept = constant.bytes > 0 && !weights.state.has_written(constant);
            let address = if is_kept { revision.open(constant)? } else { revision.temporary(bytes)? };
            addresses.insert(Base::Weight(index), address);
        }
        let gpu = revision.gpu;
        let revised = revision.apply(weights);
        for &index in &self.used {
            if let Entry::Vacant(source) = addresses.entry(Base::Weight(index)) {
                source.insert(revised.state.address(gpu, &revised.all[index], Access::Read)?);
            }
        }
        for step in &self.steps {
            let resolve = |address: Address| addresses[&address.base] + address.offset;
            run_step(gpu, revision.resources, step, resolve, revision.stream)?;
        }
        Ok(())
    }
}
