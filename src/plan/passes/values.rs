//! Inductor reuses a buffer for unrelated values, which orders steps that have nothing to do with each other.

use index_vec::{IndexVec, index_vec};

use super::Target;
use super::flow::{Filled, looks_into_kernels, replaced_by_kernel};
use crate::plan::operators::{LibraryCall, Purpose};
use crate::plan::{Base, BufferId, Operand, Optimization, Plan, Role, Step, StepId, Work};

/// A step that is proved to replace all of a buffer gets a new one.
pub fn separate_values(plan: Plan, target: &dyn Target) -> Plan {
    let with_kernels = looks_into_kernels(&plan, target);
    separate(plan, with_kernels)
}

/// Of the results of libraries' steps, and of generated kernels too if it is to look into those.
pub(super) fn separate(mut plan: Plan, with_kernels: bool) -> Plan {
    if !with_kernels && plan.steps.iter().all(Step::can_be_patched) {
        return plan;
    }
    let mut current: IndexVec<BufferId, _> = plan.buffers.indices().collect();
    let mut is_used = index_vec![false; current.len()];
    let mut filled = Filled::default();
    for index in plan.steps.indices() {
        let by_kernel =
            if with_kernels { replaced_by_kernel(&plan, &plan.steps[index], &mut filled) } else { Vec::new() };
        for buffer in replaced_by(&plan, index).into_iter().chain(by_kernel) {
            if is_used[buffer] && plan.inputs().iter().all(|input| input.buffer != buffer) {
                current[buffer] = plan.buffers.push(plan.buffers[buffer]);
            }
        }
        for operand in &mut plan.steps[index].operands {
            if let Base::Buffer(buffer) = &mut operand.address.base {
                is_used[*buffer] = true;
                *buffer = current[*buffer];
            }
        }
    }
    plan.record_change(
        Optimization::Values,
        plan.buffers.len() - current.len(),
        "values that get a buffer of their own",
    );
    for argument in &mut plan.arguments {
        argument.buffer = current[argument.buffer];
    }
    plan
}

/// The buffer whose every byte a product or a convolution writes, and none of which it reads.
pub(super) fn replaced_by(plan: &Plan, step: StepId) -> Option<BufferId> {
    let step = &plan.steps[step];
    let out = step.operand(Role::Out)?;
    let is_dense = match &step.work {
        Work::Library(call) => fills_its_result(call, out),
        _ => matches!(step.purpose(), Some(Purpose::Product(_))),
    };
    let is_alone = step.operands.iter().filter(|operand| operand.address.base == out.address.base).count() == 1;
    out.buffer().filter(|&buffer| is_dense && is_alone && out.bytes == (0..plan.buffers[buffer]))
}

fn fills_its_result(call: &LibraryCall, out: &Operand) -> bool {
    match call {
        LibraryCall::Product { problem, alpha_and_beta: [_, beta] } => {
            let elements = i64::from(problem.batch) * problem.out.lines * problem.out.line;
            f64::from_bits(*beta) == 0.0 && elements as usize * problem.out.dtype.size() == out.bytes.len()
        }
        LibraryCall::Convolution(_) => true,
        LibraryCall::Attention(_) | LibraryCall::Fourier { .. } => false,
    }
}
