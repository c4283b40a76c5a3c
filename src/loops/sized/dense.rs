//! Accesses that go over a run of elements with no gap.

use itertools::Itertools;

use super::{Digit, Linear, Sized};
use crate::loops::{Access, Op, ParameterId};

/// The elements from a pointer on, in terms of the digits.
#[derive(Clone, PartialEq)]
pub struct Dense {
    /// Each with the elements that one step of it moves by, the least first.
    pub digits: Vec<(Digit, i64)>,
    pub elements: i64,
}

impl Sized<'_> {
    fn dense(&self, access: &Access) -> Option<Dense> {
        let sum: &Linear = &self.sums[access.offset];
        let is_sure = access.conditions().all(|condition| self.sums[condition].as_constant() == Some(1));
        let digits =
            sum.terms.iter().map(|&(term, step)| Some((self.digit(term)?, step))).collect::<Option<Vec<_>>>()?;
        let digits = Vec::from_iter(digits.into_iter().sorted_by_key(|&(_, step)| step));
        let follows = |elements: i64, &(digit, step): &(Digit, i64)| {
            elements.checked_mul(digit.count).filter(|_| step == elements)
        };
        let elements = digits.iter().try_fold(1, follows)?;
        (is_sure && sum.constant == 0 && !self.lengths.contains(&0)).then_some(Dense { digits, elements })
    }

    /// How many elements from the pointer on are surely overwritten.
    pub fn filled(&self, tensor: ParameterId) -> i64 {
        let stores = self
            .kernel
            .accesses()
            .filter(|&(id, it)| it.tensor == tensor && matches!(self.kernel.values[id].op, Op::Store(..)));
        stores.filter_map(|(_, store)| self.dense(store)).map(|dense| dense.elements).max().unwrap_or(0)
    }

    /// If each point has one element of the tensor to itself, in all its accesses, and no element is left out.
    pub fn one_to_one(&self, tensor: ParameterId) -> Option<Dense> {
        let accesses = self.kernel.accesses().filter(|(_, access)| access.tensor == tensor);
        let dense = accesses.map(|(_, access)| self.dense(access)).all_equal_value().ok()??;
        (dense.digits.len() == self.digits().count()).then_some(dense)
    }

    pub fn points(&self) -> i64 {
        self.lengths.iter().fold(1, |all, length| length.saturating_mul(all))
    }
}
