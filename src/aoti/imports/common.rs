//! What the files of imports have in common.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use crate::aoti::c_values::list;
use crate::aoti::session::{Session, in_session};
use crate::error::Result;
use crate::format::DType;
use crate::ops::{Tensor, about_tensor};
use crate::plan::Layout;

/// Defines a file's `IMPORTS`. An import is its function's name, or `"name" => function`.
macro_rules! imports {
    (@name $name:ident) => { stringify!($name) };
    (@name $name:literal $function:expr) => { $name };
    (@function $name:ident) => { $name };
    (@function $name:literal $function:expr) => { $function };
    ($($name:tt $(=> $function:expr)?),* $(,)?) => {
        pub(super) const IMPORTS: &[$crate::aoti::imports::common::Named] =
            &[$((imports!(@name $name $($function)?), imports!(@function $name $($function)?) as *const ())),*];
    };
}

/// A tensor handle that the library lends us.
pub type In<'a> = Option<&'a Tensor>;
/// Where the library wants a result.
pub type Out<'a, T> = &'a mut MaybeUninit<T>;
/// Where it wants a new tensor handle, which it then owns.
pub type OutTensor<'a> = Out<'a, Option<Box<Tensor>>>;

/// What CUDA says of any error code. The session keeps the real error, so this is never shown.
pub const ERROR_TEXT: &CStr = c"refused by devbound";

pub type Named = (&'static str, *const ());

/// For an import that makes a tensor. The handle is null on failure, which generated code does not always check.
pub fn returning(out: OutTensor, make: impl FnOnce(&mut Session) -> Result<Tensor>) -> i32 {
    let out = out.write(None);
    in_session(|session| make(session).map(|tensor| *out = Some(Box::new(tensor))))
}

/// # Safety
/// As for [`list`]. Null strides mean row-major.
pub unsafe fn layout(dtype: DType, rank: i64, shape: *const i64, strides: *const i64) -> Result<Layout> {
    // SAFETY: passed on from the caller.
    unsafe { Layout::new(dtype, list(shape, rank), (!strides.is_null()).then(|| list(strides, rank))) }
        .map_err(about_tensor)
}

pub extern "C" fn succeed() -> i32 {
    0
}

/// For streams, events and the scopes that make one current. All of a model's work goes on one stream in program order, which meets every
/// ordering that it could ask for, so their handles mean nothing.
pub extern "C" fn make_token(out: Out<usize>) -> i32 {
    out.write(1);
    0
}
