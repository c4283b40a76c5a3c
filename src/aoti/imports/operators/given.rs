//! What an operator is given through the proxy executor, where each argument has its name in the schema.

use crate::error::{Result, error, fail};
use crate::format::DType;
use crate::ops::Tensor;
use crate::ops::elements::Term;
use crate::plan::operators::{Arguments, Value};

#[derive(Clone, Copy)]
pub struct Given<'a>(&'a Arguments<Tensor>);

pub trait FromValue<'a>: Sized {
    fn from_value(value: &'a Value<Tensor>) -> Option<Self>;
}

macro_rules! values {
    ($($type:ty: $($pattern:pat => $result:expr),*;)*) => {$(
        impl<'a> FromValue<'a> for $type {
            fn from_value(value: &'a Value<Tensor>) -> Option<Self> {
                match value {
                    $($pattern => Some($result),)*
                    _ => None,
                }
            }
        }
    )*};
}

values! {
    &'a Tensor: Value::Tensor(tensor) => tensor;
    &'a str: Value::Text(text) => text;
    bool: Value::Bool(truth) => *truth;
    i64: Value::Int(number) => *number;
    f64: Value::Float(number) => *number, Value::Int(number) => *number as f64;
    DType: Value::DType(dtype) => *dtype;
    Vec<i64>: Value::List(items) => items.iter().map(i64::from_value).collect::<Option<_>>()?;
    Term<'a>: Value::Tensor(tensor) => Term::Tensor(tensor), Value::Float(number) => Term::Real(*number),
        Value::Int(number) => Term::Integer(*number), Value::Bool(truth) => Term::Integer((*truth).into());
}

impl<'a> Given<'a> {
    /// Refuses a call whose results belong on the CPU, where the model's own code would read them.
    pub fn new(arguments: &'a Arguments<Tensor>) -> Result<Self> {
        let mut values = arguments.iter().map(|(_, value)| value);
        let device =
            values.clone().find_map(|value| if let Value::Device { is_host } = value { Some(*is_host) } else { None });
        let has_gpu_tensor = values.any(|value| matches!(value, Value::Tensor(tensor) if !tensor.on_cpu()));
        if device.unwrap_or(!has_gpu_tensor) {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "it works on the CPU here; do that step on the GPU, or register an operator"
            );
        }
        Ok(Self(arguments))
    }

    /// `None` if it is left out, or is Python's `None`.
    pub fn maybe<T: FromValue<'a>>(self, name: &str) -> Result<Option<T>> {
        let found = self.0.iter().find(|(known, value)| known == name && !matches!(value, Value::None));
        let misfit = || error!(DEVBOUND_ERROR_UNSUPPORTED, "its argument {name} is of an unexpected kind");
        found.map(|(_, value)| T::from_value(value).ok_or_else(misfit)).transpose()
    }

    pub fn or<T: FromValue<'a>>(self, name: &str, default: T) -> Result<T> {
        self.maybe(name).map(|value| value.unwrap_or(default))
    }

    pub fn get<T: FromValue<'a>>(self, name: &str) -> Result<T> {
        self.maybe(name)?.ok_or_else(|| error!(DEVBOUND_ERROR_UNSUPPORTED, "it lacks the argument {name}"))
    }
}
