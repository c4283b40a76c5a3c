//! Transforms through cuFFT.

use crate::error::Result;
use crate::nvidia::cufft;
use crate::ops::views::strides_for;
use crate::ops::{Code, Place, Queue, Tensor};
use crate::plan::operators::{FourierProblem as Problem, LibraryCall};
use crate::plan::{Dims, Layout};

/// The signals are the last `rank` dimensions, and `to` is row-major.
pub fn transform(queue: &mut Queue, to: &Tensor, from: &Tensor, rank: usize, is_forward: bool) -> Result<()> {
    let Layout { dtype, shape, .. } = &from.layout;
    let (batch, lengths) = shape.split_at(shape.len() - rank);
    let (batch, length) = (batch.iter().product(), lengths.iter().product());
    let is_aligned = from.pointer().is_multiple_of(to.layout.dtype.size());
    let (distance, stride) = match strides_for(&from.layout, &[batch, length]).as_deref() {
        Some(&[distance, stride]) if is_aligned && distance > 0 && stride > 0 => (distance, stride),
        _ => {
            return queue
                .row_major_copy(from, Place::Device)
                .and_then(|copy| transform(queue, to, &copy, rank, is_forward));
        }
    };
    let problem = Problem { input: *dtype, lengths: Dims::from_slice(lengths), batch, stride, distance };
    let plan = cufft::plan(queue.gpu, &queue.resources.choices, &problem)?;
    queue.call_library(LibraryCall::Fourier { problem, is_forward }, Code::Cufft(plan), &[Some(to), Some(from)])
}
