//! How element types, strided operands and literals reach our kernels.

use super::{Queue, Tensor};
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Reads, Writes, parameters};

parameters! { "numbers.cuh":
    pub struct Type { kind: u32, size: u32 }
    pub struct Dimension { count: u64, steps: [i64; 3] }
    pub struct Walk { target: Writes, others: [Reads; 2], items: u64, rank: u64, dims: [Dimension; 16] }
    pub struct Literal { words: [u64; 2] }
}

impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        Self { kind: dtype.dlpack().0.into(), size: dtype.size() as u32 }
    }
}

/// In the order in which PyTorch promotes types.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Category {
    Bool,
    Integer,
    Real,
    Complex,
}

pub fn category(dtype: DType) -> Category {
    match dtype {
        DType::Bool => Category::Bool,
        DType::Complex64 | DType::Complex128 => Category::Complex,
        _ if is_float(dtype) || is_float8(dtype) => Category::Real,
        _ => Category::Integer,
    }
}

/// The real types that PyTorch computes with.
pub fn is_float(dtype: DType) -> bool {
    matches!(dtype, DType::Float16 | DType::Bfloat16 | DType::Float32 | DType::Float64)
}

pub fn is_float8(dtype: DType) -> bool {
    matches!(dtype, DType::Float8E4m3fn | DType::Float8E5m2)
}

pub fn is_index(dtype: DType) -> bool {
    matches!(dtype, DType::Int32 | DType::Int64)
}

impl Walk {
    /// The operands have one shape. It follows the target's memory, and joins dimensions that continue each other.
    pub fn new(target: &Tensor, others: [Option<&Tensor>; 2]) -> Self {
        let operands = [Some(target), others[0], others[1]];
        let shape = &target.layout.shape;
        let mut order: Vec<usize> = (0..shape.len()).rev().filter(|&dim| shape[dim] > 1).collect();
        if !target.layout.may_repeat() {
            order.sort_by_key(|&dim| target.layout.strides[dim]);
        }
        let mut walk = Self {
            target: target.writes(),
            others: others.map(|other| other.map(Tensor::reads).unwrap_or_default()),
            items: target.layout.elements() as u64,
            ..Self::default()
        };
        for dim in order {
            let count = shape[dim] as u64;
            let steps = operands.map(|it| it.map_or(0, |operand| operand.step(dim)));
            match walk.dims[..walk.rank as usize].last_mut() {
                Some(last) if last.steps.map(|step| step.wrapping_mul(last.count as i64)) == steps => {
                    last.count *= count
                }
                _ => (walk.dims[walk.rank as usize], walk.rank) = (Dimension { count, steps }, walk.rank + 1),
            }
        }
        walk
    }
}

/// An operand of work on single elements.
#[derive(Clone, Copy)]
pub enum Term<'t> {
    Tensor(&'t Tensor),
    Real(f64),
    Integer(i64),
}

impl Term<'_> {
    pub fn dtype(self) -> DType {
        match self {
            Self::Tensor(tensor) => tensor.layout.dtype,
            Self::Real(_) => DType::Float64,
            Self::Integer(_) => DType::Int64,
        }
    }

    /// As a kernel takes it: a device tensor of that shape, or else a literal.
    pub fn resolve(self, queue: &mut Queue, shape: &[i64]) -> Result<(Option<Tensor>, Literal)> {
        let words = match self {
            Self::Real(value) => [value.to_bits(), 0],
            Self::Integer(value) => [value as u64, 0],
            Self::Tensor(tensor) => match tensor.cpu_value() {
                Some(words) => tensor.expand(shape).map(|_| words)?,
                None => return Ok((Some(queue.on_device(tensor)?.expand(shape)?), Literal::default())),
            },
        };
        Ok((None, Literal { words }))
    }
}
