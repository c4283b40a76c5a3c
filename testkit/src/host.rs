//! Playing the host: short forms of the driver calls that tests make most. Each panics if the driver refuses.
//!
//! Nothing here is freed, since a case's process ends with the case.

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use bytemuck::Pod;

use crate::cu;
use crate::driver::{Code, Handle, get};
use crate::sys::CUdevice_attribute::*;
use crate::sys::CUstream_flags::*;
use crate::sys::CUstreamCaptureMode;

/// `add(to, from, addend)`, on one `u32` for each thread, and `crash()`, which traps. They run on sm_70 and later.
pub const KERNELS: &str = include_str!("kernels.ptx");

pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;

/// How long anything that should happen soon may take.
const PATIENCE: Duration = Duration::from_secs(20);

#[track_caller]
pub fn init() {
    cu!(cuInit(0)).check();
}

pub fn gpu_count() -> i32 {
    init();
    get(|count| cu!(cuDeviceGetCount(count)))
}

/// 90 for sm_90.
pub fn architecture(gpu: i32) -> u32 {
    let attribute = |attribute| get::<u32>(|value| cu!(cuDeviceGetAttribute(value, attribute as u32, gpu)));
    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10
        + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
}

/// Retains a GPU's primary context and makes it current, as `cudaSetDevice` does.
#[track_caller]
pub fn use_gpu(gpu: i32) -> Handle {
    init();
    let context = get(|context| cu!(cuDevicePrimaryCtxRetain(context, gpu)));
    set_current(context);
    context
}

/// Makes a context that is not the primary one, and makes it current.
#[track_caller]
pub fn create_context(gpu: i32) -> Handle {
    init();
    get(|context| cu!(cuCtxCreate_v2(context, 0, gpu)))
}

/// Zero leaves the thread with no context.
#[track_caller]
pub fn set_current(context: Handle) {
    cu!(cuCtxSetCurrent(context)).check();
}

#[track_caller]
pub fn current() -> Handle {
    get(|context| cu!(cuCtxGetCurrent(context)))
}

/// Whether the GPU's primary context is active. Asking does not make it so.
#[track_caller]
pub fn has_context(gpu: i32) -> bool {
    init();
    get::<i32>(|active| cu!(cuDevicePrimaryCtxGetState(gpu, &mut 0u32, active))) != 0
}

/// A stream that is not ordered with the legacy stream.
#[track_caller]
pub fn stream() -> Handle {
    get(|stream| cu!(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING as u32)))
}

#[track_caller]
pub fn blocking_stream() -> Handle {
    get(|stream| cu!(cuStreamCreate(stream, CU_STREAM_DEFAULT as u32)))
}

#[track_caller]
pub fn synchronize(stream: Handle) {
    cu!(cuStreamSynchronize(stream)).check();
}

#[track_caller]
pub fn event() -> Handle {
    get(|event| cu!(cuEventCreate(event, 0)))
}

/// A new event, recorded on `stream`.
#[track_caller]
pub fn record(stream: Handle) -> Handle {
    let event = event();
    cu!(cuEventRecord(event, stream)).check();
    event
}

#[track_caller]
pub fn alloc(bytes: usize) -> Handle {
    get(|address| cu!(cuMemAlloc_v2(address, bytes)))
}

/// Pinned memory that holds `values`, and that kernels of every GPU can reach at the same address.
#[track_caller]
pub fn pinned<T: Pod>(values: &[T]) -> Handle {
    let flags = crate::sys::CU_MEMHOSTALLOC_PORTABLE | crate::sys::CU_MEMHOSTALLOC_DEVICEMAP;
    let address: Handle = get(|address| cu!(cuMemHostAlloc(address, size_of_val(values), flags)));
    // SAFETY: the memory was just allocated with this size, on a page boundary.
    unsafe { (address as *mut T).copy_from(values.as_ptr(), values.len()) };
    address
}

/// A word of pinned or managed memory, which the host can use without the driver.
pub fn word(address: Handle) -> &'static AtomicU32 {
    // SAFETY: the caller names a live, aligned word, and cases do not free what they still look at.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

/// Device memory that holds `values`, and is ready for any stream.
#[track_caller]
pub fn upload<T: Pod>(values: &[T]) -> Handle {
    let address = alloc(size_of_val(values));
    copy_now(address, values.as_ptr() as Handle, size_of_val(values));
    address
}

/// Reads device memory as it is now. It waits for no stream, so that a missing wait shows.
#[track_caller]
pub fn download<T: Pod>(address: Handle, count: usize) -> Vec<T> {
    let mut values = vec![T::zeroed(); count];
    crate::sim::racing(|| copy_now(values.as_mut_ptr() as Handle, address, count * size_of::<T>()));
    values
}

#[track_caller]
fn copy_now(to: Handle, from: Handle, bytes: usize) {
    let stream = stream();
    cu!(cuMemcpyAsync(to, from, bytes, stream)).check();
    synchronize(stream);
    cu!(cuStreamDestroy_v2(stream)).check();
}

#[track_caller]
pub fn load_module(ptx: &str) -> Handle {
    let text = CString::new(ptx).expect("PTX has no NUL");
    get(|module| cu!(cuModuleLoadData(module, text.as_c_str())))
}

/// A kernel of the context that was current when it was loaded.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub module: Handle,
    pub function: Handle,
}

impl Kernel {
    #[track_caller]
    pub fn load(ptx: &str, name: &CStr) -> Self {
        let module = load_module(ptx);
        let function = get(|function| cu!(cuModuleGetFunction(function, module, name)));
        // Lazy loading at the first launch could wait for a stream that a gate is holding.
        cu!(cuFuncLoad(function)).check();
        Self { module, function }
    }

    /// `add` of [`KERNELS`].
    #[track_caller]
    pub fn add() -> Self {
        Self::load(KERNELS, c"add")
    }

    /// Launches one block. Each argument is a pointer or an integer of up to 8 bytes.
    pub fn launch(self, stream: Handle, threads: u32, arguments: &[usize]) -> Code {
        let pointers = Vec::from_iter(arguments);
        cu!(cuLaunchKernel(self.function, 1, 1, 1, threads, 1, 1, 0, stream, pointers.as_ptr(), 0))
    }
}

/// Holds up a stream until it is opened or dropped. It also opens by itself after a while, so that no case can hang.
///
/// Calls that wait for the whole context, such as `cuMemFree`, wait for it too. On hardware so may loading a module.
pub struct Gate {
    address: Handle,
    _watchdog: Sender<()>,
}

impl Gate {
    #[track_caller]
    pub fn hold(stream: Handle) -> Self {
        let (address, (watchdog, opened)) = (pinned(&[0u32]), channel());
        cu!(cuStreamWaitValue32_v2(stream, address, 1, 0)).check();
        std::thread::spawn(move || {
            if opened.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                eprintln!("a gate was still closed after {PATIENCE:?}, and opened by itself");
                word(address).store(1, Ordering::SeqCst);
            }
        });
        Self { address, _watchdog: watchdog }
    }

    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        word(self.address).store(1, Ordering::SeqCst);
    }
}

#[track_caller]
pub fn begin_capture(stream: Handle, mode: CUstreamCaptureMode) {
    cu!(cuStreamBeginCapture_v2(stream, mode as u32)).check();
}

/// The captured graph. It panics if the capture was invalidated.
#[track_caller]
pub fn end_capture(stream: Handle) -> Handle {
    get(|graph| cu!(cuStreamEndCapture(stream, graph)))
}

/// The graph of what `work` queues on `stream`, captured in global mode, which is the strictest.
#[track_caller]
pub fn capture(stream: Handle, work: impl FnOnce()) -> Handle {
    begin_capture(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL);
    work();
    end_capture(stream)
}

#[track_caller]
pub fn instantiate(graph: Handle) -> Handle {
    get(|executable| cu!(cuGraphInstantiateWithFlags(executable, graph, 0)))
}

/// Waits for something that another thread will soon bring about.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `work` on a new thread, which starts with no context, and waits for it.
pub fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
