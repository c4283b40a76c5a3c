//! Listing and changing weights.

use std::ffi::{c_char, c_void};

use super::arguments::{self, Promised, is_null, slice, text};
use super::barrier::c_function;
use super::{devbound_dtype, devbound_owner, devbound_tensor};
use crate::api::{Gpu, Owner, Takes, Weights};
use crate::error::Result;
use crate::host::c_string;

/// A weight or a buffer of a model.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct devbound_weight_info {
    /// That of the library's struct, which may be newer than this header's.
    pub size: usize,
    /// As in the module's `state_dict`. Where methods have different tensors of one name, it is `METHOD:NAME`.
    pub name: *const c_char,
    pub shape: *const i64,
    pub ndim: i32,
    pub dtype: devbound_dtype,
    /// 1 if calls have been seen to write it.
    pub is_state: u64,
    /// NULL if an update can change it, and otherwise why not.
    pub why_fixed: *const c_char,
}

/// Called on the calling thread. `weight` and all that it points to last for the call.
pub type devbound_weight_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, weight: *const devbound_weight_info)>;

fn with_weights<T>(device: i32, handle: devbound_owner, work: impl FnOnce(Weights) -> Result<T>) -> Result<T> {
    work(Weights(Owner { gpu: &Gpu::borrowed(device), handle, takes: Takes::Either }))
}

/// Tells `callback` of each weight and buffer on the GPU, in the order of their names.
#[c_function]
pub unsafe fn devbound_weights_list(
    device: i32,
    owner: devbound_owner,
    callback: devbound_weight_callback,
    user: *mut c_void,
) -> Result<()> {
    let callback = callback.ok_or_else(|| is_null("callback"))?;
    for weight in with_weights(device, owner, |weights| weights.list())? {
        let (name, why_fixed) = (c_string(&weight.name), weight.why_fixed.map(c_string));
        let info = devbound_weight_info {
            size: size_of::<devbound_weight_info>(),
            name: name.as_ptr(),
            shape: weight.shape.as_ptr(),
            ndim: weight.shape.len() as i32,
            dtype: weight.dtype.into(),
            is_state: weight.is_state.into(),
            why_fixed: why_fixed.as_ref().map_or(std::ptr::null(), |reason| reason.as_ptr()),
        };
        callback(user, &info);
    }
    Ok(())
}

/// Changes all the named weights or none, while other threads go on calling. Each tensor has its weight's type and
/// shape, in CPU or device memory with any strides. It waits for `stream`, on which it reads them.
///
/// Each call sees all old or all new weights, and one that begins after this has returned sees the new. The state
/// stays. Clones and forks from before it, and graphs that the host has captured, keep the old weights.
///
/// An unknown name is `DEVBOUND_ERROR_NOT_FOUND`, and a new value for a fixed weight is `DEVBOUND_ERROR_UNSUPPORTED`.
#[c_function]
pub unsafe fn devbound_weights_update(
    device: i32,
    owner: devbound_owner,
    names: *const *const c_char,
    tensors: *const devbound_tensor,
    count: usize,
    stream: *mut c_void,
) -> Result<()> {
    let name = |(index, &name)| Ok(text(name, &format!("names[{index}]"))?.to_string_lossy());
    let names = slice(names, count, "names")?.iter().enumerate().map(name).collect::<Result<Vec<_>>>()?;
    let named = names.iter().map(|name| &**name).zip(Promised::slice(tensors, count, "tensors")?);
    with_weights(device, owner, |weights| weights.update_from(named, &arguments::stream(device, stream)))
}

/// As `devbound_weights_update`, with all the tensors of a safetensors file, of a sharded checkpoint, or of a .ptd from
/// another export of the same program. For a sharded checkpoint, `path` is its .safetensors.index.json or its folder.
/// One shard by itself is `DEVBOUND_ERROR_INVALID_ARGUMENT`.
#[c_function]
pub unsafe fn devbound_weights_update_file(device: i32, owner: devbound_owner, path: *const c_char) -> Result<()> {
    let path = arguments::path(text(path, "path")?);
    with_weights(device, owner, |weights| weights.update_from_file(path))
}

/// The same from one safetensors file or .ptd in CPU memory, which is not needed afterwards.
#[c_function]
pub unsafe fn devbound_weights_update_bytes(
    device: i32,
    owner: devbound_owner,
    from: *const c_void,
    bytes: usize,
) -> Result<()> {
    let from = slice(from.cast(), bytes, "from")?;
    with_weights(device, owner, |weights| weights.update_from_bytes(from))
}
