//! A kernel image loaded on one device.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use super::Kernel;
use crate::device::Gpu;
use crate::driver;
use crate::error::{Error, Result, error, fail};
use crate::format::{Architecture, image};
use crate::sync::Mutex;

pub struct Module {
    module: driver::Module,
    kernels: Mutex<HashMap<CString, Arc<Kernel>>>,
}

/// `obstacle` is why they cannot be compiled anew.
pub(super) fn wrong_architecture(gpu: &Gpu, architectures: &[Architecture], obstacle: Option<&str>) -> Error {
    let built: Vec<_> = architectures.iter().map(ToString::to_string).collect();
    error!(
        DEVBOUND_ERROR_WRONG_ARCHITECTURE,
        "the kernels were built for {}, but GPU {} ({}) is sm_{}{}; build them for that GPU",
        built.join(" and "),
        gpu.ordinal(),
        gpu.device.properties.name,
        gpu.device.properties.architecture,
        obstacle.map(|obstacle| format!(", and {obstacle}")).unwrap_or_default()
    )
}

impl Module {
    /// Takes PTX, a cubin or a fatbin.
    pub fn load(gpu: &Gpu, bytes: &[u8]) -> Result<Self> {
        let image = image::parse(bytes)?;
        if !image.runs_on(gpu.device.properties.true_architecture) {
            return Err(wrong_architecture(gpu, &image.architectures, None));
        }
        Ok(Self { module: gpu.load_module(&image)?, kernels: Mutex::default() })
    }

    pub fn has(&self, kernel: &Arc<Kernel>) -> bool {
        self.kernels.lock().values().any(|own| Arc::ptr_eq(own, kernel))
    }

    /// For a name that was read from PTX or from another kernel.
    pub fn kernel_named(&self, gpu: &Gpu, name: &str) -> Result<Arc<Kernel>> {
        self.kernel(gpu, &CString::new(name).unwrap_or_default())
    }

    /// The kernel keeps the module loaded.
    pub fn kernel(&self, gpu: &Gpu, name: &CStr) -> Result<Arc<Kernel>> {
        let mut kernels = self.kernels.lock();
        if let Some(kernel) = kernels.get(name) {
            return Ok(kernel.clone());
        }
        let kernel = Arc::new(self.find(gpu, name)?);
        kernels.insert(name.to_owned(), kernel.clone());
        Ok(kernel)
    }

    /// As [`Module::kernel_named`], for a module that nobody else asks.
    pub(super) fn own_kernel(self, gpu: &Gpu, name: &str) -> Result<Kernel> {
        self.find(gpu, &CString::new(name).unwrap_or_default())
    }

    fn find(&self, gpu: &Gpu, name: &CStr) -> Result<Kernel> {
        let Some(function) = gpu.function(&self.module, name)? else {
            let mut names = gpu.function_names(&self.module)?;
            names.sort();
            let existing = if names.is_empty() { "no kernels".into() } else { names.join(", ") };
            fail!(DEVBOUND_ERROR_NOT_FOUND, "the module has no kernel {name:?}; it has {existing}");
        };
        Ok(Kernel::new(name.to_string_lossy().into(), function))
    }
}
