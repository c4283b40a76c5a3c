//! Arithmetic that Inductor does not generate, above all on complex numbers.

mod promotion;

use self::promotion::result_type;
pub(super) use self::promotion::{complex_of, promote, real_of};
use super::numbers::{Category, Literal, Term, Type, Walk, category, is_float8};
use super::shapes::{broadcast, common_shape, dense_like, dense_like_all, row_major};
use super::{Operator, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, builtin, parameters};
use crate::plan::Layout;

const CALCULATE: Builtin = builtin!("arithmetic.ptx", c"devbound_calculate");
const MULTIPLY_COMPLEX64: Builtin = Builtin { name: c"devbound_multiply_complex64", ..CALCULATE };

parameters! { "arithmetic.cu":
    struct Calculation { function: u64, result: Type, types: [Type; 2], literals: [Literal; 2], factor: f64, walk: Walk }
}

#[derive(Clone, Copy)]
pub enum Arithmetic<'t> {
    /// The first, and the second times a factor.
    Add(Term<'t>, Term<'t>, f64),
    Multiply(Term<'t>, Term<'t>),
    Power(Term<'t>, Term<'t>),
    Absolute(&'t Tensor),
    Angle(&'t Tensor),
    /// From a radius and an angle.
    Polar(&'t Tensor, &'t Tensor),
    Divide(Term<'t>, Term<'t>),
    Negate(&'t Tensor),
    Conjugate(&'t Tensor),
    Exponential(&'t Tensor),
    /// From a real and an imaginary part.
    Complex(&'t Tensor, &'t Tensor),
}

impl<'t> Arithmetic<'t> {
    /// The kernel's number for it, and its operands.
    fn parts(self) -> (u64, [Term<'t>; 2]) {
        let alone = |tensor| [Term::Tensor(tensor), Term::Integer(0)];
        match self {
            Self::Add(first, second, _) => (0, [first, second]),
            Self::Multiply(first, second) => (1, [first, second]),
            Self::Power(base, exponent) => (2, [base, exponent]),
            Self::Absolute(tensor) => (3, alone(tensor)),
            Self::Angle(tensor) => (4, alone(tensor)),
            Self::Polar(radius, angle) => (5, [radius, angle].map(Term::Tensor)),
            Self::Divide(dividend, divisor) => (6, [dividend, divisor]),
            Self::Negate(tensor) => (7, alone(tensor)),
            Self::Conjugate(tensor) => (8, alone(tensor)),
            Self::Exponential(tensor) => (9, alone(tensor)),
            Self::Complex(real, imaginary) => (10, [real, imaginary].map(Term::Tensor)),
        }
    }

    fn dtype(self) -> Result<DType> {
        let operands = self.parts().1;
        if let Some(dtype) = operands.map(Term::dtype).into_iter().find(|&dtype| is_float8(dtype)) {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model computes with {dtype} outside its own kernels");
        }
        match self {
            Self::Angle(_) | Self::Divide(..) | Self::Exponential(_)
                if category(result_type(operands)?) < Category::Real =>
            {
                Ok(DType::Float32)
            }
            Self::Conjugate(tensor) => Ok(tensor.layout.dtype),
            Self::Absolute(tensor) | Self::Angle(tensor) => Ok(real_of(tensor.layout.dtype)),
            Self::Polar(..) | Self::Complex(..) => complex_of(result_type(operands)?),
            Self::Add(.., factor) if factor.fract() != 0.0 && category(result_type(operands)?) < Category::Real => {
                fail!(DEVBOUND_ERROR_MODEL, "the model adds integers with a factor of {factor}")
            }
            _ => result_type(operands),
        }
    }
}

/// An operand once a meta function has converted it and broadcast it to `result`. Those steps change strides that say nothing
/// of memory, and the result's order follows from them.
fn as_the_compiler_sees(operand: &Layout, result: &Layout) -> Result<Layout> {
    let has_gaps = operand.span_bytes() != operand.elements() * operand.dtype.size();
    let converted =
        if operand.dtype != result.dtype && has_gaps { dense_like(operand, result.dtype) } else { operand.clone() };
    let mut expanded = broadcast(&converted, &result.shape)?;
    let outer_stride = converted.shape.first().map_or(1, |size| size * converted.strides[0]);
    for dim in (0..result.shape.len() - operand.shape.len()).filter(|&dim| result.shape[dim] == 1) {
        expanded.strides[dim] = outer_stride;
    }
    Ok(expanded)
}

impl Operator for Arithmetic<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (dtype, operands) = (self.dtype()?, self.parts().1);
        let given = operands.iter().filter_map(|operand| match operand {
            Term::Tensor(tensor) => Some(&tensor.layout),
            _ => None,
        });
        let plain = row_major(dtype, &common_shape(given.clone()))?;
        let mut expanded = given.map(|layout| as_the_compiler_sees(layout, &plain)).collect::<Result<Vec<_>>>()?;
        // It multiplies by a factor first.
        if let (Self::Add(_, Term::Tensor(_), factor), Some(second)) = (*self, expanded.last_mut())
            && factor.abs() != 1.0
        {
            *second = dense_like(second, dtype);
        }
        Ok([if expanded.is_empty() { plain } else { dense_like_all(&Vec::from_iter(&expanded), dtype) }])
    }

    /// The output may be an operand.
    fn compute(&self, queue: &mut Queue, [output]: &[Tensor; 1]) -> Result<()> {
        let ((function, operands), shape) = (self.parts(), &output.layout.shape);
        let (first, second) = (operands[0].resolve(queue, shape)?, operands[1].resolve(queue, shape)?);
        let job = Calculation {
            function,
            result: output.layout.dtype.into(),
            types: operands.map(|operand| operand.dtype().into()),
            literals: [first.1, second.1],
            factor: if let Self::Add(.., factor) = *self { factor } else { 0.0 },
            walk: Walk::new(output, [first.0.as_ref(), second.0.as_ref()]),
        };
        let is_complex64 = |tensor: Option<&Tensor>| tensor.is_some_and(|it| it.layout.dtype == DType::Complex64);
        let is_common = matches!(self, Self::Multiply(..))
            && [Some(output), first.0.as_ref(), second.0.as_ref()].into_iter().all(is_complex64);
        queue.launch_over(if is_common { MULTIPLY_COMPLEX64 } else { CALCULATE }, output.layout.elements(), &job)
    }
}
