//! Named ranges for profilers, through the injection protocol of NVTX 3.
//!
//! NVTX has no library of its own. Each user opens the profiler's, and lends it a table of function slots to fill.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::mem::{ManuallyDrop, transmute};
use std::ptr::null;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libloading::Library;

use crate::logging::log_line;

type Push = unsafe extern "C" fn(message: *const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;
type Initialize = unsafe extern "C" fn(export_table: extern "C" fn(u32) -> *const c_void) -> c_int;

/// How many functions each of NVTX's modules has, from module 1 on. Functions are numbered from 1 too.
const MODULE_SIZES: [usize; 6] = [15, 8, 14, 6, 15, 6];
/// The largest module, with a null entry at each end.
const TABLE_LENGTH: usize = 17;
const CORE_MODULE: usize = 0;
const RANGE_PUSH_A: usize = 9;
const RANGE_POP: usize = 11;

/// A profiler fills the slots of every module that it knows, although only two are ever called.
static SLOTS: [[AtomicUsize; TABLE_LENGTH]; MODULE_SIZES.len()] =
    [const { [const { AtomicUsize::new(0) }; TABLE_LENGTH] }; MODULE_SIZES.len()];
static TABLES: LazyLock<[[Option<&AtomicUsize>; TABLE_LENGTH]; MODULE_SIZES.len()]> = LazyLock::new(|| {
    use std::array::from_fn;
    from_fn(|module| from_fn(|id| (1..=MODULE_SIZES[module]).contains(&id).then_some(&SLOTS[module][id])))
});

static IS_ATTACHED: LazyLock<bool> = LazyLock::new(attach);

/// `NvtxExportTableCallbacks`
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: extern "C" fn(module: c_uint, table: Option<&mut *const c_void>, size: Option<&mut c_uint>) -> c_int,
}

/// `NvtxExportTableVersionInfo`
#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_injection_version: extern "C" fn(u32),
}

extern "C" fn module_table(module: c_uint, table: Option<&mut *const c_void>, size: Option<&mut c_uint>) -> c_int {
    let index = (module as usize).wrapping_sub(1);
    let Some(functions) = MODULE_SIZES.get(index) else { return 0 };
    if let Some(table) = table {
        *table = TABLES[index].as_ptr().cast();
    }
    if let Some(size) = size {
        *size = *functions as c_uint + 1;
    }
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_version: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), module_table };
    static VERSION_INFO: VersionInfo =
        VersionInfo { size: size_of::<VersionInfo>(), version: 3, reserved: 0, set_injection_version: ignore };
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION_INFO).cast(),
        _ => null(),
    }
}

fn attach() -> bool {
    let Some(path) = std::env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty()) else { return false };
    // SAFETY: the user named this library as a profiler, so its entry point has the protocol's type. The library is
    // never closed, and the tables that it is given last for ever.
    let status = unsafe {
        Library::new(&path).and_then(|library| {
            Ok(ManuallyDrop::new(library).get::<Initialize>(b"InitializeInjectionNvtx2")?(export_table))
        })
    };
    status.inspect_err(|cause| log_line!(Warn, "there will be no NVTX ranges: {cause}")).is_ok_and(|status| status != 0)
}

struct Range(Pop);

impl Range {
    fn open(action: &str, name: &str) -> Option<Self> {
        // Read each time: CUPTI attaches with the slots left empty, so a profiler may fill them later.
        let [push, pop] = [RANGE_PUSH_A, RANGE_POP].map(|id| SLOTS[CORE_MODULE][id].load(Relaxed));
        // SAFETY: a slot is null, or holds a function of the type that its number stands for.
        let (push, pop) = unsafe { (transmute::<usize, Option<Push>>(push)?, transmute::<usize, Option<Pop>>(pop)?) };
        let message = CString::new(format!("devbound {action} {name}")).ok()?;
        // SAFETY: the profiler copies the message.
        unsafe { push(message.as_ptr()) };
        Some(Self(pop))
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: it ends the range that `open` began on this thread.
        unsafe { self.0() };
    }
}

/// Marks the time until the result is dropped as "devbound ACTION NAME".
#[must_use]
pub fn range(action: &str, name: &str) -> Option<impl Drop + use<>> {
    if *IS_ATTACHED { Range::open(action, name) } else { None }
}
