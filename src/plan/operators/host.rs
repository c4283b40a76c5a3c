//! A call of an operator that the host supplies.

use std::hash::{Hash, Hasher};

use crate::format::DType;
use crate::plan::Layout;

/// An argument of an operator, whose tensors are a `T`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<T> {
    /// Python's `None`.
    None,
    /// A tensor.
    Tensor(T),
    /// An integer.
    Int(i64),
    /// A real number. PyTorch's C interface passes every `Scalar` as one.
    Float(f64),
    /// A truth value.
    Bool(bool),
    /// A string, or PyTorch's name for a layout or a memory format.
    Text(String),
    /// An element type.
    DType(DType),
    /// The GPU of the call, or else the CPU.
    Device {
        /// Whether it is the CPU.
        is_host: bool,
    },
    /// A list of values that are not lists.
    List(Vec<Value<T>>),
}

/// Each with its name in the operator's schema.
pub type Arguments<T> = Vec<(String, Value<T>)>;

impl<T> Value<T> {
    pub(crate) fn map<U>(&self, convert: &mut impl FnMut(&T) -> U) -> Value<U> {
        match self {
            Self::None => Value::None,
            Self::Tensor(tensor) => Value::Tensor(convert(tensor)),
            &Self::Int(number) => Value::Int(number),
            &Self::Float(number) => Value::Float(number),
            &Self::Bool(truth) => Value::Bool(truth),
            Self::Text(text) => Value::Text(text.clone()),
            &Self::DType(dtype) => Value::DType(dtype),
            &Self::Device { is_host } => Value::Device { is_host },
            Self::List(items) => Value::List(items.iter().map(|item| item.map(convert)).collect()),
        }
    }
}

/// Its tensors are indices of the step's operands, with the results' after the arguments'.
#[derive(Clone, Debug)]
pub struct HostCall {
    pub name: String,
    pub arguments: Arguments<usize>,
    /// One for each operand.
    pub layouts: Vec<Layout>,
    pub first_result: usize,
}

impl Hash for HostCall {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // Real numbers have no hash, and their text is exact.
        format!("{self:?}").hash(hasher);
    }
}
