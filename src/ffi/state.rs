//! Saving and restoring state.

use std::ffi::{c_char, c_void};

use super::arguments::{self, result, slice, text};
use super::barrier::c_function;
use crate::api::{Gpu, Owner, State, Takes};
use crate::error::{Result, fail};

/// A `devbound_program` or a `devbound_model`. Either stands for all the methods that share its state.
pub type devbound_owner = u64;

fn with_state<T>(device: i32, handle: devbound_owner, work: impl FnOnce(State) -> Result<T>) -> Result<T> {
    work(State(Owner { gpu: &Gpu::borrowed(device), handle, takes: Takes::Either }))
}

/// Writes the buffers that calls update, and the seed, as safetensors. It is ordered with the calls before and after it
/// on any stream, and waits for `stream`. A file that is there already is replaced at one stroke, or else stays as it
/// was.
#[c_function]
pub unsafe fn devbound_state_save(
    device: i32,
    owner: devbound_owner,
    path: *const c_char,
    stream: *mut c_void,
) -> Result<()> {
    let path = arguments::path(text(path, "path")?);
    with_state(device, owner, |state| state.save(path, &arguments::stream(device, stream)))
}

/// As `devbound_state_save`, into CPU memory. `bytes` gets the size, even if `capacity` is refused as too small. With
/// a NULL `to` and a `capacity` of 0 it does only that. The size grows when a call first writes another buffer.
#[c_function]
pub unsafe fn devbound_state_save_bytes(
    device: i32,
    owner: devbound_owner,
    to: *mut c_void,
    capacity: usize,
    bytes: *mut usize,
    stream: *mut c_void,
) -> Result<()> {
    let bytes = result(bytes, "bytes", 0)?;
    let room = |size: usize| {
        *bytes = size;
        match (to.is_null(), capacity) {
            (true, 0) => Ok(None),
            (true, _) => Err(arguments::is_null("to")),
            _ if capacity < size => {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "capacity is {capacity}, but the state takes {size} bytes")
            }
            _ => Ok(Some(std::slice::from_raw_parts_mut(to.cast(), size))),
        }
    };
    with_state(device, owner, |state| state.save_into(&arguments::stream(device, stream), room).map(drop))
}

/// Takes a state that was saved from the same model file, in any process and on any GPU. A state of another model, of
/// other updated weights or of other methods, and a cut or damaged file, are `DEVBOUND_ERROR_INVALID_FILE`, and the
/// present state then stays as it is. It is ordered with the calls before and after it on any stream, and waits for
/// `stream`.
#[c_function]
pub unsafe fn devbound_state_restore(
    device: i32,
    owner: devbound_owner,
    path: *const c_char,
    stream: *mut c_void,
) -> Result<()> {
    let path = arguments::path(text(path, "path")?);
    with_state(device, owner, |state| state.restore(path, &arguments::stream(device, stream)))
}

/// As `devbound_state_restore`, from CPU memory that is not needed afterwards.
#[c_function]
pub unsafe fn devbound_state_restore_bytes(
    device: i32,
    owner: devbound_owner,
    from: *const c_void,
    bytes: usize,
    stream: *mut c_void,
) -> Result<()> {
    let from = slice(from.cast(), bytes, "from")?;
    with_state(device, owner, |state| state.restore_bytes(from, &arguments::stream(device, stream)))
}
