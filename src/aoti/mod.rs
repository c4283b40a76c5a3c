//! The front end for AOTInductor's libraries, which both kinds of model file hold. It turns a file into a
//! [`Compiled`], whose runs become steps. Nothing outside knows how such a library is called.
//!
//! Each module uses only those listed before it. `make lint` refuses a circle among the files.

// The parts of a model, as its file has them.
mod file;
mod interface;

// The values that a library passes us, and who runs the operators that we lack.
mod c_values;
mod foreign;

// What the functions that a library imports can reach during one call into it.
mod session;

// Those functions.
mod imports;

// A private copy of the library that is bound to them.
mod link;

// Giving it its weights and kernels.
mod ahead;
mod folding;
mod upload;

mod constants;

// Running it.
mod compiled;

mod behaviour;
mod planning;

// Learning its signature.
mod discovery;

// All of the above, in order.
pub mod inspect;
mod load;

pub use self::behaviour::Behaviour;
pub use self::compiled::Compiled;
pub use self::constants::{NamedWeight, is_literal};
#[cfg(test)]
pub use self::discovery::reads::reads as reads_of_inputs;
pub use self::file::{Check, Data, FileDigests, Files, NamedData, Origin, cannot_read, check_beside, with_whole_file};
#[cfg(test)]
pub use self::foreign::proxy::parse as parse_proxy_calls;
pub use self::interface::Interface;
pub use self::load::{Options, load};
pub use self::session::proofs::KernelProofs;
