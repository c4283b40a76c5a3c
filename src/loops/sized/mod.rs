//! A kernel at the sizes of one launch, with each integer as a linear sum.
//!
//! An axis is cut into *digits* wherever the kernel divides its index evenly, as a number is into its decimal digits. So
//! `x % 60` and `x // 60` are two independent digits, and most addresses are linear in those.

mod dense;
mod interval;
mod linear;
mod runs;
mod simplify;

use index_vec::{IndexSlice, IndexVec, index_vec};
use smallvec::SmallVec;

pub use self::dense::Dense;
pub use self::interval::Interval;
pub use self::linear::{Linear, TermId};
use super::types::is_float;
use super::{Axes, Kernel, Op, ParameterId, ValueId};

/// What a launch passes for each integer parameter. The others' entries mean nothing.
pub type Numbers = IndexSlice<ParameterId, [i64]>;

pub type Intervals = IndexVec<TermId, Interval>;

/// `index // stride % count` along an axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Digit {
    pub axis: usize,
    pub stride: i64,
    pub count: i64,
}

/// What a sum is made of. Each but a digit comes after the terms that it uses.
#[derive(Clone)]
pub enum Term {
    Digit(Digit),
    /// By a positive number, rounded towards zero.
    Quotient(Linear, i64),
    Remainder(Linear, i64),
    /// 1 or 0.
    IsNegative(Linear),
    /// The kernel's own operation, on its operands' sums.
    Value(ValueId),
}

pub struct Sized<'k> {
    pub kernel: &'k Kernel,
    pub lengths: SmallVec<[i64; 4]>,
    pub terms: IndexVec<TermId, Term>,
    /// Over the whole domain.
    pub intervals: Intervals,
    /// Each value is the low bits of its sum. That of a float is one term.
    pub sums: IndexVec<ValueId, Linear>,
    may_cut: bool,
}

impl<'k> Sized<'k> {
    /// Only the values that decide where the kernel reads and writes get their sums.
    pub fn addressing(kernel: &'k Kernel, numbers: &Numbers) -> Self {
        Self::empty(kernel, numbers).with_whole_axes().with_values(kernel.addressing.iter().copied(), numbers)
    }

    pub fn whole(kernel: &'k Kernel, numbers: &Numbers) -> Self {
        Self::empty(kernel, numbers).with_whole_axes().with_values(kernel.values.indices(), numbers)
    }

    /// With exactly these digits as its first terms. They must make up the axes.
    pub fn with_digits(kernel: &'k Kernel, numbers: &Numbers, digits: &[Digit]) -> Self {
        let mut sized = Self { may_cut: false, ..Self::empty(kernel, numbers) };
        for &digit in digits {
            sized.add_digit(digit);
        }
        sized.with_values(kernel.values.indices(), numbers)
    }

    fn with_whole_axes(mut self) -> Self {
        for axis in 0..self.lengths.len() {
            self.add_digit(Digit { axis, stride: 1, count: self.lengths[axis] });
        }
        self
    }

    fn with_values(mut self, values: impl Iterator<Item = ValueId>, numbers: &Numbers) -> Self {
        for value in values {
            self.add_value(value, numbers);
        }
        self
    }

    fn empty(kernel: &'k Kernel, numbers: &Numbers) -> Self {
        const USUAL_TERMS: usize = 16;
        let length = |value: ValueId| match kernel.values[value].op {
            Op::Integer(length) => length,
            Op::Argument(parameter) => numbers[parameter].max(0),
            _ => unreachable!("a length is a constant or an argument"),
        };
        Self {
            kernel,
            lengths: kernel.axes.iter().map(|axis| length(axis.length)).collect(),
            terms: IndexVec::with_capacity(USUAL_TERMS),
            intervals: IndexVec::with_capacity(USUAL_TERMS),
            sums: kernel.values.iter().map(|_| Linear::default()).collect(),
            may_cut: true,
        }
    }

    fn add_digit(&mut self, digit: Digit) -> Option<TermId> {
        (digit.count > 1).then(|| {
            self.intervals.push(Interval::new(0.0, (digit.count - 1) as f64).counted());
            self.terms.push(Term::Digit(digit))
        })
    }

    pub fn digits(&self) -> impl Iterator<Item = (TermId, Digit)> {
        self.terms.indices().filter_map(|term| Some((term, self.digit(term)?)))
    }

    pub fn digit(&self, term: TermId) -> Option<Digit> {
        if let Term::Digit(digit) = self.terms[term] { Some(digit) } else { None }
    }

    /// Whether there is no point along one of those axes.
    pub fn is_empty_along(&self, axes: Axes) -> bool {
        self.lengths.iter().enumerate().any(|(axis, &length)| length == 0 && axes >> axis & 1 == 1)
    }

    /// The terms that one is computed from.
    pub fn operands(&self, term: TermId) -> SmallVec<[TermId; 8]> {
        match &self.terms[term] {
            Term::Digit(_) => SmallVec::new(),
            Term::Quotient(sum, _) | Term::Remainder(sum, _) | Term::IsNegative(sum) => sum.term_ids().collect(),
            Term::Value(value) => self.terms_of(self.kernel.values[*value].op.operands()).collect(),
        }
    }

    pub fn terms_of(&self, values: impl IntoIterator<Item = ValueId>) -> impl Iterator<Item = TermId> {
        values.into_iter().flat_map(|value| self.sums[value].term_ids())
    }

    /// For each term, whether it is one of `results` or goes into one. The search does not go behind one that `ends` it.
    pub fn needed_for(
        &self,
        results: impl IntoIterator<Item = TermId>,
        ends: impl Fn(TermId) -> bool,
    ) -> IndexVec<TermId, bool> {
        let mut is_needed = index_vec![false; self.terms.len()];
        let mut pending = Vec::from_iter(results);
        while let Some(term) = pending.pop() {
            if !std::mem::replace(&mut is_needed[term], true) && !ends(term) {
                pending.extend(self.operands(term));
            }
        }
        is_needed
    }

    /// Of the value itself, which is that of its sum unless that has wrapped around.
    pub fn interval_of(&self, value: ValueId, intervals: &Intervals) -> Interval {
        let (sum, dtype) = (&self.sums[value], self.kernel.values[value].dtype);
        match sum.as_term() {
            Some(term) if self.is_own_term(value, term) || is_float(dtype) => intervals[term],
            _ => interval_of_sum(sum, intervals).wrapped(dtype),
        }
    }

    /// Whether the term has the value's type, so that they are equal whatever its interval.
    fn is_own_term(&self, value: ValueId, term: TermId) -> bool {
        let values = &self.kernel.values;
        matches!(self.terms[term], Term::Value(own) if values[own].dtype == values[value].dtype)
    }

    /// From those of its operands. `of_sum` bounds a sum.
    pub fn interval_of_term(
        &self,
        term: &Term,
        intervals: &Intervals,
        of_sum: impl Fn(&Linear) -> Interval,
    ) -> Interval {
        let value = match *term {
            Term::Digit(_) => return Interval::ANY,
            Term::Quotient(ref sum, divisor) => return of_sum(sum).quotient(Interval::point(divisor as f64)),
            Term::Remainder(ref sum, divisor) => return of_sum(sum).remainder(Interval::point(divisor as f64)),
            Term::IsNegative(ref sum) => return Interval::truth(of_sum(sum).high < 0.0, of_sum(sum).low >= 0.0),
            Term::Value(value) => &self.kernel.values[value],
        };
        let of = |operand| self.interval_of(operand, intervals);
        let dtype = |operand: ValueId| self.kernel.values[operand].dtype;
        match value.op {
            Op::Real(bits) if !f64::from_bits(bits).is_nan() => Interval::point(f64::from_bits(bits)),
            Op::Unary(unary, operand) => of(operand).unary(unary, value.dtype),
            Op::Binary(binary, left, right) => of(left).binary(binary, of(right), dtype(left)),
            Op::Convert(operand) => of(operand).convert(dtype(operand), value.dtype),
            Op::Select(condition, then, otherwise) => match of(condition).as_point() {
                Some(0.0) => of(otherwise),
                Some(_) => of(then),
                None => of(then).or(of(otherwise)),
            },
            _ => Interval::of_type(value.dtype),
        }
    }
}

pub fn interval_of_sum(sum: &Linear, intervals: &Intervals) -> Interval {
    let mut total = Interval::point(sum.constant as f64).counted();
    for &(term, factor) in &sum.terms {
        let Interval { low, high } = intervals[term];
        let (low, high) = if factor > 0 { (low, high) } else { (high, low) };
        let part = Interval::new(low * factor as f64, high * factor as f64).counted();
        total = Interval::new(total.low + part.low, total.high + part.high).counted();
    }
    total
}
