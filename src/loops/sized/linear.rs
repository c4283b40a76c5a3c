//! Sums of multiples of terms.

use index_vec::define_index_type;
use smallvec::{SmallVec, smallvec};

define_index_type! {
    pub struct TermId = u32;
}

/// `None` from its arithmetic stands for an overflow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Linear {
    pub constant: i64,
    /// Sorted, each with a factor that is not zero.
    pub terms: SmallVec<[(TermId, i64); 4]>,
}

impl From<i64> for Linear {
    fn from(constant: i64) -> Self {
        Self { constant, terms: SmallVec::new() }
    }
}

impl From<TermId> for Linear {
    fn from(term: TermId) -> Self {
        Self { constant: 0, terms: smallvec![(term, 1)] }
    }
}

impl Linear {
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn as_term(&self) -> Option<TermId> {
        match (self.constant, &self.terms[..]) {
            (0, &[(term, 1)]) => Some(term),
            _ => None,
        }
    }

    pub fn factor_of(&self, term: TermId) -> i64 {
        self.terms.iter().find(|it| it.0 == term).map_or(0, |it| it.1)
    }

    pub fn term_ids(&self) -> impl Iterator<Item = TermId> {
        self.terms.iter().map(|it| it.0)
    }

    pub fn add_term(&mut self, term: TermId, factor: i64) -> Option<()> {
        match self.terms.binary_search_by_key(&term, |it| it.0) {
            Ok(at) => match self.terms[at].1.checked_add(factor)? {
                0 => _ = self.terms.remove(at),
                sum => self.terms[at].1 = sum,
            },
            Err(_) if factor == 0 => {}
            Err(at) => self.terms.insert(at, (term, factor)),
        }
        Some(())
    }

    /// `self + factor * other`.
    pub fn plus(&self, factor: i64, other: &Self) -> Option<Self> {
        let constant = self.constant.checked_add(other.constant.checked_mul(factor)?)?;
        let mut sum = Self { constant, terms: SmallVec::from_slice(&self.terms) };
        for &(term, own) in &other.terms {
            sum.add_term(term, own.checked_mul(factor)?)?;
        }
        Some(sum)
    }

    pub fn times(&self, factor: i64) -> Option<Self> {
        Self::default().plus(factor, self)
    }

    /// `-1 - self`, which is negative exactly where this is not.
    pub fn complement(&self) -> Option<Self> {
        Self::from(-1).plus(-1, self)
    }

    /// `(whole, rest)` such that this is `divisor * whole + rest`. The divisor is positive.
    pub fn split(&self, divisor: i64) -> (Self, Self) {
        let mut whole = Self::from(self.constant.div_euclid(divisor));
        let mut rest = Self::from(self.constant.rem_euclid(divisor));
        for &(term, factor) in &self.terms {
            if factor % divisor == 0 {
                whole.terms.push((term, factor / divisor))
            } else {
                rest.terms.push((term, factor))
            }
        }
        (whole, rest)
    }
}
