//! Finds the steps that can be done as one.

use crate::plan::{Operand, Plan};

/// How far after a step its siblings are looked for. Any further, their results would be held for long.
const REACH: usize = 16;

pub fn is_same_tensor(one: Option<&Operand>, other: Option<&Operand>) -> bool {
    one.map(|it| (it.address, &it.bytes)) == other.map(|it| (it.address, &it.bytes))
}

/// Groups of two to `most` steps, each of which `matches` the first and could run beside it.
pub fn groups(plan: &Plan, most: usize, matches: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    let (mut groups, mut taken) = (Vec::new(), Vec::new());
    for first in 0..plan.steps.len() {
        let can_join = |&later: &usize| {
            matches(first, later)
                && !taken.contains(&first)
                && !taken.contains(&later)
                && !plan.steps[first..later].iter().any(|between| between.conflicts_with(&plan.steps[later]))
        };
        let mut others = (first + 1..plan.steps.len()).take(REACH).filter(can_join).take(most - 1).peekable();
        if others.peek().is_some() {
            let group = Vec::from_iter([first].into_iter().chain(others));
            taken.extend_from_slice(&group);
            groups.push(group);
        }
    }
    groups
}

/// Removes all but the first step of each group.
pub fn keep_firsts(plan: &mut Plan, groups: &[Vec<usize>]) {
    plan.note(
        "merge",
        groups.iter().map(|group| group.len() - 1).sum(),
        "products that join another on the same input",
    );
    let mut indices = 0..;
    plan.steps.retain(|_| indices.next().is_some_and(|index| groups.iter().all(|group| !group[1..].contains(&index))));
}
