//! The front end for AOTInductor's libraries, which both kinds of model file hold. It turns a file into a
//! [`Compiled`], whose runs become steps. Nothing outside knows how such a library is called.

mod ahead;
mod behaviour;
mod compiled;
mod constants;
mod container;
mod discovery;
mod file;
mod folding;
mod foreign;
mod guarded;
mod images;
mod imports;
pub mod inspect;
mod interface;
mod kernels;
mod load;
mod obstacles;
mod own_weights;
mod planning;
mod tensor_maps;
mod upload;

pub use self::behaviour::Behaviour;
pub use self::compiled::Compiled;
pub use self::constants::{NamedWeight, is_literal};
pub use self::file::{Check, Data, FileDigests, Files, NamedData, Origin, cannot_read, check_beside, with_whole_file};
#[cfg(test)]
pub use self::foreign::parse_proxy_calls;
pub use self::interface::Interface;
pub use self::load::{Options, load};
