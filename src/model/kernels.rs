//! The kernel images of a model, and the modules and functions that its code has asked for.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use crate::device::Gpu;
use crate::error::{Result, error};
use crate::format::library::Library as Elf;
use crate::format::ptx_writes::written_parameters;
use crate::kernel::{Kernel, Module};
use crate::plan::Access;

/// The library's handles are indices into these lists, plus one.
#[derive(Default)]
pub struct Kernels {
    /// The images in the loaded library, by their address there.
    linked: HashMap<usize, Image>,
    /// Images that came as files of their own, by base name. A branch may want one long after loading.
    pub files: HashMap<String, Arc<[u8]>>,
    modules: Vec<(Module, Image)>,
    functions: Vec<Function>,
}

/// An image in the library's file.
pub struct LinkedImage<'a> {
    bytes: &'a [u8],
    namesake: Arc<Namesake>,
}

/// The kernel that a linked image is named after.
struct Namesake {
    name: String,
    /// Filled in by whichever thread asks first.
    written: OnceLock<Option<u128>>,
}

impl Namesake {
    fn written(&self, image: &[u8]) -> Option<u128> {
        *self.written.get_or_init(|| written_parameters(image, &self.name))
    }
}

impl<'a> LinkedImage<'a> {
    pub fn all_in(elf: &Elf<'a>) -> Vec<Self> {
        let namesake = |name: &str| Arc::new(Namesake { name: name.into(), written: OnceLock::new() });
        elf.embedded_kernels().into_iter().map(|(name, bytes)| Self { bytes, namesake: namesake(name) }).collect()
    }

    pub fn name(&self) -> &str {
        &self.namesake.name
    }

    pub fn read_ahead(&self) {
        self.namesake.written(self.bytes);
    }
}

#[derive(Clone)]
enum Image {
    Linked { address: usize, bytes: usize, namesake: Arc<Namesake> },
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

    fn written_by(&self, kernel: &str) -> Option<u128> {
        match self {
            Self::Linked { namesake, .. } if namesake.name == kernel => namesake.written(self.bytes()),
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
        let (bytes, namesake) = (image.bytes.len(), image.namesake.clone());
        self.linked.insert(address, Image::Linked { address, bytes, namesake });
    }

    pub fn load_linked(&mut self, gpu: &Gpu, address: usize) -> Result<usize> {
        let unlisted = || error!(DEVBOUND_ERROR_UNSUPPORTED, "the model loads a kernel image that it does not list");
        self.load(gpu, self.linked.get(&address).ok_or_else(unlisted)?.clone())
    }

    /// `path` is where the file was on the exporting machine. It is never opened.
    pub fn load_file(&mut self, gpu: &Gpu, path: &str) -> Result<usize> {
        let name = path.rsplit('/').next().unwrap_or(path);
        let missing = || error!(DEVBOUND_ERROR_INVALID_FILE, "the package lacks the kernel file {name}");
        self.load(gpu, Image::File(self.files.get(name).ok_or_else(missing)?.clone()))
    }

    fn load(&mut self, gpu: &Gpu, image: Image) -> Result<usize> {
        self.modules.push((Module::load(gpu, image.bytes())?, image));
        Ok(self.modules.len())
    }

    pub fn find(&mut self, gpu: &Gpu, module: usize, name: &CStr) -> Result<usize> {
        let (module, image) = by_handle(&self.modules, module)?;
        let kernel = module.kernel(gpu, name)?;
        self.functions.push(Function { written: image.written_by(&kernel.name), kernel });
        Ok(self.functions.len())
    }

    pub fn function(&self, handle: usize) -> Result<&Function> {
        by_handle(&self.functions, handle)
    }
}

fn by_handle<T>(list: &[T], handle: usize) -> Result<&T> {
    list.get(handle.wrapping_sub(1))
        .ok_or_else(|| error!(DEVBOUND_ERROR_MODEL, "the model uses a kernel that it never loaded"))
}
