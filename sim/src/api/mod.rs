//! The exported functions. Each has the name, the arguments and the obligations that `cuda.h` gives it.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::driver::{Locked, thread};
use crate::status::{Error, Status};

/// Exports each function without its first argument, and with its result as a code.
macro_rules! export {
    ($(fn $name:ident($driver:tt: &mut Locked $(, $argument:ident: $ty:ty)* $(,)?) -> Status $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> u32 {
            const NAME: &std::ffi::CStr = super::c_name(concat!(stringify!($name), "\0"));
            super::call(NAME, |$driver: &mut Locked| -> Status { $body })
        }
    )*};
}

mod context;
mod copy;
mod device;
mod graph;
mod hooks;
mod launch;
mod link;
mod memory;
mod module;
mod pointer;
mod stream;
mod tensor_map;
mod virtual_memory;

/// Set in a child that was forked after `cuInit`. It is read before the lock, which the child may never get.
static FORKED: AtomicBool = AtomicBool::new(false);

const fn c_name(name: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name has one NUL, at its end"),
    }
}

fn call(name: &'static CStr, body: impl FnOnce(&mut Locked) -> Status) -> u32 {
    match admit(name) {
        Ok(mut driver) => body(&mut driver).map_or_else(|error| error as u32, |()| 0),
        Err(code) => code,
    }
}

/// The driver, or the code with which the call returns without doing anything.
fn admit(name: &'static CStr) -> Result<Locked, u32> {
    if FORKED.load(Ordering::Relaxed) {
        return Err(Error::NotInitialized as u32);
    }
    if thread::in_callback() {
        return Err(Error::NotPermitted as u32);
    }
    let mut driver = Locked::new();
    if let Some(code) = hooks::intercept(&mut driver, name) {
        return Err(code);
    }
    let is_allowed = !driver.devices.is_empty() || [c"cuInit", c"cuDriverGetVersion"].contains(&name);
    if is_allowed { Ok(driver) } else { Err(Error::NotInitialized as u32) }
}

/// Where a result goes.
#[repr(transparent)]
struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    fn set(self, value: T) -> Status {
        self.set_with(|| Ok(value))
    }

    /// Refuses NULL before `make` has created anything.
    fn set_with(self, make: impl FnOnce() -> Status<T>) -> Status {
        let place = self.0.ok_or(Error::InvalidValue)?;
        place.write(make()?);
        Ok(())
    }

    fn set_if_wanted(self, value: T) {
        if let Some(place) = self.0 {
            place.write(value);
        }
    }
}

/// An array whose length is another argument.
#[repr(transparent)]
struct Array<T>(*mut T);

impl<T: Copy> Array<T> {
    fn read(&self, length: usize) -> Status<Vec<T>> {
        match length {
            0 => Ok(Vec::new()),
            _ if self.0.is_null() => Err(Error::InvalidValue),
            // SAFETY: only exported functions receive an `Array`, and their callers vouch for its length.
            _ => Ok(unsafe { std::slice::from_raw_parts(self.0, length) }.to_vec()),
        }
    }

    fn write(&self, values: &[T]) -> Status {
        crate::status::require(!self.0.is_null(), Error::InvalidValue)?;
        // SAFETY: as in `read`.
        unsafe { self.0.copy_from(values.as_ptr(), values.len()) };
        Ok(())
    }
}

impl Array<u8> {
    /// Writes as much of `text` as fits, and a NUL. Returns how much that was.
    fn write_text(&self, text: &str, capacity: usize) -> Status<usize> {
        let length = text.len().min(capacity.checked_sub(1).ok_or(Error::InvalidValue)?);
        self.write(&[&text.as_bytes()[..length], &[0]].concat()).map(|()| length)
    }
}
