//! C arguments, turned into Rust values or refused by name.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::api::{Gpu, Stream};
use crate::error::{Error, Result, error, fail};

pub fn is_null(name: &str) -> Error {
    error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "{name} is NULL")
}

/// Where a result goes. It holds `initial` until then, so a failed call leaves no stale handle behind.
///
/// # Safety
/// `pointer` must be null or writable.
pub unsafe fn result<'a, T>(pointer: *mut T, name: &str, initial: T) -> Result<&'a mut T> {
    Ok(pointer.cast::<MaybeUninit<T>>().as_mut().ok_or_else(|| is_null(name))?.write(initial))
}

/// # Safety
/// `pointer` must be null or point to `count` values.
pub unsafe fn slice<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(is_null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "{name} cannot have a length of {count}")
        }
        _ => Ok(std::slice::from_raw_parts(pointer, count)),
    }
}

/// # Safety
/// `pointer` must be null or NUL-terminated.
pub unsafe fn optional_text<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    (!pointer.is_null()).then(|| CStr::from_ptr(pointer))
}

/// # Safety
/// As for [`optional_text`].
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    optional_text(pointer).ok_or_else(|| is_null(name))
}

pub fn path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

/// # Safety
/// `stream` must be a default stream or a live one.
pub unsafe fn stream(device: i32, stream: *mut c_void) -> Stream {
    Stream::from_raw(&Gpu::borrowed(device), stream)
}

/// A struct whose pointers the caller has promised to be as the header describes them.
#[derive(derive_more::Deref)]
#[repr(transparent)]
pub struct Promised<T>(T);

impl<T> Promised<T> {
    /// # Safety
    /// As for [`slice`], and the pointers in each must be as the header describes them.
    pub unsafe fn slice<'a>(pointer: *const T, count: usize, name: &str) -> Result<&'a [Self]> {
        slice(pointer.cast(), count, name)
    }
}

/// A struct that starts with its own size, so that it can grow.
///
/// # Safety
/// It must start with a `usize`, have no padding, and be valid when all zero.
pub unsafe trait Growing: Sized {}

/// # Safety
/// `pointer` must point to a struct that starts with its size.
unsafe fn stated_size<T: Growing>(pointer: *const T, name: &str) -> Result<usize> {
    const LARGEST: usize = 4096;
    let size = pointer.cast::<usize>().as_ref().copied().ok_or_else(|| is_null(name))?;
    if size == 0 || size > LARGEST || !size.is_multiple_of(size_of::<usize>()) {
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "{name}->size is {size}; set it to sizeof *{name}");
    }
    Ok(size)
}

/// Fields that the caller's version lacks are zero, as are all of them for NULL.
///
/// # Safety
/// `pointer` must be null or point to as many bytes as it states.
pub unsafe fn read_growing<T: Growing>(pointer: *const T, name: &str) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    if !pointer.is_null() {
        let bytes = std::slice::from_raw_parts(pointer.cast::<u8>(), stated_size(pointer, name)?);
        let (known, newer) = bytes.split_at(bytes.len().min(size_of::<T>()));
        if newer.iter().any(|&byte| byte != 0) {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "{name} sets a field that only a newer devbound knows");
        }
        value.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
    }
    Ok(value.assume_init())
}

/// Fills as much as the caller's version has. Its size stays, and fields that ours lacks become zero.
///
/// # Safety
/// `pointer` must be null or point to as many writable bytes as it states.
pub unsafe fn write_growing<T: Growing>(pointer: *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
    let (size, value) = (stated_size(pointer, name)?, make()?);
    pointer.cast::<u8>().write_bytes(0, size);
    pointer.cast::<u8>().copy_from_nonoverlapping((&raw const value).cast(), size.min(size_of::<T>()));
    pointer.cast::<usize>().write(size);
    Ok(())
}
