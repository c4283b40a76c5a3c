//! The functions that a model's library imports from libtorch, the CUDA runtime and the driver, supplied by us.
//!
//! None is exported: `container::binding` writes their addresses into the copy that it loads. None may panic, and none
//! that gives something back may fail, because the library throws from its destructors if one does.

/// Defines a file's `IMPORTS`. An import is its function's name, or `"name" => function`.
macro_rules! imports {
    (@name $name:ident) => { stringify!($name) };
    (@name $name:literal $function:expr) => { $name };
    (@function $name:ident) => { $name };
    (@function $name:literal $function:expr) => { $function };
    ($($name:tt $(=> $function:expr)?),* $(,)?) => {
        pub(super) const IMPORTS: &[super::Named] =
            &[$((imports!(@name $name $($function)?), imports!(@function $name $($function)?) as *const ())),*];
    };
}

mod constants;
mod driver;
mod missing;
mod operators;
mod process;
mod runtime;
mod tensor_data;
mod tensor_facts;

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub use self::constants::{CPU, CUDA};
pub use self::missing::{advice, missing_imports};
pub use self::operators::{libraries_for, may_do, open_libraries};
use super::container::{Session, in_session};
use crate::error::{Result, error};
use crate::format::DType;
use crate::ops::{Tensor, about_tensor};
use crate::plan::Layout;

/// A tensor handle that the library lends us.
type In<'a> = Option<&'a Tensor>;
/// Where the library wants a result.
type Out<'a, T> = &'a mut MaybeUninit<T>;
/// Where it wants a new tensor handle, which it then owns.
type OutTensor<'a> = Out<'a, Option<Box<Tensor>>>;

/// What CUDA says of any error code. The session keeps the real error, so this is never shown.
const ERROR_TEXT: &CStr = c"refused by devbound";

type Named = (&'static str, *const ());

pub fn resolve(name: &str) -> Option<usize> {
    static ADDRESSES: LazyLock<FxHashMap<&str, usize>> = LazyLock::new(|| {
        let files = [
            constants::IMPORTS,
            driver::IMPORTS,
            process::IMPORTS,
            runtime::IMPORTS,
            tensor_data::IMPORTS,
            tensor_facts::IMPORTS,
        ];
        let all = files.into_iter().flatten().copied().chain(operators::all());
        all.map(|(name, function)| (name, function as usize)).collect()
    });
    ADDRESSES.get(name).copied()
}

/// Whether we stand in for a library that a model lists as needed.
pub fn replaces(library: &str) -> bool {
    ["libcuda.", "libcudart", "libtorch", "libc10", "libaoti"].iter().any(|prefix| library.starts_with(prefix))
}

pub fn tensor(handle: In<'_>) -> Result<&Tensor> {
    handle.ok_or_else(|| error!(DEVBOUND_ERROR_MODEL, "the model passes a null tensor"))
}

/// For an import that makes a tensor. The handle is null on failure, which generated code does not always check.
fn returning(out: OutTensor, make: impl FnOnce(&mut Session) -> Result<Tensor>) -> i32 {
    let out = out.write(None);
    in_session(|session| make(session).map(|tensor| *out = Some(Box::new(tensor))))
}

pub fn dtype(code: i32) -> Result<DType> {
    DType::from_torch(code)
        .ok_or_else(|| error!(DEVBOUND_ERROR_UNSUPPORTED, "the model uses PyTorch's type number {code}"))
}

/// # Safety
/// `start` must point to `count` values, or may be null if there are none.
pub unsafe fn list<'a, T>(start: *const T, count: i64) -> &'a [T] {
    // SAFETY: passed on from the caller.
    if count <= 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count as usize) } }
}

/// # Safety
/// As for [`list`]. Null strides mean row-major.
unsafe fn layout(dtype: DType, rank: i64, shape: *const i64, strides: *const i64) -> Result<Layout> {
    // SAFETY: passed on from the caller.
    unsafe { Layout::new(dtype, list(shape, rank), (!strides.is_null()).then(|| list(strides, rank))) }
        .map_err(about_tensor)
}

/// # Safety
/// `text` must be NUL-terminated or null.
pub unsafe fn text<'a>(text: *const c_char) -> &'a CStr {
    // SAFETY: passed on from the caller.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }
}

extern "C" fn succeed() -> i32 {
    0
}

/// For streams, events and guards. All of a model's work goes on one stream in program order, which meets every
/// ordering that it could ask for, so their handles mean nothing.
extern "C" fn make_token(out: Out<usize>) -> i32 {
    out.write(1);
    0
}
