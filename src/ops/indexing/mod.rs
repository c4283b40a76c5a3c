//! Reading and writing through index tensors and masks, as `tensor[indices]` does.

mod mask;
mod scatter;
mod shares;

pub use self::mask::MaskCount;
pub use self::scatter::{IndexReduce, Reduction, Scatter};
pub use self::shares::{Shares, repeat_indices};
use super::elements::{Guiding, Operation, Term, accumulator};
use super::shapes::{about_tensor, broadcast, common_shape, dense_like};
use super::{Operator, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::{Dims, Layout};

fn is_mask(index: &Tensor) -> bool {
    matches!(index.layout.dtype, DType::Bool | DType::Uint8)
}

/// Each index that is given, with the first dimension of `layout` that it applies to.
fn placed<'t>(layout: &Layout, indices: &[Option<&'t Tensor>]) -> Result<Vec<(usize, &'t Tensor)>> {
    let mut dim = 0;
    let mut all = Vec::new();
    for index in indices {
        let masked = index.filter(|index| is_mask(index)).map(|mask| &*mask.layout.shape);
        let covered = layout.shape.get(dim..dim + masked.map_or(1, <[i64]>::len));
        if covered.is_none_or(|sizes| masked.is_some_and(|masked| masked != sizes)) {
            fail!(DEVBOUND_ERROR_MODEL, "the model's indices do not fit {layout} at dimension {dim}");
        }
        all.extend(index.map(|index| (dim, index)));
        dim += covered.map_or(0, <[i64]>::len);
    }
    Ok(all)
}

/// `whole[indices]`, with integers for indices.
pub struct Index {
    whole: Tensor,
    /// Each with the dimension that it applies to.
    indices: Vec<(usize, Tensor)>,
}

impl Index {
    /// A mask becomes the coordinates of its true elements. Their number is read from the GPU.
    pub fn new(queue: &mut Queue, whole: &Tensor, given: &[Option<&Tensor>]) -> Result<Self> {
        let mut indices = Vec::new();
        for (dim, index) in placed(&whole.layout, given)? {
            if is_mask(index) {
                let nonzero = MaskCount::take(queue, index)?.all(queue)?;
                let [coordinates] = queue.run(&nonzero)?;
                for own in 0..index.layout.shape.len() {
                    let column = coordinates.permute([0]).layout;
                    let shift = if column.is_empty() { 0 } else { own as i64 * coordinates.step(1) };
                    indices.push((dim + own, coordinates.view(shift as isize, column)?));
                }
            } else {
                indices.push((dim, index.clone()));
            }
        }
        if indices.is_empty() {
            let layout = &whole.layout;
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model indexes {layout} with no index that has a dimension to apply to"
            );
        }
        Ok(Self { whole: queue.on_device(whole)?, indices })
    }

    /// The elements of `source` where `mask` is true, once both are broadcast.
    pub fn masked(queue: &mut Queue, source: &Tensor, mask: &Tensor) -> Result<Self> {
        if !is_mask(mask) {
            fail!(DEVBOUND_ERROR_MODEL, "the model uses {} as a mask", mask.layout);
        }
        let source = source.at_least_1d()?;
        let shape = common_shape([&source.layout, &mask.layout].into_iter());
        Self::new(queue, &source.expand(&shape)?, &[Some(&mask.expand(&shape)?)])
    }

    fn common_shape(&self) -> Dims {
        common_shape(self.indices.iter().map(|(_, index)| &index.layout))
    }

    /// The selection's shape, held at the start of each indexed dimension, and how many dimensions follow those of the
    /// indices.
    fn selection(&self) -> Result<(Layout, usize)> {
        let layout = &self.whole.layout;
        let common = self.common_shape();
        let first = self.indices[0].0;
        let last = self.indices[self.indices.len() - 1].0;
        // The indices' dimensions take the place of adjacent indexed ones, and otherwise come first.
        let place = if last - first + 1 == self.indices.len() { first } else { 0 };
        let kept = (0..layout.shape.len()).filter(|dim| self.indices.iter().all(|(indexed, _)| indexed != dim));
        let Layout { mut shape, mut strides, .. } = self.whole.permute(kept).layout;
        let following = shape.len() - place;
        shape.insert_from_slice(place, &common);
        strides.insert_many(place, common.iter().map(|_| 0));
        Ok((Layout::new(layout.dtype, &shape, Some(&strides)).map_err(about_tensor)?, following))
    }

    /// A view of the selection, and the offsets that lead from there to each element.
    fn locate(&self, queue: &mut Queue) -> Result<(Tensor, Tensor)> {
        let (selection, following) = self.selection()?;
        let offsets = queue.locate(&self.whole, &self.indices, &self.common_shape(), true)?;
        let offsets = (0..following).try_fold(offsets, |offsets, _| offsets.unsqueeze(offsets.layout.shape.len()))?;
        Ok((self.whole.view(0, selection)?, offsets))
    }
}

impl Operator for Index {
    fn outputs(&self) -> Result<[Layout; 1]> {
        self.selection().map(|(selection, _)| [dense_like(&selection, selection.dtype)])
    }

    fn compute(&self, queue: &mut Queue, [result]: &[Tensor; 1]) -> Result<()> {
        let (view, offsets) = self.locate(queue)?;
        queue.apply(Operation::Assign, result, Term::Tensor(&view), Some((Guiding::ShiftsSource, &offsets)))
    }
}

/// As in PyTorch, values may have more leading dimensions of size 1 than their target has dimensions.
fn without_leading_ones(values: &Tensor, rank: usize) -> Tensor {
    let mut values = values.clone();
    while values.layout.shape.len() > rank && values.layout.shape[0] == 1 {
        values.layout.shape.remove(0);
        values.layout.strides.remove(0);
    }
    values
}

/// The values and the mask, ready to broadcast to `target`, if a lone mask gives every place the same values.
/// Then nothing depends on how many places it picks, and the run can be replayed.
fn under_mask(target: &Layout, indices: &[Option<&Tensor>], values: &Tensor) -> Result<Option<(Tensor, Tensor)>> {
    let [(dim, mask)] = placed(target, indices)?[..] else { return Ok(None) };
    if !is_mask(mask) || mask.on_cpu() {
        return Ok(None);
    }
    let rank = mask.layout.shape.len();
    let one_place = [&target.shape[..dim], &[1], &target.shape[dim + rank..]].concat();
    let values = without_leading_ones(values, one_place.len());
    let Ok(mut layout) = broadcast(&values.layout, &one_place) else { return Ok(None) };
    layout.shape.clone_from(&target.shape);
    layout.strides.remove(dim);
    layout.strides.insert_many(dim, (0..rank).map(|_| 0));
    let mask = (rank..target.shape.len() - dim).try_fold(mask.clone(), |mask, end| mask.unsqueeze(end))?;
    Ok(Some((values.view(0, layout)?, mask)))
}

/// For an operator that changes a copy of `start`. Generated code mostly passes one tensor as both.
fn begin_as(queue: &mut Queue, output: &Tensor, start: &Tensor) -> Result<()> {
    let is_same = (output.pointer(), &output.layout) == (start.pointer(), &start.layout);
    if is_same { Ok(()) } else { queue.copy(output, start) }
}

/// `start`, with `values` written or added at `indices`.
pub struct IndexPut<'t> {
    pub start: &'t Tensor,
    pub indices: &'t [Option<&'t Tensor>],
    pub values: &'t Tensor,
    pub accumulates: bool,
}

impl Operator for IndexPut<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        Ok([dense_like(&self.start.layout, self.start.layout.dtype)])
    }

    fn compute(&self, queue: &mut Queue, [output]: &[Tensor; 1]) -> Result<()> {
        begin_as(queue, output, self.start)?;
        let dtype = output.layout.dtype;
        let (operation, dtype) =
            if self.accumulates { (Operation::Add, accumulator(dtype)) } else { (Operation::Assign, dtype) };
        queue.through(output, dtype, |queue, target| {
            if let Some((values, mask)) = under_mask(&target.layout, self.indices, self.values)? {
                return queue.apply(operation, target, Term::Tensor(&values), Some((Guiding::Masks, &mask)));
            }
            let (view, offsets) = Index::new(queue, target, self.indices)?.locate(queue)?;
            let values = without_leading_ones(self.values, view.layout.shape.len());
            queue.apply(operation, &view, Term::Tensor(&values), Some((Guiding::ShiftsTarget, &offsets)))
        })
    }
}
