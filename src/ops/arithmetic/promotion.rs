//! The type of a result, by PyTorch's rules.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::numbers::{Category, Term, category};

pub fn real_of(dtype: DType) -> DType {
    match dtype {
        DType::Complex64 => DType::Float32,
        DType::Complex128 => DType::Float64,
        real => real,
    }
}

pub fn complex_of(dtype: DType) -> Result<DType> {
    match real_of(dtype) {
        DType::Float32 | DType::Bfloat16 => Ok(DType::Complex64),
        DType::Float64 => Ok(DType::Complex128),
        _ => fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model makes complex numbers of {dtype}; convert to float32 first"),
    }
}

/// The smallest type that holds both.
pub fn promote(a: DType, b: DType) -> Result<DType> {
    let (lower, higher) = if (category(a), a.size()) <= (category(b), b.size()) { (a, b) } else { (b, a) };
    let is_wide_unsigned = |dtype| matches!(dtype, DType::Uint16 | DType::Uint32 | DType::Uint64);
    Ok(match (lower, higher) {
        _ if a == b => a,
        (DType::Float64, DType::Complex64) => DType::Complex128,
        _ if category(a) != category(b) => higher,
        _ if is_wide_unsigned(a) || is_wide_unsigned(b) => {
            fail!(DEVBOUND_ERROR_MODEL, "the model combines {a} with {b}")
        }
        _ if a.size() != b.size() => higher,
        _ if category(a) == Category::Real => DType::Float32,
        _ => DType::Int16,
    })
}

/// A tensor with dimensions outranks one without, and that a Python number, unless the latter is of a higher category.
pub fn result_type(operands: [Term; 2]) -> Result<DType> {
    let ranked = operands.map(|operand| match operand {
        Term::Tensor(tensor) if !tensor.storage.is_number => {
            (1 + u8::from(!tensor.layout.shape.is_empty()), tensor.layout.dtype)
        }
        number => match number.dtype() {
            DType::Float64 => (0, DType::Float32),
            DType::Complex128 => (0, DType::Complex64),
            dtype => (0, dtype),
        },
    });
    let [(strong_rank, strong), (weak_rank, weak)] =
        if ranked[0].0 >= ranked[1].0 { ranked } else { [ranked[1], ranked[0]] };
    match (category(strong), category(weak)) {
        _ if strong_rank == weak_rank => promote(strong, weak),
        (Category::Real, Category::Complex) => complex_of(strong),
        (of_strong, of_weak) => Ok(if of_weak > of_strong { weak } else { strong }),
    }
}
