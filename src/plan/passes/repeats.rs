//! Drops the steps that only make again what an earlier one made, such as the mask that every layer builds.

use index_vec::index_vec;

use super::Target;
use super::flow::{Filled, looks_into_kernels, replaced_by_kernel};
use crate::plan::operators::AttentionPart;
use crate::plan::{BufferId, Optimization, Plan, Role, Step, StepId};

/// A larger result would be held for long, and no longer be in the GPU's cache when it is used.
const MOST_BYTES: usize = 1 << 20;

fn is_same_work(one: &Step, other: &Step) -> bool {
    match (one.generated().zip(other.generated()), one.attention().zip(other.attention())) {
        (Some((one, other)), _) => one.arguments == other.arguments && one.kernel == other.kernel,
        (_, Some((AttentionPart::KeyRanges(one), AttentionPart::KeyRanges(other)))) => one == other,
        _ => false,
    }
}

pub fn drop_repeats(mut plan: Plan, target: &dyn Target) -> Plan {
    if !looks_into_kernels(&plan, target) {
        return plan;
    }
    // Each attention leaves its counters as it found them.
    let mut writers = index_vec![0; plan.buffers.len()];
    for (step, operand) in plan.operands().filter(|(_, operand)| operand.may_write()) {
        let restores =
            operand.role == Role::Counters && matches!(plan.steps[step].attention(), Some(AttentionPart::Attend(_)));
        if let Some(buffer) = operand.buffer().filter(|_| !restores) {
            writers[buffer] += 1;
        }
    }
    let is_kept = |plan: &Plan, buffer: BufferId| {
        writers[buffer] == 1 && plan.buffers[buffer] <= MOST_BYTES && !plan.is_argument(buffer)
    };
    let mut originals = Vec::<StepId>::new();
    let mut repeats = Vec::new();
    let mut filled = Filled::default();
    for index in plan.steps.indices() {
        let step = &plan.steps[index];
        let Some(results) = results(&plan, step, &mut filled).filter(|all| all.iter().all(|&it| is_kept(&plan, it)))
        else {
            continue;
        };
        let has_same_inputs = |earlier: StepId| {
            let mut pairs = plan.steps[earlier].operands.iter().zip(&step.operands).filter(|(_, it)| !it.may_write());
            pairs.all(|(theirs, ours)| theirs.address == ours.address && plan.can_move(ours, index, earlier, &repeats))
        };
        let is_original = |&earlier: &StepId| {
            let other = &plan.steps[earlier];
            other.operands.len() == step.operands.len() && is_same_work(other, step) && has_same_inputs(earlier)
        };
        let Some(original) = originals.iter().copied().rfind(is_original) else {
            originals.push(index);
            continue;
        };
        let earlier = Vec::from_iter(
            plan.steps[original].operands.iter().filter(|it| it.may_write()).filter_map(|it| it.buffer()),
        );
        for (old, new) in results.into_iter().zip(earlier) {
            plan.rename_after(index, old, new);
        }
        repeats.push(index);
    }
    plan.remove_steps(&repeats);
    plan.record_change(Optimization::Repeats, repeats.len(), "steps that repeat an earlier one");
    plan
}

/// The buffers that it writes, in order, if it replaces each of them and does nothing else.
fn results(plan: &Plan, step: &Step, filled: &mut Filled) -> Option<Vec<BufferId>> {
    let written = step.operands.iter().filter(|operand| operand.may_write()).map(|operand| operand.buffer());
    let written = written.collect::<Option<Vec<_>>>().filter(|written| !written.is_empty())?;
    let is_replaced = matches!(step.attention(), Some(AttentionPart::KeyRanges(_)))
        || replaced_by_kernel(plan, step, filled) == written;
    is_replaced.then_some(written)
}
