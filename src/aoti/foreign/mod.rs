//! The operators that devbound lacks, and who runs them for one model: the host, or else libtorch.
//!
//! A model asks for one either through a *shim*, which is PyTorch's C function for an ATen operator, or through its
//! package's proxy executor. `imports::foreign` has the functions that it calls for that.

pub mod libtorch;
pub mod proxy;
pub mod shim;

use std::collections::HashMap;
use std::sync::Arc;

use self::libtorch::Forwarded;
use self::proxy::ProxyCall;
use self::shim::{Shim, Word};
use crate::error::Result;
use crate::ops::host::HostOperator;
use crate::ops::{Queue, Tensor};

#[derive(Default)]
pub struct Foreign {
    /// By the operator's name. They stay, whatever is registered later.
    pub hosted: HashMap<String, Arc<HostOperator>>,
    /// By the shim's function and family.
    pub forwarded: HashMap<(&'static str, usize), Forwarded>,
    pub proxy_calls: Vec<ProxyCall>,
}

impl Foreign {
    /// # Safety
    /// The words must be arguments for that shim, as PyTorch's header describes them.
    pub unsafe fn run(&self, queue: &mut Queue, shim: &Shim, family: usize, words: &[Word]) -> Result<Vec<Tensor>> {
        // SAFETY: passed on from the caller.
        let request = unsafe { shim.request(words) }?;
        match self.hosted.get(shim.operator) {
            Some(operator) => queue.call_host(operator, request),
            // SAFETY: the function has this shim's name.
            None => unsafe { self.forwarded[&(shim.function, family)].run(queue, shim, words, request) },
        }
    }
}
