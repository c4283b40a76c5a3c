//! The time during which a host's operator runs, inside a call of ours, and may call devbound in turn.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::{RwLockReadGuard, RwLockWriteGuard};

use super::{Gpu, MAX_DEVICES};
use crate::error::{Result, error, fail};
use crate::sync::RwLock;

/// An operator's calls take the GPU's read lock a second time, which would never return if a writer were waiting.
static GATES: [RwLock<()>; MAX_DEVICES] = [const { RwLock::new(()) }; MAX_DEVICES];

thread_local! {
    static IS_IN_OPERATOR: Cell<bool> = const { Cell::new(false) };
    /// The library's own memory that the operator was given. To any other caller it is as good as freed.
    static LENT: RefCell<Vec<Range<usize>>> = const { RefCell::new(Vec::new()) };
}

struct Scope {
    _gate: RwLockReadGuard<'static, ()>,
}

impl Drop for Scope {
    fn drop(&mut self) {
        IS_IN_OPERATOR.set(false);
        _ = LENT.try_with(RefCell::take);
    }
}

impl Gpu<'_> {
    /// Runs `work` with the context current, and restores the thread whatever that has done to it.
    pub fn in_operator_scope(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let ordinal = self.ordinal();
        let closing = || error!(DEVBOUND_ERROR_NOT_INITIALIZED, "GPU {ordinal} is being shut down");
        let _scope = Scope { _gate: GATES[ordinal as usize].try_read().ok_or_else(closing)? };
        let pushed = self.bind_for_library().and_then(|()| self.device.push())?;
        IS_IN_OPERATOR.set(true);
        work().and(pushed.pop())
    }
}

/// Waits for the operators that are running on that GPU. No other starts while the result is held.
pub fn hold_back(ordinal: i32) -> RwLockWriteGuard<'static, ()> {
    GATES[ordinal as usize].write()
}

pub fn is_inside() -> bool {
    IS_IN_OPERATOR.get()
}

/// For what would wait for the very call that the operator is part of.
pub fn refuse(what: &str) -> Result<()> {
    if is_inside() {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "an operator cannot {what}, since it runs inside a program's call");
    }
    Ok(())
}

/// Until the scope ends.
pub fn lend(bytes: Range<usize>) {
    _ = LENT.try_with(|lent| lent.borrow_mut().push(bytes));
}

/// How many of the lent bytes follow `address`, if it is among them.
pub fn lent_from(address: usize) -> Option<usize> {
    let ends = |lent: &RefCell<Vec<Range<usize>>>| {
        lent.borrow().iter().filter(|bytes| bytes.contains(&address)).map(|bytes| bytes.end - address).max()
    };
    LENT.try_with(ends).ok()?
}
