//! Counted `init` and `shutdown`.

use std::sync::{Arc, Weak};

use super::{Handles, Runtime, not_initialized, slot};
use crate::device::{Device, Gpu, first_report, operator_scope};
use crate::driver::Driver;
use crate::error::{Result, fail};
use crate::ledger::Ledger;
use crate::logging::log_line;
use crate::memory::Memory;
use crate::ops::Resources;
use crate::status::DEVBOUND_ERROR_CONTEXT_RESET;

pub struct Lifecycle {
    count: usize,
    /// Devices that were shut down while a host's graph could still replay their memory.
    orphans: Vec<Arc<Device>>,
}

impl Lifecycle {
    pub const NEW: Self = Self { count: 0, orphans: Vec::new() };

    fn reap_orphans(&mut self) {
        self.orphans.retain(|device| {
            match device.enter() {
                Ok(gpu) => gpu.reap(),
                Err(error) if error.is_terminal() => device.abandon_retired(),
                Err(_) => {}
            }
            device.has_retired()
        });
    }
}

pub fn reap_orphans(ordinal: i32) -> Result<()> {
    operator_scope::refuse("trim")?;
    slot(ordinal).map(|slot| slot.lifecycle.lock().reap_orphans())
}

pub fn init(ordinal: i32, memory_limit: Option<usize>) -> Result<Weak<Device>> {
    operator_scope::refuse("initialize a GPU")?;
    Driver::get()?.check_ordinal(ordinal)?;
    let slot = slot(ordinal)?;
    let mut lifecycle = slot.lifecycle.lock();
    if let Some(report) = first_report(ordinal) {
        return Err(report.clone());
    }
    let joined = match lifecycle.count {
        0 => false,
        _ => match super::with(ordinal, None, |runtime, _| join(runtime, memory_limit)) {
            Err(error) if error.status() == DEVBOUND_ERROR_CONTEXT_RESET => false,
            outcome => outcome.map(|()| true)?,
        },
    };
    if !joined {
        let resources = open(ordinal, memory_limit)?;
        let (_operators, mut runtime) = (operator_scope::hold_back(ordinal), slot.runtime.write());
        let handles = Handles::new(ordinal, runtime.as_ref().map(|lost| &lost.handles));
        let outputs = runtime.as_ref().map(|lost| lost.outputs.after_reset()).unwrap_or_default();
        if let Some(lost) = runtime.replace(Runtime { handles, outputs, ledger: Ledger::default(), resources }) {
            close(lost, None);
        }
    }
    lifecycle.count += 1;
    lifecycle.reap_orphans();
    Ok(slot.runtime.read().as_ref().map(|runtime| Arc::downgrade(&runtime.resources.device)).unwrap_or_default())
}

fn join(runtime: &Runtime, memory_limit: Option<usize>) -> Result<()> {
    let in_force = runtime.memory().device.statistics().limit_bytes;
    if let Some(wanted) = memory_limit.filter(|&wanted| Some(wanted) != in_force) {
        let in_force =
            in_force.map_or_else(|| "no memory limit".into(), |limit| format!("a memory limit of {limit} bytes"));
        fail!(
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            "the options ask for a memory limit of {wanted} bytes, but the GPU is already initialized with {in_force}; \
             change it with devbound_set_memory_limit"
        );
    }
    Ok(())
}

fn open(ordinal: i32, memory_limit: Option<usize>) -> Result<Arc<Resources>> {
    let device = Device::open(ordinal)?;
    let memory = Memory::new(ordinal);
    memory.device.set_limit(&device.enter()?, memory_limit)?;
    log_line!(Info, "GPU {ordinal} is {} ({})", device.properties.name, device.properties.uuid);
    Ok(Arc::new(Resources { builtins: Default::default(), choices: Default::default(), memory, device }))
}

pub fn shutdown(ordinal: i32) -> Result<()> {
    operator_scope::refuse("shut a GPU down")?;
    let slot = slot(ordinal)?;
    let mut lifecycle = slot.lifecycle.lock();
    if lifecycle.count == 1 {
        crate::sync::wait_for_background();
        // The only part that can fail comes first, so that a retry finds everything in place.
        super::clean_up(ordinal, None, |_, gpu| gpu.map_or(Ok(()), finish_work))?;
        let _operators = operator_scope::hold_back(ordinal);
        let taken = slot.runtime.write().take();
        let runtime = taken.ok_or_else(|| not_initialized(ordinal))?;
        let device = runtime.resources.device.clone();
        // The caller can no longer retry, so a failure gets one more try here.
        let gpu = device.enter().or_else(|_| device.enter()).ok().filter(|_| first_report(ordinal).is_none());
        close(runtime, gpu.as_ref());
        drop(gpu);
        lifecycle.orphans.push(device);
    }
    lifecycle.count = lifecycle.count.checked_sub(1).ok_or_else(|| not_initialized(ordinal))?;
    lifecycle.reap_orphans();
    Ok(())
}

fn finish_work(gpu: &Gpu) -> Result<()> {
    gpu.finish_own_streams()?;
    // On a full GPU this is left out: the driver does not free memory from under queued work.
    gpu.drain().or_else(|error| if error.is_out_of_memory() { Ok(()) } else { Err(error) })?;
    // A wait that has nothing to wait for still tells of a fault.
    gpu.wait_for_stream(gpu.service_stream().raw)
}

/// Without a `gpu` the context is beyond use, and whatever the caller did not free is no fault of theirs.
fn close(runtime: Runtime, gpu: Option<&Gpu>) {
    let Runtime { handles, ledger, resources, .. } = runtime;
    drop(handles);
    let Some(gpu) = gpu else {
        drop(ledger);
        return resources.device.abandon_retired();
    };
    report_leaks(gpu.ordinal(), &resources.memory);
    gpu.reap_waiting();
    // That wait has let every callback run.
    drop(ledger);
    if resources.device.has_retired() {
        _ = resources.memory.trim(gpu);
    }
}

fn report_leaks(ordinal: i32, memory: &Memory) {
    const SHOWN: usize = 8;
    let leaks = [memory.device.take_leaks(), memory.pinned.take_leaks()].concat();
    if !leaks.is_empty() {
        let (count, bytes) = (leaks.len(), leaks.iter().map(|(_, bytes)| bytes).sum::<usize>());
        let shown: Vec<_> =
            leaks.iter().take(SHOWN).map(|(address, bytes)| format!("{bytes} at {address:#x}")).collect();
        let more = if count > SHOWN { ", ..." } else { "" };
        log_line!(
            Warn,
            "GPU {ordinal} shuts down with {count} leaked blocks of {bytes} bytes in all: {}{more}",
            shown.join(", ")
        );
    }
}
