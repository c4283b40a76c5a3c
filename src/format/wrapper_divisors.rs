//! The sizes that a model's generated C++ divides by. A division by zero there would end the process.

use super::expression::{Expression, Operator, split_list};
use super::wrapper_sizes::definition;

/// Those of a line that defines a number or an array of sizes.
pub(super) fn divisors(line: &str) -> Vec<Expression<&str>> {
    let items = line.split_once("[] = {").map_or(Vec::new(), |(_, items)| split_list(items));
    let values = items.into_iter().filter_map(Expression::parse).chain(definition(line).map(|(_, value)| value));
    values.flat_map(|value| Vec::from_iter(divisors_in(&value).into_iter().cloned())).collect()
}

fn divisors_in<Leaf>(expression: &Expression<Leaf>) -> Vec<&Expression<Leaf>> {
    let Expression::Apply(operator, operands) = expression else { return Vec::new() };
    let divides = matches!(operator, Operator::DivideDown | Operator::Remainder);
    operands.iter().flat_map(divisors_in).chain(divides.then_some(&operands[1])).collect()
}
