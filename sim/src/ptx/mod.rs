//! A PTX interpreter. Text is parsed and lowered once, to one closure per instruction, and run a warp at a time.

mod float;
mod lower;
mod machine;
mod ops;
mod run;
mod types;

pub use lower::{Kernel, Program};
pub use machine::{Fault, GlobalMemory, Touch, Window};
pub use run::{Shape, run};

/// Compiles PTX text. The error is the compiler's log.
pub fn compile(text: &str) -> Result<Program, String> {
    lower::program(&ptx::Module::parse(text).map_err(|error| error.to_string())?)
}
