//! Bounds a sum over the domain by halving it, until each part is within the limits or a point is found beyond them.

use super::conditions::Conditions;
use crate::loops::sized::{Interval, Intervals, interval_of_sum};
use crate::loops::{Linear, Op, Sized, Term, TermId};

/// For one launch, in terms that are looked at. Ordinary kernels need a thousandth of it.
const BUDGET: usize = 1 << 18;

pub enum Outcome {
    Within(Interval),
    /// It has that value somewhere, or one further out.
    Beyond(f64),
    Unknown,
}

pub struct Search<'s, 'k> {
    pub sized: &'s Sized<'k>,
    budget: usize,
}

impl<'s, 'k> Search<'s, 'k> {
    pub fn new(sized: &'s Sized<'k>) -> Self {
        Self { sized, budget: BUDGET }
    }

    pub fn within(&mut self, sum: &Linear, limits: Interval, conditions: &Conditions, may_halve: bool) -> Outcome {
        let mut found = Interval::new(f64::INFINITY, f64::NEG_INFINITY);
        let mut is_in_doubt = false;
        let mut pending = vec![self.sized.intervals.clone()];
        let mut worth_halving = None;
        while let Some(mut part) = pending.pop() {
            let cost = (self.sized.terms.len() + 1) * (conditions.sums().len() + 1);
            let Some(budget) = self.budget.checked_sub(cost) else { return Outcome::Unknown };
            self.budget = budget;
            if !conditions.narrow(self.sized, &mut part) {
                continue;
            }
            let values = conditions.bound(sum, &part);
            if values.is_empty() {
                continue;
            }
            if values.is_within(limits) {
                found = found.or(values);
                continue;
            }
            if let Some(beyond) = self.try_corner(sum, limits, conditions, &part, values.high > limits.high) {
                return Outcome::Beyond(beyond);
            }
            let digits = worth_halving.get_or_insert_with(|| self.digits_behind(sum, conditions));
            let width = |digit: &TermId| (part[*digit].high - part[*digit].low) as u64;
            match digits
                .iter()
                .copied()
                .filter(|&digit| part[digit].is_finite())
                .max_by_key(width)
                .filter(|digit| may_halve && width(digit) > 0)
            {
                Some(digit) => {
                    let middle = part[digit].low + (width(&digit) / 2) as f64;
                    let mut upper = part.clone();
                    upper[digit].low = middle + 1.0;
                    part[digit].high = middle;
                    pending.extend([part, upper]);
                }
                None => is_in_doubt = true,
            }
        }
        if is_in_doubt { Outcome::Unknown } else { Outcome::Within(found) }
    }

    /// The sum at the corner of the part where it is likely to be greatest, or least, if that is beyond the limits.
    fn try_corner(
        &self,
        sum: &Linear,
        limits: Interval,
        conditions: &Conditions,
        part: &Intervals,
        upwards: bool,
    ) -> Option<f64> {
        // It starts anew, since the part's other intervals take the mask for granted.
        let mut point = self.sized.intervals.clone();
        for (digit, _) in self.sized.digits() {
            let takes_high = upwards == (sum.factor_of(digit) >= 0);
            point[digit] = Interval::point(if takes_high { part[digit].high } else { part[digit].low });
        }
        if !conditions.surely_hold(self.sized, &mut point) {
            return None;
        }
        // Where the data decides, every valid choice must be beyond them.
        let values = interval_of_sum(sum, &point);
        if values.low > limits.high { Some(values.low) } else { (values.high < limits.low).then_some(values.high) }
    }

    /// The digits that matter in another way than by their own factors in the sum.
    fn digits_behind(&self, sum: &Linear, conditions: &Conditions) -> Vec<TermId> {
        let sized = self.sized;
        let computed = sum.term_ids().filter(|&term| sized.digit(term).is_none());
        let is_data = |term: TermId| match sized.terms[term] {
            Term::Value(value) => {
                matches!(sized.kernel.values[value].op, Op::Load(_) | Op::Reduce(..) | Op::Unknown(..))
            }
            _ => false,
        };
        let is_needed = sized.needed_for(computed.chain(conditions.sums().iter().flat_map(Linear::term_ids)), is_data);
        sized.digits().map(|(digit, _)| digit).filter(|&digit| is_needed[digit]).collect()
    }
}
