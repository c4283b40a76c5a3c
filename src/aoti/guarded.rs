//! A model's kernel, compiled anew so that a bad index stops it and no more.

use std::sync::Arc;

use crate::device::Gpu;
use crate::error::{Result, error};
use crate::format::image;
use crate::format::ptx::guarding::{self, Guarded};
use crate::format::ptx::text_of;
use crate::kernel::{Kernel, Module, machine_code};
use crate::plan::GuardSlot;

pub struct GuardedKernel {
    /// Its last parameter is ours.
    pub kernel: Arc<Kernel>,
    pub slot: GuardSlot,
    /// The PTX that it was compiled from.
    pub text: String,
}

const NO_PTX: &str = "has no PTX";

/// Why a load will not be able to guard some kernel of the image, if the image alone shows that.
pub fn obstacle_in(image: &[u8]) -> Option<String> {
    let architecture = image::parse(image).ok()?.architectures.first()?.sm;
    let Some(text) = text_of(image, architecture) else { return Some(format!("a kernel {NO_PTX}")) };
    let mut names = text.split(".entry ").skip(1).filter_map(|rest| Some(rest.split_once('(')?.0.trim()));
    names.find_map(|name| guarding::guarded(&text, name).err().map(|why| format!("kernel {name} {why}")))
}

impl GuardedKernel {
    /// `None` if the kernel is safe as it is. Errors are predicates.
    pub fn of(gpu: &Gpu, image: &[u8], name: &str) -> Result<Option<Arc<Self>>> {
        let text = text_of(image, gpu.device.properties.architecture);
        let rewritten = text.map_or(Err(NO_PTX), |text| guarding::guarded(&text, name));
        let Some(Guarded { text, checks }) = rewritten.map_err(|why| error!(DEVBOUND_ERROR_UNSUPPORTED, "{why}"))?
        else {
            return Ok(None);
        };
        let compiled = machine_code(gpu, &text).and_then(|code| Module::load(gpu, &code)?.kernel_named(gpu, name));
        let kernel = compiled.map_err(|error| error.about("has PTX that this driver cannot compile"))?;
        let slot = kernel.function.argument_bytes() - guarding::PARAMETER_BYTES;
        Ok(Some(Arc::new(Self { kernel, slot: GuardSlot { slot, checks: checks.into() }, text })))
    }
}
