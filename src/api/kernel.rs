//! Modules, and launches of their kernels.

use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString, c_void};
use std::path::Path;
use std::sync::Arc;

use super::{Buffer, Gpu, Stream};
use crate::aoti::with_whole_file;
use crate::error::{Result, error, named_errors};
use crate::kernel::{self, Argument, Given};
use crate::memory::Memory;
use crate::plan::Geometry;
use crate::runtime::LoadedModule;
use crate::sync::Mutex;
use crate::{device, host};

/// PTX, a cubin or a fatbin, loaded on one GPU. It is unloaded when it, its clones and its kernels are dropped, which
/// waits for the GPU.
#[derive(Clone, Debug)]
pub struct Module(Arc<ModuleHandle>);

#[derive(Debug)]
struct ModuleHandle {
    gpu: Gpu,
    handle: u64,
}

/// A kernel of a [`Module`].
#[derive(Clone, Debug)]
pub struct Kernel {
    gpu: Gpu,
    pub(crate) handle: u64,
    _module: Option<Module>,
}

/// One argument of a launch.
#[derive(Clone, Copy, Debug)]
pub struct KernelArgument<'a>(Passed<'a>);

#[derive(Clone, Copy, Debug)]
enum Passed<'a> {
    Value(&'a [u8]),
    Buffer(&'a Buffer),
    Pointer { address: usize, bytes: usize },
}

impl<'a> KernelArgument<'a> {
    /// A number, or a struct without padding. Pointers inside are not checked.
    pub fn value<T: bytemuck::NoUninit>(value: &'a T) -> Self {
        Self(Passed::Value(bytemuck::bytes_of(value)))
    }

    /// A pointer to the buffer's first byte.
    pub fn buffer(buffer: &'a Buffer) -> Self {
        Self(Passed::Buffer(buffer))
    }

    /// A pointer from which at least `bytes` must be there for the GPU. NULL passes if there are none.
    pub fn pointer(pointer: *const c_void, bytes: usize) -> Self {
        Self(Passed::Pointer { address: pointer as usize, bytes })
    }
}

impl Given for KernelArgument<'_> {
    fn read(&self, _: &device::Gpu, _: &Memory) -> Result<Argument<'_>> {
        Ok(match self.0 {
            Passed::Value(bytes) => Argument::Value(bytes),
            Passed::Buffer(&Buffer { address, bytes, .. }) | Passed::Pointer { address, bytes } => {
                Argument::Pointer { address, start: address, bytes }
            }
        })
    }
}

#[named_errors]
impl Module {
    /// Loads a file. A compile error's message has the driver's log.
    pub fn load(gpu: &Gpu, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        gpu.with(|_, _| Ok(()))?;
        with_whole_file(path, |image| Self::from_bytes(gpu, image).map_err(|error| error.about(path.display())))
    }

    /// As [`Module::load`], from bytes that are not needed afterwards. PTX needs no final NUL.
    pub fn from_bytes(gpu: &Gpu, image: &[u8]) -> Result<Self> {
        let handle = gpu.with(|runtime, gpu| {
            // PTX is copied, and read as text.
            host::check_room(image.len().saturating_mul(4), "the module")?;
            let (module, kernels) = (kernel::Module::load(gpu, image)?, Mutex::new(Some(Default::default())));
            runtime.handles.insert(Arc::new(LoadedModule { module, kernels }))
        })?;
        Ok(Self::with_handle(gpu.clone(), handle))
    }

    /// Finds a kernel by its name in the image, which for C++ is the mangled one. An unknown name's message lists those
    /// that exist.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let has_nul = |_| error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the kernel's name {name:?} has a NUL in it");
        self.kernel_named(&CString::new(name).map_err(has_nul)?)
    }

    pub(crate) fn with_handle(gpu: Gpu, handle: u64) -> Self {
        Self(Arc::new(ModuleHandle { gpu, handle }))
    }

    pub(crate) fn handle(&self) -> u64 {
        self.0.handle
    }

    pub(crate) fn kernel_named(&self, name: &CStr) -> Result<Kernel> {
        let handle = self.0.gpu.with(|runtime, gpu| {
            let module = runtime.handles.get::<LoadedModule>(self.handle())?;
            let (found, mut kernels) = (module.module.kernel(gpu, name)?, module.kernels.lock());
            let unloaded = || error!(DEVBOUND_ERROR_INVALID_HANDLE, "the module was just unloaded");
            Ok(match kernels.as_mut().ok_or_else(unloaded)?.entry(found.name.to_string()) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => *place.insert(runtime.handles.insert(found)?),
            })
        })?;
        Ok(Kernel { gpu: self.0.gpu.clone(), handle, _module: Some(self.clone()) })
    }
}

impl Gpu {
    pub(crate) fn unload_module(&self, handle: u64) -> Result<()> {
        self.clean_up(|runtime, gpu| {
            let module = runtime.handles.remove::<LoadedModule>(handle)?;
            let kernels = module.kernels.lock().take().unwrap_or_default();
            kernels.into_values().for_each(|kernel| _ = runtime.handles.remove::<kernel::Kernel>(kernel));
            // The driver does not promise that unloading waits for the module's launches.
            _ = gpu.map(|gpu| gpu.drain());
            Ok(())
        })
    }
}

impl Drop for ModuleHandle {
    fn drop(&mut self) {
        if self.gpu.is_owned() {
            _ = self.gpu.unload_module(self.handle);
        }
    }
}

#[named_errors]
impl Kernel {
    /// Queues it on `stream`, once the arguments match its parameters, the geometry is within the GPU's limits, and every
    /// pointer is in memory that this GPU can reach.
    ///
    /// # Safety
    /// The kernel's code must stay within the memory that it is given, and memory that is not a [`Buffer`] must stay
    /// allocated until it has run.
    pub unsafe fn launch(&self, geometry: Geometry, arguments: &[KernelArgument], stream: &Stream) -> Result<()> {
        let streams = arguments
            .iter()
            .filter_map(|it| if let Passed::Buffer(buffer) = it.0 { Some(buffer.stream()) } else { None });
        stream.in_order_with(streams, || self.launch_given(geometry, arguments, stream))
    }

    pub(crate) fn with_handle(gpu: Gpu, handle: u64) -> Self {
        Self { gpu, handle, _module: None }
    }

    pub(crate) fn launch_given(&self, geometry: Geometry, arguments: &[impl Given], stream: &Stream) -> Result<()> {
        self.gpu.with(|runtime, gpu| {
            let kernel = runtime.handles.get::<kernel::Kernel>(self.handle)?;
            kernel.launch(gpu, runtime.memory(), geometry, arguments, stream.on(gpu)?)
        })
    }
}
