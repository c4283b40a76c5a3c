//! A parser and a printer for PTX.
//!
//! A [`Module`] borrows from its text, can be changed, and prints as PTX again. The parser knows the grammar and no opcode, so
//! instructions that are newer than it pass through. Comments and debugging information are dropped.
#![forbid(unsafe_code)]

mod control_flow;
mod lexer;
mod operand;
mod parser;
mod printer;
mod syntax;
#[cfg(test)]
mod tests;

pub use control_flow::{ControlFlow, Labels, Node};
pub use lexer::names;
pub use operand::{Literal, Operand};
pub use parser::parse_statements;
pub use syntax::{
    Directive, Function, Header, Instruction, Item, Module, Predicate, Space, Statement, Variable, Version,
};

/// It reads as a line of a compiler's log.
#[derive(Debug, thiserror::Error)]
#[error("line {line}; error: {message}")]
pub struct Error {
    pub line: u32,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Of braces and brackets. Compilers use a few.
const MOST_DEPTH: usize = 64;
