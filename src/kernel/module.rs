//! A kernel image loaded on one device.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::Kernel;
use crate::device::{CacheFile, Gpu};
use crate::driver;
use crate::error::{Error, Result, error, fail};
use crate::format::ptx::waiting::waiting_ptx;
use crate::format::{Architecture, image};
use crate::sync::Mutex;

pub struct Module {
    module: driver::Module,
    waits: bool,
    kernels: Mutex<HashMap<CString, Arc<Kernel>>>,
}

/// Refuses code that was built for `architectures`, if none of them suits the GPU.
pub fn check_architecture(gpu: &Gpu, architectures: &[Architecture]) -> Result<()> {
    let suits = architectures.iter().any(|built| built.runs_on(gpu.device.properties.architecture));
    if suits { Ok(()) } else { Err(wrong_architecture(gpu, architectures)) }
}

pub fn wrong_architecture(gpu: &Gpu, architectures: &[Architecture]) -> Error {
    let built: Vec<_> = architectures.iter().map(ToString::to_string).collect();
    error!(
        DEVBOUND_ERROR_WRONG_ARCHITECTURE,
        "the kernels were built for {}, but GPU {} ({}) is sm_{}; build them for that GPU",
        built.join(" and "),
        gpu.ordinal(),
        gpu.device.properties.name,
        gpu.device.properties.architecture
    )
}

impl Module {
    /// Takes PTX, a cubin or a fatbin.
    pub fn load(gpu: &Gpu, bytes: &[u8]) -> Result<Self> {
        let image = image::parse(bytes)?;
        check_architecture(gpu, &image.architectures)?;
        Ok(Self { module: gpu.load_module(&image)?, waits: false, kernels: Mutex::default() })
    }

    /// Compiles the image's PTX so that its kernels can be launched early. `None` if it has none that can be rewritten so.
    pub fn load_waiting(gpu: &Gpu, bytes: &[u8]) -> Result<Option<Self>> {
        let ptx = waiting_ptx(bytes, gpu.device.properties.architecture);
        ptx.map(|ptx| Ok(Self { waits: true, ..Self::load_rewritten(gpu, &ptx)? })).transpose()
    }

    /// Keeps the machine code on disk, after a digest of it and its source.
    pub fn load_rewritten(gpu: &Gpu, ptx: &str) -> Result<Self> {
        let source = hex::encode(Sha256::digest(ptx));
        let (file, digest) = (gpu.cache_file("kernels", &source), |code: &[u8]| {
            Sha256::new_with_prefix(&source).chain_update(code).finalize()
        });
        let kept = file.as_ref().and_then(CacheFile::read).unwrap_or_default();
        if let Some((_, code)) = kept.split_at_checked(Sha256::output_size()).filter(|(it, code)| **it == *digest(code))
        {
            return Self::load(gpu, code);
        }
        let code = gpu.compile(&image::parse(ptx.as_bytes())?)?;
        file.inspect(|file| file.write(&[&digest(&code), &code[..]].concat()));
        Self::load(gpu, &code)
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
        let Some(function) = gpu.function(&self.module, name)? else {
            let mut names = gpu.function_names(&self.module)?;
            names.sort();
            let existing = if names.is_empty() { "no kernels".into() } else { names.join(", ") };
            fail!(DEVBOUND_ERROR_NOT_FOUND, "the module has no kernel {name:?}; it has {existing}");
        };
        let kernel = Arc::new(Kernel::new(name.to_string_lossy().into(), function, self.waits));
        kernels.insert(name.to_owned(), kernel.clone());
        Ok(kernel)
    }
}
