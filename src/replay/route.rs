//! How a caller's tensor reaches the kernels.

use super::Linked;
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::memory::{RealTensor, StridedCopy};
use crate::ops::Resources;
use crate::plan::{Access, Layout};

/// Generated kernels assume this of every pointer.
const ALIGNMENT: usize = 16;

/// Mapping saves a copy engine's start, which is worth a few hundred KiB on the bus (docs/performance.md). This is
/// less, since a kernel may read its input several times.
const MAPPED_TRAFFIC: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The kernels use the caller's device memory.
    InPlace,
    /// Through scratch memory, which has the strides and alignment that the kernels need.
    Rearranged,
    /// The kernels use a pinned copy of a CPU tensor.
    Mapped,
    /// Through a pinned copy and then scratch memory.
    Transferred,
}

/// Whether the kernels could use the tensor where it is, if its strides suit them.
pub fn is_aligned_on_device(tensor: &RealTensor) -> bool {
    !tensor.on_cpu && tensor.address.is_multiple_of(ALIGNMENT)
}

/// Queues a copy between two device tensors of one type and shape, each given as its address and layout.
///
/// # Safety
/// Both must stay valid until the copy has run.
pub unsafe fn copy_on_device(
    gpu: &Gpu,
    resources: &Resources,
    to: (usize, &Layout),
    from: (usize, &Layout),
    stream: Stream,
) -> Result<()> {
    let copy = StridedCopy::new(to.1, from.1);
    match (copy.run_bytes, copy.loops.is_empty()) {
        (0, _) => Ok(()),
        // SAFETY: the caller vouches for both.
        (bytes, true) => unsafe { gpu.copy(to.0, from.0, bytes, stream.raw) },
        _ => resources.builtins.strided_copy(gpu, to.0, from.0, &copy)?.queue(gpu, stream),
    }
}

/// Whether the tensor's elements are where the kernels expect them.
fn lies_like(tensor: &RealTensor, layout: &Layout) -> bool {
    if layout.is_row_major() { tensor.is_row_major() } else { tensor.layout().is_like(layout) }
}

/// A caller's tensor with the memory of ours that stands in for it. Its methods need the tensor to have the layout's
/// shape, and our addresses to hold that layout.
pub(super) struct Staged<'s> {
    pub tensor: &'s RealTensor<'s>,
    pub layout: &'s Layout,
    pub route: Route,
    /// What the kernels are given.
    pub on_gpu: usize,
    /// The copy of a CPU tensor.
    pub pinned: usize,
    pub is_input: bool,
    /// Whether it is an output, or an input whose changes go back to the caller.
    pub is_returned: bool,
}

impl Staged<'_> {
    /// The copy from a CPU tensor to its pinned copy, or back.
    fn cpu_copy(&self, is_inward: bool) -> StridedCopy {
        let &Self { tensor, layout, .. } = self;
        match is_inward {
            _ if tensor.is_row_major() && layout.is_row_major() => StridedCopy::contiguous(tensor.range.len()),
            true => StridedCopy::new(layout, &tensor.layout()),
            false => StridedCopy::new(&tensor.layout(), layout),
        }
    }

    pub unsafe fn copy_in(&self, gpu: &Gpu, resources: &Resources, stream: Stream) -> Result<()> {
        let &Self { tensor, layout, on_gpu, pinned, .. } = self;
        // SAFETY: passed on from the caller.
        unsafe {
            if tensor.on_cpu {
                self.cpu_copy(true).on_cpu(pinned, tensor.address);
            }
            match self.route {
                Route::Transferred => gpu.copy(on_gpu, pinned, layout.span_bytes(), stream.raw),
                Route::Rearranged => {
                    copy_on_device(gpu, resources, (on_gpu, layout), (tensor.address, &tensor.layout()), stream)
                }
                Route::InPlace | Route::Mapped => Ok(()),
            }
        }
    }

    /// A CPU tensor gets only as far as its pinned copy.
    pub unsafe fn copy_out(&self, gpu: &Gpu, resources: &Resources, stream: Stream) -> Result<()> {
        let &Self { tensor, layout, on_gpu, pinned, .. } = self;
        // SAFETY: passed on from the caller.
        unsafe {
            match self.route {
                Route::Transferred => gpu.copy(pinned, on_gpu, layout.span_bytes(), stream.raw),
                Route::Rearranged => {
                    copy_on_device(gpu, resources, (tensor.address, &tensor.layout()), (on_gpu, layout), stream)
                }
                Route::InPlace | Route::Mapped => Ok(()),
            }
        }
    }

    /// Copies a CPU tensor's finished result from its pinned copy.
    pub unsafe fn deliver(&self) {
        let run = if self.is_input { StridedCopy::changes_on_cpu } else { StridedCopy::on_cpu };
        // SAFETY: passed on from the caller.
        unsafe { run(&self.cpu_copy(false), self.tensor.address, self.pinned) }
    }
}

/// Whether an input is read-only, or two of its elements, or one of it and one of another, may be in one place.
pub fn cannot_keep_change(inputs: &[RealTensor], index: usize) -> bool {
    let shares = |(other, tensor): (usize, &RealTensor)| other != index && tensor.shares_bytes_with(&inputs[index]);
    !inputs[index].can_change() || inputs.iter().enumerate().any(shares)
}

/// For an input that the model changes in place: refuses it if the change could not be stored.
pub fn refuse_lost_change(inputs: &[RealTensor], index: usize) -> Result<()> {
    if inputs[index].is_read_only {
        fail!(
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            advice = crate::error::Advice::PassWritableInput,
            "the model changes input {index} in place, but it is read-only"
        );
    }
    if cannot_keep_change(inputs, index) {
        fail!(
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            "the model changes input {index} in place, but it shares memory with itself or another input; pass a copy"
        );
    }
    Ok(())
}

impl Linked {
    pub fn check_changed_inputs(&self, inputs: &[RealTensor]) -> Result<()> {
        let mut changed = (0..inputs.len()).filter(|&index| self.usages[index].access == Access::Write);
        changed.try_for_each(|index| refuse_lost_change(inputs, index))
    }

    /// `tensors` are the inputs and then the outputs.
    pub(super) fn route(&self, index: usize, tensors: &[RealTensor]) -> Route {
        let layout = &self.plan.arguments[index].layout;
        let tensor = &tensors[index];
        let is_worth_mapping = || layout.span_bytes().saturating_mul(self.usages[index].visits) <= MAPPED_TRAFFIC;
        if tensor.on_cpu {
            return if is_worth_mapping() { Route::Mapped } else { Route::Transferred };
        }
        if tensor.is_remote && !is_worth_mapping() {
            return Route::Rearranged;
        }
        // Generated code assumes that nothing it writes overlaps another argument. Moving the input aside settles
        // that, and the output moves too if the input would later be copied back over it.
        let is_output = |index: usize| index >= self.plan.input_count;
        let is_changed = |index: usize| !is_output(index) && self.usages[index].access != Access::Read;
        let conflicts = |other: usize| {
            let matters = is_changed(other) || (!is_output(index) && (is_output(other) || is_changed(index)));
            other != index && matters && tensors[other].overlaps(tensor)
        };
        let must_move = is_changed(index) && tensor.is_read_only || (0..tensors.len()).any(conflicts);
        let in_place = is_aligned_on_device(tensor) && lies_like(tensor, layout) && !must_move;
        if in_place { Route::InPlace } else { Route::Rearranged }
    }
}
