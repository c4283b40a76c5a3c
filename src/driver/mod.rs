//! The CUDA driver. Nothing outside this module calls it.
//!
//! A call that needs a context is a method of [`Current`], which only a [`Context`] hands out.

/// Calls the driver, and turns its code into a `Result` that names the function.
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),*)) => {
        $driver.check(($driver.table.$function)($($argument),*), stringify!($function))
    };
}

mod captured;
mod code;
mod context;
mod graph;
mod memory;
mod module;
mod properties;
mod stream;
mod table;
mod tensor_map;

use std::ffi::{OsString, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use libloading::Library;

pub use self::captured::{CapturedLaunch, STARTS_EARLY};
pub use self::context::{Context, Current, Owned, Pushed};
pub use self::graph::{Executable, Graph, GraphLifetime, Node, Nodes};
pub use self::memory::{Allocation, MemoryKind, PointerFacts};
pub use self::module::{Function, Launch, Module};
pub use self::properties::Properties;
pub use self::stream::{Event, OwnedStream, RawStream};
use self::table::Table;
pub use self::tensor_map::TensorMap;
use crate::error::{Error, Result, cause_of, error, fail};

const OLDEST_VERSION: c_int = 12040;

static DRIVER: OnceLock<Driver> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

pub struct Driver {
    table: Table,
    /// As CUDA counts: 12040 is 12.4.
    pub version: i32,
    pub device_count: i32,
}

/// Call this before taking any lock: in a forked child, its holder may no longer exist.
pub fn refuse_if_forked() -> Result<()> {
    if FORKED.load(Ordering::Relaxed) { Err(forked()) } else { Ok(()) }
}

fn forked() -> Error {
    error!(
        DEVBOUND_ERROR_FORKED,
        "this process was made by fork after CUDA had started in its parent, and CUDA cannot work in such a child; \
         start workers with spawn or exec, or fork before the first CUDA call"
    )
}

impl Driver {
    /// Opens and starts the driver on first use. A failure is not remembered, so a retry can work.
    pub fn get() -> Result<&'static Self> {
        if let Some(driver) = Self::if_started() {
            return Ok(driver);
        }
        let driver = Self::open().map_err(crate::host::blame_loading)?;
        Ok(DRIVER.get_or_init(|| driver))
    }

    pub fn if_started() -> Option<&'static Self> {
        DRIVER.get()
    }

    fn open() -> Result<Self> {
        let chosen = std::env::var_os("DEVBOUND_DRIVER").filter(|path| !path.is_empty());
        let path = chosen.unwrap_or_else(|| OsString::from("libcuda.so.1"));
        let name = path.display();
        // SAFETY: the driver's initializers are sound to run, and whoever sets the variable vouches for another's.
        let library = unsafe { Library::new(&path) }.map_err(|cause| {
            let cause = cause_of(&cause);
            error!(
                DEVBOUND_ERROR_NO_DRIVER,
                "cannot open the NVIDIA driver {name} ({cause}); install driver 550 or later"
            )
        })?;
        // The driver starts threads, so it is never unloaded.
        let library = std::mem::ManuallyDrop::new(library);
        let lacks = |function| error!(DEVBOUND_ERROR_NO_DRIVER, "{name} is not a CUDA driver: it lacks {function}");

        // The version comes first, because an old driver lacks some of the table.
        // SAFETY: the signature is that of cuda.h.
        let get_version = unsafe { library.get::<unsafe extern "C" fn(*mut c_int) -> u32>("cuDriverGetVersion") };
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        let code = unsafe { get_version.map_err(|_| lacks("cuDriverGetVersion"))?(&mut version) };
        if code == 0 && version < OLDEST_VERSION {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            fail!(
                DEVBOUND_ERROR_NO_DRIVER,
                "the driver supports CUDA {major}.{minor}, but 12.4 or later is needed; install driver 550 or later"
            );
        }
        // SAFETY: the library answered as a driver, and is never unloaded.
        let table = unsafe { Table::resolve(&library) }.map_err(lacks)?;
        let mut driver = Self { table, version, device_count: 0 };
        driver.device_count = driver.start()?;
        driver.check(code, "cuDriverGetVersion")?;
        Ok(driver)
    }

    fn start(&self) -> Result<i32> {
        extern "C" fn note_fork() {
            FORKED.store(true, Ordering::Relaxed);
        }
        static WATCH_FORKS: Once = Once::new();
        // SAFETY: the handler only stores to an atomic, and glibc drops it if this library is unloaded.
        WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(note_fork)) });

        // SAFETY: takes no pointer.
        match unsafe { (self.table.cuInit)(0) } {
            code::SUCCESS => {}
            code::NO_DEVICE => return Ok(0),
            // The host started CUDA and forked before we were watching.
            code::NOT_INITIALIZED => return Err(forked()),
            code => fail!(DEVBOUND_ERROR_NO_DRIVER, "the NVIDIA driver does not start: {}", self.describe(code)),
        }
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, cuDeviceGetCount(&mut count)) }?;
        Ok(count)
    }
}
