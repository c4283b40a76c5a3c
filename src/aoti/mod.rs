//! The front end for AOTInductor's libraries, which both kinds of model file hold. It turns a file into a
//! [`Compiled`], whose runs become steps. Nothing outside knows how such a library is called.

mod compiled;
mod constants;
mod container;
mod discovery;
mod file;
mod imports;
pub mod inspect;
mod kernels;
mod load;
mod obstacles;
mod own_weights;
mod planning;
mod tensor_maps;
mod upload;

pub use self::compiled::Compiled;
pub use self::file::{Data, FileDigests, NamedData, Origin, with_whole_file};
pub use self::load::{Options, load};
