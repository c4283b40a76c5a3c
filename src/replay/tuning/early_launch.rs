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
use crate::plan::{Geometry, KernelCall, Optimization, Plan, Role, Step, StepId, Work};
use crate::replay::compiling::compile_each;
use crate::replay::emitted::machine_of;
use crate::replay::{Destination, Linked};

const JOBS_FOR_A_HELPER: usize = 4;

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

impl Linked {
    /// The step's kernel, if it would gain by starting early.
    fn could_start_early(&self, gpu: &Gpu, step: StepId) -> Option<(&Arc<Kernel>, Geometry)> {
        match (&self.plan.steps[step].work, self.code_of(step)) {
            (Work::Kernel(call), Code::Kernel(kernel)) if gains(gpu, call) && !reads_too_soon(&self.plan, step) => {
                Some((kernel, call.geometry))
            }
            _ => None,
        }
    }

    /// The form of the step's kernel that starts early, if it should have one and that is compiled.
    pub(in crate::replay) fn early_form(&self, gpu: &Gpu, step: StepId) -> Result<Option<Arc<Kernel>>> {
        let Some((kernel, geometry)) = self.could_start_early(gpu, step) else { return Ok(None) };
        let form = if kernel.text.is_some() { Some(kernel) } else { kernel.early_form.get().and_then(Option::as_ref) };
        // Another assembler may have given it more registers than its block can have.
        form.map_or(Ok(None), |form| forgive(form.admit(gpu, geometry).map(|()| Some(form.clone())), &form.label))
    }

    /// No kernel begins to compile after the `deadline`.
    pub fn compile_early_forms(
        &self,
        destination: &Destination,
        front: &dyn Front,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let gpu = destination.gpu;
        let kernels = self.plan.varying_steps().filter_map(|step| Some(self.could_start_early(gpu, step)?.0));
        let lacking = kernels.filter(|it| it.text.is_none() && it.early_form.get().is_none());
        let lacking = Vec::from_iter(lacking.unique_by(|it| Arc::as_ptr(it)));
        if lacking.is_empty() || destination.skipped_passes.contains(&Optimization::EarlyLaunch) {
            return Ok(());
        }
        let jobs = Vec::from_iter(lacking.iter().map(|&it| (it, destination.image_of(front, it))));
        let compiled = compile_each(gpu, jobs, JOBS_FOR_A_HELPER, deadline, |gpu, (_, image)| {
            image.as_ref().map_or(Ok(None), |image| WaitingCode::compile(gpu, image))
        });
        for ((kernel, _), code) in compiled {
            let loaded = code.and_then(|code| code.map(|code| code.load_for(gpu, kernel)).transpose());
            let may_pass = loaded.as_ref().is_err_and(|error| error.is_out_of_memory());
            if forgive(loaded, &kernel.label)?.is_none() && !may_pass {
                _ = kernel.early_form.set(None);
            }
        }
        Ok(())
    }
}

/// No kernel begins to compile after the `deadline`.
pub(super) fn recompile(
    destination: &Destination,
    linked: &mut Linked,
    front: &dyn Front,
    deadline: Option<Instant>,
) -> Result<()> {
    if linked.plan.steps.len() - linked.plan.constant_steps < 2 {
        return Ok(());
    }
    linked.compile_early_forms(destination, front, deadline)?;
    let mut count = 0;
    for step in linked.plan.varying_steps() {
        if let Some(kernel) = linked.early_form(destination.gpu, step)? {
            let step = &mut linked.plan.steps[step];
            step.code = Some(linked.code.push(Code::Kernel(kernel)));
            mark_early(destination.gpu, step);
            count += 1;
        }
    }
    linked.plan.record_change(Optimization::EarlyLaunch, count, "kernels that can start early");
    Ok(())
}
