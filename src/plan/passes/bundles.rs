//! Makes one launch of small generated kernels that do not depend on each other. Each gets some of its blocks.

use super::Target;
use super::flow::Operands;
use crate::loops::emit::Body;
use crate::plan::{Emitter, Optimization, Plan, Step, StepId, Work};

/// With more, a kernel takes longer than its launch, and would gain little.
const MOST_POINTS: i64 = 1 << 16;
const MOST_KERNELS: usize = 64;

fn is_small(step: &Step) -> bool {
    step.generated().is_some_and(|call| call.kernel.gap.is_none() && call.sized().points() <= MOST_POINTS)
}

/// Each kernel joins the latest bundle that comes after all that it must wait for.
fn groups(plan: &Plan) -> Vec<Vec<StepId>> {
    let mut groups = Vec::<Vec<StepId>>::new();
    for step in plan.varying_steps().filter(|&step| is_small(&plan.steps[step])) {
        let can_join = |group: &&mut Vec<StepId>| {
            let between = &plan.steps[group[0]..step];
            group.len() < MOST_KERNELS && !between.iter().any(|other| other.conflicts_with(&plan.steps[step]))
        };
        match groups.last_mut().filter(can_join) {
            Some(group) => group.push(step),
            None => groups.push(vec![step]),
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

fn bundled(plan: &Plan, group: &[StepId], emitter: &mut Emitter) -> Option<Step> {
    let steps = || group.iter().map(|&step| &plan.steps[step]);
    let mut operands = Operands::default();
    let bodies =
        steps().map(|step| Some(Body::Kernel(operands.adopt(step, step.generated()?)))).collect::<Option<_>>()?;
    let name = format!("{}_and_{}_more", plan.steps[group[0]].work, group.len() - 1);
    let call = emitter.call(&name, bodies, &operands.0, steps().any(|step| step.guarded().is_some())).ok()?;
    Some(Step::new(Work::Kernel(call), operands.0))
}

pub fn bundle(mut plan: Plan, target: &dyn Target) -> Plan {
    let Some(mut emitter) = target.emitter() else { return plan };
    let mut joined = Vec::new();
    for group in groups(&plan) {
        if let Some(step) = bundled(&plan, &group, &mut emitter) {
            plan.steps[group[0]] = step;
            joined.extend_from_slice(&group[1..]);
        }
    }
    plan.remove_steps(&joined);
    plan.record_change(Optimization::Bundle, joined.len(), "small kernels that join another's launch");
    plan
}
