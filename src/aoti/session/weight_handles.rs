//! The handles that a model's library makes for the weights that it is given.
//!
//! A library from PyTorch 2.15 deletes them with its container, and one from 2.11 never does. So they are noted, and
//! whichever outlive the container are freed here.

use std::cell::Cell;
use std::collections::HashSet;
use std::ptr::{from_mut, null_mut};

use crate::ops::Tensor;

#[derive(Default)]
pub struct WeightHandles {
    handles: HashSet<usize>,
    /// Whether new handles are for weights.
    pub is_collecting: bool,
}

thread_local! {
    static WATCHING: Cell<*mut WeightHandles> = const { Cell::new(null_mut()) };
}

fn with_watcher(work: impl FnOnce(&mut WeightHandles)) {
    // SAFETY: `WeightHandles::watch` set the pointer, and leaves its target alone until it has cleared it.
    if let Some(weight_handles) = unsafe { WATCHING.get().as_mut() } {
        work(weight_handles);
    }
}

pub fn note_made(handle: *mut Tensor) {
    with_watcher(|weight_handles| _ = weight_handles.is_collecting && weight_handles.handles.insert(handle as usize));
}

pub fn note_deleted(handle: *mut Tensor) {
    with_watcher(|weight_handles| _ = weight_handles.handles.remove(&(handle as usize)));
}

impl WeightHandles {
    /// Every call into the library that can delete a handle must go through this.
    pub fn watch<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let outer = WATCHING.replace(from_mut(self));
        let result = call();
        WATCHING.set(outer);
        result
    }
}

impl Drop for WeightHandles {
    fn drop(&mut self) {
        for handle in self.handles.drain() {
            // SAFETY: the container is gone, and did not delete this handle.
            drop(unsafe { Box::from_raw(handle as *mut Tensor) });
        }
    }
}
