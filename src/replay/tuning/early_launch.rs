//! Recompiles kernels so that each is launched while the one before it still runs, and waits on the GPU.

use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;

use super::{Front, forgive};
use crate::device::Gpu;
use crate::error::Result;
use crate::kernel::{Kernel, WaitingCode};
use crate::loops::emit::FIRST_THAT_WAITS;
use crate::ops::Code;
use crate::plan::{KernelCall, Optimization, Plan, Role, Step, StepId, Work};
use crate::replay::compiling::compile_each;
use crate::replay::emitted::machine_of;
use crate::replay::{Destination, Linked};

fn gains(gpu: &Gpu, call: &KernelCall) -> bool {
    let machine = machine_of(gpu);
    // Waiting costs each block a little, which a grid of many waves does not win back.
    let most_blocks = 16 * u64::from(machine.multiprocessors);
    // A cooperative launch needs all its blocks' room at once.
    machine.architecture >= FIRST_THAT_WAITS && call.attributes.is_empty() && call.geometry.blocks() <= most_blocks
}

/// For a launch whose code waits, as all emitted code does.
pub(in crate::replay) fn mark_early(gpu: &Gpu, step: &mut Step) {
    if let Work::Kernel(call) = &mut step.work {
        call.starts_early = gains(gpu, call);
    }
}

/// Whether it reads before its wait what a step of each call writes, as happens if there is no room to keep a constant.
fn reads_too_soon(plan: &Plan, step: StepId) -> bool {
    let read_early = plan.steps[step].operands.iter().filter(|operand| operand.role == Role::Weight);
    let mut uses = read_early.filter_map(|operand| operand.buffer()).flat_map(|buffer| plan.uses_of(buffer));
    uses.any(|(user, operand)| user >= plan.constant_steps && operand.may_write())
}

/// No kernel begins to compile after the `deadline`.
pub(super) fn recompile(
    destination: &Destination,
    linked: &mut Linked,
    front: &dyn Front,
    deadline: Option<Instant>,
) -> Result<()> {
    let (gpu, plan) = (destination.gpu, &linked.plan);
    if plan.steps.len() - plan.constant_steps < 2 {
        return Ok(());
    }
    let launch = |step: StepId| match (&plan.steps[step].work, linked.code_of(step)) {
        (Work::Kernel(call), Code::Kernel(kernel)) if gains(gpu, call) && !reads_too_soon(plan, step) => {
            Some((step, kernel.clone(), call.geometry))
        }
        _ => None,
    };
    let launches = Vec::from_iter(plan.varying_steps().filter_map(launch));
    let kernels =
        launches.iter().map(|(_, kernel, _)| kernel).filter(|it| it.text.is_none() && it.early_form.get().is_none());
    make_early_forms(destination, front, deadline, kernels.unique_by(|it| Arc::as_ptr(it)))?;
    let mut count = 0;
    for (step, original, geometry) in launches {
        let form =
            if original.text.is_some() { Some(&original) } else { original.early_form.get().and_then(Option::as_ref) };
        let Some(kernel) = form else { continue };
        // Another assembler may have given it more registers than its block can have.
        if forgive(kernel.admit(gpu, geometry).map(Some), &kernel.label)?.is_some() {
            let step = &mut linked.plan.steps[step];
            step.code = Some(linked.code.push(Code::Kernel(kernel.clone())));
            mark_early(gpu, step);
            count += 1;
        }
    }
    linked.plan.record_change(Optimization::EarlyLaunch, count, "kernels that can start early");
    Ok(())
}

fn make_early_forms<'k>(
    destination: &Destination,
    front: &dyn Front,
    deadline: Option<Instant>,
    kernels: impl Iterator<Item = &'k Arc<Kernel>>,
) -> Result<()> {
    const JOBS_FOR_A_HELPER: usize = 4;
    let jobs = Vec::from_iter(kernels.filter_map(|kernel| Some((kernel, destination.image_of(front, kernel)?))));
    let compiled = compile_each(destination.gpu, jobs, JOBS_FOR_A_HELPER, deadline, |gpu, (_, image)| {
        WaitingCode::compile(gpu, image)
    });
    for ((kernel, _), code) in compiled {
        let loaded = code.and_then(|code| code.map(|code| code.load_for(destination.gpu, kernel)).transpose());
        let may_pass = loaded.as_ref().is_err_and(|error| error.is_out_of_memory());
        if forgive(loaded, &kernel.label)?.is_none() && !may_pass {
            _ = kernel.early_form.set(None);
        }
    }
    Ok(())
}
