//! Finding one of NVIDIA's libraries, and keeping its handle for each context.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use libloading::os::unix::Library;
use slab::Slab;

use crate::device::Gpu;
use crate::driver::Owned;
use crate::error::{Result, error};
use crate::host::{blame_loading, open_first};
use crate::logging::log_line;
use crate::sync::Mutex;

pub type Handle = usize;

#[derive(Default)]
struct Slot {
    /// Whoever has it may use the handle.
    turn: Mutex<()>,
    handle: OnceLock<Handle>,
}

/// Who a handle is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum User {
    Calls,
    /// The library's own streams stay in such a capture until the host ends it, and no other call may use them meanwhile.
    /// It has the number of the capturing thread.
    HostCapture(usize),
}

/// One that no other living thread has, so that threads which come and go need few handles.
struct ThreadNumber(usize);

static THREAD_NUMBERS: Mutex<Slab<()>> = Mutex::new(Slab::new());

impl Drop for ThreadNumber {
    fn drop(&mut self) {
        THREAD_NUMBERS.lock().remove(self.0);
    }
}

thread_local! {
    static THREAD_NUMBER: ThreadNumber = ThreadNumber(THREAD_NUMBERS.lock().insert(()));
    static IS_IN_HOST_CAPTURE: Cell<bool> = const { Cell::new(false) };
    /// The slot whose turn this thread has.
    static HELD: Cell<*const Slot> = const { Cell::new(std::ptr::null()) };
}

/// For work that a library is to put on a stream which the host is capturing.
pub fn in_host_capture<T>(work: impl FnOnce() -> T) -> T {
    struct Leaving;

    impl Drop for Leaving {
        fn drop(&mut self) {
            IS_IN_HOST_CAPTURE.set(false);
        }
    }

    IS_IN_HOST_CAPTURE.set(true);
    let _leaving = Leaving;
    work()
}

/// Puts [`HELD`] back.
struct Holding(*const Slot);

impl Drop for Holding {
    fn drop(&mut self) {
        HELD.set(self.0);
    }
}

pub const EXPORT_FOR_TRITON: &str = "export with max_autotune and TRITON as the only gemm and conv backend";

pub struct OnDemand<Table> {
    name: &'static str,
    /// Each file name, with the oldest driver that it can work with.
    files: &'static [(&'static str, i32)],
    /// The PyPI packages that hold it.
    packages: &'static str,
    /// How to do without it.
    instead: &'static str,
    find: fn(&Library) -> std::result::Result<Table, libloading::Error>,
    table: OnceLock<Table>,
    /// By context id and user. A handle is never destroyed: that waits on the whole context, which breaks a host's capture,
    /// and is undefined after a reset. Its GPU memory goes with its context, and a later `init` there uses it again.
    handles: Mutex<BTreeMap<(u64, User), Arc<Slot>>>,
}

impl<Table> OnDemand<Table> {
    pub const fn new(
        name: &'static str,
        files: &'static [(&'static str, i32)],
        packages: &'static str,
        instead: &'static str,
        find: fn(&Library) -> std::result::Result<Table, libloading::Error>,
    ) -> Self {
        Self { name, files, packages, instead, find, table: OnceLock::new(), handles: Mutex::new(BTreeMap::new()) }
    }

    /// A failure is not remembered, so a retry can work.
    pub fn table(&self, driver_version: i32) -> Result<&Table> {
        if let Some(table) = self.table.get() {
            return Ok(table);
        }
        let files = self.files.iter().filter(|(_, oldest)| driver_version >= *oldest).map(|(file, _)| *file);
        let (file, table) = open_first(files, self.find).map_err(|causes| {
            blame_loading(error!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "{} does not load ({causes}). Install it (pip has {}) and add its folder to \
                 LD_LIBRARY_PATH, or {}",
                self.name,
                self.packages,
                self.instead
            ))
        })?;
        log_line!(Info, "{} is {file}", self.name);
        Ok(self.table.get_or_init(|| table))
    }

    /// Runs `work` with the GPU's context current and its handle to itself. `create` makes the handle the first time.
    pub fn with<T>(
        &self,
        gpu: &Gpu,
        create: impl FnOnce(&Table, &mut Handle) -> Result<()>,
        work: impl FnOnce(&Table, Handle) -> Result<T>,
    ) -> Result<T> {
        gpu.bind_for_library()?;
        let table = self.table(gpu.driver().version)?;
        self.in_turn(gpu, |slot| {
            let mut new = 0;
            if slot.handle.get().is_none() {
                create(table, &mut new)?;
            }
            work(table, *slot.handle.get_or_init(|| new))
        })
    }

    /// Keeps other threads from the GPU's handle while `work` runs, which may use it.
    pub fn hold<T>(&self, gpu: &Gpu, work: impl FnOnce() -> T) -> T {
        self.in_turn(gpu, |_| work())
    }

    fn in_turn<T>(&self, gpu: &Gpu, work: impl FnOnce(&Slot) -> T) -> T {
        let user = match IS_IN_HOST_CAPTURE.get() {
            true => User::HostCapture(THREAD_NUMBER.try_with(|number| number.0).unwrap_or(usize::MAX)),
            false => User::Calls,
        };
        let slot = self.handles.lock().entry((gpu.context_id(), user)).or_default().clone();
        let holding = Holding(HELD.replace(Arc::as_ptr(&slot)));
        let _turn = (holding.0 != Arc::as_ptr(&slot)).then(|| slot.turn.lock());
        work(&slot)
    }
}

/// A descriptor that is only CPU memory, or that ends before the call which made it.
pub struct Descriptor {
    pub raw: Handle,
    destroy: unsafe extern "C" fn(Handle) -> u32,
}

impl Descriptor {
    /// # Safety
    /// `destroy` must be the function for what `create` makes.
    pub unsafe fn new(
        create: impl FnOnce(&mut Handle) -> Result<()>,
        destroy: unsafe extern "C" fn(Handle) -> u32,
    ) -> Result<Self> {
        let mut raw = 0;
        create(&mut raw).map(|()| Self { raw, destroy })
    }

    /// For one that is kept, and may hold a kernel. It is then destroyed in its context, or not at all after a reset.
    pub fn tie_to(self, gpu: &Gpu) -> Owned {
        let descriptor = ManuallyDrop::new(self);
        // SAFETY: promised to `new`, and nothing else destroys it.
        unsafe { gpu.adopt(descriptor.raw, descriptor.destroy) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.raw) };
    }
}
