//! A PTX interpreter. Text is parsed and lowered once, to one closure per instruction, and run a warp at a time.

mod float;
mod lexer;
mod lower;
mod machine;
mod ops;
mod parser;
mod run;
mod syntax;
mod types;

pub use lower::{Kernel, Program};
pub use machine::{Fault, GlobalMemory, Touch, Window};
pub use run::{Shape, run};

/// Compiles PTX text. The error is the compiler's log.
pub fn compile(text: &str) -> Result<Program, String> {
    lower::program(&parser::module(lexer::tokens(text)?)?)
}

fn at_line(line: u32, message: impl std::fmt::Display) -> String {
    format!("line {line}; error: {message}")
}
