//! The kernel images of a model, and the modules and functions that its code has asked for.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, OnceLock};

use super::obstacles::lacks_kernel;
use super::tensor_maps::TensorMaps;
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::format::library::Library as Elf;
use crate::format::ptx::guarding::{self, Guarded};
use crate::format::ptx::text_of;
use crate::format::ptx_writes::written_parameters;
use crate::kernel::{Kernel, Module};
use crate::logging::log_line;
use crate::ops::Settings;
use crate::plan::{Access, GuardSlot};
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
    /// Whether a kernel may come to work on what a stopped one left unwritten.
    may_follow_a_stop: Option<bool>,
    /// Each with the PTX that it was compiled from.
    guarded: Vec<(Arc<Kernel>, String)>,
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
    /// If it is guarded. Its last parameter is then ours.
    pub guard: Option<GuardSlot>,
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

    /// For a method whose state another one's stopped call may have left half written.
    pub fn expect_stops(&mut self) {
        self.may_follow_a_stop = Some(true);
    }

    pub fn find(&mut self, gpu: &Gpu, settings: &Settings, module: usize, name: &CStr) -> Result<usize> {
        let (module, image) = by_handle(&self.modules, module)?.clone();
        let kernel = module.kernel(gpu, name)?;
        let mut function = Function { written: image.written_by(&kernel.name), kernel, guard: None };
        let linked = self.linked.values().map(Image::bytes);
        let may_stop = || linked.chain(self.files.values().map(|bytes| &**bytes)).any(guarding::may_assert);
        if settings.is_guarded() && *self.may_follow_a_stop.get_or_insert_with(may_stop) {
            match self.guard(gpu, &image, &mut function) {
                Err(error) if error.is_terminal() || error.is_out_of_memory() => return Err(error),
                Err(error) => {
                    let reason = format!("kernel {} {error}", function.kernel.name);
                    log_line!(Info, "a bad index will end the GPU's context, because {reason}");
                    settings.give_up_guards(&reason);
                }
                Ok(()) => {}
            }
        }
        self.functions.push(function);
        Ok(self.functions.len())
    }

    /// Errors are predicates.
    fn guard(&mut self, gpu: &Gpu, image: &Image, function: &mut Function) -> Result<()> {
        let (name, architecture) = (&function.kernel.name, gpu.device.properties.architecture);
        let rewritten =
            text_of(image.bytes(), architecture).map_or(Err("has no PTX"), |it| guarding::guarded(&it, name));
        let Some(Guarded { text, checks }) = rewritten.map_err(|why| error!(DEVBOUND_ERROR_UNSUPPORTED, "{why}"))?
        else {
            return Ok(());
        };
        let compiled = Module::load_rewritten(gpu, &text)
            .and_then(|it| it.kernel(gpu, &CString::new(&**name).unwrap_or_default()));
        let kernel = compiled.map_err(|error| error.about("has PTX that this driver cannot compile"))?;
        let slot = kernel.function.argument_bytes() - guarding::PARAMETER_BYTES;
        self.guarded.push((kernel.clone(), text));
        (function.kernel, function.guard) = (kernel, Some(GuardSlot { slot, checks: checks.into() }));
        Ok(())
    }

    pub fn image_of(&self, kernel: &Arc<Kernel>) -> Option<&[u8]> {
        let guarded = self.guarded.iter().find(|(it, _)| Arc::ptr_eq(it, kernel)).map(|(_, text)| text.as_bytes());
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
