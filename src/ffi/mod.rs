//! The C interface. Each function converts its arguments, calls the Rust interface, and converts the result.
//! `#[c_function]` exports it behind a panic barrier, with a status for its `Result`. The comments become the header's.
//!
//! Every function is safe to call if its pointers are NULL or as its comment describes.
// That one condition is all that any unsafe operation in these functions relies on, so they have no blocks to repeat it.
#![allow(non_camel_case_types, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod api;
mod arguments;
mod barrier;
mod device;
mod diagnostics;
mod inlined_names;
mod kernel;
mod load;
mod memory;
mod model;
mod operator;
mod program;
mod program_info;
mod state;
mod stream;
mod tensor;
mod weights;

pub use self::api::*;
pub use self::device::*;
pub use self::diagnostics::*;
pub use self::kernel::*;
pub use self::load::*;
pub use self::memory::*;
pub use self::model::*;
pub use self::operator::*;
pub use self::program::*;
pub use self::program_info::*;
pub use self::state::*;
pub use self::stream::*;
pub use self::tensor::*;
pub use self::weights::*;
pub use crate::status::*;
