//! Triton's types, and the type in which it computes with two of them.

use crate::format::DType;

/// In the order in which one takes precedence over another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Bool,
    Integer,
    Float,
}

/// Each with its name in a signature, and in code.
const NAMES: [(DType, &str, &str); 15] = [
    (DType::Float32, "fp32", "float32"),
    (DType::Int32, "i32", "int32"),
    (DType::Int64, "i64", "int64"),
    (DType::Bool, "i1", "int1"),
    (DType::Float16, "fp16", "float16"),
    (DType::Bfloat16, "bf16", "bfloat16"),
    (DType::Float64, "fp64", "float64"),
    (DType::Int8, "i8", "int8"),
    (DType::Int16, "i16", "int16"),
    (DType::Uint8, "u8", "uint8"),
    (DType::Uint16, "u16", "uint16"),
    (DType::Uint32, "u32", "uint32"),
    (DType::Uint64, "u64", "uint64"),
    (DType::Float8E4m3fn, "fp8e4nv", "float8e4nv"),
    (DType::Float8E5m2, "fp8e5", "float8e5"),
];

pub fn named(name: &str) -> Option<DType> {
    NAMES.iter().find(|&&(_, short, long)| name == short || name == long).map(|&(dtype, ..)| dtype)
}

pub fn kind(dtype: DType) -> Kind {
    match dtype {
        DType::Bool => Kind::Bool,
        DType::Uint8 | DType::Uint16 | DType::Uint32 | DType::Uint64 => Kind::Integer,
        _ if is_signed(dtype) => Kind::Integer,
        _ => Kind::Float,
    }
}

pub fn is_float(dtype: DType) -> bool {
    kind(dtype) == Kind::Float
}

pub fn is_narrow_float(dtype: DType) -> bool {
    is_float(dtype) && dtype.size() < 4
}

/// Whether it is a signed integer.
pub fn is_signed(dtype: DType) -> bool {
    matches!(dtype, DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64)
}

pub fn bits(dtype: DType) -> u32 {
    if dtype == DType::Bool { 1 } else { 8 * dtype.size() as u32 }
}

/// The least and the greatest value of an integer type.
pub fn limits(dtype: DType) -> (i128, i128) {
    let values = 1i128 << bits(dtype);
    if is_signed(dtype) { (-values / 2, values / 2 - 1) } else { (0, values - 1) }
}

/// The integer's low bits, as a value of that type. A `uint64` keeps all its bits.
pub fn wrap(number: i64, dtype: DType) -> i64 {
    let unused = 64 - bits(dtype);
    if is_signed(dtype) { number << unused >> unused } else { ((number as u64) << unused >> unused) as i64 }
}

pub fn common(one: DType, other: DType) -> DType {
    let either = |dtype| one == dtype || other == dtype;
    if one == other {
        return one;
    }
    if is_float(one) || is_float(other) {
        let widest = [DType::Float64, DType::Float32, DType::Float16].into_iter().find(|&it| either(it));
        return widest.unwrap_or(if either(DType::Bfloat16) { DType::Float32 } else { DType::Float16 });
    }
    // At one width, the unsigned type is taken.
    std::cmp::max_by_key(one, other, |&dtype| (bits(dtype), !is_signed(dtype)))
}
