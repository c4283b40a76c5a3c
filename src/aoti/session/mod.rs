//! One call into a model's library, as the imports that it calls back see it.

pub mod cxx;
pub mod guarded;
pub mod images;
pub mod kernels;
pub mod own_weights;
pub mod proofs;
pub mod survey;
pub mod tensor_maps;
pub mod weight_handles;

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::kernels::Kernels;
use self::own_weights::OwnWeights;
use crate::aoti::foreign::Foreign;
use crate::error::{Error, Result};
use crate::ops::Queue;

pub struct Session<'s, 'd> {
    pub queue: Queue<'s, 'd>,
    pub kernels: &'s mut Kernels,
    pub foreign: &'s Foreign,
    /// Only during a load.
    pub own_weights: Option<&'s OwnWeights<'s>>,
    /// The first failure of an import, which says more than the exception that the library makes of it.
    failure: Option<Error>,
}

thread_local! {
    static ACTIVE: Cell<*mut ()> = const { Cell::new(std::ptr::null_mut()) };
}

/// Runs an import's logic in the thread's session. Returns 0, or 1 as PyTorch's and CUDA's C interfaces do on failure.
pub fn in_session(work: impl FnOnce(&mut Session) -> Result<()>) -> i32 {
    // Taken out, so that the reference is unique even if the work ends up in another library.
    let active = ACTIVE.replace(std::ptr::null_mut());
    // SAFETY: `Session::during` set the pointer, and leaves the session alone until it has cleared it.
    let Some(session) = (unsafe { active.cast::<Session>().as_mut() }) else { return 1 };
    if session.failure.is_none() {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(session)));
        session.failure = outcome.unwrap_or_else(|panic| Err(Error::from_panic(panic))).err();
    }
    let failed = session.failure.is_some();
    ACTIVE.set(active);
    i32::from(failed)
}

impl<'s, 'd> Session<'s, 'd> {
    pub fn new(
        queue: Queue<'s, 'd>,
        kernels: &'s mut Kernels,
        foreign: &'s Foreign,
        own_weights: Option<&'s OwnWeights<'s>>,
    ) -> Self {
        Self { queue, kernels, foreign, own_weights, failure: None }
    }

    /// Makes this the thread's session while `call` is in the library.
    pub fn during<T>(&mut self, call: impl FnOnce() -> T) -> Result<T> {
        let outer = ACTIVE.replace(std::ptr::from_mut(self).cast());
        let result = call();
        ACTIVE.set(outer);
        self.failure.take().map_or(Ok(result), Err)
    }
}

impl<'s, 'd> Deref for Session<'s, 'd> {
    type Target = Queue<'s, 'd>;

    fn deref(&self) -> &Self::Target {
        &self.queue
    }
}

impl DerefMut for Session<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.queue
    }
}
