//! A plan in an instance's memory. Plans take turns there, so memory follows the largest shape, and not their number.

use std::sync::Arc;

use index_vec::IndexVec;

use super::Instance;
use super::graph::Replay;
use super::shortcuts::Shortcut;
use crate::device::Gpu;
use crate::driver::Event;
use crate::error::{Result, fail};
use crate::kernel;
use crate::plan::{Address, Base, BufferId, StepId, WeightId};
use crate::replay::route::Route;
use crate::replay::{Linked, Runnable, Seeds, Weights};

/// With more plans waiting for their work to end, a call waits too.
const MOST_SPENT: usize = 256;

pub(super) struct Binding {
    pub linked: Arc<Linked>,
    pub graph: Option<Replay>,
    /// Empty until the plan has come often enough, and once it has a graph.
    pub shortcuts: IndexVec<StepId, Shortcut>,
    pub arguments: Arguments,
    /// If a step checks indices: it is recorded once the last of those has ended.
    pub checked: Option<Event>,
    pub writes_state: bool,
    pub routes: Vec<Route>,
    /// The first step that a call runs. Those before it are constant, unless their weights have become state.
    pub first_step: StepId,
    /// Whether the scratch memory holds what those make.
    pub has_constants: bool,
}

/// What the steps' arguments stand for.
pub(super) struct Arguments {
    pub buffers: IndexVec<BufferId, usize>,
    weights: IndexVec<WeightId, usize>,
    pub seeds: Seeds,
    /// Empty if there is no guard.
    pub guards: IndexVec<StepId, kernel::Guard>,
}

impl Arguments {
    pub fn apply_to<'s>(&'s self, linked: &'s Linked, step: StepId) -> Runnable<'s, impl Fn(Address) -> usize> {
        let resolve = |address: Address| match address.base {
            Base::Buffer(buffer) => self.buffers[buffer] + address.offset,
            Base::Weight(weight) => self.weights[weight] + address.offset,
        };
        let guard = self.guards.get(step).copied().unwrap_or_default();
        Runnable { step: &linked.plan.steps[step], code: linked.code_of(step), resolve, seeds: self.seeds, guard }
    }
}

impl Binding {
    /// Also returns the state's epoch when the weights' addresses were taken.
    pub fn new(gpu: &Gpu, linked: &Arc<Linked>, weights: &Weights, scratch: usize) -> Result<(Self, u64)> {
        let plan = &linked.plan;
        let (addresses, epoch) = weights.addresses(gpu, &linked.written_weights)?;
        if !plan.fits(|weight| Some(addresses[weight])) {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model writes a parameter for some shapes only; load it without the optimizer"
            );
        }
        let has_become_state = |weight: WeightId| weights.all[weight].uploaded() != Some(addresses[weight]);
        let first_step =
            StepId::new(if plan.constant_weights().any(has_become_state) { 0 } else { plan.constant_steps });
        let buffers = plan.offsets.iter().map(|offset| scratch + offset).collect();
        let binding = Self {
            linked: linked.clone(),
            graph: None,
            shortcuts: IndexVec::new(),
            arguments: Arguments { buffers, weights: addresses, seeds: Seeds::default(), guards: IndexVec::new() },
            checked: None,
            writes_state: linked.written_weights.iter().any(|(&at, &access)| weights.all[at].becomes_state(access)),
            routes: vec![Route::InPlace; plan.arguments.len()],
            first_step,
            has_constants: first_step == 0,
        };
        Ok((binding, epoch))
    }
}

impl Instance {
    pub(in crate::replay) fn is_bound_to(&self, linked: &Arc<Linked>) -> bool {
        self.binding.as_ref().is_some_and(|binding| Arc::ptr_eq(&binding.linked, linked))
    }

    pub(in crate::replay) fn has_served_only(&self, linked: &Arc<Linked>) -> bool {
        self.is_bound_to(linked) && self.parked.is_empty()
    }

    /// Its scratch memory must have room for the plan. After a failure it has none.
    pub(in crate::replay) fn bind_to(&mut self, gpu: &Gpu, linked: &Arc<Linked>, most_plans: usize) -> Result<()> {
        assert!(linked.plan.scratch_bytes <= self.scratch_bytes(), "the plan fits the instance");
        if let Some(old) = self.binding.take() {
            self.parked.park(old, most_plans);
        }
        if self.parked.spent.len() > MOST_SPENT {
            self.fence.wait(gpu)?;
        }
        if !self.parked.spent.is_empty() && self.fence.has_passed(gpu)? {
            self.parked.spent.clear();
        }
        if let Some(binding) = self.parked.take(linked) {
            self.binding = Some(Binding { has_constants: binding.first_step == 0, ..binding });
            return Ok(());
        }
        let (mut binding, epoch) = Binding::new(gpu, linked, &self.weights, self.scratch.address)?;
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.parked.give_up_all();
        }
        self.set_up_guard(gpu, &mut binding)?;
        self.binding = Some(binding);
        Ok(())
    }
}
