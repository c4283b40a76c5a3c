//! Products of 8 bits through cuBLASLt.

use super::Scaled;
use crate::error::Result;
use crate::format::DType;
use crate::logging::log_line;
use crate::ops::product::cublas::submit;
use crate::ops::shapes::about_tensor;
use crate::ops::{Library, Queue, Tensor};
use crate::plan::Layout;
use crate::plan::operators::{Matrix, ProductProblem as Problem, Scaling};

pub fn is_wanted(queue: &Queue) -> bool {
    queue.settings.uses(Library::Cublas) && queue.settings.wants_library(true)
}

/// Whether to ask it for a product of float8 with such scales. It would not know of a GPU that acts as an earlier one.
pub fn may_scale(queue: &Queue, scaling: Scaling) -> bool {
    let first_architecture = if scaling == Scaling::Tensor { 89 } else { 90 };
    is_wanted(queue) && queue.gpu.device.properties.architecture >= first_architecture
}

fn matrix(tensor: &Tensor) -> Result<Option<Matrix>> {
    Ok(Matrix::new(&tensor.unsqueeze(0)?.layout, tensor.pointer()))
}

/// Where cuBLASLt looks for the scales.
fn scale_layout(Layout { dtype, shape, .. }: &Layout, scaling: Scaling) -> Result<Layout> {
    let strides = match scaling {
        Scaling::Block => [(shape[1] + 3) / 4 * 4, 1],
        _ => [1, shape[0]],
    };
    Layout::new(*dtype, shape, Some(&strides)).map_err(about_tensor)
}

/// The scales where cuBLASLt looks for them. It reads those of blocks four at a time, so each line is whole.
fn arranged_scale(queue: &mut Queue, scale: &Tensor, scaling: Scaling) -> Result<Tensor> {
    let layout = scale_layout(&scale.layout, scaling)?;
    if scaling != Scaling::Block || layout.strides[0] == layout.shape[1] {
        return queue.arranged(scale, layout);
    }
    let whole = queue.scratch(layout.dtype, &[layout.shape[0], layout.strides[0]])?;
    queue.zero(&whole)?;
    queue.copy(&whole.view(0, layout)?, scale).map(|()| whole)
}

/// Queues the product, and says whether cuBLASLt can do it. Its fast kernels want both factors contiguous
/// along the inner dimension, so any other is copied if it has no algorithm for them as they are.
pub fn multiply(
    queue: &mut Queue,
    factors: &[Scaled; 2],
    bias: Option<&Tensor>,
    is_coarse: bool,
    out: &Tensor,
) -> Result<bool> {
    let Some(result) = Matrix::result(&out.unsqueeze(0)?.layout, out.pointer()) else {
        let spare = queue.scratch(out.layout.dtype, &out.layout.shape)?;
        return Ok(multiply(queue, factors, bias, is_coarse, &spare)? && queue.copy(out, &spare).map(|()| true)?);
    };
    let mut scales = [None, None];
    let mut scaling = None;
    if let [Some((left, left_scaling)), Some((right, right_scaling))] = factors.each_ref().map(|it| it.scale.as_ref()) {
        scales =
            [Some(arranged_scale(queue, left, *left_scaling)?), Some(arranged_scale(queue, right, *right_scaling)?)];
        scaling = Some([*left_scaling, *right_scaling]);
    }
    let bias = bias.map(|bias| queue.contiguous(bias)).transpose()?;
    // cuBLASLt documents only biases of 16 bits for these products.
    if bias.as_ref().is_some_and(|bias| bias.layout.dtype == DType::Float32) {
        return Ok(false);
    }
    for copies in [false, true] {
        let mut arrange = |lines: &Tensor| if copies { queue.contiguous(lines) } else { Ok(lines.clone()) };
        let left = arrange(&factors[0].lines)?;
        let right = arrange(&factors[1].lines)?.permute([1, 0]);
        let (Some(left_matrix), Some(right_matrix)) = (matrix(&left)?, matrix(&right)?) else { continue };
        let bias_type = bias.as_ref().map(|bias| bias.layout.dtype);
        let problem =
            Problem { bias: bias_type, scaling, ..Problem::new(result, left_matrix, right_matrix, is_coarse) };
        let read = [Some(&left), Some(&right), bias.as_ref(), scales[0].as_ref(), scales[1].as_ref()];
        if submit(queue, problem, out, read, [1.0, 0.0])? {
            return Ok(true);
        }
    }
    log_line!(Info, "cuBLASLt has no algorithm for a product of {} into {}", factors[0].lines.layout, out.layout);
    Ok(false)
}
