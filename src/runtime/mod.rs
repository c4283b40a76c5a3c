//! What exists between `init` and `shutdown` for each ordinal, and the ways into it: for work, for clean-up and for a
//! look.

mod handles;
mod lifecycle;
mod outputs;
mod scope;

use std::sync::Arc;

pub use self::handles::{Handles, LoadedModule, Members, ordinal_of};
pub use self::lifecycle::{init, reap_orphans, shutdown};
use self::outputs::Outputs;
pub use self::scope::{enter_scope, leave_scope};
use crate::device::{Device, Gpu, MAX_DEVICES, first_report};
use crate::driver::Driver;
use crate::error::{Advice, Error, Result, error, fail};
use crate::ledger::Ledger;
use crate::memory::Memory;
use crate::ops::Resources;
use crate::sync::{Mutex, RwLock};

pub struct Runtime {
    pub handles: Handles,
    pub outputs: Outputs,
    pub ledger: Ledger,
    pub resources: Arc<Resources>,
}

/// Aligned so that two GPUs do not even share a cache line.
#[repr(align(128))]
struct Slot {
    /// Every call holds this for reading, which is how the last `shutdown` waits for them.
    runtime: RwLock<Option<Runtime>>,
    lifecycle: Mutex<lifecycle::Lifecycle>,
}

static SLOTS: [Slot; MAX_DEVICES] =
    [const { Slot { runtime: RwLock::new(None), lifecycle: Mutex::new(lifecycle::Lifecycle::NEW) } }; MAX_DEVICES];

fn slot(ordinal: i32) -> Result<&'static Slot> {
    SLOTS.get(ordinal as usize).ok_or_else(|| not_initialized(ordinal))
}

fn not_initialized(ordinal: i32) -> Error {
    match Driver::if_started().map(|driver| driver.check_ordinal(ordinal)) {
        Some(Err(no_such_device)) => no_such_device,
        _ if ordinal as usize >= MAX_DEVICES => error!(DEVBOUND_ERROR_NO_SUCH_DEVICE, "there is no GPU {ordinal}"),
        _ => error!(DEVBOUND_ERROR_NOT_INITIALIZED, advice = Advice::Open(ordinal), "GPU {ordinal} is not initialized"),
    }
}

impl Runtime {
    pub fn memory(&self) -> &Memory {
        &self.resources.memory
    }
}

/// The device that a caller's `init` gave, if it kept that. After a context reset the same ordinal has another.
pub type Opened = Option<*const Device>;

pub fn check_opened(device: &Arc<Device>, opened: Opened) -> Result<()> {
    if opened.is_some_and(|opened| opened != Arc::as_ptr(device)) {
        fail!(
            DEVBOUND_ERROR_CONTEXT_RESET,
            "it was lost when the host reset the context of GPU {}; open the GPU and make it again",
            device.ordinal
        );
    }
    Ok(())
}

/// Runs `work` on an initialized, healthy device.
pub fn with<T>(ordinal: i32, opened: Opened, work: impl FnOnce(&Runtime, &Gpu) -> Result<T>) -> Result<T> {
    if let Some(report) = first_report(ordinal) {
        return Err(report.clone());
    }
    look(ordinal, opened, |runtime| {
        let device = &runtime.resources.device;
        device.enter().and_then(|gpu| work(runtime, &gpu)).map_err(|error| device.explain(error))
    })
}

/// Runs `work`, which gives something back. After a fault or a reset it gets no [`Gpu`], and what it cannot do is
/// left for `shutdown`.
pub fn clean_up(ordinal: i32, opened: Opened, work: impl FnOnce(&Runtime, Option<&Gpu>) -> Result<()>) -> Result<()> {
    look(ordinal, opened, |runtime| {
        let device = &runtime.resources.device;
        let forgive = |error| Some(device.explain(error)).filter(|error| !error.is_terminal()).map_or(Ok(()), Err);
        let gpu = match first_report(ordinal) {
            Some(_) => None,
            None => device.enter().map(Some).or_else(|error| forgive(error).map(|()| None))?,
        };
        work(runtime, gpu.as_ref()).or_else(forgive)
    })
}

/// Runs `read` without entering the device's context, so that it works whatever has become of the device.
pub fn look<T>(ordinal: i32, opened: Opened, read: impl FnOnce(&Runtime) -> Result<T>) -> Result<T> {
    let locked = slot(ordinal)?.runtime.read();
    let runtime = locked.as_ref().ok_or_else(|| not_initialized(ordinal))?;
    check_opened(&runtime.resources.device, opened).and_then(|()| read(runtime))
}
