//! Runs once the steps that read only weights, such as the change of layout before a convolution.

use std::collections::HashSet;

use index_vec::{IndexVec, index_vec};
use itertools::Itertools;

use super::Target;
use crate::format::DType;
use crate::plan::{Access, Base, BufferId, Layout, Operand, Optimization, Plan, Role, Step, StepId, Work};

/// A constant that is made just before its use is still in the GPU's cache. Products do as well without
/// that, but a generated one can lose more than is saved, so beyond this many bytes theirs are made on every call.
const MOST_FOR_KERNELS: usize = 4 << 20;

/// Moves them to the front. A buffer that they fill several times becomes one buffer for each of its values.
pub fn run_constants_once(mut plan: Plan, target: &dyn Target) -> Plan {
    let Some(is_constant) = choose(&plan, target) else { return plan };
    let mut once = IndexVec::new();
    let mut each_call = IndexVec::new();
    let mut current: IndexVec<BufferId, _> = plan.buffers.indices().collect();
    // Whether a step of each call reads the buffer's present value, which must then stay.
    let mut is_needed = index_vec![false; current.len()];
    for (mut step, is_constant) in std::mem::take(&mut plan.steps).into_iter().zip(is_constant) {
        let written = step.operands.iter().filter(|operand| is_constant && operand.may_write());
        for buffer in written.filter_map(Operand::buffer) {
            if std::mem::take(&mut is_needed[buffer]) {
                // The step may leave some of it as it was.
                let bytes = plan.buffers[buffer];
                let old = std::mem::replace(&mut current[buffer], plan.buffers.push(bytes));
                let whole = Layout::row_major(DType::Uint8, &[bytes as i64]);
                once.extend((bytes > 0).then(|| Step::copy(current[buffer], old, &whole, Access::Write)));
            }
        }
        for operand in &mut step.operands {
            if let Base::Buffer(buffer) = &mut operand.address.base {
                is_needed[*buffer] |= !is_constant;
                *buffer = current[*buffer];
            }
        }
        if is_constant { &mut once } else { &mut each_call }.push(step);
    }
    plan.constant_steps = once.len();
    let count = once.iter().filter(|step| !matches!(step.work, Work::Copy(_))).count();
    plan.record_change(Optimization::Constants, count, "steps that run only once");
    once.append(&mut each_call);
    plan.steps = once;
    plan
}

/// For each step, whether it uses only constant weights, and buffers that only such steps write. `None` if none does.
fn choose(plan: &Plan, target: &dyn Target) -> Option<IndexVec<StepId, bool>> {
    let mut choice = Choice::of_candidates(plan, target);
    while choice.is_constant.contains(&true) {
        while choice.sweep(plan, |_| true) {}
        let too_costly = choice.too_costly(plan, target);
        if too_costly.is_empty() {
            return choice.is_constant.contains(&true).then_some(choice.is_constant);
        }
        choice.let_vary(too_costly);
    }
    None
}

/// What is the same on every call, whether or not there is room to keep it.
pub struct Steadiness {
    steps: IndexVec<StepId, bool>,
    tensors: HashSet<Base>,
}

impl Steadiness {
    pub fn of(plan: &Plan, target: &dyn Target) -> Self {
        let mut choice = Choice::of_candidates(plan, target);
        while choice.sweep(plan, |_| true) {}
        let written = plan.written_weights();
        let is_steady = |base: &Base| match *base {
            Base::Buffer(buffer) => !choice.varies[buffer],
            Base::Weight(weight) => !written.contains_key(&weight) && target.is_constant(weight),
        };
        let tensors = plan.operands().map(|(_, operand)| operand.address.base).filter(is_steady).collect();
        Self { steps: choice.is_constant, tensors }
    }

    pub fn is_constant(&self, step: StepId) -> bool {
        self.steps[step]
    }

    pub fn holds(&self, operand: &Operand) -> bool {
        self.tensors.contains(&operand.address.base)
    }

    pub fn add(&mut self, buffer: BufferId) {
        self.tensors.insert(Base::Buffer(buffer));
    }
}

struct Choice {
    is_constant: IndexVec<StepId, bool>,
    varies: IndexVec<BufferId, bool>,
}

impl Choice {
    /// Most steps follow from the inputs, and one sweep finds those without asking about their weights.
    fn of_candidates(plan: &Plan, target: &dyn Target) -> Self {
        let written = plan.written_weights();
        let is_steady = |operand: &Operand| match operand.address.base {
            Base::Buffer(_) => true,
            Base::Weight(weight) => !written.contains_key(&weight) && target.is_constant(weight),
        };
        let mut choice =
            Self { is_constant: index_vec![true; plan.steps.len()], varies: index_vec![false; plan.buffers.len()] };
        choice.let_vary(plan.arguments.iter().map(|argument| argument.buffer));
        choice.sweep(plan, |step| {
            step.draw().is_none()
                && !step.is_hosts()
                && step.operands.iter().any(Operand::may_write)
                && step.operands.iter().all(is_steady)
        });
        choice
    }

    fn let_vary(&mut self, buffers: impl IntoIterator<Item = BufferId>) {
        for buffer in buffers {
            self.varies[buffer] = true;
        }
    }

    /// A step that uses a buffer that varies is not constant, and what it writes varies. Says whether that is news.
    fn sweep(&mut self, plan: &Plan, may_be_constant: impl Fn(&Step) -> bool) -> bool {
        let mut has_changed = false;
        for (step, is_constant) in plan.steps.iter().zip(&mut self.is_constant) {
            let mut buffers = step.operands.iter().filter_map(Operand::buffer);
            *is_constant = *is_constant && buffers.all(|buffer| !self.varies[buffer]) && may_be_constant(step);
            let written = step.operands.iter().filter(|operand| !*is_constant && operand.may_write());
            for buffer in written.filter_map(Operand::buffer) {
                has_changed |= !std::mem::replace(&mut self.varies[buffer], true);
            }
        }
        has_changed
    }

    /// The next buffers to leave out, if keeping all takes too much. At most one value is kept for each write.
    fn too_costly(&self, plan: &Plan, target: &dyn Target) -> Vec<BufferId> {
        let mut costs = index_vec![0; plan.buffers.len()];
        for (_, operand) in plan.operands().filter(|&(step, operand)| self.is_constant[step] && operand.may_write()) {
            if let Some(buffer) = operand.buffer() {
                costs[buffer] += plan.buffers[buffer];
            }
        }
        let by_kernels = plan.operands().filter(|&(step, operand)| {
            !self.is_constant[step] && plan.steps[step].can_be_patched() && operand.role != Role::Weight
        });
        let kept = by_kernels.filter_map(|(_, operand)| operand.buffer()).filter(|&buffer| costs[buffer] > 0);
        let for_kernels = Vec::from_iter(kept.sorted_unstable().dedup());
        if for_kernels.iter().map(|&buffer| costs[buffer]).sum::<usize>() > MOST_FOR_KERNELS {
            return for_kernels;
        }
        let dearest = costs.indices().max_by_key(|&buffer| costs[buffer]);
        Vec::from_iter(dearest.filter(|_| costs.iter().sum::<usize>() > target.bytes_for_constants()))
    }
}
