//! A CUDA allocator, kernel launcher and model runner that work on the GPU that the caller names.
//!
//! The interface is the C one in [`ffi`]; [`inspect`] describes a file without a GPU.
//! Each module uses only those listed after it.

pub mod ffi;

mod runtime;

mod program;

mod aoti;
pub use aoti::inspect;

mod signature;

mod replay;

mod ops;

mod nvidia;

mod kernel;

mod memory;

mod device;

mod driver;

mod plan;

mod nvtx;

mod logging;

mod host;

mod error;

pub mod format;

mod status;

mod sync;
