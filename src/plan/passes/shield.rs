//! Keeps the libraries away from the arguments, whose addresses change from call to call.

use crate::plan::{Access, Argument, Plan, Step};

/// An argument that a library's step uses moves to a new buffer, with copies to and from the old one.
pub fn shield(mut plan: Plan) -> Plan {
    for index in 0..plan.arguments.len() {
        let Argument { buffer: inner, ref layout } = plan.arguments[index];
        if layout.is_empty() || plan.uses_of(inner).all(|(step, _)| plan.steps[step].can_be_patched()) {
            continue;
        }
        let (layout, access, is_input) = (layout.clone(), plan.access_to(inner), index < plan.input_count);
        let outer = plan.add_buffer(layout.span_bytes());
        plan.arguments[index].buffer = outer;
        let copy = |to, from, access| Step::copy(to, from, &layout, access);
        if is_input {
            plan.steps.insert(0, copy(inner, outer, Access::Write));
        }
        // Whether an input is changed is no surer after the copy than before.
        match (is_input, access) {
            (true, Access::Read) => {}
            (true, access) => plan.steps.push(copy(outer, inner, access)),
            (false, _) => plan.steps.push(copy(outer, inner, Access::Write)),
        }
    }
    plan
}
