//! The launcher.

use std::ffi::{c_char, c_void};

use super::arguments::{self, Growing, Promised, is_null, path, read_growing, result, slice, text};
use super::barrier::c_function;
use super::devbound_tensor;
use crate::api::{Descriptor, Gpu, Kernel, Module};
use crate::device;
use crate::error::{Result, fail};
use crate::kernel::{Argument, Given};
use crate::memory::Memory;
use crate::plan::Geometry;

/// 0 is never valid; a stale or foreign value is detected.
pub type devbound_module = u64;
/// 0 is never valid. It lasts as long as its module.
pub type devbound_kernel = u64;

/// `value` points to `size` bytes, which are the parameter: a number or a struct. Pointers inside are not checked.
pub const DEVBOUND_ARG_VALUE: i32 = 1;
/// `value` is the parameter, and at least `size` bytes from it on must be there. NULL passes if `size` is 0.
pub const DEVBOUND_ARG_POINTER: i32 = 2;
/// `value` points to a `devbound_tensor`, whose label and extent are checked and whose first element's address is the
/// parameter. `size` is unused.
pub const DEVBOUND_ARG_TENSOR: i32 = 3;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct devbound_arg {
    /// A `DEVBOUND_ARG_*`.
    pub kind: i32,
    pub value: *const c_void,
    pub size: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct devbound_launch_config {
    /// Set this to `sizeof(devbound_launch_config)`.
    pub size: usize,
    /// Each at least 1.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory. The opt-in above 48 KiB happens by itself.
    pub shared_bytes: usize,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_launch_config {}

impl devbound_launch_config {
    fn geometry(&self) -> Geometry {
        Geometry { grid: self.grid, block: self.block, shared_bytes: self.shared_bytes.try_into().unwrap_or(u32::MAX) }
    }
}

/// Loads PTX, a cubin or a fatbin from a file. A compile error's message has the driver's log.
#[c_function]
pub unsafe fn devbound_module_load(device: i32, path: *const c_char, module: *mut devbound_module) -> Result<()> {
    let (module, path) = (result(module, "module", 0)?, self::path(text(path, "path")?));
    Module::load(&Gpu::borrowed(device), path).map(|loaded| *module = loaded.handle())
}

/// As `devbound_module_load`, from bytes that are not needed afterwards. PTX needs no final NUL.
#[c_function]
pub unsafe fn devbound_module_load_bytes(
    device: i32,
    image: *const c_void,
    bytes: usize,
    module: *mut devbound_module,
) -> Result<()> {
    let (module, image) = (result(module, "module", 0)?, slice(image.cast::<u8>(), bytes, "image")?);
    Module::from_bytes(&Gpu::borrowed(device), image).map(|loaded| *module = loaded.handle())
}

/// Ends the module's handle and those of its kernels. It waits for the GPU. The code stays for any host graph that
/// has captured a launch.
#[c_function]
pub fn devbound_module_unload(device: i32, module: devbound_module) -> Result<()> {
    Gpu::borrowed(device).unload_module(module)
}

/// Finds a kernel by its name in the image, which for C++ is the mangled one. An unknown name's message lists those
/// that exist.
#[c_function]
pub unsafe fn devbound_module_get_kernel(
    device: i32,
    module: devbound_module,
    name: *const c_char,
    kernel: *mut devbound_kernel,
) -> Result<()> {
    let (kernel, name) = (result(kernel, "kernel", 0)?, text(name, "name")?);
    Module::with_handle(Gpu::borrowed(device), module).kernel_named(name).map(|found| *kernel = found.handle)
}

impl Given for Promised<devbound_arg> {
    fn read(&self, gpu: &device::Gpu, memory: &Memory) -> Result<Argument<'_>> {
        let devbound_arg { kind, value, size } = **self;
        match kind {
            DEVBOUND_ARG_POINTER => {
                Ok(Argument::Pointer { address: value as usize, start: value as usize, bytes: size })
            }
            DEVBOUND_ARG_VALUE | DEVBOUND_ARG_TENSOR if value.is_null() => {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has a NULL value")
            }
            // SAFETY: with this kind, `value` points to `size` bytes.
            DEVBOUND_ARG_VALUE => unsafe { slice(value.cast(), size, "value") }.map(Argument::Value),
            DEVBOUND_ARG_TENSOR => {
                // SAFETY: with this kind, `value` points to a descriptor.
                let (tensor, claim) = unsafe { &*value.cast::<Promised<devbound_tensor>>() }.read()?;
                Argument::of_tensor(gpu, memory, &tensor, claim)
            }
            other => fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has kind {other}, which is no DEVBOUND_ARG_* value"),
        }
    }
}

/// Queues a kernel on `stream`, once the arguments match its parameters, the configuration is within the GPU's limits,
/// and every pointer is in that GPU's memory, pinned, managed, or in that of a peer enabled through devbound.
#[c_function]
pub unsafe fn devbound_launch(
    device: i32,
    kernel: devbound_kernel,
    config: *const devbound_launch_config,
    args: *const devbound_arg,
    arg_count: usize,
    stream: *mut c_void,
) -> Result<()> {
    if config.is_null() {
        return Err(is_null("config"));
    }
    let (config, args) = (read_growing(config, "config")?, Promised::slice(args, arg_count, "args")?);
    Kernel::with_handle(Gpu::borrowed(device), kernel).launch_given(
        config.geometry(),
        args,
        &arguments::stream(device, stream),
    )
}
