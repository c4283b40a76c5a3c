//! The steps with which a library computed constants from its weights at load, kept to run again when those change.

use std::collections::{HashMap, HashSet};

use crate::error::Result;
use crate::ops::Code;
use crate::plan::{Access, Address, Base, Step};
use crate::replay::{Patches, Revision, Runnable, Weights};

#[derive(Default)]
pub struct Folding {
    steps: Vec<(Step, Code)>,
    /// The index and the size of each weight that they made, with the temporaries.
    made: Vec<(usize, usize)>,
    used: HashSet<usize>,
    /// Then the steps are not all that it did.
    pub used_the_cpu: bool,
}

impl Folding {
    pub(super) fn note_made(&mut self, index: usize, bytes: usize) {
        self.made.push((index, bytes));
    }

    pub(super) fn note_step(&mut self, step: Step, code: Code) {
        step.operands.iter().for_each(|operand| self.note_use(operand.address));
        self.steps.push((step, code));
    }

    pub(super) fn note_transfer(&mut self, address: Address) {
        self.used_the_cpu = true;
        self.note_use(address);
    }

    fn note_use(&mut self, address: Address) {
        if let Base::Weight(index) = address.base {
            self.used.insert(index);
        }
    }

    pub fn uses(&self, weight: usize) -> bool {
        self.used.contains(&weight)
    }

    /// The revised `weights`, with their constants made anew if a source has changed.
    pub fn revise(&self, revision: &mut Revision, weights: &Weights) -> Result<Weights> {
        let mut revised = revision.apply(weights);
        if self.used_the_cpu || self.used.iter().all(|&index| revision.successor(&weights.all[index]).is_none()) {
            return Ok(revised);
        }
        for &(index, bytes) in &self.made {
            revised.all[index] = revision.blank(bytes)?;
        }
        let (gpu, mut addresses) = (revision.gpu, HashMap::new());
        for &index in &self.used {
            addresses.insert(Base::Weight(index), revised.state.address(gpu, &revised.all[index], Access::Read)?);
        }
        for (step, code) in &self.steps {
            let resolve = |address: Address| addresses[&address.base] + address.offset;
            Runnable { step, code }.queue(gpu, resolve, Patches::default(), revision.stream)?;
        }
        // The load left an empty weight in the place of each temporary.
        for &(index, _) in self.made.iter().filter(|&&(index, _)| weights.all[index].bytes == 0) {
            revised.all[index] = weights.all[index].clone();
        }
        Ok(revised)
    }
}
