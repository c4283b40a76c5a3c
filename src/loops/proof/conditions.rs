//! What is known to hold wherever an access happens, and how that narrows the terms.

use crate::loops::sized::{Interval, Intervals, interval_of_sum};
use crate::loops::{Access, Binary, Linear, Op, Sized, Term, Unary, ValueId};

#[derive(Default)]
pub struct Conditions {
    /// Sums that are negative: first by the assertions, and then by the mask.
    facts: Vec<Linear>,
    asserted: usize,
    mask: Option<ValueId>,
}

/// The conditions that all hold if this one does. `a or not b` is `a`, if all of `b` is among the `known`.
fn parts(sized: &Sized, condition: ValueId, known: &[ValueId]) -> Vec<ValueId> {
    let op = |value: ValueId| &sized.kernel.values[value].op;
    let mut found = Vec::new();
    let mut pending = vec![condition];
    while let Some(next) = pending.pop() {
        if found.contains(&next) {
            continue;
        }
        found.push(next);
        match *op(next) {
            Op::Binary(Binary::And, left, right) => pending.extend([left, right]),
            Op::Binary(Binary::Or, then, unless) if matches!(op(unless), Op::Unary(Unary::Not, it) if known.contains(it)) =>
            {
                pending.push(then);
            }
            _ => {}
        }
    }
    found
}

impl Conditions {
    pub fn of(sized: &Sized, access: &Access) -> Self {
        let masks = access.mask.map_or(Vec::new(), |mask| parts(sized, mask, &[]));
        let mut conditions = Self { mask: access.mask, ..Self::default() };
        for part in access.checks.iter().flat_map(|&check| parts(sized, check, &masks)) {
            conditions.add(sized, part);
        }
        conditions.asserted = conditions.facts.len();
        for part in masks {
            conditions.add(sized, part);
        }
        conditions
    }

    fn add(&mut self, sized: &Sized, truth: ValueId) {
        let sum = &sized.sums[truth];
        self.facts.extend(sum.times(-1));
        if let [(term, factor)] = sum.terms[..]
            && let Term::IsNegative(compared) = &sized.terms[term]
        {
            self.facts.extend(if factor == 1 { Some(compared.clone()) } else { compared.complement() });
        }
    }

    pub fn sums(&self) -> &[Linear] {
        &self.facts
    }

    /// Says whether a point is left.
    pub fn narrow(&self, sized: &Sized, intervals: &mut Intervals) -> bool {
        narrow(sized, &self.facts, intervals)
    }

    /// For intervals that hold one point: whether the access happens there, unless the data fails an assertion.
    pub fn surely_hold(&self, sized: &Sized, intervals: &mut Intervals) -> bool {
        narrow(sized, &self.facts[..self.asserted], intervals)
            && self.mask.is_none_or(|mask| sized.interval_of(mask, intervals).low == 1.0)
    }

    pub fn bound(&self, sum: &Linear, intervals: &Intervals) -> Interval {
        bound(sum, &self.facts, intervals)
    }
}

/// A fact about several terms bounds a sum that has a multiple of them, as `r + 107 * x < 320` does `32 * r + 3424 * x`.
fn bound(sum: &Linear, facts: &[Linear], intervals: &Intervals) -> Interval {
    let mut interval = interval_of_sum(sum, intervals);
    for fact in facts.iter().filter(|fact| fact.terms.len() > 1) {
        let (term, factor) = fact.terms[0];
        let multiple = sum.factor_of(term).checked_div(factor).unwrap_or(0);
        let Some(rest) = multiple.checked_neg().filter(|&it| it != 0).and_then(|it| sum.plus(it, fact)) else {
            continue;
        };
        let rest = interval_of_sum(&rest, intervals);
        if multiple > 0 {
            interval.high = interval.high.min(rest.high - multiple as f64);
        } else {
            interval.low = interval.low.max(rest.low - multiple as f64);
        }
    }
    interval
}

fn narrow(sized: &Sized, facts: &[Linear], intervals: &mut Intervals) -> bool {
    const ROUNDS: usize = 2;
    (0..ROUNDS).all(|_| facts.iter().all(|fact| apply(fact, intervals)) && follow(sized, facts, intervals))
}

/// Each term is bounded by the least that the others can add up to.
fn apply(fact: &Linear, intervals: &mut Intervals) -> bool {
    for &(term, factor) in &fact.terms {
        let mut others = fact.clone();
        others.terms.retain(|it| it.0 != term);
        let room =
            Interval::point(-1.0 - interval_of_sum(&others, intervals).low).floor_quotient(factor.saturating_abs());
        let allowed = if factor > 0 {
            Interval::new(f64::NEG_INFINITY, room.high)
        } else {
            Interval::new(-room.high, f64::INFINITY)
        };
        intervals[term] = intervals[term].and(allowed);
        if intervals[term].is_empty() {
            return false;
        }
    }
    interval_of_sum(fact, intervals).low < 0.0
}

/// Passes the narrower intervals on to the terms that are computed from them.
fn follow(sized: &Sized, facts: &[Linear], intervals: &mut Intervals) -> bool {
    sized.terms.iter_enumerated().all(|(id, term)| {
        let computed = sized.interval_of_term(term, intervals, |sum| bound(sum, facts, intervals));
        intervals[id] = intervals[id].and(computed);
        !intervals[id].is_empty()
    })
}
