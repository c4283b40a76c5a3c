//! Recompiles kernels so that each is launched while the one before it still runs, and waits on the GPU.

use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;

use super::{Front, forgive};
use crate::error::Result;
use crate::kernel::code::waiting::FIRST_ARCHITECTURE;
use crate::kernel::{Kernel, WaitingCode};
use crate::ops::Code;
use crate::plan::{Optimization, Step, Work};
use crate::replay::compiling::compile_each;
use crate::replay::{Destination, Linked};

/// No kernel begins to compile after the `deadline`.
pub(super) fn recompile(
    destination: &Destination,
    linked: &mut Linked,
    front: &dyn Front,
    deadline: Option<Instant>,
) -> Result<()> {
    let gpu = destination.gpu;
    if gpu.device.properties.architecture < FIRST_ARCHITECTURE
        || linked.plan.steps.len() - linked.plan.constant_steps < 2
    {
        return Ok(());
    }
    // Waiting costs each block a little, which a grid of many waves does not win back.
    let most_blocks = 16 * u64::from(gpu.device.properties.multiprocessors);
    // A cooperative launch or one of clusters needs all its blocks' room at once.
    let plain_launch = |step: &Step| match (&step.work, step.code.map(|index| (index, &linked.code[index]))) {
        (Work::Kernel(call), Some((index, Code::Kernel(kernel))))
            if call.attributes.is_empty() && call.geometry.blocks() <= most_blocks =>
        {
            Some((index, kernel.clone(), call.geometry))
        }
        _ => None,
    };
    let launches = Vec::from_iter(linked.plan.steps.iter().skip(linked.plan.constant_steps).filter_map(plain_launch));
    let kernels = launches.iter().map(|(_, kernel, _)| kernel).filter(|kernel| kernel.early_form.get().is_none());
    make_early_forms(
        destination,
        front,
        deadline,
        kernels.sorted_by_key(|it| Arc::as_ptr(it)).dedup_by(|a, b| Arc::ptr_eq(a, b)),
    )?;
    let mut count = 0;
    for (index, original, geometry) in &launches {
        let Some(Some(kernel)) = original.early_form.get() else { continue };
        // Another assembler may have given it more registers than its block can have.
        if forgive(kernel.admit(gpu, *geometry).map(Some), &kernel.label)?.is_some() {
            linked.code[*index] = Code::Kernel(kernel.clone());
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
