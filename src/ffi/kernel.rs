//! The launcher.

use std::collections::hash_map::Entry;
use std::ffi::{c_char, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use super::arguments::{Growing, borrow_growing, is_null, path, result, slice, text};
use super::barrier::entry;
use super::devbound_tensor;
use crate::aoti::with_whole_file;
use crate::device::Gpu;
use crate::driver::RawStream;
use crate::error::{Result, error, fail};
use crate::host;
use crate::kernel::{Argument, Given, Kernel, Module, Plain};
use crate::memory::Memory;
use crate::plan::Geometry;
use crate::runtime::{self, LoadedModule};
use crate::status::devbound_status;
use crate::sync::Mutex;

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
    #[inline(always)]
    fn geometry(&self) -> Geometry {
        Geometry { grid: self.grid, block: self.block, shared_bytes: self.shared_bytes.try_into().unwrap_or(u32::MAX) }
    }
}

fn load(device: i32, image: &[u8]) -> Result<devbound_module> {
    runtime::with(device, |runtime, gpu| {
        // PTX is copied, and read as text.
        host::check_room(image.len().saturating_mul(4), "the module")?;
        let module = LoadedModule { module: Module::load(gpu, image)?, kernels: Mutex::new(Some(Default::default())) };
        runtime.handles.insert(Arc::new(module))
    })
}

/// Loads PTX, a cubin or a fatbin from a file. A compile error's message has the driver's log.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_module_load(
    device: i32,
    path: *const c_char,
    module: *mut devbound_module,
) -> devbound_status {
    entry("devbound_module_load", || {
        // SAFETY: here and below, the header states what each pointer must be.
        let (module, path) = unsafe { (result(module, "module", 0)?, self::path(text(path, "path")?)) };
        runtime::with(device, |_, _| Ok(()))?;
        let load = |image: &[u8]| load(device, image).map_err(|error| error.about(path.display()));
        with_whole_file(path, load).map(|loaded| *module = loaded)
    })
}

/// As `devbound_module_load`, from bytes that are not needed afterwards. PTX needs no final NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_module_load_bytes(
    device: i32,
    image: *const c_void,
    bytes: usize,
    module: *mut devbound_module,
) -> devbound_status {
    entry("devbound_module_load_bytes", || {
        // SAFETY: as above.
        let (module, image) = unsafe { (result(module, "module", 0)?, slice(image.cast::<u8>(), bytes, "image")?) };
        load(device, image).map(|loaded| *module = loaded)
    })
}

/// Ends the module's handle and those of its kernels. It waits for the GPU. The code stays for any host graph that
/// has captured a launch.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_module_unload(device: i32, module: devbound_module) -> devbound_status {
    entry("devbound_module_unload", || {
        runtime::clean_up(device, |runtime, gpu| {
            let module = runtime.handles.remove::<LoadedModule>(module)?;
            let kernels = module.kernels.lock().take().unwrap_or_default();
            kernels.into_values().for_each(|kernel| _ = runtime.handles.remove::<Kernel>(kernel));
            // The driver does not promise that unloading waits for the module's launches.
            _ = gpu.map(|gpu| gpu.drain());
            Ok(())
        })
    })
}

/// Finds a kernel by its name in the image, which for C++ is the mangled one. An unknown name's message lists those
/// that exist.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_module_get_kernel(
    device: i32,
    module: devbound_module,
    name: *const c_char,
    kernel: *mut devbound_kernel,
) -> devbound_status {
    entry("devbound_module_get_kernel", || {
        // SAFETY: as above.
        let (kernel, name) = unsafe { (result(kernel, "kernel", 0)?, text(name, "name")?) };
        runtime::with(device, |runtime, gpu| {
            let module = runtime.handles.get::<LoadedModule>(module)?;
            let (found, mut kernels) = (module.module.kernel(gpu, name)?, module.kernels.lock());
            let kernels = kernels
                .as_mut()
                .ok_or_else(|| error!(DEVBOUND_ERROR_INVALID_HANDLE, "the module was just unloaded"))?;
            *kernel = match kernels.entry(found.name.to_string()) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => *place.insert(runtime.handles.insert(found)?),
            };
            Ok(())
        })
    })
}

/// An argument whose `value` the caller has promised to be as its `kind` says.
#[repr(transparent)]
struct Promised(devbound_arg);

impl Given for Promised {
    #[inline(always)]
    fn plain(&self) -> Option<Plain<'_>> {
        let devbound_arg { kind, value, size } = &self.0;
        match *kind {
            DEVBOUND_ARG_POINTER => Some(Plain::Pointer { address: value, bytes: *size }),
            DEVBOUND_ARG_VALUE => {
                NonNull::new(value.cast_mut().cast()).map(|start| Plain::Value { start, bytes: *size })
            }
            _ => None,
        }
    }

    fn read(&self, gpu: &Gpu, memory: &Memory) -> Result<Argument<'_>> {
        let devbound_arg { kind, value, size } = self.0;
        match kind {
            DEVBOUND_ARG_POINTER => {
                Ok(Argument::Pointer { address: value as usize, start: value as usize, bytes: size })
            }
            DEVBOUND_ARG_VALUE | DEVBOUND_ARG_TENSOR if value.is_null() => {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has a NULL value")
            }
            // SAFETY: the caller has promised.
            DEVBOUND_ARG_VALUE => unsafe { slice(value.cast(), size, "value") }.map(Argument::Value),
            DEVBOUND_ARG_TENSOR => {
                // SAFETY: the caller has promised.
                let (tensor, claim) = unsafe { (*value.cast::<devbound_tensor>()).parse() }?;
                Argument::of_tensor(gpu, memory, &tensor, claim)
            }
            other => fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has kind {other}, which is no DEVBOUND_ARG_* value"),
        }
    }
}

/// Queues a kernel on `stream`, once the arguments match its parameters, the configuration is within the GPU's limits,
/// and every pointer is in that GPU's memory, pinned, managed, or in that of a peer enabled through devbound.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_launch(
    device: i32,
    kernel: devbound_kernel,
    config: *const devbound_launch_config,
    args: *const devbound_arg,
    arg_count: usize,
    stream: *mut c_void,
) -> devbound_status {
    entry("devbound_launch", || {
        if config.is_null() {
            return Err(is_null("config"));
        }
        let spare = &mut None;
        // SAFETY: the header states what each pointer must be.
        let (config, args) =
            unsafe { (borrow_growing(config, "config", spare)?, slice(args.cast::<Promised>(), arg_count, "args")?) };
        runtime::with(
            device,
            #[inline(always)]
            |runtime, gpu| {
                // SAFETY: as above.
                let stream = unsafe { RawStream::new(stream as usize) };
                runtime.handles.get::<Kernel>(kernel)?.launch(gpu, runtime.memory(), || config.geometry(), args, stream)
            },
        )
    })
}
