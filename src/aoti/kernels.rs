//! The kernel images of a model, and the modules and functions that its code has asked for.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, OnceLock};

use super::obstacles::lacks_kernel;
use super::tensor_maps::TensorMaps;
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::format::library::Library as Elf;
use crate::format::ptx_writes::written_parameters;
use crate::kernel::{Kernel, Module};
use crate::plan::Access;
use crate::sync::Mutex;

/// The library's handles are indices into these lists, plus one.
#[derive(Default)]
pub struct Kernels {
    /// The images in the loaded library, by their address there.
    linked: HashMap<usize, Image>,
    /// Images that came as files of their own, by base name. A branch may want one long after loading.
    pub files: HashMap<String, Arc<[u8]>>,
    modules: Vec<(Arc<Module>, Image)>,
    functions: Vec<Function>,
    pub tensor_maps: TensorMaps,
}

/// An image in the library's file.
#[derive(Clone)]
pub struct LinkedImage<'a> {
    bytes: &'a [u8],
    shared: Arc<Shared>,
}

/// What is made of a linked image, by whichever thread asks first.
#[derive(Default)]
struct Shared {
    /// The image is named after its kernel.
    name: String,
    module: Mutex<Option<Arc<Module>>>,
    written: OnceLock<Option<u128>>,
}

impl Shared {
    fn module(&self, gpu: &Gpu, image: &[u8]) -> Result<Arc<Module>> {
        let mut module = self.module.lock();
        let loaded = module.take().map_or_else(|| Module::load(gpu, image).map(Arc::new), Ok)?;
        Ok(module.insert(loaded).clone())
    }

    fn written(&self, image: &[u8]) -> Option<u128> {
        *self.written.get_or_init(|| written_parameters(image, &self.name))
    }
}

impl<'a> LinkedImage<'a> {
    pub fn all_in(elf: &Elf<'a>) -> Vec<Self> {
        let shared = |name: &str| Arc::new(Shared { name: name.into(), ..Shared::default() });
        elf.embedded_kernels().into_iter().map(|(name, bytes)| Self { bytes, shared: shared(name) }).collect()
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }
}

/// Does what the library's first use of each image would.
pub fn load_ahead(gpu: &Gpu, images: &[LinkedImage]) -> Result<()> {
    for image in images {
        image.shared.module(gpu, image.bytes)?.kernel(gpu, &CString::new(image.name()).unwrap_or_default())?;
    }
    images.iter().for_each(|image| _ = image.shared.written(image.bytes));
    Ok(())
}

#[derive(Clone)]
enum Image {
    Linked { address: usize, bytes: usize, shared: Arc<Shared> },
    File(Arc<[u8]>),
}

impl Image {
    fn bytes(&self) -> &[u8] {
        match self {
            // SAFETY: the range is part of the library, which is loaded whenever its imports run.
            Self::Linked { address, bytes, .. } => unsafe { std::slice::from_raw_parts(*address as *const u8, *bytes) },
            Self::File(bytes) => bytes,
        }
    }

    fn module(&self, gpu: &Gpu) -> Result<Arc<Module>> {
        match self {
            Self::Linked { shared, .. } => shared.module(gpu, self.bytes()),
            Self::File(bytes) => Module::load(gpu, bytes).map(Arc::new),
        }
    }

    fn written_by(&self, kernel: &str) -> Option<u128> {
        match self {
            Self::Linked { shared, .. } if shared.name == kernel => shared.written(self.bytes()),
            _ => written_parameters(self.bytes(), kernel),
        }
    }
}

pub struct Function {
    pub kernel: Arc<Kernel>,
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
    pub fn note_linked(&mut self, image: &LinkedImage, address: usize) {
        let (bytes, shared) = (image.bytes.len(), image.shared.clone());
        self.linked.insert(address, Image::Linked { address, bytes, shared });
    }

    pub fn load_linked(&mut self, gpu: &Gpu, address: usize) -> Result<usize> {
        let unlisted = || error!(DEVBOUND_ERROR_UNSUPPORTED, "the model loads a kernel image that it does not list");
        self.load(gpu, self.linked.get(&address).ok_or_else(unlisted)?.clone())
    }

    /// `path` is where the file was on the exporting machine. It is never opened.
    pub fn load_file(&mut self, gpu: &Gpu, path: &str) -> Result<usize> {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.load(gpu, Image::File(self.files.get(name).ok_or_else(|| lacks_kernel(name))?.clone()))
    }

    fn load(&mut self, gpu: &Gpu, image: Image) -> Result<usize> {
        self.modules.push((image.module(gpu)?, image));
        Ok(self.modules.len())
    }

    pub fn find(&mut self, gpu: &Gpu, module: usize, name: &CStr) -> Result<usize> {
        let (module, image) = by_handle(&self.modules, module)?;
        let kernel = module.kernel(gpu, name)?;
        self.functions.push(Function { written: image.written_by(&kernel.name), kernel });
        Ok(self.functions.len())
    }

    pub fn image_of(&self, kernel: &Arc<Kernel>) -> Option<&[u8]> {
        self.modules.iter().find(|(module, _)| module.has(kernel)).map(|(_, image)| image.bytes())
    }

    pub fn function(&self, handle: usize) -> Result<&Function> {
        by_handle(&self.functions, handle)
    }
}

fn by_handle<T>(list: &[T], handle: usize) -> Result<&T> {
    list.get(handle.wrapping_sub(1))
        .ok_or_else(|| error!(DEVBOUND_ERROR_MODEL, "the model uses a kernel that it never loaded"))
}
