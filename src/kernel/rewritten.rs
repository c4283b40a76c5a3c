//! Machine code for PTX that we have rewritten. It is kept on disk, after a digest of it and its source.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::code::lower_version;
use super::code::retargeting::retargeted;
use super::code::waiting::waiting_ptx;
use super::{Kernel, Module};
use crate::device::{CacheFile, Gpu};
use crate::error::{Result, error};
use crate::format::image;

/// The PTX may be for another architecture.
pub fn machine_code(gpu: &Gpu, ptx: &str) -> Result<Vec<u8>> {
    let source = hex::encode(Sha256::digest(ptx));
    let digest = |code: &[u8]| -> [u8; 32] { Sha256::new_with_prefix(&source).chain_update(code).finalize().into() };
    let file = gpu.cache_file("kernels", &source);
    if let Some(bytes) = file.as_ref().and_then(CacheFile::read)
        && let Some((stated, code)) = bytes.split_first_chunk()
        && *stated == digest(code)
    {
        return Ok(code.to_vec());
    }
    let mut module =
        ptx::Module::parse(ptx).map_err(|cause| error!(DEVBOUND_ERROR_INTERNAL, "rewritten PTX: {cause}"))?;
    lower_version(&mut module, gpu.driver().version as u32);
    let text = retargeted(&module, gpu.device.properties.architecture).map_err(|why| {
        error!(DEVBOUND_ERROR_WRONG_ARCHITECTURE, "a kernel {why}, which GPU {} lacks", gpu.ordinal())
    })?;
    let code = gpu.compile(&image::parse(text.as_bytes())?)?;
    if let Some(file) = file {
        file.write(&[&digest(&code), &code[..]].concat());
    }
    Ok(code)
}

impl Kernel {
    /// From the machine code of PTX that devbound has emitted.
    pub fn emitted(gpu: &Gpu, code: &[u8], ptx: Arc<str>, name: &str) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { text: Some(ptx), ..Module::load(gpu, code)?.own_kernel(gpu, name)? }))
    }
}

/// The machine code of an image, in a form whose kernels can be launched early.
pub struct WaitingCode(Vec<u8>);

impl WaitingCode {
    /// `None` if the image has no PTX that can be rewritten so.
    pub fn compile(gpu: &Gpu, image: &[u8]) -> Result<Option<Self>> {
        waiting_ptx(image, gpu.device.properties.architecture).map(|ptx| machine_code(gpu, &ptx).map(Self)).transpose()
    }

    /// Gives a kernel of that image its early form.
    pub fn load_for(&self, gpu: &Gpu, original: &Arc<Kernel>) -> Result<()> {
        let module = Module::load(gpu, &self.0)?;
        let early = Kernel { original: Some(Arc::downgrade(original)), ..module.own_kernel(gpu, &original.name)? };
        let is_alike = early.function.parameters == original.function.parameters;
        _ = original.early_form.set(is_alike.then(|| Arc::new(early)));
        Ok(())
    }
}
