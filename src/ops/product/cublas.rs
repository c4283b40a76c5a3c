//! Products through cuBLASLt, or the reference kernel in its place.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::logging::warn_once;
use crate::nvidia::cublas;
use crate::ops::shapes::broadcast;
use crate::ops::{Code, Float32Work, Library, Place, Precision, Queue, Tensor};
use crate::plan::Layout;
use crate::plan::operators::{ALIGNMENT, LibraryCall, Matrix, ProductProblem as Problem};

/// What is added to the product, and its factor.
pub type Addend<'t> = Option<(&'t Tensor, f64)>;

/// The tensor, or a copy of it that cuBLAS can address.
fn factor(queue: &mut Queue, tensor: Tensor) -> Result<(Tensor, Matrix)> {
    match Matrix::new(&tensor.layout, tensor.pointer()) {
        Some(matrix) => Ok((tensor, matrix)),
        None => queue.row_major_copy(&tensor, Place::Device).and_then(|copy| factor(queue, copy)),
    }
}

/// Whether cuBLAS can add it as it writes the result, which saves a kernel.
fn is_bias(addend: &Tensor, out: &Layout) -> Result<bool> {
    let strides = broadcast(&addend.layout, &out.shape)?.strides;
    let is_aligned = addend.pointer().is_multiple_of(ALIGNMENT);
    let is_row = out.shape[0] == 1 && (out.shape[1] == 1 || strides[1] == 0) && out.shape[2] > 1 && strides[2] == 1;
    Ok(is_row && is_aligned && out.dtype != DType::Float64)
}

/// Queues the product, and says whether cuBLASLt has an algorithm for it. `read` has the left and the right factor,
/// the bias, and the factors' scales.
pub fn submit(
    queue: &mut Queue,
    problem: Problem,
    out: &Tensor,
    read: [Option<&Tensor>; 5],
    alpha_and_beta: [f64; 2],
) -> Result<bool> {
    let call = LibraryCall::Product { problem: problem.clone(), alpha_and_beta: alpha_and_beta.map(f64::to_bits) };
    let code = if queue.settings.uses(Library::Cublas) {
        let (choices, is_hurried) = (&queue.resources.choices, queue.executor.haste().is_hurried());
        let Some(algorithm) = cublas::choose(queue.gpu, choices, &problem, is_hurried)? else { return Ok(false) };
        Code::Cublas(algorithm)
    } else {
        queue.reference_for(&call)?
    };
    queue.call_library(call, code, &operands(out, read)).map(|()| true)
}

fn operands<'t>(
    out: &'t Tensor,
    [left, right, bias, left_scale, right_scale]: [Option<&'t Tensor>; 5],
) -> [Option<&'t Tensor>; 6] {
    [Some(out), left, right, bias, left_scale, right_scale]
}

/// All three are `[batch, rows, columns]`, and none is empty.
pub fn multiply(queue: &mut Queue, out: &Tensor, factors: [Tensor; 2], alpha: f64, addend: Addend) -> Result<()> {
    let Some(result) = Matrix::result(&out.layout, out.pointer()) else {
        let spare = queue.scratch(out.layout.dtype, &out.layout.shape)?;
        return multiply(queue, &spare, factors, alpha, addend).and_then(|()| queue.copy(out, &spare));
    };
    let Ok(batch) = i32::try_from(out.layout.shape[0]) else {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "a product of {} has too large a batch for cuBLASLt", out.layout)
    };
    let [left, right] = factors;
    let (left, left_matrix) = factor(queue, left)?;
    let (right, right_matrix) = factor(queue, right)?;
    let is_coarse = match left.layout.dtype {
        DType::Float32 => queue.settings.allows_tf32(Float32Work::Products),
        _ => queue.settings.precision != Precision::Strict,
    };
    let problem = Problem { batch, ..Problem::new(result, left_matrix, right_matrix, is_coarse) };
    let read = |bias| [Some(&left), Some(&right), bias, None, None];
    if let Some((addend, beta)) = addend {
        let fused = Problem { bias: Some(addend.layout.dtype), ..problem };
        if beta == 1.0 && is_bias(addend, &out.layout)? && submit(queue, fused, out, read(Some(addend)), [alpha, 0.0])?
        {
            return Ok(());
        }
        queue.copy(out, addend)?;
    }
    let alpha_and_beta = [alpha, addend.map_or(0.0, |(_, beta)| beta)];
    if submit(queue, problem.clone(), out, read(None), alpha_and_beta)? {
        return Ok(());
    }
    warn_once!(
        "cuBLASLt has no algorithm for a product of {} on this GPU, so it takes a slow kernel",
        left.layout.dtype
    );
    let call = LibraryCall::Product { problem, alpha_and_beta: alpha_and_beta.map(f64::to_bits) };
    let code = queue.reference_for(&call)?;
    queue.call_library(call, code, &operands(out, read(None)))
}
