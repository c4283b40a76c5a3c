//! The driver's state: one lock over all of it, which is let go while a kernel runs or a thread waits.

pub mod capture;
pub mod context;
pub mod footprint;
pub mod graph;
pub mod memory;
pub mod module;
pub mod queue;
pub mod races;
pub mod space;
pub mod stream;
pub mod thread;
pub mod user_object;
pub mod work;

use std::collections::{BTreeMap, HashSet};
use std::ffi::CString;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::config;
use crate::status::{Error, Status};

/// Handles are numbers and never pointers, so a stale one is an error instead of undefined behaviour.
pub type Handle = usize;

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
static PROGRESS: Condvar = Condvar::new();

/// Objects of one kind, by handle.
pub struct Table<T>(BTreeMap<Handle, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    pub fn find(&mut self, handle: Handle) -> Status<&mut T> {
        self.0.get_mut(&handle).ok_or(Error::InvalidHandle)
    }

    pub fn take(&mut self, handle: Handle) -> Status<T> {
        self.0.remove(&handle).ok_or(Error::InvalidHandle)
    }
}

impl<T> Deref for Table<T> {
    type Target = BTreeMap<Handle, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

pub struct Device {
    pub config: config::Device,
    pub primary: Handle,
    pub retains: u32,
    /// The first fatal error, which nothing clears.
    pub fault: Option<Error>,
    /// What caused it.
    pub fault_report: CString,
}

#[derive(Default)]
pub struct Driver {
    /// Empty until `cuInit`.
    pub devices: Vec<Device>,
    pub peer_access: bool,
    pub threads: BTreeMap<u64, thread::Thread>,
    pub contexts: Table<context::Context>,
    pub streams: BTreeMap<stream::Key, stream::Stream>,
    pub events: Table<stream::Event>,
    pub captures: Table<capture::Capture>,
    pub modules: Table<Arc<module::Module>>,
    pub functions: Table<module::Function>,
    pub graphs: Table<graph::Graph>,
    pub executables: Table<graph::Executable>,
    pub user_objects: Table<user_object::Held>,
    pub memory: memory::Memory,
    pub pending: BTreeMap<queue::Ticket, queue::Pending>,
    pub races: races::Races,
    /// Calls that a test has turned into successful no-ops.
    pub ignored_calls: HashSet<CString>,
    issued: usize,
}

impl Driver {
    /// A handle or identifier that has never been used.
    pub fn fresh(&mut self) -> Handle {
        self.issued += 1;
        0x5100_0000_0000 + self.issued * 16
    }

    pub fn device(&mut self, ordinal: i32) -> Status<&mut Device> {
        self.devices.get_mut(ordinal as usize).ok_or(Error::InvalidDevice)
    }
}

/// The locked driver.
pub struct Locked(Option<MutexGuard<'static, Driver>>);

impl Locked {
    pub fn new() -> Self {
        Self(Some(DRIVER.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.0 = None;
        let result = work();
        *self = Self::new();
        result
    }

    /// Sleeps until another thread finishes some work, or briefly, since nothing announces a write to a gate.
    fn pause(&mut self) {
        let wait =
            |guard| PROGRESS.wait_timeout(guard, Duration::from_millis(1)).unwrap_or_else(PoisonError::into_inner).0;
        self.0 = self.0.take().map(wait);
    }
}

impl Deref for Locked {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.0.as_ref().expect("the lock is held outside `unlocked`")
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Driver {
        self.0.as_mut().expect("the lock is held outside `unlocked`")
    }
}
