//! Works out a size that the code never reads from its bounds, which are all that a library states of it.
//!
//! The exporter got those bounds by putting the free sizes' bounds into the size's formula.

use crate::format::expression::{Number, Operator};
use crate::signature::{Axis, Formula, Signature};

/// With one bound only, multiples up to this are tried, beside the one that needs no offset.
const STEEPEST_TRIED: i64 = 8;

/// `None` for a bound that is not checked.
#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    low: Option<i64>,
    high: Option<i64>,
}

impl Bounds {
    pub fn of(signature: &Signature, Axis(input, dim): Axis) -> Self {
        Self::new(signature.inputs[input].spec.min[dim], signature.inputs[input].spec.max[dim])
    }

    fn new(min: i64, max: i64) -> Self {
        Self { low: (min > 0).then_some(min), high: (max < i64::MAX).then_some(max) }
    }
}

/// A dimension that the code reads.
#[derive(Clone, Copy)]
pub struct Free {
    pub axis: Axis,
    pub bounds: Bounds,
    /// By how much it grows when its symbol grows by one, if the file says.
    pub step: Option<i64>,
}

fn number(value: i64) -> Number {
    i128::from(value).into()
}

/// `slope * axis + offset`, written with whole numbers.
fn line(axis: Axis, slope: Number, offset: Number) -> Option<Formula> {
    let divisor = *slope.denom();
    let whole =
        |value: Number| Some(value).filter(Number::is_integer)?.to_integer().try_into().ok().map(Formula::Number);
    let scaled = whole(slope * divisor)?.apply(Operator::Multiply, Formula::Leaf(axis));
    Some(scaled.apply(Operator::Add, whole(offset * divisor)?).apply(Operator::Divide, whole(divisor.into())?))
}

fn lines(wanted: Bounds, Free { axis, bounds, step }: Free) -> Vec<Formula> {
    let through = |slope: Number, (size, free): (i64, i64)| line(axis, slope, number(size) - slope * number(free));
    let (low, high) = (wanted.low.zip(bounds.low), wanted.high.zip(bounds.high));
    if let (Some(low), Some(high)) = (low, high) {
        let slope = Number::new((high.0 - low.0).into(), (high.1 - low.1).max(1).into());
        // Symbols start at about 2, so a dimension starts no lower than its step.
        let is_possible =
            step.map_or(*slope.denom() <= (low.1 / 2).max(1).into(), |it| (slope * number(it)).is_integer());
        return Vec::from_iter(through(slope, low).filter(|_| is_possible));
    }
    let (step, known) = (number(step.unwrap_or(1)), low.or(high));
    let ratio =
        known.map(|(size, free)| number(size) / number(free.max(1))).filter(|ratio| (ratio * step).is_integer());
    let slopes =
        (1..=STEEPEST_TRIED).map(|slope| number(slope) / step).filter(|slope| Some(*slope) != ratio).chain(ratio);
    let points = known.map_or(vec![(0, 0), (1, 0), (-1, 0)], |point| vec![point]);
    slopes.flat_map(|slope| Vec::from_iter(points.iter().filter_map(|&point| through(slope, point)))).collect()
}

/// The formulas that would give these bounds: lines in one free size, and sums and products of two.
pub fn formulas_for(wanted: Bounds, free: &[Free]) -> Vec<Formula> {
    let at = |formula: &Formula, bound: &dyn Fn(&Free) -> Option<i64>| {
        formula.exactly(&|axis| bound(free.iter().find(|free| free.axis == *axis)?))
    };
    let (low, high) = (|free: &Free| free.bounds.low, |free: &Free| free.bounds.high);
    let mut formulas = Vec::from_iter(free.iter().flat_map(|&free| lines(wanted, free)));
    for (place, first) in free.iter().enumerate() {
        for second in &free[place + 1..] {
            let [sum, product] = [Operator::Add, Operator::Multiply]
                .map(|operator| Formula::Leaf(first.axis).apply(operator, Formula::Leaf(second.axis)));
            let known = |it: &Formula| wanted.low.zip(at(it, &low)).or(wanted.high.zip(at(it, &high)));
            let whole = |value: Number| i64::try_from(value.to_integer()).ok().map(Formula::Number);
            let offset = known(&sum).map_or(Some(Formula::Number(0)), |(size, sum)| whole(number(size) - sum));
            let factor = known(&product).map_or(Some(Formula::Number(1)), |(size, it)| whole(number(size) / it));
            formulas.extend(offset.map(|offset| sum.apply(Operator::Add, offset)));
            formulas.extend(factor.map(|factor| factor.apply(Operator::Multiply, product)));
        }
    }
    let least = |free: &Free| Some(free.bounds.low.unwrap_or(2 * free.step.unwrap_or(1)));
    formulas.retain(|formula| {
        at(formula, &high) == wanted.high.map(number)
            && wanted.low.is_none_or(|size| at(formula, &low).is_none_or(|value| value == number(size)))
            && at(formula, &least).is_some_and(|value| value >= number(1))
    });
    formulas
}

/// Where a size has the same bounds as one that is read, no other formula is likely enough to let it pass by.
pub fn equalities_first(mut formulas: Vec<Formula>) -> Vec<Formula> {
    let is_equality = |formula: &Formula| matches!(formula, Formula::Leaf(_));
    if formulas.iter().any(is_equality) {
        formulas.retain(is_equality);
    }
    formulas
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: i64 = i64::MAX;

    fn formulas(wanted: (i64, i64), free: &[(i64, i64)]) -> Vec<String> {
        let free = free.iter().enumerate().map(|(input, &(min, max))| Free {
            axis: Axis(input, 0),
            bounds: Bounds::new(min, max),
            step: None,
        });
        formulas_for(Bounds::new(wanted.0, wanted.1), &Vec::from_iter(free)).iter().map(Formula::to_string).collect()
    }

    #[test]
    fn two_bounds_determine_a_formula() {
        assert_eq!(formulas((4, 8192), &[(2, 4096)]), ["2 * input0[0]"]);
        assert_eq!(formulas((3, 4097), &[(2, 9), (2, 4096)]), ["input1[0] + 1"]);
        assert_eq!(formulas((2, 64), &[(5, 129)]), ["(input0[0] - 1) / 2"]);
        assert_eq!(formulas((4, 49), &[(2, 9), (2, 40)]), ["input0[0] + input1[0]"]);
        assert_eq!(formulas((12, 1230), &[(2, 10), (2, 41)]), ["3 * (input0[0] * input1[0])"]);
        assert_eq!(formulas((2, 9), &[(2, 64)]), [""; 0]);
    }

    #[test]
    fn one_bound_leaves_several() {
        let found = formulas((4, NONE), &[(2, NONE), (2, 40)]);
        assert!(["input0[0] + 2", "2 * input0[0]"].iter().all(|it| found.contains(&it.to_string())), "{found:?}");
        assert!(!found.contains(&"2 * input1[0]".into()), "{found:?}");
    }
}
