//! What the passes are told of a program on its GPU.

use std::ops::Deref;
use std::sync::Arc;

use index_vec::IndexVec;

use super::referee::Referee;
use super::{Weights, Workshop};
use crate::device::Gpu;
use crate::error::Result;
use crate::logging::log_line;
use crate::nvidia::cublas;
use crate::ops::{Code, Library, Resources, Settings};
use crate::plan::operators::ProductProblem;
use crate::plan::passes::{Contest, Target};
use crate::plan::{CodeId, Emitter, Optimizations, Plan, WeightId, WeightPlace};

pub struct Destination<'t, 'd> {
    pub gpu: &'t Gpu<'d>,
    pub resources: &'t Arc<Resources>,
    pub weights: &'t Weights,
    pub settings: &'t Settings,
    /// How reports refer to the program.
    pub program: &'t str,
    pub skipped_passes: &'t Optimizations,
    /// Whether another method may come to share the weights, and write them.
    pub has_siblings: bool,
    /// Whether this is the only plan that the program can have.
    pub is_fixed: bool,
    /// `None` unless the plan may have kernels that must first be compiled.
    pub workshop: Option<&'t Workshop>,
}

/// A destination, with the code of the steps that were recorded for it.
pub(super) struct Linker<'l, 'd> {
    pub destination: &'l Destination<'l, 'd>,
    pub code: &'l IndexVec<CodeId, Code>,
    pub is_hurried: bool,
}

impl Destination<'_, '_> {
    /// Where our kernels took every step, a plan does not show what they were timed against.
    pub(super) fn rivals(&self) -> String {
        format!("{:?}", [Library::Cublas, Library::Cudnn].map(|library| self.settings.uses(library)))
    }

    pub(super) fn report_progress(&self, done: usize, all: usize) {
        log_line!(Info, "program {} is being prepared: {done} of {all} kinds of step are timed", self.program);
    }
}

impl<'l, 'd> Deref for Linker<'l, 'd> {
    type Target = Destination<'l, 'd>;

    fn deref(&self) -> &Self::Target {
        self.destination
    }
}

impl Target for Linker<'_, '_> {
    fn is_constant(&self, weight: WeightId) -> bool {
        let weight = &self.weights.all[weight];
        weight.uploaded().is_some() && !self.weights.state.has_copy_of(weight)
    }

    fn place_of(&self, index: WeightId) -> Option<WeightPlace> {
        let weight = &self.weights.all[index];
        weight.place().filter(|_| !self.has_siblings && weight.is_parameter() && self.is_constant(index))
    }

    fn workspace_for(&self, problem: &ProductProblem) -> Option<usize> {
        if !self.settings.uses(Library::Cublas) {
            return Some(0);
        }
        cublas::choose(self.gpu, &self.resources.choices, problem, self.is_hurried)
            .ok()?
            .map(|algorithm| algorithm.workspace_bytes)
    }

    fn emitter(&self) -> Option<Emitter> {
        self.workshop.map(|workshop| workshop.emitter.clone())
    }

    fn judge(&self, plan: &Plan, contests: &[Contest]) -> Result<Vec<Option<usize>>> {
        let workshop = self.workshop.expect("candidates come from the emitter");
        Referee { destination: self.destination, workshop, code: self.code }.judge(plan, contests)
    }

    /// Each instance of each plan keeps its own.
    fn bytes_for_constants(&self) -> usize {
        let weight_bytes = || self.weights.all.iter().map(|weight| weight.bytes).sum::<usize>();
        if self.is_fixed { (weight_bytes() / 4).max(32 << 20) } else { 4 << 20 }
    }
}
