//! The file formats of compiled models and kernels: bytes in, plain data out.
//!
//! Nothing here touches a GPU or runs what it reads. Every offset and count is checked against the bytes at hand and
//! against [`limits`] before it is used.
#![forbid(unsafe_code)]

/// An [`Error::Malformed`] with a formatted message.
macro_rules! malformed {
    ($($message:tt)*) => { $crate::format::Error::Malformed(format!($($message)*)) };
}

/// An [`Error::Unsupported`] with a formatted message.
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::format::Error::Unsupported(format!($($message)*)) };
}

mod architecture;
pub(crate) mod archive;
mod binding;
mod constant_method;
pub(crate) mod digest;
mod dtype;
pub(crate) mod expression;
mod flatbuffer;
pub mod image;
pub(crate) mod json;
pub mod library;
pub mod limits;
mod lines;
mod method;
pub(crate) mod nesting;
pub mod payload;
pub(crate) mod pickle;
pub mod pt2;
pub mod ptd;
pub mod pte;
pub(crate) mod ptx_text;
mod reader;
pub(crate) mod safetensors;
pub(crate) mod saved_state;
mod segments;
pub(crate) mod shard_index;
pub(crate) mod stated;
mod tensor;
#[cfg(test)]
mod tests;
mod wrapper_divisors;
pub(crate) mod wrapper_launches;
pub(crate) mod wrapper_sizes;
pub(crate) mod wrapper_source;
mod x86;

use std::borrow::Cow;

pub use architecture::{Architecture, KNOWN_GPUS};
// For the command, which reads .npz files.
#[doc(hidden)]
pub use archive::{Rationed, open as open_zip};
pub use dtype::DType;
pub use tensor::{Dim, TensorSpec};

/// Why some bytes were refused. The message leaves out the file's name, which only the caller knows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The bytes are cut short, corrupt, or of another format.
    #[error("{0}")]
    Malformed(String),
    /// The bytes are sound, but ask for something that devbound does not do or that they do not hold.
    #[error("{0}")]
    Unsupported(String),
    /// The process has too little memory left to read them.
    #[error("out of CPU memory for {0}")]
    OutOfMemory(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Small allocations cannot fail without ending the process, so work that makes many first asks for their sum.
pub(crate) fn check_room(bytes: usize, wanted: &str) -> Result<()> {
    const SPARE: usize = 2 << 20;
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(bytes.saturating_add(SPARE)).map_err(|_| Error::OutOfMemory(wanted.into()))?;
    std::hint::black_box(room);
    Ok(())
}

/// As [`String::from_utf8_lossy`], which is many times slower on text that is valid.
fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
