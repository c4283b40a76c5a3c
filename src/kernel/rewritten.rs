//! Machine code for PTX that we have rewritten. It is kept on disk, after a digest of it and its source.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::code::lower_version;
use super::code::waiting::waiting_ptx;
use super::{Kernel, Module};
use crate::device::{CacheFile, Gpu};
use crate::error::{Result, error};
use crate::format::image;

struct Kept {
    source: String,
    file: Option<CacheFile>,
}

impl Kept {
    fn of(gpu: &Gpu, ptx: &str) -> Self {
        let source = hex::encode(Sha256::digest(ptx));
        Self { file: gpu.cache_file("kernels", &source), source }
    }

    fn digest(&self, code: &[u8]) -> [u8; 32] {
        Sha256::new_with_prefix(&self.source).chain_update(code).finalize().into()
    }

    fn read(&self) -> Option<Vec<u8>> {
        let bytes = self.file.as_ref()?.read()?;
        let (digest, code) = bytes.split_first_chunk()?;
        (*digest == self.digest(code)).then(|| code.to_vec())
    }
}

pub fn machine_code(gpu: &Gpu, ptx: &str) -> Result<Vec<u8>> {
    let kept = Kept::of(gpu, ptx);
    if let Some(code) = kept.read() {
        return Ok(code);
    }
    let mut module =
        ptx::Module::parse(ptx).map_err(|cause| error!(DEVBOUND_ERROR_INTERNAL, "rewritten PTX: {cause}"))?;
    lower_version(&mut module, gpu.driver().version as u32);
    let code = gpu.compile(&image::parse(module.to_string().as_bytes())?)?;
    kept.file.iter().for_each(|file| file.write(&[&kept.digest(&code), &code[..]].concat()));
    Ok(code)
}

/// The machine code of an image, in a form whose kernels can be launched early.
pub struct WaitingCode(Vec<u8>);

impl WaitingCode {
    /// `None` if the image has no PTX that can be rewritten so.
    pub fn compile(gpu: &Gpu, image: &[u8]) -> Result<Option<Self>> {
        waiting_ptx(image, gpu.device.properties.architecture).map(|ptx| machine_code(gpu, &ptx).map(Self)).transpose()
    }

    /// The same, if it is in the cache.
    pub fn kept(gpu: &Gpu, image: &[u8]) -> Option<Self> {
        Kept::of(gpu, &waiting_ptx(image, gpu.device.properties.architecture)?).read().map(Self)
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
