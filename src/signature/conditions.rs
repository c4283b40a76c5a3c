//! The conditions on sizes under which a model was traced and compiled, which PyTorch calls guards. The code has only the
//! branches that the example took, so it is wrong for sizes that break one.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Axis, Formula};
use crate::error::{Result, fail};

/// Those of two letters come first, since the others are their starts.
const SIGNS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];

#[derive(Clone, PartialEq)]
struct Comparison {
    left: Formula,
    sign: &'static str,
    right: Formula,
}

/// It holds if any of its comparisons does.
#[derive(Clone, PartialEq)]
pub struct Condition(Vec<Comparison>);

impl Comparison {
    fn parse(text: &str) -> Option<Self> {
        let (sign, (left, right)) = SIGNS.into_iter().find_map(|sign| Some((sign, text.split_once(sign)?)))?;
        Some(Self { left: Formula::parse_sizes(left)?, sign, right: Formula::parse_sizes(right)? })
    }

    /// False too where a side has no value, as after a division by zero.
    fn holds(&self, size: &impl Fn(&Axis) -> Option<i64>) -> bool {
        self.left.exactly(size).zip(self.right.exactly(size)).is_some_and(|(left, right)| match self.sign {
            "==" => left == right,
            "!=" => left != right,
            "<=" => left <= right,
            ">=" => left >= right,
            "<" => left < right,
            _ => left > right,
        })
    }
}

impl Condition {
    /// Comparisons with `or` between them.
    pub fn parse(text: &str) -> Option<Self> {
        text.split(" or ").map(Comparison::parse).collect::<Option<_>>().map(Self)
    }

    /// Each one once.
    pub fn axes(&self) -> Vec<Axis> {
        let leaves = self.0.iter().flat_map(|it| [it.left.leaves(), it.right.leaves()]).flatten();
        leaves.copied().unique_by(|&Axis(input, dim)| (input, dim)).collect()
    }

    pub fn holds(&self, size: &impl Fn(&Axis) -> Option<i64>) -> bool {
        self.0.iter().any(|comparison| comparison.holds(size))
    }

    pub fn check(&self, size: &impl Fn(&Axis) -> Option<i64>) -> Result<()> {
        if !self.holds(size) {
            let given = self.axes().iter().filter_map(|axis| Some(format!("{axis} is {}", size(axis)?))).join(" and ");
            fail!(
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                "the model was exported under the guard {self}, but {given}; other sizes need an export of their own"
            );
        }
        Ok(())
    }
}

impl Display for Condition {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let comparisons = self.0.iter().map(|Comparison { left, sign, right }| format!("{left} {sign} {right}"));
        comparisons.format(" or ").fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes_that_pass(text: &str) -> Vec<i64> {
        let condition = Condition::parse(text).unwrap();
        assert_eq!(condition.to_string(), text);
        (0..7).filter(|&size| condition.holds(&|_| Some(size))).collect()
    }

    #[test]
    fn each_comparison_has_its_meaning() {
        assert_eq!(sizes_that_pass("input0[0] % 3 == 0"), [0, 3, 6]);
        assert_eq!(sizes_that_pass("input0[0] // 2 != 1"), [0, 1, 4, 5, 6]);
        assert_eq!(sizes_that_pass("input0[0] <= 1 or input0[0] >= 5"), [0, 1, 5, 6]);
        assert_eq!(sizes_that_pass("input0[0] < 1 or input0[0] > 5"), [0, 6]);
        assert_eq!(sizes_that_pass("6 % input0[0] != 0"), [4, 5]);
    }

    #[test]
    fn what_is_no_comparison_of_sizes_is_not_read() {
        for text in ["", "input0[0]", "input0[0] = 1", "rows == 1", "1 < input0[0] < 3", "input0[0] == 1 or "] {
            assert!(Condition::parse(text).is_none(), "{text}");
        }
    }
}
