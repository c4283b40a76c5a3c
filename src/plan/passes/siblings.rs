//! Finds the steps that can be done as one.

use index_vec::IndexVec;

use crate::plan::{Operand, Optimization, Plan, Role, StepId};

/// How far after a step its siblings are looked for. Any further, their results would be held for long.
const REACH: usize = 16;

fn is_same_tensor(one: Option<&Operand>, other: Option<&Operand>) -> bool {
    one.map(|it| (it.address, &it.bytes)) == other.map(|it| (it.address, &it.bytes))
}

/// Groups of two to `most` steps, each of which has the first's left factor, `matches` it and could run beside it.
pub fn groups(plan: &Plan, most: usize, matches: impl Fn(StepId, StepId) -> bool) -> Vec<Vec<StepId>> {
    let lefts: IndexVec<StepId, _> = plan.steps.iter().map(|step| step.operand(Role::Left)).collect();
    let mut groups = Vec::new();
    let mut taken = Vec::new();
    for first in plan.steps.indices().filter(|&step| lefts[step].is_some()) {
        let can_join = |&later: &StepId| {
            is_same_tensor(lefts[first], lefts[later])
                && matches(first, later)
                && !taken.contains(&first)
                && !taken.contains(&later)
                && !plan.steps[first..later].iter().any(|between| between.conflicts_with(&plan.steps[later]))
        };
        let near = plan.steps.indices().skip(first.index() + 1).take(REACH);
        let mut others = near.filter(can_join).take(most - 1).peekable();
        if others.peek().is_some() {
            let group = Vec::from_iter([first].into_iter().chain(others));
            taken.extend_from_slice(&group);
            groups.push(group);
        }
    }
    groups
}

/// The operands of a group of products as those of one step: all of the first's, and then what differs in each other.
pub fn merged_operands(plan: &Plan, group: &[StepId]) -> Vec<Operand> {
    let mut operands = plan.steps[group[0]].operands.to_vec();
    for (part, &step) in group.iter().enumerate().skip(1) {
        let own = [Role::Out, Role::Right, Role::Bias].into_iter().filter_map(|role| plan.steps[step].operand(role));
        operands.extend(own.map(|operand| Operand { part, ..operand.clone() }));
    }
    operands
}

/// Removes all but the first step of each group.
pub fn keep_firsts(plan: &mut Plan, groups: &[Vec<StepId>]) {
    let merged = Vec::from_iter(groups.iter().flat_map(|group| &group[1..]).copied());
    plan.record_change(Optimization::Merge, merged.len(), "products that join another on the same input");
    plan.remove_steps(&merged);
}
