//! Whether one signature admits all the inputs that another does.

use itertools::Itertools;

use super::{Axis, Change, Doubt, Formula, Relation, Signature};
use crate::error::{Advice, Result, fail};
use crate::format::expression::Operator;

/// Of the sets of sizes that one proof goes through.
const MOST_POINTS: i64 = 1 << 17;
/// A definition that would be longer is left out, which proves less.
const MOST_TERMS: usize = 1024;

impl Signature {
    /// Refuses a replacement whose changes to inputs, orders or relations would fail a call that this signature admits. Both
    /// have inputs of the same ranks.
    pub fn check_covered_by(&self, replacement: &Self) -> Result<()> {
        for (index, (old, new)) in self.inputs.iter().zip(&replacement.inputs).enumerate() {
            let changers = match (old.change, new.change) {
                (Change::Never | Change::Possible, Change::Certain) => Some(["replacement", "program"]),
                (Change::Certain, Change::Never) => Some(["program", "replacement"]),
                _ => None,
            };
            if let Some([one, other]) = changers {
                fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the {one} changes input {index}, but the {other} does not");
            }
            let refuses_more = match (old.doubt, new.doubt) {
                (_, None) | (Some(Doubt::Unknown(_)), _) => false,
                (Some(Doubt::UnlessGivenSo), Some(Doubt::UnlessGivenSo)) => old.open_dims() != new.open_dims(),
                _ => true,
            };
            if refuses_more {
                fail!(
                    DEVBOUND_ERROR_TENSOR_MISMATCH,
                    "the order in memory of input {index} is not known in the replacement; declare it in that one's load \
                     options"
                );
            }
        }
        // A size in doubt must fit every candidate.
        let is_in_same_doubt = |axis: &Axis| {
            let [old, new] = [self, replacement].map(|it| it.relations.all.iter().find(|it| it.axis == *axis));
            self.unsure.contains(axis) && old.map(|it| &it.formulas) == new.map(|it| &it.formulas)
        };
        if let Some(axis) = replacement.unsure.iter().find(|axis| !is_in_same_doubt(axis)) {
            fail!(
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                advice = Advice::Declare("when you load that one".into()),
                "how {axis} follows from other sizes is not known in the replacement"
            );
        }
        if let Some(new) = replacement.relations.conditions.iter().find(|it| !self.relations.conditions.contains(it)) {
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the replacement has the guard {new}, but the program does not");
        }
        let known = Known::of(self);
        let unmet_whole = replacement.relations.wholes.iter().find(|whole| !known.is_whole(whole));
        let unmet_relation = replacement.relations.all.iter().find(|relation| !known.implies(relation));
        let need = match (unmet_whole, unmet_relation) {
            (Some(whole), _) => format!("{whole} to be a whole number"),
            (_, Some(Relation { axis, formulas })) => format!("{axis} = {}", formulas.iter().join(" or ")),
            (None, None) => return Ok(()),
        };
        fail!(
            DEVBOUND_ERROR_TENSOR_MISMATCH,
            "the replacement needs {need}, but the program is not known to; if its calls do keep to that, declare it at \
             the program's load"
        )
    }
}

/// What holds for every call that a signature admits.
struct Known<'s> {
    signature: &'s Signature,
    /// Sizes in terms of the free ones, which have no entry here.
    definitions: Vec<(Axis, Formula)>,
}

fn substituted(formula: &Formula, definitions: &[(Axis, Formula)]) -> Formula {
    let definition = |leaf: &Axis| definitions.iter().find(|(axis, _)| axis == leaf).map(|(_, it)| it.clone());
    let substituted = formula.substitute(&|leaf| definition(leaf).or(Some(Formula::Leaf(*leaf))));
    substituted.expect("each leaf has a substitute")
}

/// Whether it neither rounds nor compares.
fn is_rational(formula: &Formula) -> bool {
    use Operator::*;
    let Formula::Apply(operator, operands) = formula else { return true };
    matches!(operator, Add | Subtract | Multiply | Divide) && operands.iter().all(is_rational)
}

impl<'s> Known<'s> {
    fn of(signature: &'s Signature) -> Self {
        let mut known = Self { signature, definitions: Vec::new() };
        for (input, shape) in signature.open_shapes().iter().enumerate() {
            let fixed = shape.iter().enumerate().filter(|(_, size)| **size != super::OPEN);
            known.definitions.extend(fixed.map(|(dim, &size)| (Axis(input, dim), Formula::Number(size))));
        }
        for Relation { axis, formulas } in &signature.relations.all {
            if let [only] = &formulas[..] {
                known.add_equation(&Formula::Leaf(*axis), only);
            }
        }
        known
    }

    /// It defines a size if either side is a free one that the other lacks.
    fn add_equation(&mut self, left: &Formula, right: &Formula) {
        let definition = match [left, right].map(|side| substituted(side, &self.definitions)) {
            [Formula::Leaf(axis), formula] | [formula, Formula::Leaf(axis)] if !formula.leaves().contains(&&axis) => {
                [(axis, formula)]
            }
            _ => return,
        };
        let updated = self.definitions.iter().map(|(axis, formula)| (*axis, substituted(formula, &definition)));
        let all = Vec::from_iter(updated.chain(definition.clone()));
        if all.iter().all(|(_, formula)| formula.size() <= MOST_TERMS) {
            self.definitions = all;
        }
    }

    fn implies(&self, wanted: &Relation) -> bool {
        let is_wanted = |formula: &Formula| wanted.formulas.iter().any(|it| self.are_equal(it, formula));
        let is_as_strict = |own: &Relation| own.axis == wanted.axis && own.formulas.iter().all(is_wanted);
        is_wanted(&Formula::Leaf(wanted.axis)) || self.signature.relations.all.iter().any(is_as_strict)
    }

    fn is_whole(&self, wanted: &Formula) -> bool {
        let rounded = wanted.clone().apply(Operator::DivideDown, Formula::Number(1));
        let sizes = self.signature.dynamic_axes().map(Formula::Leaf);
        let mut wholes = self.signature.relations.wholes.iter().cloned().chain(sizes).chain([rounded]);
        wholes.any(|whole| self.are_equal(&whole, wanted))
    }

    /// False too if it cannot be proved. Two rational functions are equal if they agree on more values of each size than
    /// their degree in it. Other formulas must agree on every value.
    fn are_equal(&self, left: &Formula, right: &Formula) -> bool {
        let [left, right] = [left, right].map(|side| substituted(side, &self.definitions));
        if left == right {
            return true;
        }
        let leaves = [left.leaves(), right.leaves()].concat();
        let axes = Vec::from_iter(leaves.iter().map(|axis| **axis).unique_by(|&Axis(input, dim)| (input, dim)));
        let values_of = |axis @ &Axis(input, dim): &Axis| {
            let spec = &self.signature.inputs[input].spec;
            let degree = leaves.iter().filter(|leaf| **leaf == axis).count() as i64;
            let enough = if is_rational(&left) && is_rational(&right) { degree } else { i64::MAX };
            spec.min[dim]..=spec.max[dim].min(spec.min[dim].saturating_add(enough))
        };
        let ranges = Vec::from_iter(axes.iter().map(values_of));
        let points = ranges.iter().fold(1i64, |all, it| all.saturating_mul((it.end() - it.start()).saturating_add(1)));
        let agree = |sizes: Vec<i64>| {
            let size = |leaf: &Axis| Some(sizes[axes.iter().position(|axis| axis == leaf)?]);
            left.exactly(&size).is_some_and(|value| right.exactly(&size) == Some(value))
        };
        points <= MOST_POINTS && ranges.into_iter().multi_cartesian_product().all(agree)
    }
}
