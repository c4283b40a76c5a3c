//! Addresses as nested loops, for those who want to see a layout in them.

use itertools::Itertools;

use super::{Linear, Sized};

/// A loop along which each of some sums goes evenly.
pub struct Run {
    pub axis: usize,
    pub count: i64,
    /// One for each sum.
    pub strides: Vec<i64>,
}

impl Sized<'_> {
    /// Whether the sum has only digits.
    pub fn is_strided(&self, sum: &Linear) -> bool {
        sum.term_ids().all(|term| self.digit(term).is_some())
    }

    /// The digits, with neighbours joined where no sum tells them apart. Other terms are not looked at.
    pub fn runs(&self, sums: &[&Linear]) -> Vec<Run> {
        let digits = self.digits().sorted_by_key(|(_, digit)| (digit.axis, digit.stride));
        let strides = |term| sums.iter().map(|sum| sum.factor_of(term)).collect();
        let runs = digits.map(|(term, digit)| Run { axis: digit.axis, count: digit.count, strides: strides(term) });
        let joined = runs.coalesce(|lower, upper| {
            let goes_on =
                lower.strides.iter().zip(&upper.strides).all(|(it, &next)| it.checked_mul(lower.count) == Some(next));
            if lower.axis == upper.axis && goes_on {
                return Ok(Run { count: lower.count * upper.count, ..lower });
            }
            Err((lower, upper))
        });
        joined.collect()
    }
}
