//! Keeps the libraries away from the arguments, whose addresses change from call to call.

use crate::plan::{Access, Argument, Plan, Step, StepId};

/// An argument that a library's step uses moves to a new buffer, with copies to and from the old one.
pub fn shield(mut plan: Plan) -> Plan {
    for index in 0..plan.arguments.len() {
        let Argument { buffer: inner, layout } = plan.arguments[index].clone();
        if layout.is_empty() || plan.uses_of(inner).all(|(step, _)| plan.steps[step].can_be_patched()) {
            continue;
        }
        let is_input = index < plan.input_count;
        // Whether an input is changed is no surer after the copy than before.
        let access = if is_input { plan.access_to(inner) } else { Access::Write };
        let outer = plan.buffers.push(layout.span_bytes());
        plan.arguments[index].buffer = outer;
        if is_input {
            plan.steps.insert(StepId::new(0), Step::copy(inner, outer, &layout, Access::Write));
        }
        if access != Access::Read {
            plan.steps.push(Step::copy(outer, inner, &layout, access));
        }
    }
    plan
}
