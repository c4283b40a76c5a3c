//! Scopes in which a host's own CUDA calls go to a named device.

use std::cell::RefCell;

use crate::driver::Pushed;
use crate::error::{Result, error, fail};

thread_local! {
    static SCOPES: RefCell<Vec<(i32, Pushed)>> = const { RefCell::new(Vec::new()) };
}

fn with_scopes<T>(work: impl FnOnce(&mut Vec<(i32, Pushed)>) -> Result<T>) -> Result<T> {
    let outcome = SCOPES.try_with(|scopes| work(&mut scopes.borrow_mut()));
    outcome.map_err(|_| error!(DEVBOUND_ERROR_UNSUPPORTED, "a thread that is ending can have no device scope"))?
}

pub fn enter_scope(ordinal: i32) -> Result<()> {
    with_scopes(|scopes| {
        super::with(ordinal, None, |_, gpu| gpu.device.push()).map(|pushed| scopes.push((ordinal, pushed)))
    })
}

/// Works whatever has become of the device.
pub fn leave_scope(ordinal: i32) -> Result<()> {
    with_scopes(|scopes| match scopes.pop_if(|(innermost, _)| *innermost == ordinal) {
        Some((_, pushed)) => pushed.pop(),
        None => match scopes.last() {
            Some((innermost, _)) => {
                fail!(
                    DEVBOUND_ERROR_WRONG_DEVICE,
                    "this thread's innermost scope is on GPU {innermost}, not GPU {ordinal}"
                )
            }
            None => fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "this thread is in no device scope"),
        },
    })
}
