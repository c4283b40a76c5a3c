//! One call, timed step by step.

use std::time::Duration;

use super::{Call, Program};
use crate::device::Gpu;
use crate::error::Result;
use crate::replay::Linked;

/// Where the time of one call went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// Those that every call runs, in order. Each was timed alone, so their sum is more than a call takes if they overlap.
    pub steps: Vec<StepTime>,
    /// A line for each change that a pass made to the plan.
    pub passes: Vec<String>,
}

/// One step of a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepTime {
    /// Its number in the plan.
    pub index: usize,
    /// A kernel's name, or what a library is asked for.
    pub name: String,
    /// With the gap that a step leaves in a graph.
    pub time: Duration,
}

impl Program {
    pub(super) fn run_profiled(&self, gpu: &Gpu, call: &mut Call, linked: &Linked) -> Result<()> {
        let times = linked.profile(gpu, &self.weights, call.tensors, call.stream, &mut call.open)?;
        let steps = linked.plan.steps.iter().enumerate().skip(linked.plan.constant_steps).zip(times);
        let steps = steps.map(|((index, step), time)| StepTime { index, name: step.work.to_string(), time }).collect();
        if let Some(profile) = &mut call.profile {
            **profile = Profile { steps, passes: linked.plan.notes.clone() };
        }
        Ok(())
    }
}
