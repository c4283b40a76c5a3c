//! An open GPU, and the ways in which every other handle reaches it.

use std::sync::{Arc, Weak};

use crate::device::{self, Device};
use crate::driver::refuse_if_forked;
use crate::error::{Result, fail, named_errors};
use crate::runtime::{self, Opened, Runtime};

/// An open GPU. All that is made from it works there, whichever context the thread has current.
///
/// Clones are cheap, and each stream, buffer and program holds one. When the last user in the process lets go, the GPU
/// is waited for and devbound's memory on it is released.
#[derive(Clone, derive_more::Debug)]
#[debug("Gpu({ordinal})")]
pub struct Gpu {
    ordinal: i32,
    opening: Option<Arc<Opening>>,
}

/// One count of `init`.
struct Opening {
    ordinal: i32,
    device: Weak<Device>,
}

impl Drop for Opening {
    fn drop(&mut self) {
        _ = Gpu::borrowed(self.ordinal).shut_down();
    }
}

#[named_errors]
impl Gpu {
    /// Readies a GPU, in its primary context. Each user in a process may open it, from Rust or from C.
    pub fn open(ordinal: i32) -> Result<Self> {
        let device = Self::borrowed(ordinal).init(None)?;
        Ok(Self { ordinal, opening: Some(Arc::new(Opening { ordinal, device })) })
    }

    /// Its number, after `CUDA_VISIBLE_DEVICES`.
    pub fn ordinal(&self) -> i32 {
        self.ordinal
    }

    /// Fails if a fault or a reset has happened so far. It does not wait for the GPU.
    pub fn health(&self) -> Result<()> {
        self.with(|_, gpu| gpu.is_idle(gpu.service_stream().raw).map(drop))
    }

    /// Lets kernels on this GPU take pointers into the memory of `peer`. Copies do not need it.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if self.ordinal == peer.ordinal {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "GPU {} cannot be its own peer", self.ordinal);
        }
        let peer = peer.with(|_, gpu| Ok(gpu.device.clone()))?;
        self.with(|_, gpu| gpu.enable_peer(&peer))
    }

    /// Runs `work` with the GPU current on this thread, for CUDA calls of your own, and then restores the thread.
    pub fn while_current<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        struct Scope<'g>(&'g Gpu);
        impl Drop for Scope<'_> {
            fn drop(&mut self) {
                _ = self.0.leave_scope();
            }
        }
        let _scope = self.enter_scope().map(|()| Scope(self))?;
        Ok(work())
    }
}

impl Gpu {
    /// For a caller that counts `init` and `shut_down` itself, and ends what it makes.
    pub(crate) fn borrowed(ordinal: i32) -> Self {
        Self { ordinal, opening: None }
    }

    pub(super) fn is_owned(&self) -> bool {
        self.opening.is_some()
    }

    pub(crate) fn init(&self, memory_limit: Option<usize>) -> Result<Weak<Device>> {
        refuse_if_forked().and_then(|()| runtime::init(self.ordinal, memory_limit))
    }

    pub(crate) fn shut_down(&self) -> Result<()> {
        refuse_if_forked().and_then(|()| runtime::shutdown(self.ordinal))
    }

    pub(crate) fn enter_scope(&self) -> Result<()> {
        refuse_if_forked().and_then(|()| runtime::enter_scope(self.ordinal))
    }

    pub(crate) fn leave_scope(&self) -> Result<()> {
        refuse_if_forked().and_then(|()| runtime::leave_scope(self.ordinal))
    }

    fn device(&self) -> Opened {
        self.opening.as_ref().map(|opening| opening.device.as_ptr())
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        (self.ordinal, self.device()) == (other.ordinal, other.device())
    }

    /// Refuses `what`, which was made from this, on any device but the one that was opened.
    pub(super) fn check_is(&self, device: &Arc<Device>, what: &str) -> Result<()> {
        let (own, named) = (self.ordinal, device.ordinal);
        if self.is_owned() && own != named {
            fail!(DEVBOUND_ERROR_WRONG_DEVICE, "{what} belongs to GPU {own}, but the call is on GPU {named}");
        }
        runtime::check_opened(device, self.device())
    }

    /// As [`runtime::with`]. Nothing may be dropped in `work` that calls this or `clean_up` again.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&Runtime, &device::Gpu) -> Result<T>) -> Result<T> {
        refuse_if_forked()?;
        runtime::with(self.ordinal, self.device(), work)
    }

    /// As [`runtime::look`].
    pub(crate) fn look<T>(&self, read: impl FnOnce(&Runtime) -> Result<T>) -> Result<T> {
        refuse_if_forked()?;
        runtime::look(self.ordinal, self.device(), read)
    }

    /// As [`runtime::clean_up`].
    pub(crate) fn clean_up(&self, work: impl FnOnce(&Runtime, Option<&device::Gpu>) -> Result<()>) -> Result<()> {
        refuse_if_forked()?;
        runtime::clean_up(self.ordinal, self.device(), work)
    }
}
