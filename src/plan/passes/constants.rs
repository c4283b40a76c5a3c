//! Runs once the steps that read only weights, such as the change of layout before a convolution.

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
    let written = plan.written_weights();
    let may_be_constant = |step: &Step| {
        let is_steady = |operand: &Operand| match operand.address.base {
            Base::Buffer(_) => true,
            Base::Weight(weight) => written.iter().all(|&(other, _)| other != weight) && target.is_constant(weight),
        };
        step.seed().is_none()
            && !step.is_hosts()
            && step.operands.iter().any(Operand::may_write)
            && step.operands.iter().all(is_steady)
    };
    let mut varies = vec![false; plan.buffers.len()];
    plan.arguments.iter().for_each(|argument| varies[argument.buffer] = true);
    // Most steps follow from the inputs, and one sweep finds those without asking about their weights.
    let sweep = |step: &Step| {
        let is_constant =
            step.operands.iter().filter_map(Operand::buffer).all(|it| !varies[it]) && may_be_constant(step);
        let written = step.operands.iter().filter(|operand| !is_constant && operand.may_write());
        written.filter_map(Operand::buffer).for_each(|buffer| varies[buffer] = true);
        is_constant
    };
    let mut is_constant = Vec::from_iter(plan.steps.iter().map(sweep));
    while is_constant.contains(&true) {
        let mut has_changed = false;
        for (step, is_constant) in plan.steps.iter().zip(&mut is_constant) {
            *is_constant &= step.operands.iter().filter_map(Operand::buffer).all(|buffer| !varies[buffer]);
            for buffer in step.operands.iter().filter(|it| !*is_constant && it.may_write()).filter_map(Operand::buffer)
            {
                has_changed |= !std::mem::replace(&mut varies[buffer], true);
            }
        }
        if has_changed {
            continue;
        }
        // At most one value is kept for each write. While that is too much, the dearest buffer is left out.
        let mut costs = vec![0; varies.len()];
        for (_, operand) in plan.operands().filter(|&(step, operand)| is_constant[step] && operand.may_write()) {
            operand.buffer().inspect(|&buffer| costs[buffer] += plan.buffers[buffer]);
        }
        let mut for_kernels = Vec::from_iter(
            plan.operands()
                .filter(|&(step, _)| !is_constant[step] && plan.steps[step].can_be_patched())
                .filter_map(|(_, operand)| operand.buffer()),
        );
        for_kernels.sort_unstable();
        for_kernels.dedup();
        if for_kernels.iter().map(|&buffer| costs[buffer]).sum::<usize>() > MOST_FOR_KERNELS {
            for_kernels.iter().for_each(|&buffer| varies[buffer] |= costs[buffer] > 0);
            continue;
        }
        if costs.iter().sum::<usize>() <= target.bytes_for_constants() {
            return is_constant.contains(&true).then_some(is_constant);
        }
        varies[(0..costs.len()).max_by_key(|&buffer| costs[buffer])?] = true;
    }
    None
}
