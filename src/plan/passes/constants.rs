//! Runs once the steps that read only weights, such as the change of layout before a convolution.

use itertools::Itertools;

use super::Target;
use crate::format::DType;
use crate::plan::{Access, Base, Layout, Operand, Plan, Step, Work};

/// A constant that is made just before its use is still in the GPU's cache. The libraries' kernels do as well without
/// that, but a generated one can lose more than is saved, so beyond this many bytes theirs are made on every call.
const MOST_FOR_KERNELS: usize = 4 << 20;

/// Moves them to the front. A buffer that they fill several times becomes one buffer for each of its values.
pub fn run_constants_once(mut plan: Plan, target: &dyn Target) -> Plan {
    let Some(is_constant) = choose(&plan, target) else { return plan };
    let (mut once, mut each_call) = (Vec::new(), Vec::new());
    let mut current = Vec::from_iter(0..plan.buffers.len());
    // Whether a step of each call reads the buffer's present value, which must then stay.
    let mut is_needed = vec![false; current.len()];
    for (mut step, is_constant) in std::mem::take(&mut plan.steps).into_iter().zip(is_constant) {
        let written = step.operands.iter().filter(|operand| is_constant && operand.may_write());
        for buffer in written.filter_map(Operand::buffer) {
            if std::mem::take(&mut is_needed[buffer]) {
                // The step may leave some of it as it was.
                let (bytes, old) = (plan.buffers[buffer], current[buffer]);
                current[buffer] = plan.add_buffer(bytes);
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
    plan.note(
        "constants",
        once.iter().filter(|step| !matches!(step.work, Work::Copy(_))).count(),
        "steps that run only once",
    );
    once.append(&mut each_call);
    plan.steps = once;
    plan
}

/// For each step, whether it uses only constant weights, and buffers that only such steps write. `None` if none does.
fn choose(plan: &Plan, target: &dyn Target) -> Option<Vec<bool>> {
    let mut choice = Choice::of_candidates(plan, target);
    while choice.is_constant.contains(&true) {
        choice.settle(plan);
        let too_dear = choice.too_dear(plan, target);
        if too_dear.is_empty() {
            return choice.is_constant.contains(&true).then_some(choice.is_constant);
        }
        too_dear.into_iter().for_each(|buffer| choice.varies[buffer] = true);
    }
    None
}

struct Choice {
    /// For each step.
    is_constant: Vec<bool>,
    /// For each buffer.
    varies: Vec<bool>,
}

impl Choice {
    /// Most steps follow from the inputs, and one sweep finds those without asking about their weights.
    fn of_candidates(plan: &Plan, target: &dyn Target) -> Self {
        let is_unwritten = plan.unwritten_weights();
        let is_steady = |operand: &Operand| match operand.address.base {
            Base::Buffer(_) => true,
            Base::Weight(weight) => is_unwritten(weight) && target.is_constant(weight),
        };
        let mut choice = Self { is_constant: vec![true; plan.steps.len()], varies: vec![false; plan.buffers.len()] };
        plan.arguments.iter().for_each(|argument| choice.varies[argument.buffer] = true);
        choice.sweep(plan, |step| {
            step.seed().is_none()
                && !step.is_hosts()
                && step.operands.iter().any(Operand::may_write)
                && step.operands.iter().all(is_steady)
        });
        choice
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

    fn settle(&mut self, plan: &Plan) {
        while self.sweep(plan, |_| true) {}
    }

    /// The next buffers to leave out, if keeping all takes too much. At most one value is kept for each write.
    fn too_dear(&self, plan: &Plan, target: &dyn Target) -> Vec<usize> {
        let mut costs = vec![0; plan.buffers.len()];
        for (_, operand) in plan.operands().filter(|&(step, operand)| self.is_constant[step] && operand.may_write()) {
            operand.buffer().inspect(|&buffer| costs[buffer] += plan.buffers[buffer]);
        }
        let by_kernels =
            plan.operands().filter(|&(step, _)| !self.is_constant[step] && plan.steps[step].can_be_patched());
        let kept = by_kernels.filter_map(|(_, operand)| operand.buffer()).filter(|&buffer| costs[buffer] > 0);
        let for_kernels = Vec::from_iter(kept.sorted_unstable().dedup());
        if for_kernels.iter().map(|&buffer| costs[buffer]).sum::<usize>() > MOST_FOR_KERNELS {
            return for_kernels;
        }
        let dearest = (0..costs.len()).max_by_key(|&buffer| costs[buffer]);
        Vec::from_iter(dearest.filter(|_| costs.iter().sum::<usize>() > target.bytes_for_constants()))
    }
}
