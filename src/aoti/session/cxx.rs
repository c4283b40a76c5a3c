//! The little of the C++ runtime that a model's library makes us use.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use libloading::Library;

use crate::error::{Result, cause_of, error};
use crate::host::blame_loading;

/// libstdc++'s `std::string`, which points into itself when short.
#[repr(C)]
struct CxxString {
    text: *const u8,
    length: usize,
    inline: [u8; 16],
}

type Method = unsafe extern "C" fn(*mut c_void);

struct Runtime {
    construct_stream: Method,
    destroy_stream: Method,
    stream_text: unsafe extern "C" fn(*mut CxxString, *mut c_void),
    destroy_string: unsafe extern "C" fn(*mut CxxString),
    throw_runtime_error: unsafe extern "C-unwind" fn(*const c_char) -> !,
    throw: unsafe extern "C-unwind" fn(),
    _library: Library,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

fn runtime() -> Result<&'static Runtime> {
    const STREAM: &str = "St7__cxx1119basic_ostringstreamIcSt11char_traitsIcESaIcEE";
    // SAFETY: these are libstdc++'s own symbols, with the signatures that their names spell.
    let open = || unsafe {
        let library = Library::new("libstdc++.so.6")?;
        Ok(Runtime {
            construct_stream: *library.get(format!("_ZN{STREAM}C1Ev"))?,
            destroy_stream: *library.get(format!("_ZN{STREAM}D1Ev"))?,
            stream_text: *library.get(format!("_ZNK{STREAM}3strEv"))?,
            destroy_string: *library.get("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev")?,
            throw_runtime_error: *library.get("_ZSt21__throw_runtime_errorPKc")?,
            throw: *library.get("__cxa_throw")?,
            _library: library,
        })
    };
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let runtime = open().map_err(|cause: libloading::Error| {
        blame_loading(error!(DEVBOUND_ERROR_UNSUPPORTED, "a model needs libstdc++ 9 or later: {}", cause_of(&cause)))
    })?;
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Throws `std::runtime_error` into the model's code, which was loaded after the runtime was.
pub fn throw(message: &CStr) {
    if let Some(runtime) = RUNTIME.get() {
        // SAFETY: the message is NUL-terminated, and is copied.
        unsafe { (runtime.throw_runtime_error)(message.as_ptr()) }
    }
}

/// A `std::ostringstream` that takes the place of one library's `std::cerr`, where it reports its failures.
pub struct ErrorStream {
    /// Roomier than the object's 376 bytes.
    object: *mut [u128; 64],
    runtime: &'static Runtime,
}

// SAFETY: the stream has no tie to a thread.
unsafe impl Send for ErrorStream {}

impl ErrorStream {
    pub fn new() -> Result<Self> {
        let stream = Self { runtime: runtime()?, object: Box::into_raw(Box::new([0; 64])) };
        // SAFETY: the memory is large and aligned enough.
        unsafe { (stream.runtime.construct_stream)(stream.object.cast()) };
        Ok(stream)
    }

    pub fn address(&self) -> usize {
        self.object as usize
    }

    /// libstdc++'s own `__cxa_throw`. A sanitizer's stands in front of it, and aborts if libstdc++ came after the start.
    pub fn throw_address(&self) -> usize {
        self.runtime.throw as usize
    }

    /// What was written since the last call.
    pub fn take(&mut self) -> String {
        let mut string = CxxString { text: std::ptr::null(), length: 0, inline: [0; 16] };
        let runtime = self.runtime;
        let object = self.object.cast();
        let string = &raw mut string;
        // SAFETY: the stream is alive, and the string is made, read and destroyed without moving.
        unsafe {
            (runtime.stream_text)(string, object);
            let text =
                String::from_utf8_lossy(std::slice::from_raw_parts((*string).text, (*string).length)).into_owned();
            (runtime.destroy_string)(string);
            if !text.is_empty() {
                (runtime.destroy_stream)(object);
                (runtime.construct_stream)(object);
            }
            text
        }
    }
}

impl Drop for ErrorStream {
    fn drop(&mut self) {
        // SAFETY: `new` made both the object and its memory.
        unsafe {
            (self.runtime.destroy_stream)(self.object.cast());
            drop(Box::from_raw(self.object));
        }
    }
}
