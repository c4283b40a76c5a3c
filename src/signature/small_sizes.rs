//! Sizes 0 and 1. PyTorch compiles a dynamic size as if it were at least 2, and writes that bound for a minimum of 0, 1
//! or 2 alike. So only the caller or the exporter knows whether a model is right below it.

use itertools::Itertools;

use super::{Axis, Formula, Relation, Signature};
use crate::error::{Advice, Result, fail};

/// A promise that some dimensions are right from `size` up. `None` stands for every input, or every dimension.
pub struct LeastSize {
    pub input: Option<usize>,
    pub dim: Option<usize>,
    pub size: i64,
}

impl LeastSize {
    pub const ANY_FROM_0: Self = Self { input: None, dim: None, size: 0 };

    fn covers(&self, Axis(input, dim): Axis) -> bool {
        self.input.is_none_or(|it| it == input) && self.dim.is_none_or(|it| it == dim)
    }
}

impl Signature {
    fn min_of(&mut self, Axis(input, dim): Axis) -> &mut i64 {
        &mut self.inputs[input].spec.min[dim]
    }

    /// Whether its lower bound is the 2 that says nothing of the export's.
    fn stops_at_2(&self, Axis(input, dim): Axis) -> bool {
        let input = &self.inputs[input];
        !self.has_tried_small_sizes && input.stated_min[dim] == 2 && input.spec.max[dim] > 2
    }

    /// The dimensions that always have the same size as `axis`, with itself.
    fn equal_to(&self, axis: Axis) -> Vec<Axis> {
        let equality = |relation: &Relation| match relation.formulas[..] {
            [Formula::Leaf(other)] => Some((relation.axis, other)),
            _ => None,
        };
        let pairs = self.relations.all.iter().filter_map(equality).flat_map(|(a, b)| [(a, b), (b, a)]).collect_vec();
        let mut equal = vec![axis];
        while let Some(&(_, next)) = pairs.iter().find(|(from, to)| equal.contains(from) && !equal.contains(to)) {
            equal.push(next);
        }
        equal
    }

    /// A bound that the file really states is never lowered.
    pub fn set_least_size(&mut self, least: &LeastSize) -> Result<()> {
        let covered = self.dynamic_axes().filter(|&axis| least.covers(axis));
        for axis @ Axis(input, dim) in covered.flat_map(|axis| self.equal_to(axis)).collect_vec() {
            let most = self.inputs[input].spec.max[dim];
            if least.size > most {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "{axis} is declared from {}, but is at most {most}", least.size);
            }
            let floor = match &self.inputs[input] {
                input if self.has_tried_small_sizes => input.spec.min[dim],
                _ if self.stops_at_2(axis) => 0,
                input => input.stated_min[dim],
            };
            *self.min_of(axis) = least.size.max(floor);
            let stated = &mut self.inputs[input].stated_min[dim];
            *stated = least.size.max(*stated);
        }
        self.lower_derived_bounds();
        Ok(())
    }

    /// A size such as `2 * batch` got its bound from the 2 of `batch`, and so follows it down.
    fn lower_derived_bounds(&mut self) {
        for Relation { axis, formulas } in self.relations.all.clone() {
            let [formula @ Formula::Apply(..)] = &formulas[..] else { continue };
            let checked = formula.value(&|&Axis(input, dim)| Some(self.inputs[input].stated_min[dim]));
            let least = formula.value(&|&Axis(input, dim)| Some(self.inputs[input].spec.min[dim]));
            if let Some(least) = least.filter(|_| checked == Some(self.inputs[axis.0].stated_min[axis.1])) {
                *self.min_of(axis) = least.max(0);
            }
        }
    }

    /// How to vouch for the sizes below 2 that keep this input out.
    pub(super) fn advice_on_small_sizes(&self, input: usize, shape: &[i64]) -> Option<Advice> {
        let least = shape.iter().zip(&self.inputs[input].spec.min).enumerate();
        let statements = least
            .filter(|&(dim, (size, min))| size < min && *min <= 2 && self.stops_at_2(Axis(input, dim)))
            .map(|(dim, (size, _))| format!("{} >= {size}", Axis(input, dim)))
            .join("; ");
        (!statements.is_empty()).then_some(Advice::VouchForSmallSizes(statements))
    }
}
