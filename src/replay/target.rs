//! What the passes are told of a program on its GPU.

use std::sync::Arc;

use super::Weights;
use super::emitted::emitter_for;
use crate::device::Gpu;
use crate::nvidia::cublas;
use crate::ops::{Library, Resources, Settings};
use crate::plan::operators::ProductProblem;
use crate::plan::passes::Target;
use crate::plan::{Emitter, Optimizations, WeightId, WeightPlace};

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
    /// Whether the plan may have kernels that must first be compiled.
    pub may_compile: bool,
}

impl Target for Destination<'_, '_> {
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
        cublas::choose(self.gpu, &self.resources.choices, problem).ok()?.map(|algorithm| algorithm.workspace_bytes)
    }

    fn emitter(&self) -> Option<Emitter> {
        self.may_compile.then(|| emitter_for(self.gpu))
    }

    /// Each instance of each plan keeps its own.
    fn bytes_for_constants(&self) -> usize {
        let weight_bytes = || self.weights.all.iter().map(|weight| weight.bytes).sum::<usize>();
        if self.is_fixed { (weight_bytes() / 4).max(32 << 20) } else { 4 << 20 }
    }
}
