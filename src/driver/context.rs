//! A retained primary context, and the `Current` through which every call in it goes.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

use super::table::Handle;
use super::{Driver, code};
use crate::error::{Advice, Error, Result, error};

pub struct Context {
    pub(super) driver: &'static Driver,
    pub(super) raw: Handle,
    pub ordinal: i32,
    /// A reset keeps the handle and changes this.
    id: u64,
}

impl Context {
    pub fn retain(driver: &'static Driver, ordinal: i32) -> Result<Arc<Self>> {
        let mut raw = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut raw, ordinal)) }?;
        let mut context = Self { driver, raw, ordinal, id: 0 };
        // SAFETY: the context was just retained.
        unsafe { call!(driver, cuCtxGetId(raw, &mut context.id)) }?;
        Ok(Arc::new(context))
    }

    /// `None` if the GPU has no context, since asking must not give it one.
    pub fn retain_if_active(driver: &'static Driver, ordinal: i32) -> Result<Option<Arc<Self>>> {
        let mut is_active = 0;
        // SAFETY: the pointers are to locals.
        unsafe { call!(driver, cuDevicePrimaryCtxGetState(ordinal, &mut 0, &mut is_active)) }?;
        (is_active != 0).then(|| Self::retain(driver, ordinal)).transpose()
    }

    /// Fails if the host has reset the context, which killed every handle made in it.
    pub fn enter(self: &Arc<Self>) -> Result<Current<'_>> {
        let mut id = 0;
        // SAFETY: a retained primary context's handle stays valid, even across a reset.
        let code = unsafe { (self.driver.table.cuCtxGetId)(self.raw, &mut id) };
        if code != code::SUCCESS || id != self.id {
            return Err(self.explain_loss(code));
        }
        Ok(Current {
            context: self,
            binding: Cell::new(Binding::None),
            host_mode: Cell::new(None),
            thread: PhantomData,
        })
    }

    fn explain_loss(&self, code: u32) -> Error {
        match code {
            code::SUCCESS | code::CONTEXT_IS_DESTROYED => error!(
                DEVBOUND_ERROR_CONTEXT_RESET,
                advice = Advice::OpenAgain,
                "the host reset the context of GPU {}, which destroyed its programs, memory and streams",
                self.ordinal
            ),
            code => self.driver.error(code, "cuCtxGetId"),
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: gives back our one retain, which a reset leaves standing.
        code::release(|| unsafe { (self.driver.table.cuDevicePrimaryCtxRelease_v2)(self.ordinal) });
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Binding {
    None,
    AlreadyCurrent,
    Pushed,
}

/// Proof that a context is alive. It changes the thread only when a call needs that, and undoes it when dropped.
///
/// These nest, but an outer one must not be used while an inner one lives.
pub struct Current<'c> {
    pub(super) context: &'c Arc<Context>,
    binding: Cell<Binding>,
    host_mode: Cell<Option<u32>>,
    thread: PhantomData<*const ()>,
}

impl Current<'_> {
    pub fn driver(&self) -> &'static Driver {
        self.context.driver
    }

    /// No other context of this process ever has the same.
    pub fn context_id(&self) -> u64 {
        self.context.id
    }

    /// Makes the context current.
    pub(super) fn bound(&self) -> Result<&'static Driver> {
        let driver = self.driver();
        if self.binding.get() == Binding::None {
            if driver.current_context()? == self.context.raw {
                self.binding.set(Binding::AlreadyCurrent);
            } else {
                // SAFETY: `enter` saw the context alive.
                unsafe { call!(driver, cuCtxPushCurrent_v2(self.context.raw)) }?;
                self.binding.set(Binding::Pushed);
            }
        }
        Ok(driver)
    }

    /// Makes the context current and the thread exempt: right for any call.
    pub(super) fn relaxed(&self) -> Result<&'static Driver> {
        self.bound().and_then(|_| self.exempt())
    }

    /// The thread gets its mode back when this is dropped.
    fn exempt(&self) -> Result<&'static Driver> {
        let driver = self.driver();
        if self.host_mode.get().is_none() {
            self.host_mode.set(Some(driver.exempt_thread()?));
        }
        Ok(driver)
    }

    /// Readies the thread for calls into a library, such as cuBLAS, that uses whatever context is current.
    pub fn bind_for_library(&self) -> Result<()> {
        self.relaxed().map(drop)
    }

    pub fn enable_peer_access(&self, peer: &Context) -> Result<()> {
        let driver = self.relaxed()?;
        // SAFETY: the peer's context is retained.
        match unsafe { (driver.table.cuCtxEnablePeerAccess)(peer.raw, 0) } {
            code::PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            code => driver.check(code, "cuCtxEnablePeerAccess"),
        }
    }

    /// Makes the context current beyond the life of this, for the host's own calls.
    pub fn push(self) -> Result<Pushed> {
        let (driver, context) = (self.driver(), self.context.raw);
        drop(self);
        let previous = driver.current_context()?;
        // SAFETY: `enter` saw the context alive.
        unsafe { call!(driver, cuCtxPushCurrent_v2(context)) }?;
        Ok(Pushed { driver, previous, thread: PhantomData })
    }

    /// Takes over a library's object that may hold memory or code in this context.
    ///
    /// # Safety
    /// `release` must be the function for it, and nothing else may call that.
    pub unsafe fn adopt(&self, raw: usize, release: unsafe extern "C" fn(usize) -> u32) -> Owned {
        self.own(raw, release)
    }

    pub(super) fn own(&self, raw: Handle, release: unsafe extern "C" fn(Handle) -> u32) -> Owned {
        Owned { raw, release, context: self.context.clone() }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        let driver = self.driver();
        if let Some(mode) = self.host_mode.get() {
            // SAFETY: the pointer is to a temporary.
            code::release(|| unsafe { (driver.table.cuThreadExchangeStreamCaptureMode)(&mut { mode }) });
        }
        if self.binding.get() == Binding::Pushed {
            driver.pop_context();
        }
    }
}

/// A context left current on this thread until [`Pushed::pop`].
pub struct Pushed {
    driver: &'static Driver,
    previous: Handle,
    thread: PhantomData<*const ()>,
}

impl Pushed {
    /// Restores what was current before, even if the host has switched or popped contexts since.
    pub fn pop(self) -> Result<()> {
        if self.driver.current_context()? != 0 {
            self.driver.pop_context();
        }
        if self.driver.current_context()? != self.previous {
            // SAFETY: the host had this context current, or it is null.
            unsafe { call!(self.driver, cuCtxSetCurrent(self.previous)) }?;
        }
        Ok(())
    }
}

impl Driver {
    /// Exempts this thread from the capture rules, under which allocating or waiting breaks a host's capture. Returns
    /// the mode that it had.
    pub fn exempt_thread(&self) -> Result<u32> {
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| mode)
    }

    fn current_context(&self) -> Result<Handle> {
        let mut raw = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, cuCtxGetCurrent(&mut raw)) }.map(|()| raw)
    }

    fn pop_context(&self) {
        // SAFETY: the pointer is to a temporary.
        code::release(|| unsafe { (self.table.cuCtxPopCurrent_v2)(&mut 0) });
    }

    /// The GPU of the thread's current context, if it has one.
    pub fn current_ordinal(&self) -> Result<Option<i32>> {
        if self.current_context()? == 0 {
            return Ok(None);
        }
        let mut ordinal = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, cuCtxGetDevice(&mut ordinal)) }.map(|()| Some(ordinal))
    }

    /// # Safety
    /// `context` must be alive.
    pub(super) unsafe fn ordinal_of(&self, context: Handle) -> Result<Option<i32>> {
        // SAFETY: the caller vouches for the context.
        unsafe { call!(self, cuCtxPushCurrent_v2(context)) }?;
        let ordinal = self.current_ordinal();
        self.pop_context();
        ordinal
    }
}

/// An object of the driver's or a library's that is given back when dropped, unless a reset has already destroyed it.
pub struct Owned {
    pub raw: Handle,
    release: unsafe extern "C" fn(Handle) -> u32,
    context: Arc<Context>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        let enter = || self.context.enter().and_then(|current| current.relaxed().map(|_| current));
        if let Ok(_current) = enter().or_else(|_| enter()) {
            // SAFETY: the object is ours alone, and the context that it was made in is alive and current.
            code::release(|| unsafe { (self.release)(self.raw) });
        }
    }
}
