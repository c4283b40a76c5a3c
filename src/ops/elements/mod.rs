//! Element-by-element work, on which conversion and indexing are built.

use std::ops::RangeInclusive;

pub use super::numbers::Term;
use super::numbers::{Category, Literal, Type, Walk, category, is_float8, is_index};
use super::{Place, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Guard, Writes, builtin, parameters};
use crate::plan::Layout;

const APPLY: Builtin = builtin!("elements.ptx", c"devbound_apply");
const LOCATE: Builtin = Builtin { name: c"devbound_locate", ..APPLY };
const CHECK_BOUNDS: Builtin = Builtin { name: c"devbound_check_bounds", ..APPLY };

parameters! { "elements.cu":
    struct Apply { operation: u32, guiding: u32, to: Type, from: Type, literal: Literal, walk: Walk }
    struct Locate { index: Type, lowest: i64, size: i64, step: i64, adds: u64, guard: Guard, walk: Walk }
    struct Bounds { element: Type, least: f64, greatest: f64, guard: Guard, walk: Walk }
}

/// All but `Assign` are atomic, and need a target whose elements have 4 or 8 bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Assign,
    Add,
    Multiply,
    /// By a count. Integers are rounded down.
    Divide,
    Minimum,
    Maximum,
}

/// A third tensor that steers each element: by an `int64` offset in bytes, or by whether it is touched at all.
#[derive(Clone, Copy)]
pub enum Guiding {
    ShiftsSource = 1,
    ShiftsTarget,
    Masks,
}

pub type Guide<'t> = Option<(Guiding, &'t Tensor)>;

pub(super) fn refuse_unordered(dtype: DType) -> Result<()> {
    if category(dtype) == Category::Complex || is_float8(dtype) {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model accumulates or compares {dtype} outside its own kernels");
    }
    Ok(())
}

impl Queue<'_, '_> {
    /// Lets `change` work on `target` as `dtype` and on the device, through a copy if it is not both.
    pub(super) fn through(
        &mut self,
        target: &Tensor,
        dtype: DType,
        change: impl FnOnce(&mut Self, &Tensor) -> Result<()>,
    ) -> Result<()> {
        if !target.on_cpu() && target.layout.dtype == dtype {
            return change(self, target);
        }
        let copy = self.duplicate(target, Layout::row_major(dtype, &target.layout.shape), Place::Device)?;
        change(self, &copy).and_then(|()| self.copy(target, &copy))
    }

    /// Copies between tensors of two types.
    pub(super) fn convert(&mut self, to: &Tensor, from: &Tensor) -> Result<()> {
        self.through(to, to.layout.dtype, |queue, to| queue.fill(to, Term::Tensor(from)))
    }

    pub fn fill(&mut self, to: &Tensor, from: Term) -> Result<()> {
        self.apply(Operation::Assign, to, from, None)
    }

    /// Combines each element of `to`, which is on the device, with `from`. That and the guide are broadcast to it.
    pub(super) fn apply(&mut self, operation: Operation, to: &Tensor, from: Term, guide: Guide) -> Result<()> {
        let shape = &to.layout.shape;
        if operation != Operation::Assign {
            [to.layout.dtype, from.dtype()].into_iter().try_for_each(refuse_unordered)?;
        }
        let (source, literal) = match (from, guide) {
            // Offsets lead away from the one element that the view has.
            (Term::Tensor(from), Some((Guiding::ShiftsSource, _))) => (Some(from.expand(shape)?), Literal::default()),
            _ => from.resolve(self, shape)?,
        };
        let (guiding, guide) = guide.unzip();
        let guide = guide.map(|guide| guide.expand(shape)).transpose()?;
        let job = Apply {
            operation: operation as u32,
            guiding: guiding.map_or(0, |guiding| guiding as u32),
            to: to.layout.dtype.into(),
            from: from.dtype().into(),
            literal,
            walk: Walk::new(to, [source.as_ref(), guide.as_ref()]),
        };
        self.launch_over(APPLY, to.layout.elements(), &job)
    }

    /// An element outside the range fails the call as a bad index does, with `check` for what should have held.
    pub(super) fn require_between(&mut self, tensor: &Tensor, range: RangeInclusive<f64>, check: &str) -> Result<()> {
        let (tensor, (least, greatest)) = (self.on_device(tensor)?, range.into_inner());
        let walk = Walk { target: Writes::default(), ..Walk::new(&tensor, [Some(&tensor), None]) };
        let job = Bounds { element: tensor.layout.dtype.into(), least, greatest, guard: Guard::default(), walk };
        self.launch_checking(CHECK_BOUNDS, tensor.layout.elements(), &job, &[check.into()])
    }

    /// Waits for a vector of `int64`, so the run cannot be replayed. `reason` completes "because".
    pub(super) fn read_counts(&mut self, tensor: &Tensor, reason: &str) -> Result<Vec<i64>> {
        self.executor.forbid_replay(reason)?;
        let mut counts = vec![0i64; tensor.layout.elements()];
        // SAFETY: the vector is as long as the tensor.
        unsafe { self.copy_bytes(counts.as_mut_ptr() as usize, tensor.pointer(), size_of_val(&counts[..])) }?;
        Ok(counts)
    }

    /// The offset in bytes that `indices`, each into a dimension of `tensor` and broadcast to `shape`, add up to. An
    /// index out of range fails the call.
    pub(super) fn locate(
        &mut self,
        tensor: &Tensor,
        indices: &[(usize, Tensor)],
        shape: &[i64],
        wraps: bool,
    ) -> Result<Tensor> {
        let offsets = self.scratch(DType::Int64, shape)?;
        for (count, (dim, index)) in indices.iter().enumerate() {
            if !is_index(index.layout.dtype) {
                fail!(DEVBOUND_ERROR_MODEL, "the model uses {} as indices", index.layout);
            }
            let index = self.on_device(index)?.expand(shape)?;
            let size = tensor.layout.shape[*dim];
            let lowest = if wraps { -size } else { 0 };
            let items = offsets.layout.elements();
            if size == 0 && items > 0 {
                fail!(
                    DEVBOUND_ERROR_BAD_INDEX,
                    "the model indexes dimension {dim} of {}, which is empty",
                    tensor.layout
                );
            }
            let job = Locate {
                index: index.layout.dtype.into(),
                lowest,
                size,
                step: tensor.step(*dim),
                adds: (count > 0).into(),
                guard: Guard::default(),
                walk: Walk::new(&offsets, [Some(&index), None]),
            };
            self.launch_checking(LOCATE, items, &job, &[format!("index out of bounds: {lowest} <= index < {size}")])?;
        }
        Ok(offsets)
    }

    /// For gathering and scattering along `dim`: `tensor` cut to the shape of `index` and held at the start of that
    /// dimension, and the offsets that lead from there to each indexed element.
    pub(super) fn along(&mut self, tensor: &Tensor, dim: usize, index: &Tensor) -> Result<(Tensor, Tensor)> {
        let mut layout = Layout { shape: index.layout.shape.clone(), ..tensor.layout.clone() };
        layout.strides[dim] = 0;
        let offsets = self.locate(tensor, &[(dim, index.clone())], &layout.shape, false)?;
        Ok((tensor.view(0, layout)?, offsets))
    }
}

/// The type to reduce in. Atomic updates need 4 bytes, and sums of 16-bit values would lose digits.
pub(super) fn accumulator(dtype: DType) -> DType {
    match dtype {
        DType::Float16 | DType::Bfloat16 => DType::Float32,
        _ if dtype.size() < 4 && !is_float8(dtype) => DType::Int32,
        _ => dtype,
    }
}
