//! Links a model's library to our imports, loads it, and calls into it.

mod binding;
mod container;
mod missing;

pub use self::binding::bind;
pub use self::container::{Caller, Constant, Container};
pub use self::missing::{accept_library, advice, missing_imports};
