//! Instances that calls lease, one call at a time each.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, PoisonError};
use std::time::Instant;

use super::{Instance, Linked, Pace, Weights};
use crate::device::{Gpu, Stream, Urgency};
use crate::error::Result;
use crate::sync::Mutex;

#[derive(Clone, Copy)]
pub struct Limits {
    pub plans: usize,
    /// Of all plans together. A step takes about 1.5 KiB of CPU memory.
    pub steps: usize,
    pub scratch_bytes: usize,
    /// For the calls that are not prepared.
    pub instances: usize,
}

impl Limits {
    /// How many plans of that length are kept.
    pub fn plans_like(&self, linked: &Linked) -> usize {
        self.plans.min(self.steps / linked.plan.steps.len().max(1)).max(1)
    }
}

/// Either those that a prepare has made for one plan, or those that a program's other plans share.
pub struct Instances {
    state: Mutex<State>,
    returned: Condvar,
    /// `None` if calls may not add any.
    limits: Option<Limits>,
    weights: Arc<Weights>,
}

#[derive(Default)]
struct State {
    /// Not leased, though their work may still be queued. The last was returned last. Boxed, as each call moves one.
    #[allow(clippy::vec_box)]
    idle: Vec<Box<Instance>>,
    count: usize,
    scratch_bytes: usize,
    waiting: usize,
}

pub struct Lease<'i> {
    owner: &'i Instances,
    /// `None` only while it is being made or returned.
    instance: Option<Box<Instance>>,
    /// What it counts for in its owner's sum.
    scratch_bytes: usize,
}

impl Instances {
    pub(super) fn new(limits: Option<Limits>, weights: &Arc<Weights>) -> Self {
        Self { state: Mutex::default(), returned: Condvar::new(), limits, weights: weights.clone() }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.state.lock().scratch_bytes
    }

    pub(super) fn add(&self, instance: Instance) {
        let mut state = self.state.lock();
        state.count += 1;
        state.scratch_bytes += instance.scratch_bytes();
        state.idle.push(Box::new(instance));
        self.returned.notify_all();
    }

    /// One for that plan, that work queued on `stream` may use, and whose staging the CPU may write if `stages` is set.
    pub(super) fn lease(&self, gpu: &Gpu, linked: &Arc<Linked>, stream: Stream, stages: bool) -> Result<Lease<'_>> {
        let mut lease = self.choose(gpu, stream, stages)?;
        if !lease.instance.as_deref().is_some_and(|instance| self.is_current(instance) && instance.is_bound_to(linked))
        {
            self.change_plan(gpu, &mut lease, linked)?;
        }
        if stages && lease.staging_is_busy {
            lease.fence.wait(gpu)?;
            lease.staging_is_busy = false;
        }
        lease.fence.order(gpu, stream).map(|()| lease)
    }

    /// In order of preference: one that needs no waiting, room for a new one, the oldest, the next to be returned.
    fn choose(&self, gpu: &Gpu, stream: Stream, stages: bool) -> Result<Lease<'_>> {
        let needs_no_wait =
            |instance: &Instance| instance.fence.precedes(stream) && !(stages && instance.staging_is_busy);
        let mut state = self.state.lock();
        loop {
            let mut ready = state.idle.iter().rposition(|instance| needs_no_wait(instance));
            for (index, instance) in state.idle.iter_mut().enumerate() {
                if ready.is_none() && instance.fence.has_passed(gpu)? {
                    ready = Some(index);
                }
            }
            if ready.is_none() && state.count < self.most() {
                state.count += 1;
                return Ok(Lease { owner: self, instance: None, scratch_bytes: 0 });
            }
            if !state.idle.is_empty() {
                let instance = state.idle.remove(ready.unwrap_or(0));
                return Ok(Lease { owner: self, scratch_bytes: instance.scratch_bytes(), instance: Some(instance) });
            }
            state.waiting += 1;
            state = self.returned.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.waiting -= 1;
        }
    }

    /// Whether the weights are still where it found them.
    fn is_current(&self, instance: &Instance) -> bool {
        instance.epoch == self.weights.state.epoch()
    }

    fn most(&self) -> usize {
        // Calls that write state take turns anyway.
        self.limits.map_or(0, |it| if self.weights.state.is_written() { 2 } else { it.instances }).max(1)
    }

    /// Puts `count` that have room for all those plans in the place of the idle ones. Each learns the plans' launches
    /// until the deadline, which also loads the libraries' kernels.
    pub(super) fn warm(&self, gpu: &Gpu, plans: &[Arc<Linked>], count: usize, deadline: Instant) -> Result<()> {
        let Some(largest) = plans.iter().max_by_key(|linked| linked.plan.scratch_bytes) else { return Ok(()) };
        let limits = self.limits.expect("only the shared instances serve several plans");
        let count = count.min(self.most()).min(limits.scratch_bytes / largest.plan.scratch_bytes.max(1)).max(1);
        self.retire_idle(|_| true);
        let mut new = (0..count).map(|_| Instance::new(gpu, largest, &self.weights)).collect::<Result<Vec<_>>>()?;
        for linked in plans.iter().take_while(|_| Instant::now() < deadline) {
            for instance in &mut new {
                instance.bind_to(gpu, linked, limits.plans_like(linked))?;
                instance.invest(gpu, Pace::Shortcuts)?;
            }
        }
        self.retire_idle(|_| true);
        new.into_iter().for_each(|instance| self.add(instance));
        Ok(())
    }

    /// An instance keeps its memory while that has room for the plan. It grows by half, so that it seldom must.
    fn change_plan(&self, gpu: &Gpu, lease: &mut Lease, linked: &Arc<Linked>) -> Result<()> {
        let (needed, had) = (linked.plan.scratch_bytes, lease.scratch_bytes);
        let most = self.limits.map_or(0, |limits| limits.scratch_bytes).max(needed);
        match &mut lease.instance {
            Some(instance) if self.is_current(instance) && (needed..=most).contains(&had) => {
                instance.bind_to(gpu, linked, self.limits.map_or(1, |limits| limits.plans_like(linked)))
            }
            old => {
                old.take().into_iter().for_each(|old| old.retire(Urgency::Soon));
                let bytes = if needed > had { had + had / 2 } else { had }.clamp(needed, most);
                *old = Some(Box::new(Instance::with_room(gpu, linked, &self.weights, bytes)?));
                Ok(())
            }
        }
    }

    /// Gives up the idle ones that are `unwanted`.
    pub(super) fn retire_idle(&self, unwanted: impl Fn(&Instance) -> bool) {
        let mut state = self.state.lock();
        let retired = Vec::from_iter(state.idle.extract_if(.., |instance| unwanted(instance)));
        state.count -= retired.len();
        state.scratch_bytes -= retired.iter().map(|instance| instance.scratch_bytes()).sum::<usize>();
        drop(state);
        self.returned.notify_all();
        retired.into_iter().for_each(|instance| instance.retire(Urgency::Soon));
    }
}

impl Drop for Instances {
    fn drop(&mut self) {
        self.retire_idle(|_| true);
    }
}

impl Deref for Lease<'_> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        self.instance.as_ref().expect("a lease that was handed out has its instance")
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Instance {
        self.instance.as_mut().expect("a lease that was handed out has its instance")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut state = self.owner.state.lock();
        state.scratch_bytes -= self.scratch_bytes;
        // Beyond the limit, only the last one stays.
        let fits = |instance: &mut Box<Instance>| {
            let is_within = |limits: Limits| state.scratch_bytes + instance.scratch_bytes() <= limits.scratch_bytes;
            state.count == 1 || self.owner.limits.is_none_or(is_within)
        };
        match self.instance.take_if(fits) {
            Some(instance) => {
                state.scratch_bytes += instance.scratch_bytes();
                state.idle.push(instance);
            }
            None => state.count -= 1,
        }
        if state.waiting > 0 {
            self.owner.returned.notify_one();
        }
        drop(state);
        self.instance.take().into_iter().for_each(|instance| instance.retire(Urgency::Soon));
    }
}
