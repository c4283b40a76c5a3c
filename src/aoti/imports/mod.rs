//! The functions that a model's library imports from libtorch, the CUDA runtime and the driver, supplied by us.
//!
//! None is exported: `link::binding` writes their addresses into the copy that it loads. None may panic, and none
//! that gives something back may fail, because the library throws from its destructors if one does.

#[macro_use]
mod common;
mod constants;
mod driver;
pub mod foreign;
mod operators;
mod process;
mod runtime;
mod tensor_data;
mod tensor_facts;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub use self::operators::{find_named, libraries_for, libraries_to_open, may_do};

/// The address of our own function with that name.
pub fn resolve(name: &str) -> Option<usize> {
    static ADDRESSES: LazyLock<FxHashMap<&str, usize>> = LazyLock::new(|| {
        let files = [
            constants::IMPORTS,
            driver::IMPORTS,
            process::IMPORTS,
            runtime::IMPORTS,
            tensor_data::IMPORTS,
            tensor_facts::IMPORTS,
        ];
        let all = files.into_iter().flatten().copied().chain(operators::all());
        all.map(|(name, function)| (name, function as usize)).collect()
    });
    ADDRESSES.get(name).copied()
}

/// Whether we stand in for a library that a model lists as needed.
pub fn replaces(library: &str) -> bool {
    ["libcuda.", "libcudart", "libtorch", "libc10", "libaoti"].iter().any(|prefix| library.starts_with(prefix))
}
