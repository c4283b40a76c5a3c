//! Arithmetic, mostly on complex numbers.

use super::arguments::{Out, give};
use crate::error::{Result, fail};
use crate::ops::arithmetic::Arithmetic::{Absolute, Add, Angle, Multiply, Polar, Power};
use crate::ops::elements::Term;
use crate::ops::{Category, Queue, Tensor, category};

/// Every scalar crosses this interface as a `double`, so beside integers the result's type is lost.
fn beside(tensor: &Tensor, scalar: f64) -> Result<Term<'static>> {
    if category(tensor.layout.dtype) < Category::Real {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the model combines {} with a scalar that may have been an integer or not; make it a tensor before exporting",
            tensor.layout
        );
    }
    Ok(Term::Real(scalar))
}

operators!(
    fn aoti_torch_cuda_add_Tensor(queue: &mut Queue, first: &Tensor, second: &Tensor, factor: f64, out: Out) {
        give([out], queue.run(&Add(Term::Tensor(first), Term::Tensor(second), factor))?)
    }

    fn aoti_torch_cuda_add_Scalar(queue: &mut Queue, first: &Tensor, second: f64, factor: f64, out: Out) {
        give([out], queue.run(&Add(Term::Tensor(first), beside(first, second)?, factor))?)
    }

    fn aoti_torch_cuda_mul_Tensor(queue: &mut Queue, first: &Tensor, second: &Tensor, out: Out) {
        give([out], queue.run(&Multiply(Term::Tensor(first), Term::Tensor(second)))?)
    }

    fn aoti_torch_cuda_mul_Scalar(queue: &mut Queue, first: &Tensor, second: f64, out: Out) {
        give([out], queue.run(&Multiply(Term::Tensor(first), beside(first, second)?))?)
    }

    fn aoti_torch_cuda_pow_Tensor_Tensor(queue: &mut Queue, base: &Tensor, exponent: &Tensor, out: Out) {
        give([out], queue.run(&Power(Term::Tensor(base), Term::Tensor(exponent)))?)
    }

    fn aoti_torch_cuda_pow_Tensor_Scalar(queue: &mut Queue, base: &Tensor, exponent: f64, out: Out) {
        give([out], queue.run(&Power(Term::Tensor(base), beside(base, exponent)?))?)
    }

    fn aoti_torch_cuda_pow_Scalar(queue: &mut Queue, base: f64, exponent: &Tensor, out: Out) {
        give([out], queue.run(&Power(beside(exponent, base)?, Term::Tensor(exponent)))?)
    }

    fn aoti_torch_cuda_abs(queue: &mut Queue, source: &Tensor, out: Out) {
        give([out], queue.run(&Absolute(source))?)
    }

    fn aoti_torch_cuda_angle(queue: &mut Queue, source: &Tensor, out: Out) {
        give([out], queue.run(&Angle(source))?)
    }

    fn aoti_torch_cuda_polar(queue: &mut Queue, radius: &Tensor, angle: &Tensor, out: Out) {
        give([out], queue.run(&Polar(radius, angle))?)
    }

    fn aoti_torch_cuda_fill__Scalar(queue: &mut Queue, target: &Tensor, value: f64) {
        queue.fill(target, Term::Real(value))
    }
);
