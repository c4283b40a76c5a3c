//! Writing along one dimension through an index tensor, with or without a reduction.

use super::begin_as;
use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::elements::{Guiding, Operation, Term, accumulator};
use crate::ops::shapes::{dense_like, dimension};
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::Layout;

#[derive(Clone, Copy, PartialEq)]
pub enum Reduction {
    Sum,
    Mean,
    Product,
    Minimum,
    Maximum,
}

/// `start`, with `source` written along `dim` where `index` says.
pub struct Scatter<'t> {
    pub start: &'t Tensor,
    pub dim: i64,
    pub index: &'t Tensor,
    pub source: Term<'t>,
    /// With whether the values of `start` take part in it.
    pub reduction: Option<(Reduction, bool)>,
}

/// Whether `index` is no larger than `tensor`, except along `free`.
fn fits(index: &Layout, tensor: &Layout, free: Option<usize>) -> Result<()> {
    let within = |dim: usize| Some(dim) == free || index.shape[dim] <= tensor.shape[dim];
    if index.shape.len() != tensor.shape.len() || !(0..index.shape.len()).all(within) {
        fail!(DEVBOUND_ERROR_MODEL, "the model scatters with indices of {index}, which do not fit {tensor}");
    }
    Ok(())
}

/// The value that `operation` leaves every other as it is.
fn identity(operation: Operation, accumulator: DType) -> Term<'static> {
    let (least, most) = match accumulator {
        DType::Int32 => (Term::Integer(i32::MIN.into()), Term::Integer(i32::MAX.into())),
        DType::Int64 => (Term::Integer(i64::MIN), Term::Integer(i64::MAX)),
        DType::Uint32 | DType::Uint64 => (Term::Integer(0), Term::Integer(-1)),
        _ => (Term::Real(f64::NEG_INFINITY), Term::Real(f64::INFINITY)),
    };
    match operation {
        Operation::Maximum => least,
        Operation::Minimum => most,
        _ => Term::Integer((operation == Operation::Multiply).into()),
    }
}

impl Scatter<'_> {
    /// Applies each of `passes` to the indexed elements of `target`.
    fn apply<'s>(
        &self,
        queue: &mut Queue,
        target: &Tensor,
        passes: impl IntoIterator<Item = (Operation, Term<'s>)>,
    ) -> Result<()> {
        if self.index.layout.is_empty() {
            return Ok(());
        }
        let (target, index) = (target.at_least_1d()?, self.index.at_least_1d()?);
        let dim = dimension(&target.layout, self.dim)?;
        fits(&index.layout, &target.layout, Some(dim))?;
        let (view, offsets) = queue.along(&target, dim, &index)?;
        let guide = Some((Guiding::ShiftsTarget, &offsets));
        passes.into_iter().try_for_each(|(operation, source)| {
            let Term::Tensor(source) = source else { return queue.apply(operation, &view, source, guide) };
            let source = source.at_least_1d()?;
            fits(&index.layout, &source.layout, None)?;
            queue.apply(operation, &view, Term::Tensor(&source.cut_to(&index.layout.shape)?), guide)
        })
    }
}

impl Operator for Scatter<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        Ok([dense_like(&self.start.layout, self.start.layout.dtype)])
    }

    fn compute(&self, queue: &mut Queue, [output]: &[Tensor; 1]) -> Result<()> {
        begin_as(queue, output, self.start)?;
        let Some((reduction, includes_start)) = self.reduction else {
            let pass = [(Operation::Assign, self.source)];
            return queue.through(output, output.layout.dtype, |queue, target| self.apply(queue, target, pass));
        };
        let operation = match reduction {
            Reduction::Sum | Reduction::Mean => Operation::Add,
            Reduction::Product => Operation::Multiply,
            Reduction::Minimum => Operation::Minimum,
            Reduction::Maximum => Operation::Maximum,
        };
        let reduce = |queue: &mut Queue, target: &Tensor, source| {
            let forget = (!includes_start).then(|| (Operation::Assign, identity(operation, target.layout.dtype)));
            self.apply(queue, target, forget.into_iter().chain([(operation, source)]))
        };
        queue.through(output, accumulator(output.layout.dtype), |queue, target| {
            reduce(queue, target, self.source)?;
            if reduction == Reduction::Mean {
                let counts = queue.scratch(DType::Int64, &target.layout.shape)?;
                queue.fill(&counts, Term::Integer(1))?;
                reduce(queue, &counts, Term::Integer(1))?;
                queue.apply(Operation::Divide, target, Term::Tensor(&counts), None)?;
            }
            Ok(())
        })
    }
}

/// `start`, with each slice of `source` along `dim` reduced into the one that the vector `index` names.
pub struct IndexReduce<'t> {
    pub start: &'t Tensor,
    pub dim: i64,
    pub index: &'t Tensor,
    pub source: &'t Tensor,
    pub reduction: (Reduction, bool),
}

impl Operator for IndexReduce<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        Ok([Layout::row_major(self.start.layout.dtype, &self.start.layout.shape)])
    }

    fn compute(&self, queue: &mut Queue, output: &[Tensor; 1]) -> Result<()> {
        let &Self { start, dim, source, reduction, .. } = self;
        let (mut index, slices) = (self.index.at_least_1d()?, source.at_least_1d()?.layout);
        let along = dimension(&slices, dim)?;
        if index.layout.shape[..] != [slices.shape[along]] {
            fail!(
                DEVBOUND_ERROR_MODEL,
                "the model reduces {slices} along dimension {along} by indices of {}",
                index.layout
            );
        }
        for _ in along + 1..slices.shape.len() {
            index = index.unsqueeze(1)?;
        }
        let index = &index.expand(&slices.shape)?;
        Scatter { start, dim, index, source: Term::Tensor(source), reduction: Some(reduction) }.compute(queue, output)
    }
}
