//! Models with all their methods.

use std::ffi::{c_char, c_void};

use super::arguments::{self, is_null, result, text};
use super::barrier::c_function;
use super::load::{from_bytes, from_delegate, from_file};
use super::{devbound_load_options, devbound_named_data, devbound_program};
use crate::api::{Gpu, Model};
use crate::error::Result;
use crate::program::{self, Methods, ModelKind};

/// All the methods of a file over one set of weights and one state, as prefill and decode share a cache. 0 is never
/// valid; a stale or foreign value is detected.
pub type devbound_model = u64;

fn read<T>(device: i32, model: devbound_model, read: impl FnOnce(&Methods) -> Result<T>) -> Result<T> {
    Gpu::borrowed(device).with(|runtime, _| read(&runtime.handles.get::<program::Model>(model)?.methods.lock()))
}

/// As `devbound_load`, for every method of a .pte or every model of a .pt2. The options apply to each. If they name a
/// `method`, the model has only that one. A declaration for one method has its name and a colon in front.
#[c_function]
pub unsafe fn devbound_model_load(
    device: i32,
    path: *const c_char,
    options: *const devbound_load_options,
    model: *mut devbound_model,
) -> Result<()> {
    from_file(device, path, options, result(model, "model", 0)?, ModelKind::File)
}

/// As `devbound_model_load`, from bytes that are not needed afterwards. `weights` is the .ptd of a .pte, or else NULL.
#[c_function]
pub unsafe fn devbound_model_load_bytes(
    device: i32,
    file: *const c_void,
    file_bytes: usize,
    weights: *const c_void,
    weights_bytes: usize,
    options: *const devbound_load_options,
    model: *mut devbound_model,
) -> Result<()> {
    let model = result(model, "model", 0)?;
    from_bytes(device, (file, file_bytes, "file"), (weights, weights_bytes), options, model, ModelKind::File)
}

/// As `devbound_load_delegate`, as one more method of `*model`, whose weights and state it shares. If `*model` is 0, it
/// is first set to a new model. The method's name is `options->method`, with `#2` and so on after one that is taken.
/// `devbound_destroy` takes the program out of the model again.
#[c_function]
pub unsafe fn devbound_model_add_delegate(
    device: i32,
    model: *mut devbound_model,
    payload: *const c_void,
    payload_bytes: usize,
    data: *const devbound_named_data,
    options: *const devbound_load_options,
    program: *mut devbound_program,
) -> Result<()> {
    let program = result(program, "program", 0)?;
    let model = model.as_mut().ok_or_else(|| is_null("model"))?;
    from_delegate(device, (payload, payload_bytes), data, options, |options, gpu, origin| {
        if *model == 0 {
            *model = options.load_as(ModelKind::Delegates, gpu, origin)?;
            *program = read(device, *model, |methods| Ok(methods.handles[0]))?;
            return Ok(());
        }
        options.add_delegate(gpu, origin, *model).map(|added| *program = added)
    })
}

/// As `devbound_destroy`. It also ends the handles of the methods.
#[c_function]
pub fn devbound_model_destroy(device: i32, model: devbound_model) -> Result<()> {
    Model::borrowed(device, model).owner().destroy()
}

/// The names of its methods, in the order of their loads. They last until a delegate is added or destroyed, or else as
/// long as the model. A method that only states a constant is metadata instead.
#[c_function]
pub unsafe fn devbound_model_list_methods(
    device: i32,
    model: devbound_model,
    names: *mut *const *const c_char,
    count: *mut usize,
) -> Result<()> {
    let (names, count) = (result(names, "names", std::ptr::null())?, result(count, "count", 0)?);
    (*names, *count) = read(device, model, |it| Ok((it.name_addresses.as_ptr().cast(), it.names.len())))?;
    Ok(())
}

/// The program for a method, which is the same each time. It belongs to the model: it is destroyed and replaced only
/// with that and, unless it is the only one, also cloned and forked only with that.
#[c_function]
pub unsafe fn devbound_model_get_method(
    device: i32,
    model: devbound_model,
    name: *const c_char,
    program: *mut devbound_program,
) -> Result<()> {
    let (program, name) = (result(program, "program", 0)?, text(name, "name")?);
    let find = |model: &Methods| match model.names.iter().position(|known| **known == *name) {
        Some(index) => Ok(model.handles[index]),
        None => Err(Model::lacks(&name.to_string_lossy(), model.names.iter().map(|known| known.to_string_lossy()))),
    };
    read(device, model, find).map(|found| *program = found)
}

/// As `devbound_program_clone`. The methods of the clone share one new state.
#[c_function]
pub unsafe fn devbound_model_clone(device: i32, model: devbound_model, clone: *mut devbound_model) -> Result<()> {
    let clone = result(clone, "clone", 0)?;
    Model::borrowed(device, model).owner().copy(None).map(|made| *clone = made)
}

/// As `devbound_program_fork`, for all methods.
#[c_function]
pub unsafe fn devbound_model_fork(
    device: i32,
    model: devbound_model,
    stream: *mut c_void,
    fork: *mut devbound_model,
) -> Result<()> {
    let fork = result(fork, "fork", 0)?;
    Model::borrowed(device, model).owner().copy(Some(&arguments::stream(device, stream))).map(|made| *fork = made)
}

/// As `devbound_program_reset`, for all methods.
#[c_function]
pub unsafe fn devbound_model_reset(device: i32, model: devbound_model, stream: *mut c_void) -> Result<()> {
    Model::borrowed(device, model).reset(&arguments::stream(device, stream))
}

/// As `devbound_program_replace`, for all methods at one stroke. The handles of the model's methods stay good, and
/// those of the replacement's end with it. The two must have methods of the same names.
#[c_function]
pub fn devbound_model_replace(device: i32, model: devbound_model, replacement: devbound_model) -> Result<()> {
    Model::borrowed(device, model).replace(Model::borrowed(device, replacement))
}
