//! Makes one batch of the library's products that share their left factor, such as those for Q, K and V.
//!
//! A batch finds each matrix by a stride. So the weights must lie evenly in one block, which a load sees to, and the
//! results become parts of one buffer.

use index_vec::index_vec;
use itertools::Itertools;

use super::Target;
use super::siblings::{groups, keep_firsts, merged_operands};
use super::values::replaced_by;
use super::values::separate;
use crate::format::DType;
use crate::plan::operators::{ALIGNMENT, LibraryCall, Matrix, ProductProblem};
use crate::plan::{Address, Base, GRANULE, Plan, Role, Spacing, Step, StepId, WeightId, Work};

const MOST_IN_A_BATCH: usize = 4;

fn product(step: &Step) -> Option<(&ProductProblem, [u64; 2])> {
    let Work::Library(call) = &step.work else { return None };
    let LibraryCall::Product { problem, alpha_and_beta } = &**call else { return None };
    // Without tensor cores, a batch is no faster than its products in a row.
    let gains = problem.left.dtype.size() == 2 || (problem.left.dtype == DType::Float32 && problem.is_coarse);
    (gains && problem.batch == 1).then_some((problem, *alpha_and_beta))
}

fn candidates(plan: &Plan) -> Vec<Vec<StepId>> {
    let mut first_uses = index_vec![None; plan.buffers.len()];
    for (step, buffer) in plan.operands().filter_map(|(step, operand)| Some((step, operand.buffer()?))) {
        first_uses[buffer].get_or_insert(step);
    }
    let starts_its_buffer = |index: StepId| {
        replaced_by(plan, index).is_some_and(|out| !plan.is_argument(out) && first_uses[out] == Some(index))
    };
    groups(plan, MOST_IN_A_BATCH, |first, later| {
        let [one, other] = [first, later].map(|step| &plan.steps[step]);
        product(one).is_some_and(|it| product(other) == Some(it))
            && starts_its_buffer(first)
            && starts_its_buffer(later)
    })
}

/// The weight in that role of each step, with the operand's offset in it.
fn weights_in(plan: &Plan, group: &[StepId], role: Role) -> Option<Vec<(WeightId, usize)>> {
    let weight = |&step: &StepId| match plan.steps[step].operand(role)?.address {
        Address { base: Base::Weight(weight), offset } => Some((weight, offset)),
        _ => None,
    };
    group.iter().map(weight).collect()
}

/// The lists of weights that should each lie in one block, for a plan as it was recorded.
pub fn weights_to_join(recorded: &Plan) -> Vec<Vec<WeightId>> {
    if recorded.steps.iter().filter_map(product).count() < 2 {
        return Vec::new();
    }
    let plan = separate(recorded.clone(), false);
    let groups = candidates(&plan);
    let lists = groups
        .iter()
        .cartesian_product([Role::Right, Role::Bias])
        .filter_map(|(group, role)| weights_in(&plan, group, role));
    lists.map(|list| list.into_iter().map(|(weight, _)| weight).collect()).collect()
}

/// How the steps' operands in that role lie, if they are evenly spaced and that keeps them aligned.
fn spacing(plan: &Plan, target: &dyn Target, group: &[StepId], role: Role) -> Option<Spacing> {
    let spacing = Spacing::of(weights_in(plan, group, role)?, |weight| target.place_of(weight));
    spacing.filter(|it| it.stride > 0 && it.stride.is_multiple_of(ALIGNMENT))
}

pub fn batch_products(mut plan: Plan, target: &dyn Target) -> Plan {
    if plan.steps.iter().all(Step::can_be_patched) {
        return plan;
    }
    let mut groups = candidates(&plan);
    groups.retain(|group| batch(&mut plan, target, group).is_some());
    keep_firsts(&mut plan, &groups);
    plan
}

/// Makes the group's first step do the work of all, or changes nothing.
fn batch(plan: &mut Plan, target: &dyn Target, group: &[StepId]) -> Option<()> {
    let first = &plan.steps[group[0]];
    let (single, alpha_and_beta) = product(first)?;
    let out_bytes = first.operand(Role::Out)?.bytes.len();
    let out_stride = out_bytes.next_multiple_of(GRANULE);
    let strided =
        |matrix: Matrix, bytes: usize| Matrix { batch_stride: (bytes / matrix.dtype.size()) as i64, ..matrix };
    let rights = spacing(plan, target, group, Role::Right)?;
    let biases = if single.bias.is_some() { Some(spacing(plan, target, group, Role::Bias)?) } else { None };
    let problem = ProductProblem {
        batch: group.len() as i32,
        right: strided(single.right, rights.stride),
        out: strided(single.out, out_stride),
        bias_stride: single.bias.zip(biases.as_ref()).map_or(0, |(dtype, it)| (it.stride / dtype.size()) as i64),
        ..single.clone()
    };
    let outs = group.iter().map(|&step| plan.steps[step].operand(Role::Out)?.buffer()).collect::<Option<Vec<_>>>()?;
    let workspace_bytes = target.workspace_for(&problem)?;

    plan.spacings.extend([rights].into_iter().chain(biases));
    let joined = Base::Buffer(plan.buffers.push(out_stride * group.len()));
    for operand in plan.steps.iter_mut().flat_map(|step| &mut step.operands) {
        if let Some(start) = outs.iter().position(|&out| operand.buffer() == Some(out)).map(|part| part * out_stride) {
            operand.address = Address { base: joined, offset: start + operand.address.offset };
            operand.bytes = start + operand.bytes.start..start + operand.bytes.end.min(out_bytes);
        }
    }
    let operands = merged_operands(plan, group);
    plan.steps[group[0]] = Step::new(Work::Library(LibraryCall::Product { problem, alpha_and_beta }.into()), operands);
    plan.set_workspace(group[0], workspace_bytes);
    Some(())
}
