//! A model's kernel, compiled anew so that a bad index stops it and no more.

use std::sync::Arc;

use crate::device::Gpu;
use crate::error::{Result, error};
use crate::format::ptx_text::text_of;
use crate::kernel::code::guarding::{self, Guarded, UNREADABLE};
use crate::kernel::{Kernel, Module, machine_code};

pub struct GuardedKernel {
    /// Its last parameters are ours.
    pub kernel: Arc<Kernel>,
    /// What each of its checks says when it fails.
    pub checks: Arc<[String]>,
    /// The PTX that it was compiled from.
    pub text: String,
}

const NO_PTX: &str = "has no PTX";

/// Why a load will not be able to guard some kernel of the image, if the image alone shows that.
pub fn obstacle_in(image: &[u8]) -> Option<String> {
    let Some(text) = text_of(image, None) else { return Some(format!("a kernel {NO_PTX}")) };
    let Ok(module) = ptx::Module::parse(&text) else { return Some(format!("a kernel {UNREADABLE}")) };
    let mut names = module.kernels().map(|kernel| kernel.name);
    names.find_map(|name| guarding::guarded(&module, name).err().map(|why| format!("kernel {name} {why}")))
}

impl GuardedKernel {
    /// `None` if the kernel is safe as it is. Errors are predicates.
    pub fn of(gpu: &Gpu, image: &[u8], name: &str) -> Result<Option<Arc<Self>>> {
        let text = text_of(image, Some(gpu.device.properties.architecture));
        let module = text.as_deref().ok_or(NO_PTX).and_then(|text| ptx::Module::parse(text).or(Err(UNREADABLE)));
        let rewritten = module.and_then(|module| guarding::guarded(&module, name));
        let Some(Guarded { text, checks }) = rewritten.map_err(|why| error!(DEVBOUND_ERROR_UNSUPPORTED, "{why}"))?
        else {
            return Ok(None);
        };
        let compiled = machine_code(gpu, &text).and_then(|code| Module::load(gpu, &code)?.kernel_named(gpu, name));
        let kernel = compiled.map_err(|error| error.about("has PTX that this driver cannot compile"))?;
        Ok(Some(Arc::new(Self { kernel, checks: checks.into(), text })))
    }
}
