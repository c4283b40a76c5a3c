//! Finds the simplest sum for each value, from those of its operands and from what their intervals rule out.

use num_integer::gcd;
use smallvec::SmallVec;

use super::{Digit, Interval, Linear, Numbers, Sized, Term, TermId, interval_of_sum};
use crate::format::DType;
use crate::loops::types::{self, is_float};
use crate::loops::{Binary, Op, Unary, ValueId};

impl Sized<'_> {
    pub(super) fn add_value(&mut self, id: ValueId, numbers: &Numbers) {
        let value = &self.kernel.values[id];
        if value.op.has_effect() {
            return;
        }
        // Sums wrap around as the GPU's own signed integers do. In any other type they must stay in range.
        let wraps_alike = matches!(value.dtype, DType::Int32 | DType::Int64);
        let is_right =
            |sized: &Self, sum: &Linear| wraps_alike || is_float(value.dtype) || sized.over_all(sum).fits(value.dtype);
        self.sums[id] = match self.simplified(id, numbers) {
            Some(sum) if is_right(self, &sum) => sum,
            _ => self.add_term(Term::Value(id), !is_float(value.dtype)),
        };
    }

    pub fn over_all(&self, sum: &Linear) -> Interval {
        interval_of_sum(sum, &self.intervals)
    }

    /// An integer that can have only one value needs no term.
    fn add_term(&mut self, term: Term, is_integer: bool) -> Linear {
        let interval = self.interval_of_term(&term, &self.intervals, |sum| self.over_all(sum));
        if let Some(only) = interval.as_point().filter(|_| is_integer) {
            return (only as i64).into();
        }
        self.intervals.push(interval);
        self.terms.push(term).into()
    }

    /// The value's sum, if that is the value itself and not only its low bits.
    pub fn exact(&self, value: ValueId) -> Option<&Linear> {
        let (sum, dtype) = (&self.sums[value], self.kernel.values[value].dtype);
        let is_whole_term =
            || dtype != DType::Uint64 && sum.as_term().is_some_and(|term| self.is_own_term(value, term));
        (!is_float(dtype) && (is_whole_term() || self.over_all(sum).fits(dtype))).then_some(sum)
    }

    fn simplified(&mut self, id: ValueId, numbers: &Numbers) -> Option<Linear> {
        let kernel = self.kernel;
        let value = &kernel.values[id];
        match value.op {
            Op::Select(condition, then, otherwise) => {
                let is_true = self.sums[condition].as_constant()? != 0;
                Some(self.sums[if is_true { then } else { otherwise }].clone())
            }
            _ if is_float(value.dtype) => None,
            Op::Load(ref access) if access.mask.is_some_and(|mask| self.sums[mask] == 0.into()) => Some(0.into()),
            Op::Integer(number) => Some(number.into()),
            Op::Argument(parameter) => Some(types::wrap(numbers[parameter], value.dtype).into()),
            Op::Index(axis) => {
                let digits = self.digits().filter(|(_, digit)| digit.axis == axis);
                Some(Linear { constant: 0, terms: digits.map(|(term, digit)| (term, digit.stride)).collect() })
            }
            Op::Convert(operand) => self.exact(operand).cloned(),
            Op::Unary(Unary::Negate, operand) => self.sums[operand].times(-1),
            Op::Unary(Unary::Not, operand) if value.dtype == DType::Bool => {
                Linear::from(1).plus(-1, &self.sums[operand])
            }
            Op::Unary(Unary::Abs, operand) => self.exact(operand).filter(|sum| self.over_all(sum).low >= 0.0).cloned(),
            Op::Binary(binary, left, right) if !is_float(kernel.values[left].dtype) => self.binary(binary, left, right),
            _ => None,
        }
    }

    fn binary(&mut self, binary: Binary, left: ValueId, right: ValueId) -> Option<Linear> {
        let (one, other) = (&self.sums[left], &self.sums[right]);
        match binary {
            Binary::Add => one.plus(1, other),
            Binary::Subtract => one.plus(-1, other),
            Binary::Multiply => match (one.as_constant(), other.as_constant()) {
                (Some(factor), _) => other.times(factor),
                (_, factor) => one.times(factor?),
            },
            Binary::Divide | Binary::Remainder => {
                let divisor = self.exact(right)?.as_constant().filter(|&divisor| divisor > 0)?;
                self.divide(binary, left, divisor)
            }
            Binary::Min | Binary::Max => {
                let excess = self.over_all(&self.exact(left)?.plus(-1, self.exact(right)?)?);
                let is_less = if excess.high <= 0.0 { true } else { (excess.low >= 0.0).then_some(false)? };
                Some(if is_less == (binary == Binary::Min) { one } else { other }.clone())
            }
            Binary::Less => self.is_negative(self.exact(left)?.plus(-1, self.exact(right)?)?),
            Binary::LessOrEqual => self.is_negative(self.exact(right)?.plus(-1, self.exact(left)?)?.complement()?),
            Binary::And | Binary::Or if self.kernel.values[left].dtype == DType::Bool => {
                let neutral = Some(i64::from(binary == Binary::And));
                if one.as_constant() == neutral {
                    Some(other.clone())
                } else {
                    (other.as_constant() == neutral).then(|| one.clone())
                }
            }
            _ => None,
        }
    }

    fn divide(&mut self, binary: Binary, dividend: ValueId, divisor: i64) -> Option<Linear> {
        let term = if binary == Binary::Divide { Term::Quotient } else { Term::Remainder };
        let interval = self.over_all(self.exact(dividend)?);
        if !interval.is_finite() {
            return None;
        }
        if interval.low >= 0.0 {
            for (term, factor) in self.sums[dividend].terms.clone() {
                if self.may_cut && divisor % factor == 0 {
                    self.cut(term, divisor / factor.abs());
                }
            }
            let (whole, rest) = self.sums[dividend].split(divisor);
            let carry = self.over_all(&rest).floor_quotient(divisor);
            match (carry.as_point(), binary) {
                (Some(carry), Binary::Divide) => return whole.plus(carry as i64, &1.into()),
                (Some(carry), _) => return rest.plus(carry as i64, &(-divisor).into()),
                (None, Binary::Divide) if carry.low >= 0.0 => {
                    return whole.plus(1, &self.add_term(term(rest, divisor), true));
                }
                (None, _) if carry.low >= 0.0 => return Some(self.add_term(term(rest, divisor), true)),
                (None, _) => {}
            }
        }
        Some(self.add_term(term(self.sums[dividend].clone(), divisor), true))
    }

    /// Makes two digits of one if that comes out even, with `count` in the lower.
    fn cut(&mut self, lower: TermId, count: i64) {
        let Some(digit) = self.digit(lower).filter(|digit| count > 1 && digit.count % count == 0) else { return };
        let parts_of = |sum: &Linear| sum.factor_of(lower).checked_mul(count);
        let in_terms = self.terms.iter().filter_map(Term::sum);
        if self.sums.iter().chain(in_terms).any(|sum| parts_of(sum).is_none()) {
            return;
        }
        let upper = Digit { stride: digit.stride * count, count: digit.count / count, ..digit };
        let Some(upper) = self.add_digit(upper) else { return };
        self.terms[lower] = Term::Digit(Digit { count, ..digit });
        self.intervals[lower].high = (count - 1) as f64;
        let in_terms = self.terms.iter_mut().filter_map(Term::sum_mut);
        for sum in self.sums.iter_mut().chain(in_terms) {
            sum.add_term(upper, sum.factor_of(lower) * count);
        }
    }

    fn is_negative(&mut self, sum: Linear) -> Option<Linear> {
        let is_one_term = matches!(sum.terms[..], [(_, 1 | -1)]) && sum.constant != i64::MIN;
        if !is_one_term && !self.over_all(&sum).is_finite() {
            return None;
        }
        let coarser = self.without_small_terms(&sum);
        Some(self.add_term(Term::IsNegative(coarser.unwrap_or(sum)), true))
    }

    /// A sum with the same sign, without the terms that are too small ever to change it. So `8 * a + b < 64` becomes
    /// `a < 8` if `b` is below 8, and one mask serves a whole vector.
    fn without_small_terms(&self, sum: &Linear) -> Option<Linear> {
        let mut factors: SmallVec<[i64; 4]> = sum.terms.iter().map(|it| it.1.saturating_abs()).collect();
        factors.sort_unstable();
        (1..factors.len()).rev().find_map(|small| {
            let divisor = factors[small..].iter().copied().fold(0, gcd);
            let (whole, rest) = sum.split(divisor);
            let carry = self.over_all(&rest).floor_quotient(divisor).as_point().filter(|_| divisor > 1)?;
            whole.plus(carry as i64, &1.into())
        })
    }
}

impl Term {
    fn sum(&self) -> Option<&Linear> {
        let (Self::Quotient(sum, _) | Self::Remainder(sum, _) | Self::IsNegative(sum)) = self else { return None };
        Some(sum)
    }

    fn sum_mut(&mut self) -> Option<&mut Linear> {
        let (Self::Quotient(sum, _) | Self::Remainder(sum, _) | Self::IsNegative(sum)) = self else { return None };
        Some(sum)
    }
}
