//! Finds the steps that can be done as one.

use crate::plan::{Operand, Optimization, Plan, Role, StepId};

/// How far after a step its siblings are looked for. Any further, their results would be held for long.
const REACH: usize = 16;

pub fn is_same_tensor(one: Option<&Operand>, other: Option<&Operand>) -> bool {
    one.map(|it| (it.address, &it.bytes)) == other.map(|it| (it.address, &it.bytes))
}

/// Groups of two to `most` steps, each of which `matches` the first and could run beside it.
pub fn groups(plan: &Plan, most: usize, matches: impl Fn(StepId, StepId) -> bool) -> Vec<Vec<StepId>> {
    let mut groups = Vec::new();
    let mut taken = Vec::new();
    for first in plan.steps.indices() {
        let can_join = |&later: &StepId| {
            matches(first, later)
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
    let merged = Vec::from_iter(groups.iter().flat_map(|group| &group[1..]));
    plan.record_change(Optimization::Merge, merged.len(), "products that join another on the same input");
    let steps = std::mem::take(&mut plan.steps).into_iter_enumerated();
    plan.steps = steps.filter(|(id, _)| !merged.contains(&id)).map(|(_, step)| step).collect();
}
