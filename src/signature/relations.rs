//! How the sizes of a program's inputs depend on each other.
//!
//! The compiled code reads each free size from one dimension and computes the others from it, so it would run past the end
//! of an input that is smaller than it expects.

use itertools::Itertools;

use super::conditions::Condition;
use crate::error::{Advice, Result, fail};
pub use crate::format::expression::{Axis, Formula};
use crate::plan::Dims;

/// The size of a dimension that is yet to be chosen.
pub const OPEN: i64 = -1;

#[derive(Clone)]
pub struct Relation {
    pub axis: Axis,
    /// It must equal one of these. There are several if the file does not say which.
    pub formulas: Vec<Formula>,
}

#[derive(Default)]
pub struct Relations {
    pub all: Vec<Relation>,
    /// Free sizes that are read from a multiple of them, and so must come out whole.
    pub wholes: Vec<Formula>,
    /// Sizes that the wrapper divides by.
    pub divisors: Vec<Formula>,
    /// Sizes that it passes to a kernel in 32 bits.
    pub counts: Vec<Formula>,
    /// Only the exporter knows these.
    pub conditions: Vec<Condition>,
}

pub fn size_in(shapes: &[Dims]) -> impl Fn(&Axis) -> Option<i64> {
    |&Axis(input, dim)| shapes.get(input)?.get(dim).copied().filter(|&size| size != OPEN)
}

fn describe(formula: &Formula, shapes: &[Dims]) -> String {
    let value = formula.exactly(&size_in(shapes)).map_or("undefined".into(), |value| value.to_string());
    match formula {
        Formula::Leaf(Axis(input, dim)) => format!("dimension {dim} of input {input}, which is {value}"),
        _ => format!("{formula}, which is {value}"),
    }
}

impl Relations {
    pub fn check(&self, shapes: &[Dims]) -> Result<()> {
        let size = size_in(shapes);
        if let Some(whole) = self.wholes.iter().find(|whole| whole.value(&size).is_none()) {
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "{}, must be a whole number", describe(whole, shapes));
        }
        let is_broken = |it: &&Relation| it.formulas.iter().all(|formula| formula.value(&size) != size(&it.axis));
        if let Some(Relation { axis, formulas }) = self.all.iter().find(is_broken) {
            let (given, wanted) =
                (Formula::Leaf(*axis), Vec::from_iter(formulas.iter().map(|it| describe(it, shapes))));
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "{}, must equal {}", describe(&given, shapes), wanted.join(", or "));
        }
        self.conditions.iter().try_for_each(|condition| condition.check(&size))?;
        let overflows = |count: &&Formula| count.exactly(&size).is_some_and(|it| it > i128::from(i32::MAX).into());
        if let Some(count) = self.counts.iter().find(overflows) {
            fail!(
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                "the model counts to {}, and would overflow the 32 bits that it was compiled with; the most is {}",
                describe(count, shapes),
                i32::MAX
            );
        }
        self.check_divisors(shapes)
    }

    pub fn check_divisors(&self, shapes: &[Dims]) -> Result<()> {
        if let Some(zero) = self.divisors.iter().find(|divisor| divisor.value(&size_in(shapes)) == Some(0)) {
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the model divides by {}", describe(zero, shapes));
        }
        Ok(())
    }

    /// For a dimension whose relation the file leaves open: passes only a size that every possible relation gives.
    pub fn check_beyond_doubt(&self, axis: Axis, shapes: &[Dims]) -> Result<()> {
        let size = size_in(shapes);
        let formulas = self.all.iter().find(|it| it.axis == axis).map_or(&[][..], |it| &it.formulas);
        if !formulas.is_empty() && formulas.iter().all(|formula| formula.value(&size) == size(&axis)) {
            return Ok(());
        }
        let choices = match formulas {
            [] => format!("\"{axis} = 2 * input0[0] + 1\""),
            _ => formulas.iter().map(|formula| format!("\"{axis} = {formula}\"")).join(" or "),
        };
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            advice = Advice::Declare(format!("as in {choices}")),
            "the model computes {axis} from other sizes, and its file does not show how"
        )
    }

    /// Chooses each size that is [`OPEN`]: as the others demand if they do, and else near what `usual` says.
    pub fn complete(&self, shapes: &mut [Dims], usual: impl Fn(Axis) -> i64) {
        self.propagate(shapes);
        let axes = Vec::from_iter(axes_of(shapes));
        let (dependent, free): (Vec<_>, _) = axes.iter().partition(|&&axis| self.all.iter().any(|it| it.axis == axis));
        for &axis @ Axis(input, dim) in free.into_iter().chain(dependent) {
            if shapes[input][dim] == OPEN {
                shapes[input][dim] = self.whole_from(axis, usual(axis));
                self.propagate(shapes);
            }
        }
    }

    /// The first size from `least` on that `axis` may have, as far as the wholes and its own conditions go.
    pub fn whole_from(&self, axis: Axis, least: i64) -> i64 {
        const LARGEST_STEP: i64 = 1 << 12;
        let wholes = self.wholes.iter().filter(|whole| whole.leaves() == [&axis]);
        let conditions = Vec::from_iter(self.conditions.iter().filter(|condition| condition.axes() == [axis]));
        let fits = |&size: &i64| {
            wholes.clone().all(|whole| whole.value(&|_| Some(size)).is_some())
                && conditions.iter().all(|condition| condition.holds(&|_| Some(size)))
        };
        (least..least.saturating_add(LARGEST_STEP)).find(fits).unwrap_or(least)
    }

    /// Settles each size that is the only open one of a relation.
    pub(super) fn propagate(&self, shapes: &mut [Dims]) {
        while let Some((Axis(input, dim), size)) = self.all.iter().find_map(|relation| relation.solve(shapes)) {
            shapes[input][dim] = size;
        }
    }
}

impl Relation {
    pub(super) fn axes(&self) -> impl Iterator<Item = Axis> {
        self.formulas.iter().flat_map(Formula::leaves).copied().chain([self.axis])
    }

    fn solve(&self, shapes: &[Dims]) -> Option<(Axis, i64)> {
        let (formula, size) = (self.formulas.first()?, size_in(shapes));
        let Some(wanted) = size(&self.axis) else { return Some((self.axis, formula.value(&size)?.max(0))) };
        if self.formulas.iter().any(|formula| formula.value(&size) == Some(wanted)) {
            return None;
        }
        // Sizes grow with the ones that they are made of.
        let open = *formula.leaves().into_iter().find(|leaf| size(leaf).is_none())?;
        let at = |guess: i64| formula.exactly(&|axis| if *axis == open { Some(guess) } else { size(axis) });
        let (mut low, mut high) = (0, 1 << 40);
        while low < high {
            let middle = low + (high - low) / 2;
            if at(middle)? < i128::from(wanted).into() { low = middle + 1 } else { high = middle }
        }
        Some((open, low))
    }
}

pub fn axes_of(shapes: &[Dims]) -> impl Iterator<Item = Axis> {
    shapes.iter().enumerate().flat_map(|(input, shape)| (0..shape.len()).map(move |dim| Axis(input, dim)))
}
