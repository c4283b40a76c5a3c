//! Recompiles kernels so that each is launched while the one before it still runs, and waits on the GPU.
//!
//! The driver keeps what it compiles in its own cache on disk.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::CString;
use std::sync::Arc;

use super::forgive;
use crate::error::Result;
use crate::format::ptx_waiting::FIRST_ARCHITECTURE;
use crate::kernel::{Kernel, Module};
use crate::ops::{Code, EARLY_LAUNCH};
use crate::plan::Work;
use crate::replay::{Destination, Linked};
use crate::sync::Mutex;

/// A program's recompiled kernels, which its plans and clones share. Each is filed under the original, which is kept so
/// that its address does not recur.
#[derive(Default)]
pub struct Recompiled(Mutex<HashMap<usize, [Arc<Kernel>; 2]>>);

pub(super) fn recompile(
    destination: &Destination,
    linked: &mut Linked,
    image_of: impl Fn(&Arc<Kernel>) -> Option<Vec<u8>>,
) -> Result<()> {
    let &Destination { gpu, resources, recompiled, .. } = destination;
    if gpu.device.properties.architecture < FIRST_ARCHITECTURE
        || linked.plan.steps.len() - linked.plan.constant_steps < 2
    {
        return Ok(());
    }
    let (mut known, mut count) = (recompiled.0.lock(), 0);
    for step in &linked.plan.steps[linked.plan.constant_steps..] {
        let (Work::Kernel(call), Some(index)) = (&step.work, step.code) else { continue };
        // A cooperative launch or one of clusters needs all its blocks' room at once.
        let (Code::Kernel(original), true) = (&linked.code[index], call.attributes.is_empty()) else { continue };
        let compile = || {
            let image = resources.builtins.image_of(original).map(Vec::from).or_else(|| image_of(original));
            let Some(module) = image.map_or(Ok(None), |image| Module::load_waiting(gpu, &image))? else {
                return Ok(None);
            };
            let kernel = module.kernel(gpu, &CString::new(&*original.name).unwrap_or_default())?;
            Ok((kernel.function.parameters == original.function.parameters).then_some(kernel))
        };
        let [_, kernel] = match known.entry(Arc::as_ptr(original).addr()) {
            Entry::Occupied(found) => found.into_mut(),
            Entry::Vacant(place) => {
                let waiting = forgive(compile(), &original.label)?;
                place.insert([original.clone(), waiting.unwrap_or_else(|| original.clone())])
            }
        };
        // Another assembler may have given it more registers than its block can have.
        if kernel.waits && forgive(kernel.admit(gpu, call.geometry).map(Some), &kernel.label)?.is_some() {
            linked.code[index] = Code::Kernel(kernel.clone());
            count += 1;
        }
    }
    linked.plan.note(EARLY_LAUNCH, count, "kernels that can start early");
    Ok(())
}
