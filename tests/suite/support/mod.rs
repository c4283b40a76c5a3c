//! Short forms of the calls that the cases make most. Each panics, with the library's message, if the call fails.

mod array;
pub mod command;
mod decoder;
pub mod foreign;
mod kernel;
mod lender;
mod model;
mod package;
mod rust;

use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;

pub use devbound::ffi::*;
pub use testkit::fixture::{self, Fixture};
pub use testkit::{cases, child, cu, host, sim};

pub use self::array::{Array, Place};
pub use self::decoder::Decoder;
pub use self::kernel::{Kernel, one_block, pointer_arg, value_arg};
pub use self::lender::Lender;
pub use self::model::{Model, Told, c_path, declaring, options, submit};
pub use self::package::{
    Members, load_package, members_of, run_check, staged_library, stored, unzipped, with_metadata, without_source,
    write_package, zipped,
};
pub use self::rust::{answer, check_answer, fails, load_fixture, open_gpu, views_of};

pub type Pointer = *mut c_void;
pub const NULL: Pointer = std::ptr::null_mut();

pub fn text(pointer: *const c_char) -> String {
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

pub fn last_error() -> String {
    text(devbound_last_error())
}

#[track_caller]
pub fn ok(status: devbound_status) {
    assert!(status == DEVBOUND_OK, "{}: {}", text(devbound_status_name(status)), last_error());
}

/// Asserts the status, and that the message has each of `phrases`.
#[track_caller]
pub fn refused(status: devbound_status, expected: devbound_status, phrases: &[&str]) {
    let message = last_error();
    assert_eq!(text(devbound_status_name(status)), text(devbound_status_name(expected)), "{message}");
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}

/// What a call writes through its last argument.
#[track_caller]
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> devbound_status) -> T {
    let mut value = T::default();
    ok(call(&mut value));
    value
}

/// As [`get`], for a struct that starts with its size.
#[track_caller]
pub fn get_sized<T>(call: impl FnOnce(*mut T) -> devbound_status) -> T {
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    unsafe { value.as_mut_ptr().cast::<usize>().write(size_of::<T>()) };
    ok(call(value.as_mut_ptr()));
    unsafe { value.assume_init() }
}

#[track_caller]
pub fn init(gpu: i32) -> i32 {
    ok(unsafe { devbound_init(gpu, std::ptr::null()) });
    gpu
}

/// Initializes the last GPU, which on the simulator is not GPU 0.
#[track_caller]
pub fn start() -> i32 {
    init(get(|count| unsafe { devbound_device_count(count) }) - 1)
}

#[track_caller]
pub fn stream(gpu: i32) -> Pointer {
    get(|stream| unsafe { devbound_stream_create(gpu, stream) })
}

#[track_caller]
pub fn event(gpu: i32) -> devbound_event {
    get(|event| unsafe { devbound_event_create(gpu, event) })
}

#[track_caller]
pub fn synchronize(gpu: i32, stream: Pointer) {
    ok(unsafe { devbound_synchronize(gpu, stream) });
}

#[track_caller]
pub fn alloc(gpu: i32, bytes: usize, stream: Pointer) -> Pointer {
    get(|pointer| unsafe { devbound_alloc(gpu, bytes, stream, pointer) })
}

#[track_caller]
pub fn free(gpu: i32, pointer: Pointer, stream: Pointer) {
    ok(unsafe { devbound_free(gpu, pointer, stream) });
}

#[track_caller]
pub fn read(gpu: i32, from: Pointer, bytes: usize, stream: Pointer) -> Vec<u8> {
    let mut values = vec![0; bytes];
    ok(unsafe { devbound_copy(gpu, values.as_mut_ptr().cast(), from, bytes, stream) });
    values
}

#[track_caller]
pub fn read_word(gpu: i32, from: Pointer, stream: Pointer) -> u32 {
    u32::from_ne_bytes(read(gpu, from, 4, stream).try_into().unwrap())
}

#[track_caller]
pub fn fill(gpu: i32, to: Pointer, value: u8, bytes: usize, stream: Pointer) {
    ok(unsafe { devbound_memset(gpu, to, value, bytes, stream) });
}

/// A stream that the host made, with the GPU's primary context left current.
pub fn host_stream(gpu: i32) -> Pointer {
    host::use_gpu(gpu);
    host::stream() as Pointer
}

#[track_caller]
pub fn stats(gpu: i32) -> devbound_memory_stats {
    get_sized(|stats| unsafe { devbound_memory_get_stats(gpu, stats) })
}

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Starts collecting the log up to `level`.
pub fn capture_log(level: i32) {
    unsafe extern "C" fn collect(_: Pointer, _: i32, message: *const c_char) {
        LOG.lock().unwrap().push(text(message));
    }
    ok(unsafe { devbound_set_log_callback(Some(collect), NULL, level) });
}

/// The lines since the last call.
pub fn take_log() -> Vec<String> {
    std::mem::take(&mut LOG.lock().unwrap())
}
