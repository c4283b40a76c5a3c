//! What a model's generated C++ says about its inputs' dynamic sizes and strides.

use std::collections::HashMap;

use super::expression::{Axis, Expression, Formula, Operator, split_list};
use super::wrapper_divisors::{divisors, divisors_of_launch};
use super::wrapper_launches::Launchers;

/// A bound on what one definition may grow to when those that it uses are put in.
const MOST_TERMS: usize = 128;
/// Of free sizes. Each is compared with the others.
const MOST_SYMBOLS: usize = 1024;
/// Of divisors, and of counts. Further ones are left out, so that a load stays quick.
const MOST_CHECKED: usize = 1024;

pub struct StatedSizes {
    /// Each free size of the export, in terms of the dimension that the code reads it from. It reads no other.
    pub symbols: Vec<Formula>,
    /// For each input, what the code asserts, as it does from PyTorch 2.15 on.
    pub asserted: Vec<Option<Asserted>>,
    /// The sizes that the code divides by.
    pub divisors: Vec<Formula>,
    /// The sizes that it passes to a kernel in 32 bits.
    pub counts: Vec<Formula>,
}

pub struct Asserted {
    pub sizes: Vec<Formula>,
    pub strides: Vec<Formula>,
}

/// The body of the function that runs the model.
pub fn run_body(source: &str) -> Option<&str> {
    Some(source.split_once("AOTInductorModel::run_impl(")?.1.split_once("} // AOTInductorModel::run_impl")?.0)
}

/// Reads `int64_t NAME = VALUE;`.
pub fn definition(line: &str) -> Option<(&str, Expression<&str>)> {
    let (name, value) = line.trim().strip_prefix("int64_t ")?.strip_suffix(';')?.split_once(" = ")?;
    Some((name, Expression::parse(value)?))
}

/// Reads `arg0_1_size[2]`, where `inputs` are the names in order.
pub fn axis(name: &str, inputs: &[&str]) -> Option<Axis> {
    let (tensor, dim) = name.strip_suffix(']')?.split_once("_size[")?;
    Some(Axis(inputs.iter().position(|input| *input == tensor)?, dim.parse().ok()?))
}

/// A size such as `2 * n` is solved for `n` by a division that must come out even.
fn without_rounding(formula: Formula) -> Formula {
    let Formula::Apply(operator, operands) = formula else { return formula };
    let [left, right] = operands.map(without_rounding);
    left.apply(if operator == Operator::DivideDown { Operator::Divide } else { operator }, right)
}

fn add_new(known: &mut Vec<Formula>, formulas: impl Iterator<Item = Formula>) {
    for formula in formulas.filter(|formula| !formula.leaves().is_empty()) {
        if known.len() < MOST_CHECKED && !known.contains(&formula) {
            known.push(formula);
        }
    }
}

/// `None` if the source is not of a form that is known.
pub fn stated_sizes(source: &str, inputs: &[&str]) -> Option<StatedSizes> {
    let (mut defined, mut symbols) = (HashMap::<&str, Formula>::new(), Vec::new());
    let mut asserted = Vec::from_iter(inputs.iter().map(|_| None));
    let (mut all_divisors, mut counts) = (Vec::new(), Vec::new());
    let launchers = Launchers::of(source);
    for line in run_body(source)?.lines() {
        let resolve = |expression: Expression<&str>| {
            let leaf = |name: &&str| axis(name, inputs).map(Formula::Leaf).or_else(|| defined.get(name).cloned());
            expression.substitute(&leaf).filter(|formula| formula.size() <= MOST_TERMS)
        };
        if let Some(launch) = launchers.launch(line) {
            add_new(&mut all_divisors, divisors_of_launch(&launch).into_iter().filter_map(resolve));
            add_new(&mut counts, launch.narrowed().filter_map(Expression::parse).filter_map(resolve));
            continue;
        }
        add_new(&mut all_divisors, divisors(line).into_iter().filter_map(resolve));
        if let Some((name, value)) = definition(line) {
            let is_symbol = name.strip_prefix('s').is_some_and(|number| number.parse::<u64>().is_ok());
            let Some(mut formula) = resolve(value).filter(|formula| !formula.leaves().is_empty()) else {
                defined.remove(name);
                continue;
            };
            if is_symbol {
                formula = without_rounding(formula);
                symbols.extend(Some(formula.clone()).filter(|formula| !symbols.contains(formula)));
                if symbols.len() > MOST_SYMBOLS {
                    return None;
                }
            }
            defined.insert(name, formula);
        } else if let Some((_, arguments)) = line.split_once("assert_size_stride(")
            && let [name, sizes, strides, ..] = split_list(arguments)[..]
            && let Some(input) = inputs.iter().position(|input| *input == name)
        {
            let list = |text: &str| {
                split_list(text.strip_prefix('{')?).into_iter().map(|item| resolve(Expression::parse(item)?)).collect()
            };
            asserted[input] =
                Option::zip(list(sizes), list(strides)).map(|(sizes, strides)| Asserted { sizes, strides });
        }
    }
    Some(StatedSizes { symbols, asserted, divisors: all_divisors, counts })
}
