//! A compiled model: its library and the imports that we supply to it, its weights, and its signature.

mod compiled;
mod cxx;
mod direct;
mod dry_run;
mod execute;
mod explore;
mod imports;
pub mod inspect;
mod kernels;
mod library;
mod load;
mod loader;
mod probe;
mod program;
mod retained;
mod session;
mod signature;
mod source;
mod upload;

pub use self::execute::Call;
pub use self::load::{Options, load};
pub use self::program::Program;
pub use self::signature::{Signature, Spec, Tie};
pub use self::source::{Data, NamedData, Source, map_file};
