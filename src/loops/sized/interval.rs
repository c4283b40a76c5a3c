//! The least and the greatest value that a number can have, through each operation.

use crate::format::DType;
use crate::loops::types::{self, is_float};
use crate::loops::{Binary, Unary};

/// Up to here, an `f64` holds every integer.
const EXACT: f64 = (1u64 << 53) as f64;

/// Both ends belong to it. A float with an infinite end may also be NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    pub fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    pub fn point(value: f64) -> Self {
        Self::new(value, value)
    }

    pub fn of_type(dtype: DType) -> Self {
        if is_float(dtype) {
            return Self::ANY;
        }
        let (least, greatest) = types::limits(dtype);
        Self::new(least as i64 as f64, greatest as u64 as f64).counted()
    }

    pub fn truth(is_sure: bool, is_impossible: bool) -> Self {
        Self::new(is_sure.into(), (!is_impossible).into())
    }

    /// As an interval of integers: an end that may have been rounded is given up.
    pub fn counted(self) -> Self {
        let or = |end: f64, infinity| if end.abs() < EXACT { end } else { infinity };
        Self::new(or(self.low, f64::NEG_INFINITY), or(self.high, f64::INFINITY))
    }

    pub fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    pub fn is_empty(self) -> bool {
        self.low > self.high
    }

    pub fn as_point(self) -> Option<f64> {
        (self.low == self.high && self.is_finite()).then_some(self.low)
    }

    pub fn is_within(self, other: Self) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    /// Whether an integer type holds all of it.
    pub fn fits(self, dtype: DType) -> bool {
        self.is_finite() && self.is_within(Self::of_type(dtype))
    }

    /// What is left of it in a type whose arithmetic wraps around.
    pub fn wrapped(self, dtype: DType) -> Self {
        if self.counted().fits(dtype) { self } else { Self::of_type(dtype) }
    }

    pub fn and(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    pub fn or(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// For a function that never falls.
    fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self::new(function(self.low), function(self.high))
    }

    /// For a function that has its extremes where its operands have theirs.
    fn at_corners(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Self {
        let with = |end| Self::point(function(end, other.low)).or(Self::point(function(end, other.high)));
        if self.is_finite() && other.is_finite() { with(self.low).or(with(self.high)) } else { Self::ANY }
    }

    /// Of integers, by a positive number, rounded down.
    pub fn floor_quotient(self, divisor: i64) -> Self {
        self.map(|end| if end.is_finite() { (end as i64).div_euclid(divisor) as f64 } else { end })
    }

    pub fn quotient(self, divisor: Self) -> Self {
        if divisor.low <= 0.0 && 0.0 <= divisor.high {
            return Self::ANY;
        }
        self.at_corners(divisor, |dividend, divisor| (dividend as i64 / divisor as i64) as f64)
    }

    pub fn remainder(self, divisor: Self) -> Self {
        if divisor.low <= 0.0 {
            return Self::ANY;
        }
        match (self.quotient(divisor).as_point(), divisor.as_point()) {
            (Some(quotient), Some(divisor)) => self.map(|end| end - quotient * divisor),
            _ => self.or(Self::point(0.0)).and(Self::new(1.0 - divisor.high, divisor.high - 1.0)),
        }
    }

    /// As a float of that type, which may have been rounded, or kept exact inside a fused operation, and then be off by
    /// `units` in its last place.
    pub fn rounded(self, dtype: DType, units: usize) -> Self {
        match dtype {
            _ if !self.is_finite() => Self::ANY,
            DType::Float64 => self,
            DType::Float32 => {
                let low = (0..units).fold(self.low as f32, |end, _| end.next_down());
                let high = (0..units).fold(self.high as f32, |end, _| end.next_up());
                self.or(Self::new(low.into(), high.into()))
            }
            _ => Self::ANY,
        }
    }

    pub fn convert(self, from: DType, to: DType) -> Self {
        match (is_float(from), is_float(to)) {
            (_, true) => self.rounded(to, 0),
            (true, false) => self.map(f64::trunc).wrapped(to),
            (false, false) => self.wrapped(to),
        }
    }

    pub fn unary(self, unary: Unary, dtype: DType) -> Self {
        let negated = Self::new(-self.high, -self.low);
        let result = match unary {
            Unary::Negate => negated,
            Unary::Not if dtype == DType::Bool => negated.map(|end| end + 1.0),
            Unary::Not => negated.map(|end| end - 1.0),
            Unary::Abs => Self::new(self.low.max(negated.low).max(0.0), self.high.max(negated.high)),
            Unary::Floor => self.map(f64::floor),
            Unary::Ceil => self.map(f64::ceil),
            Unary::Trunc => self.map(f64::trunc),
            Unary::Round => self.map(f64::round_ties_even),
            Unary::Sqrt if self.low >= 0.0 => self.map(f64::sqrt).rounded(dtype, 2),
            Unary::Sqrt | Unary::Rsqrt | Unary::FastExp => Self::ANY,
        };
        if is_float(dtype) { result.rounded(dtype, 0) } else { result.wrapped(dtype) }
    }

    /// `dtype` is that of the operands.
    pub fn binary(self, binary: Binary, other: Self, dtype: DType) -> Self {
        let is_real = is_float(dtype);
        if is_real && !(self.is_finite() && other.is_finite()) {
            return if binary.compares() { Self::truth(false, false) } else { Self::ANY };
        }
        let is_same = self.as_point().is_some() && self == other;
        let is_apart = self.and(other).is_empty();
        let is_natural = self.low >= 0.0 && other.low >= 0.0;
        let result = match binary {
            Binary::Less => return Self::truth(self.high < other.low, self.low >= other.high),
            Binary::LessOrEqual => {
                return Self::truth(self.high.is_finite() && self.high <= other.low, self.low > other.high);
            }
            Binary::Equal => return Self::truth(is_same, is_apart),
            Binary::NotEqual => return Self::truth(is_apart, is_same),
            Binary::Min => return Self::new(self.low.min(other.low), self.high.min(other.high)),
            Binary::Max => return Self::new(self.low.max(other.low), self.high.max(other.high)),
            Binary::And if dtype == DType::Bool => return self.binary(Binary::Min, other, dtype),
            Binary::Or if dtype == DType::Bool => return self.binary(Binary::Max, other, dtype),
            Binary::Xor if dtype == DType::Bool => return self.binary(Binary::NotEqual, other, dtype),
            Binary::Add => self.at_corners(other, |one, other| one + other),
            Binary::Subtract => self.at_corners(other, |one, other| one - other),
            Binary::Multiply => self.at_corners(other, |one, other| one * other),
            // Triton's division of 32-bit floats is not exact.
            Binary::Divide if is_real && (other.low > 0.0 || other.high < 0.0) => {
                self.at_corners(other, |one, other| one / other).rounded(dtype, 2)
            }
            Binary::Divide => self.quotient(other),
            Binary::Remainder => self.remainder(other),
            Binary::And if is_natural => Self::new(0.0, self.high.min(other.high)),
            Binary::ShiftLeft if is_natural => self.at_corners(other, |one, other| one * other.exp2()),
            Binary::ShiftRight if is_natural => self.at_corners(other, |one, other| (one / other.exp2()).floor()),
            Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => Self::ANY,
        };
        if is_real { result.rounded(dtype, 0) } else { result.wrapped(dtype) }
    }
}
