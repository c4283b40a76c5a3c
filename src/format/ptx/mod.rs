//! Reading and rewriting the PTX of a kernel.

pub mod waiting;
