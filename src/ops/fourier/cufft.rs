//! Transforms through cuFFT.

use crate::error::Result;
use crate::memory::{Dims, Layout};
use crate::nvidia::cufft::{self, Problem};
use crate::ops::views::strides_for;
use crate::ops::{Place, Queue, Tensor};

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
    let name = format!("cuFFT transform of {}", from.layout);
    queue.call_library(name, &[Some(to)], &[Some(from)], plan.workspace_bytes, move |call| {
        // SAFETY: the addresses are those of the tensors that the plan was made for.
        unsafe { plan.queue(call.gpu, [call.addresses[0], call.addresses[1], call.workspace], is_forward, call.stream) }
    })
}
