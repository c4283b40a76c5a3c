//! The sizes that a model's generated C++ divides by. A division by zero there would end the process.

use super::expression::{Expression, Operator, split_list};
use super::wrapper_launches::Launch;
use super::wrapper_sizes::definition;

/// Those of a line that defines a number or an array of sizes.
pub(super) fn divisors(line: &str) -> Vec<Expression<&str>> {
    let items = line.split_once("[] = {").map_or(Vec::new(), |(_, items)| split_list(items));
    let values = items.into_iter().filter_map(Expression::parse).chain(definition(line).map(|(_, value)| value));
    values.flat_map(|value| Vec::from_iter(divisors_in(&value).into_iter().cloned())).collect()
}

/// Those in its arguments, and the length by whose blocks it divides to spread them over two dimensions of the grid.
pub(super) fn divisors_of_launch<'s>(launch: &Launch<'s>) -> Vec<Expression<&'s str>> {
    let arguments =
        launch.arguments.iter().filter(|it| it.contains(['/', '%', '('])).filter_map(|it| Expression::parse(it));
    let in_arguments = arguments.flat_map(|value| Vec::from_iter(divisors_in(&value).into_iter().cloned()));
    let spread = launch.argument("ynumel").filter(|_| launch.launcher.divides_by_blocks).and_then(Expression::parse);
    in_arguments.chain(spread).collect()
}

fn divisors_in<Leaf>(expression: &Expression<Leaf>) -> Vec<&Expression<Leaf>> {
    let Expression::Apply(operator, operands) = expression else { return Vec::new() };
    let divides = matches!(operator, Operator::DivideDown | Operator::Remainder);
    operands.iter().flat_map(divisors_in).chain(divides.then_some(&operands[1])).collect()
}
