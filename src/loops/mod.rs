//! The kernels that Inductor generates, as plain data: reading them, proving their launches, and emitting them as PTX.
//! Nothing here touches a GPU.
#![forbid(unsafe_code)]

mod build;
mod call;
mod compose;
pub mod emit;
mod kernel;
mod proof;
mod read;
mod sized;
#[cfg(test)]
mod tests;
mod text;
mod types;
mod views;

pub use self::call::{Call, Memory, Passed};
pub use self::compose::{Composer, Strides};
pub use self::kernel::{
    Access, Axes, Axis, Binary, Kernel, MULTIPLY_ADD, Op, Origin, Parameter, ParameterId, Unary, Value, ValueId,
};
pub use self::proof::{Fault, Given, Proof, Reach, prove};
pub use self::read::{Sources, plain_message};
pub use self::sized::{Dense, Digit, Linear, Numbers, Sized, Term, TermId};
pub use self::views::View;
