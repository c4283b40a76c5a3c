//! The operators that devbound lacks, and who runs them for one model: the host, or else libtorch.
//!
//! A model asks for one either through a *shim*, which is PyTorch's C function for an ATen operator, or through its
//! package's proxy executor.

mod libtorch;
mod proxy;
#[macro_use]
mod shim;
#[rustfmt::skip]
mod table;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use self::libtorch::Forwarded;
use self::proxy::ProxyCall;
#[cfg(test)]
pub use self::proxy::parse as parse_proxy_calls;
use super::imports::{advice, missing_imports};
use super::obstacles::is_for_cpu;
use crate::error::{Result, fail};
use crate::format::library::Library as Elf;
use crate::ops::host::{self, HostOperator};

#[derive(Default)]
pub struct Foreign {
    /// By the operator's name. They stay, whatever is registered later.
    hosted: HashMap<String, Arc<HostOperator>>,
    /// By the shim's function and family.
    forwarded: HashMap<(&'static str, usize), Forwarded>,
    proxy_calls: Vec<ProxyCall>,
}

/// The function that a library's import of that name is bound to, if it is for such an operator.
pub fn resolve(import: &str) -> Option<usize> {
    if import == proxy::IMPORT { Some(proxy::address()) } else { shim::find(import).map(|(.., address)| address) }
}

/// The name under which a host can supply that import.
pub fn operator_of(import: &str) -> Option<&'static str> {
    shim::find(import).map(|(shim, ..)| shim.operator)
}

impl Foreign {
    /// Refuses a library that needs what nobody supplies. `proxy_calls` is its package's list of them.
    pub fn find(elf: &Elf, proxy_calls: Option<&[u8]>, may_use_libtorch: bool) -> Result<Self> {
        let mut found = Self { proxy_calls: proxy_calls.map_or(Ok(Vec::new()), proxy::parse)?, ..Self::default() };
        let names = found.proxy_calls.iter().map(|call| call.operator.clone()).sorted().dedup().collect_vec();
        let lacking = names.iter().filter(|name| !found.take_hosts(name)).join(", ");
        if !lacking.is_empty() {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model calls operators that have no function in PyTorch's C interface: {lacking}. Decompose them \
                 before exporting, register operators of your own under those names, or define them in PyTorch and \
                 load it from Python with libtorch=True"
            );
        }
        let (mut missing, mut forwarded) = (Vec::new(), Vec::new());
        for import in missing_imports(elf) {
            match shim::find(import) {
                None if import == proxy::IMPORT && !names.is_empty() => {}
                Some((shim, ..)) if found.take_hosts(shim.operator) => {}
                Some((shim, family, _)) if may_use_libtorch => forwarded.push((import, (shim.function, family))),
                _ => missing.push(import),
            }
        }
        if !missing.is_empty() {
            let advice = advice(missing).join(" ");
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model imports functions that devbound lacks. {advice}");
        }
        for (import, key) in forwarded {
            found.forwarded.insert(key, Forwarded::find(import, is_for_cpu(elf))?);
        }
        Ok(found)
    }

    fn take_hosts(&mut self, name: &str) -> bool {
        host::find(name).map(|operator| self.hosted.insert(name.into(), operator)).is_some()
    }
}
