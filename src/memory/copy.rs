//! Checked copies and fills.

use std::sync::Arc;

use super::Memory;
use super::locate::describe;
use crate::device::{Gpu, Stream};
use crate::driver::Context;
use crate::driver::MemoryKind::{self, Device, Pageable, Pinned};
use crate::error::{Advice, Result, error, fail};

/// A plain copy finds its way between GPUs through each end's context, which pool and mapped memory lack.
fn needs_peer_copy(gpu: &Gpu, [to, from]: [usize; 2], remote: usize) -> Result<bool> {
    Ok(!(gpu.pointer_facts(to)?.has_context && gpu.pointer_facts(from)?.has_context || gpu.can_access(remote)?))
}

fn context_of(gpu: &Gpu, ordinal: i32) -> Result<Arc<Context>> {
    Context::retain_if_active(gpu.driver(), ordinal)?.ok_or_else(|| {
        error!(
            DEVBOUND_ERROR_NOT_INITIALIZED,
            advice = Advice::Open(ordinal),
            "this copy needs a context on GPU {ordinal}, which has none"
        )
    })
}

impl Memory {
    /// # Safety
    /// A range in pageable memory must be valid during the call; nothing can check that.
    pub unsafe fn copy(&self, gpu: &Gpu, to: usize, from: usize, bytes: usize, stream: Stream) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let target = self.locate(gpu, to, bytes).map_err(|error| error.of("the destination"))?;
        let source = self.locate(gpu, from, bytes).map_err(|error| error.of("the source"))?;
        let (kinds, named) = ([target, source], gpu.ordinal());
        if kinds.iter().any(|kind| matches!(kind, Device(_))) && !kinds.contains(&Device(named)) {
            fail!(
                DEVBOUND_ERROR_WRONG_DEVICE,
                "the destination is {} and the source is {}, but the call names GPU {named}; name a GPU that takes part",
                describe(target),
                describe(source)
            );
        }
        if to.abs_diff(from) < bytes {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the destination and the source overlap");
        }
        if kinds.contains(&Pageable) {
            stream.refuse_capture("a copy of pageable CPU memory", Advice::UsePinnedMemory)?;
        }
        if let [Device(target), Device(source)] = kinds
            && target != source
            && needs_peer_copy(gpu, [to, from], if target == named { from } else { to })?
        {
            let what = "a copy between GPUs of pool or mapped memory without peer access";
            stream.refuse_capture(what, "give this GPU access to the other's memory")?;
            let (target, source) = (context_of(gpu, target)?, context_of(gpu, source)?);
            // SAFETY: the ranges were checked.
            return unsafe { gpu.copy_between([(to, &target), (from, &source)], bytes, stream.raw) };
        }
        self.hold_if_captured(gpu, stream, [to, from])?;

        let on_cpu = |kind: &MemoryKind| matches!(kind, Pageable | Pinned);
        if kinds.contains(&Pageable) && kinds.iter().all(on_cpu) {
            gpu.synchronize(stream, None)?;
            // SAFETY: both ranges are CPU memory that was checked or vouched for, and they do not overlap.
            unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
            return Ok(());
        }
        // SAFETY: the ranges were checked or vouched for. The driver has read a pageable source when it returns.
        unsafe { gpu.copy(to, from, bytes, stream.raw) }?;
        if target == Pageable { gpu.synchronize(stream, None) } else { Ok(()) }
    }

    pub fn fill(&self, gpu: &Gpu, to: usize, value: u8, bytes: usize, stream: Stream) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.check_reachable(gpu, to, bytes).map_err(|error| error.of("the destination"))?;
        self.hold_if_captured(gpu, stream, [to])?;
        // SAFETY: the range was just checked.
        unsafe { gpu.fill(to, value, bytes, stream.raw) }
    }
}
