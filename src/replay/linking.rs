//! Finds the code for the steps that passes have made.

use index_vec::IndexVec;
use itertools::Itertools;

use super::Destination;
use crate::error::{Result, error};
use crate::memory::StridedCopy;
use crate::nvidia::cublas;
use crate::ops::{Code, Library, reference};
use crate::plan::operators::LibraryCall;
use crate::plan::{CodeId, KernelCall, Operand, Plan, Role, Step, Work};

/// Says whether a step has been given workspace, so that the plan must be packed again.
pub(super) fn give_code(
    destination: &Destination,
    plan: &mut Plan,
    code: &mut IndexVec<CodeId, Code>,
    is_hurried: bool,
) -> Result<bool> {
    let gpu = destination.gpu;
    if let Some(workshop) = destination.workshop {
        let bug = |why| error!(DEVBOUND_ERROR_INTERNAL, "a bug in devbound: a kernel that a pass has made {why}");
        workshop.emitter.clone().finish(&mut plan.steps.raw).map_err(bug)?;
        workshop.compile(gpu, &plan.steps)?;
    }
    let mut has_grown = false;
    for index in plan.steps.indices() {
        let step = &mut plan.steps[index];
        let new = match (&step.work, destination.workshop) {
            (Work::Kernel(KernelCall { ptx: Some(ptx), geometry, .. }), Some(workshop)) => {
                let kernel = workshop.kernel(ptx);
                kernel.admit(gpu, *geometry).map(|()| Code::Kernel(kernel))?
            }
            _ if step.code.is_none_or(|id| matches!(code[id], Code::Reference(_))) => {
                find_code(destination, step, is_hurried)?
            }
            _ => continue,
        };
        if new.workspace_bytes() > 0 && step.operand(Role::Workspace).is_none() {
            plan.set_workspace(index, new.workspace_bytes());
            has_grown = true;
        }
        plan.steps[index].code = Some(code.push(new));
    }
    Ok(has_grown)
}

/// For a step that a pass made, or that goes to a reference kernel. Unless a library does it, it becomes a launch.
fn find_code(destination: &Destination, step: &mut Step, is_hurried: bool) -> Result<Code> {
    let &Destination { gpu, resources, settings, .. } = destination;
    let pointer = |role, part| step.operand_of_part(role, part).and_then(|it| it.address.pointer().ok()).unwrap_or(0);
    step.operands.iter().try_for_each(|operand| operand.address.pointer().map(drop))?;
    let ready = match &step.work {
        Work::Copy(layout) => {
            let [to, from] = [Role::Out, Role::Input].map(|role| pointer(role, 0));
            resources.builtins.strided_copy(gpu, to, from, &StridedCopy::new(layout, layout))?
        }
        Work::Lines(products) => resources.builtins.line_products(gpu, products, pointer)?,
        Work::Attention(single) => resources.builtins.attend_single(gpu, single, |role| pointer(role, 0))?,
        Work::Library(call)
            if let LibraryCall::Product { problem, .. } = &**call
                && settings.uses(Library::Cublas)
                && let Some(algorithm) = cublas::choose(gpu, &resources.choices, problem, is_hurried)? =>
        {
            let room = step.operand(Role::Workspace).map_or(0, |it| it.bytes.len() - LibraryCall::WORKSPACE_ALIGNMENT);
            let algorithm = Some(algorithm).filter(|it| it.workspace_bytes <= room);
            let changed = || error!(DEVBOUND_ERROR_DRIVER, "cuBLASLt no longer offers its algorithm for {problem:?}");
            return algorithm.map(Code::Cublas).ok_or_else(changed);
        }
        Work::Library(call)
            if let LibraryCall::Convolution(problem) = &**call
                && settings.uses(Library::Cudnn)
                && let Some(code) = Code::for_convolution(gpu, &resources.choices, problem, is_hurried)? =>
        {
            return Ok(code);
        }
        Work::Library(call) => {
            let kernel = reference::kernel_for(gpu, &resources.builtins, call)?;
            reference::launch_of(gpu, kernel, call, |role| pointer(role, 0))
        }
        work => unreachable!("no pass makes a {work}"),
    };
    let (launch, kernel) = ready.into_step(None)?;
    // The step keeps its own operands, which say exactly what bytes it uses.
    // A batch finds its later parts by a stride, so it has no pointers to them.
    let is_passed = |operand: &&Operand| operand.part == 0 || !matches!(step.work, Work::Library(_));
    let addresses = |step: &Step| step.operands.iter().filter(is_passed).map(|operand| operand.address).collect_vec();
    assert_eq!(addresses(step), addresses(&launch), "our kernel takes the step's operands in their order");
    step.work = launch.work;
    Ok(Code::Kernel(kernel))
}
