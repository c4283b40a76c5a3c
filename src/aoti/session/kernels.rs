//! The modules and functions that a model's code has asked for.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use super::guarded::GuardedKernel;
use super::images::{Image, Stored};
use super::tensor_maps::TensorMaps;
use crate::aoti::file::obstacles::lacks_kernel;
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::kernel::{Kernel, Module};
use crate::ops::Settings;
use crate::plan::Access;

/// The library's handles are indices into these lists, plus one.
#[derive(Default)]
pub struct Kernels {
    /// The images in the loaded library, by their address there.
    linked: HashMap<usize, Image>,
    /// Images that came as files of their own, by base name. A branch may want one long after loading.
    pub files: HashMap<String, Image>,
    modules: Vec<(Arc<Module>, Image)>,
    functions: Vec<Function>,
    pub tensor_maps: TensorMaps,
    /// Whether a kernel may come to work on what a stopped one left unwritten.
    pub may_follow_a_stop: bool,
    guarded: Vec<Arc<GuardedKernel>>,
}

pub struct Function {
    pub kernel: Arc<Kernel>,
    /// If it is guarded. Its last parameters are then ours.
    pub checks: Option<Arc<[String]>>,
    written: Option<u128>,
}

impl Function {
    /// What the kernel does through the pointer at `offset` in its arguments.
    pub fn access(&self, offset: usize) -> Access {
        let parameter = self.kernel.function.parameters.partition_point(|range| range.end <= offset);
        match self.written.and_then(|written| written.checked_shr(parameter as u32)) {
            None => Access::Unknown,
            Some(written) if written & 1 == 1 => Access::Write,
            Some(_) => Access::Read,
        }
    }
}

impl Kernels {
    /// `address` is where the loader has put the image.
    pub fn note_linked(&mut self, image: &Stored, address: usize) {
        self.linked.insert(address, image.linked_at(address));
    }

    pub fn load_linked(&mut self, gpu: &Gpu, address: usize) -> Result<usize> {
        let unlisted = || error!(DEVBOUND_ERROR_UNSUPPORTED, "the model loads a kernel image that it does not list");
        self.load(gpu, self.linked.get(&address).ok_or_else(unlisted)?.clone())
    }

    /// `path` is where the file was on the exporting machine. It is never opened.
    pub fn load_file(&mut self, gpu: &Gpu, path: &str) -> Result<usize> {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.load(gpu, self.files.get(name).ok_or_else(|| lacks_kernel(name))?.clone())
    }

    fn load(&mut self, gpu: &Gpu, image: Image) -> Result<usize> {
        self.modules.push((image.module(gpu)?, image));
        Ok(self.modules.len())
    }

    pub fn find(&mut self, gpu: &Gpu, settings: &Settings, module: usize, name: &CStr) -> Result<usize> {
        let (module, image) = by_handle(&self.modules, module)?.clone();
        let kernel = module.kernel(gpu, name)?;
        let mut function = Function { written: image.written_by(&kernel.name), kernel, checks: None };
        if self.may_follow_a_stop && settings.is_guarded() {
            match image.guarded(gpu, &function.kernel.name) {
                Err(error) if error.is_terminal() || error.is_out_of_memory() => return Err(error),
                Err(error) => settings.lose_guards(&format!("kernel {} {error}", function.kernel.name)),
                Ok(Some(guarded)) => {
                    function.kernel = guarded.kernel.clone();
                    function.checks = Some(guarded.checks.clone());
                    self.guarded.push(guarded);
                }
                Ok(None) => {}
            }
        }
        self.functions.push(function);
        Ok(self.functions.len())
    }

    pub fn image_of(&self, kernel: &Arc<Kernel>) -> Option<&[u8]> {
        let guarded = self.guarded.iter().find(|it| Arc::ptr_eq(&it.kernel, kernel)).map(|it| it.text.as_bytes());
        guarded.or_else(|| self.modules.iter().find(|(module, _)| module.has(kernel)).map(|(_, image)| image.bytes()))
    }

    pub fn function(&self, handle: usize) -> Result<&Function> {
        by_handle(&self.functions, handle)
    }
}

fn by_handle<T>(list: &[T], handle: usize) -> Result<&T> {
    list.get(handle.wrapping_sub(1))
        .ok_or_else(|| error!(DEVBOUND_ERROR_MODEL, "the model uses a kernel that it never loaded"))
}
