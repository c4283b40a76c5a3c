//! Recompiles kernels so that each is launched while the one before it still runs, and waits on the GPU.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use super::{Front, forgive};
use crate::device::Gpu;
use crate::error::Result;
use crate::format::ptx::waiting::FIRST_ARCHITECTURE;
use crate::kernel::{Kernel, Module};
use crate::ops::{Code, EARLY_LAUNCH, Resources};
use crate::plan::{Step, Work};
use crate::replay::{Destination, Linked};
use crate::sync::{Mutex, with_helpers};

/// A program's recompiled kernels, which its plans and clones share. Each is filed under the original, which is kept so
/// that its address does not recur.
#[derive(Default)]
pub struct Recompiled(Mutex<HashMap<usize, [Arc<Kernel>; 2]>>);

impl Recompiled {
    pub(super) fn original_of(&self, kernel: &Arc<Kernel>) -> Arc<Kernel> {
        let known = self.0.lock();
        known.values().find(|[_, made]| Arc::ptr_eq(made, kernel)).map_or(kernel, |[original, _]| original).clone()
    }
}

pub(super) fn recompile(destination: &Destination, linked: &mut Linked, front: &dyn Front) -> Result<()> {
    let &Destination { gpu, recompiled, .. } = destination;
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
    let launches = Vec::from_iter(linked.plan.steps[linked.plan.constant_steps..].iter().filter_map(plain_launch));
    let (mut known, mut jobs, mut count) = (recompiled.0.lock(), Vec::new(), 0);
    for (_, original, _) in &launches {
        if let Entry::Vacant(place) = known.entry(Arc::as_ptr(original).addr()) {
            place.insert([original.clone(), original.clone()]);
            jobs.extend(destination.image_of(front, original).map(|image| (original, image)));
        }
    }
    for (original, outcome) in compile_all(destination, jobs) {
        known.extend(
            forgive(outcome, &original.label)?.map(|it| (Arc::as_ptr(original).addr(), [original.clone(), it])),
        );
    }
    for (index, original, geometry) in &launches {
        let [_, kernel] = &known[&Arc::as_ptr(original).addr()];
        // Another assembler may have given it more registers than its block can have.
        if kernel.waits && forgive(kernel.admit(gpu, *geometry).map(Some), &kernel.label)?.is_some() {
            linked.code[*index] = Code::Kernel(kernel.clone());
            count += 1;
        }
    }
    linked.plan.note(EARLY_LAUNCH, count, "kernels that can start early");
    Ok(())
}

/// `None` for a kernel that cannot be made to wait.
type Outcome = Result<Option<Arc<Kernel>>>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Waiting(usize);

fn compile_all<'k>(
    destination: &Destination,
    jobs: Vec<(&'k Arc<Kernel>, Vec<u8>)>,
) -> Vec<(&'k Arc<Kernel>, Outcome)> {
    const HELPERS: usize = 4;
    let (device, helpers) = (destination.gpu.device, HELPERS.min(jobs.len() / 4));
    let Resources { builtins, choices, .. } = &**destination.resources;
    let (jobs, outcomes) = (Mutex::new(jobs), Mutex::new(Vec::new()));
    let take_turns = || {
        for (original, image) in std::iter::from_fn(|| jobs.lock().pop()) {
            let outcome = device.enter().and_then(|gpu| match builtins.image_of(original) {
                // Ours last as long as the device, and all programs share them.
                Some(_) => {
                    choices.get(&gpu, &Waiting(Arc::as_ptr(original).addr()), || compile(&gpu, original, &image))
                }
                None => compile(&gpu, original, &image),
            });
            outcomes.lock().push((original, outcome));
        }
    };
    with_helpers(helpers, &take_turns, take_turns);
    std::mem::take(&mut outcomes.lock())
}

fn compile(gpu: &Gpu, original: &Kernel, image: &[u8]) -> Outcome {
    let Some(module) = Module::load_waiting(gpu, image)? else { return Ok(None) };
    let kernel = module.kernel_named(gpu, &original.name)?;
    Ok((kernel.function.parameters == original.function.parameters).then_some(kernel))
}
