//! Where the time of a call goes.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::{Instance, Linked, Pace, Weights};
use crate::device::{Gpu, Stream, Urgency};
use crate::error::Result;
use crate::ledger::OpenCall;
use crate::memory::RealTensor;
use crate::ops::{Code, Resources};
use crate::plan::passes::in_a_row;
use crate::plan::{Base, Step};

/// Readings of the clock with no step between them, which show what a reading costs.
const EMPTY_GAPS: usize = 4;

impl Linked {
    /// Makes one call with the steps in a row and a reading of the clock between them, and waits for it. Returns the time of
    /// each step that is not constant.
    pub fn profile(
        &self,
        gpu: &Gpu,
        weights: &Arc<Weights>,
        tensors: &[RealTensor],
        stream: Stream,
        call: &mut OpenCall,
    ) -> Result<Vec<Duration>> {
        stream.refuse_capture("a profile", "end the capture first")?;
        let count = EMPTY_GAPS + 1 + self.plan.steps.len() - self.plan.constant_steps;
        let clocked = Arc::new(self.with_clock(gpu, weights.resources(), count)?);
        let mut instance = Box::new(Instance::new(gpu, &clocked, weights)?);
        let mut readings = vec![0u64; count];
        let outcome = instance
            .prepare(gpu, true)
            .and_then(|()| instance.run(gpu, tensors, stream, call, Pace::Graph))
            .and_then(|_| {
                let address = instance.address_of(self.plan.buffers.next_idx());
                gpu.download(bytemuck::cast_slice_mut(&mut readings), address, stream.raw)
            });
        instance.retire(Urgency::Soon);
        outcome?;
        let gaps = Vec::from_iter(readings.iter().tuple_windows().map(|(before, after)| after.saturating_sub(*before)));
        let overhead = gaps[..EMPTY_GAPS].iter().min().unwrap_or(&0);
        Ok(gaps[EMPTY_GAPS..].iter().map(|gap| Duration::from_nanos(gap.saturating_sub(*overhead))).collect())
    }

    /// A step that reads the clock into a new last buffer, after the scratch memory of the others.
    pub(super) fn clock_reading(&mut self, gpu: &Gpu, resources: &Resources) -> Result<Step> {
        let plan = &mut self.plan;
        let bytes = size_of::<u64>();
        let pointer = Base::Buffer(plan.buffers.push(bytes)).pointer(bytes)?;
        plan.offsets.push(plan.scratch_bytes);
        plan.scratch_bytes += bytes;
        let (step, kernel) = resources.builtins.read_clock(gpu, pointer)?.into_step(None)?;
        Ok(Step { code: Some(self.code.push(Code::Kernel(kernel))), ..step })
    }

    fn with_clock(&self, gpu: &Gpu, resources: &Resources, count: usize) -> Result<Self> {
        let mut clocked = self.clone();
        let first = self.plan.constant_steps;
        let mut steps = clocked.plan.steps.split_off(first.into()).into_iter();
        for reading in 0..count {
            if reading > EMPTY_GAPS {
                clocked.plan.steps.extend(steps.next());
            }
            let step = clocked.clock_reading(gpu, resources)?;
            clocked.plan.steps.push(step);
        }
        clocked.plan.edges.clear();
        clocked.plan = in_a_row(std::mem::take(&mut clocked.plan));
        let patched = clocked.usages.iter_mut().flat_map(|usage| &mut usage.steps).chain(&mut clocked.seeded);
        for step in patched {
            *step += EMPTY_GAPS + 1 + (step.index() - first);
        }
        Ok(clocked)
    }
}
