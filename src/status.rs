//! The status numbers of the C interface. A number is never reused.

/// The result of a call. After any value but `DEVBOUND_OK`, `devbound_last_error` says what went wrong.
#[allow(non_camel_case_types)]
pub type devbound_status = i32;

pub const DEVBOUND_OK: devbound_status = 0;
/// An argument is NULL, out of range or otherwise meaningless.
pub const DEVBOUND_ERROR_INVALID_ARGUMENT: devbound_status = 1;
/// The NVIDIA driver is missing, older than 12.4, or does not start.
pub const DEVBOUND_ERROR_NO_DRIVER: devbound_status = 2;
/// No GPU has that ordinal or UUID.
pub const DEVBOUND_ERROR_NO_SUCH_DEVICE: devbound_status = 3;
/// `devbound_init` has not been called for that GPU.
pub const DEVBOUND_ERROR_NOT_INITIALIZED: devbound_status = 4;
/// A pointer, stream, tensor or handle belongs to another GPU or context.
pub const DEVBOUND_ERROR_WRONG_DEVICE: devbound_status = 5;
/// A handle was destroyed, is of another kind, or never was one.
pub const DEVBOUND_ERROR_INVALID_HANDLE: devbound_status = 6;
/// A pointer is freed, is not the kind of memory that the call needs, or is too short.
pub const DEVBOUND_ERROR_INVALID_POINTER: devbound_status = 7;
/// Tensors differ from the program's in number, type or shape.
pub const DEVBOUND_ERROR_TENSOR_MISMATCH: devbound_status = 8;
/// The GPU or the host is full, or the byte limit is reached. The device stays usable.
pub const DEVBOUND_ERROR_OUT_OF_MEMORY: devbound_status = 9;
/// A file cannot be read or written, or a method, kernel or weight of that name does not exist.
pub const DEVBOUND_ERROR_NOT_FOUND: devbound_status = 10;
/// A model, a saved state or a kernel image is cut, corrupt or foreign, or does not compile.
pub const DEVBOUND_ERROR_INVALID_FILE: devbound_status = 11;
/// The request is well formed, but needs something that devbound lacks.
pub const DEVBOUND_ERROR_UNSUPPORTED: devbound_status = 12;
/// The kernels were built for another GPU architecture.
pub const DEVBOUND_ERROR_WRONG_ARCHITECTURE: devbound_status = 13;
/// The call cannot be made during a stream capture. The capture is still valid.
pub const DEVBOUND_ERROR_CAPTURE: devbound_status = 14;
/// The time limit passed with work still queued.
pub const DEVBOUND_ERROR_TIMEOUT: devbound_status = 15;
/// The GPU had a fatal fault. Only a new process recovers.
pub const DEVBOUND_ERROR_FAULT: devbound_status = 16;
/// The host reset the GPU's primary context. Call `devbound_init` again.
pub const DEVBOUND_ERROR_CONTEXT_RESET: devbound_status = 17;
/// This process was forked after CUDA started, and cannot use it.
pub const DEVBOUND_ERROR_FORKED: devbound_status = 18;
/// The model's own code reported a failure.
pub const DEVBOUND_ERROR_MODEL: devbound_status = 19;
/// A call to the driver, to an NVIDIA library or to the operating system failed.
pub const DEVBOUND_ERROR_DRIVER: devbound_status = 20;
/// A bug in devbound.
pub const DEVBOUND_ERROR_INTERNAL: devbound_status = 21;
/// The process has no file descriptor left, its limit on the size of files is too low, or the disk is full.
pub const DEVBOUND_ERROR_OUT_OF_RESOURCES: devbound_status = 22;
/// An index was out of range, or another of the model's checks failed on the GPU. That call's outputs have every bit set, and
/// the GPU stays usable.
pub const DEVBOUND_ERROR_BAD_INDEX: devbound_status = 23;
/// An earlier call failed while it ran, and may have left the state half written. Reset or restore it.
pub const DEVBOUND_ERROR_STATE_SPOILED: devbound_status = 24;
