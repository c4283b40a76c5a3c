//! Raw calls into whichever driver `DEVBOUND_DRIVER` names, or else `libcuda.so.1`.
//!
//! Every argument of a driver function is an integer or a pointer, so [`cu!`](crate::cu) can call any of them by name.
//! Nothing checks the arguments against `cuda.h`: a wrong call can crash its own case, which has its own process.

use std::ffi::CStr;
use std::fmt;
use std::sync::LazyLock;

use libloading::Library;

use crate::sys::CUresult;

/// A driver handle, or a device or CPU address.
pub type Handle = usize;

const MAX_ARGUMENTS: usize = 12;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let path = std::env::var_os("DEVBOUND_DRIVER").unwrap_or("libcuda.so.1".into());
    // SAFETY: a CUDA driver is safe to load.
    unsafe { Library::new(&path) }.unwrap_or_else(|error| panic!("cannot open the driver {path:?}: {error:?}"))
});

/// Calls a driver function and gives its [`Code`]: `cu!(cuMemAlloc_v2(&mut address, 256)).check()`.
#[macro_export]
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::Code($crate::driver::call(stringify!($name), &[$($crate::driver::Argument::word($argument)),*]) as u32)
    };
}

pub(crate) fn exports(name: &str) -> bool {
    // SAFETY: the symbol is only looked up.
    unsafe { LIBRARY.get::<*const ()>(name) }.is_ok()
}

#[doc(hidden)]
pub fn call(name: &str, arguments: &[usize]) -> usize {
    type W = usize;
    type Function = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W) -> W;
    let mut words = [0; MAX_ARGUMENTS];
    words[..arguments.len()].copy_from_slice(arguments);
    let [a, b, c, d, e, f, g, h, i, j, k, l] = words;
    // SAFETY: on 64-bit Linux each integer or pointer argument takes one word, and a function ignores extra ones.
    unsafe {
        LIBRARY.get::<Function>(name).unwrap_or_else(|_| panic!("the driver lacks {name}"))(
            a, b, c, d, e, f, g, h, i, j, k, l,
        )
    }
}

/// Something that a driver function can take.
pub trait Argument {
    fn word(self) -> usize;
}

macro_rules! arguments {
    ($(<$($generic:ident)?> $ty:ty => |$value:ident| $word:expr;)*) => {$(
        impl<$($generic)?> Argument for $ty {
            fn word(self) -> usize {
                let $value = self;
                $word as usize
            }
        }
    )*};
}

arguments! {
    <> usize => |value| value;
    <> u64 => |value| value;
    <> u32 => |value| value;
    <> i32 => |value| value;
    <> u8 => |value| value;
    <> &CStr => |text| text.as_ptr();
    <T> *const T => |pointer| pointer;
    <T> *mut T => |pointer| pointer;
    <T> &T => |value| std::ptr::from_ref(value);
    <T> &mut T => |value| std::ptr::from_mut(value);
}

/// What a driver function returned. It compares with the constants in [`crate::code`] and prints with its name.
#[derive(Clone, Copy, PartialEq)]
#[must_use]
pub struct Code(pub u32);

impl Code {
    #[track_caller]
    pub fn check(self) {
        assert!(self.0 == 0, "the driver returned {self:?}");
    }
}

impl PartialEq<CUresult> for Code {
    fn eq(&self, expected: &CUresult) -> bool {
        self.0 == *expected as u32
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = try_get(|name| cu!(cuGetErrorName(self.0, name))).ok().and_then(text);
        write!(out, "{} ({})", name.unwrap_or_default(), self.0)
    }
}

/// The C string at an address that the driver gave, unless it is NULL.
pub fn text(address: usize) -> Option<String> {
    // SAFETY: the driver's strings end with a NUL.
    (address != 0).then(|| unsafe { CStr::from_ptr(address as *const _) }.to_string_lossy().into())
}

/// What a call writes through its pointer argument, or its failure.
pub fn try_get<T: Default>(call: impl FnOnce(&mut T) -> Code) -> Result<T, Code> {
    let mut value = T::default();
    match call(&mut value) {
        Code(0) => Ok(value),
        failure => Err(failure),
    }
}

/// What a call that must succeed writes: `let context: Handle = get(|out| cu!(cuCtxGetCurrent(out)))`.
#[track_caller]
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> Code) -> T {
    let mut value = T::default();
    call(&mut value).check();
    value
}
