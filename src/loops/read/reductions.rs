//! Reductions, whether a block holds the whole axis or a loop goes along it with an accumulator.
//!
//! Those that carry several values become plain ones, each using the results of those before it.

use super::Reading;
use super::statements::Reader;
use super::symbols::Symbol;
use crate::format::DType;
use crate::loops::types::{self, is_float};
use crate::loops::{Binary, Op, ValueId};

fn all<'s>(symbol: fn(ValueId) -> Symbol<'s>, values: &[ValueId]) -> Symbol<'s> {
    Symbol::Tuple(values.iter().copied().map(symbol).collect())
}

impl<'s> Reader<'s> {
    fn is_identity(&mut self, combine: Binary, start: ValueId) -> bool {
        let identity = self.build.identity(combine, self.build.dtype(start));
        start == identity || self.build.constant(start).is_some_and(|it| self.build.constant(identity) == Some(it))
    }

    /// `None` if that is no reduction.
    pub(super) fn accumulate(
        &mut self,
        combine: Binary,
        start: ValueId,
        added: &Symbol,
    ) -> Reading<Option<Symbol<'s>>> {
        use Binary::*;
        if !matches!(combine, Add | Multiply | Min | Max | Or | Xor) || !self.is_identity(combine, start) {
            return Ok(None);
        }
        let (_, added) = self.values(&Symbol::Value(start), added)?;
        if is_float(self.build.dtype(added)) && matches!(combine, Or | Xor) {
            return Err("gives floats to an operator for integers".into());
        }
        Ok(Some(Symbol::Partial(self.build.reduce(combine, added))))
    }

    /// Triton reduces one axis of a block. That must be the kernel's reduced one.
    fn check_axis(&self, axis: &Symbol) -> Reading<()> {
        let kept = self.build.kernel.axes.iter().filter(|axis| !axis.is_reduced).count();
        match *axis {
            Symbol::Integer(axis) if axis == kept as i128 && kept + 1 == self.build.kernel.axes.len() => Ok(()),
            _ => Err("reduces in a way that is not known".into()),
        }
    }

    pub(super) fn reduce(&mut self, combine: Binary, block: &Symbol, axis: &Symbol) -> Reading<ValueId> {
        self.check_axis(axis)?;
        if let Symbol::Partial(result) = *block {
            return Ok(result);
        }
        let dtype =
            match self.dtype(block)? {
                float if is_float(float) && matches!(combine, Binary::Or | Binary::Xor) => {
                    return Err("gives floats to an operator for integers".into());
                }
                narrow if combine == Binary::Add && !is_float(narrow) && narrow.size() < 4 => {
                    if types::is_signed(narrow) { DType::Int32 } else { DType::Uint32 }
                }
                dtype => dtype,
            };
        let value = self.value_as(block, dtype)?;
        Ok(self.build.reduce(combine, value))
    }

    /// Inductor's helpers for reductions of several values. `None` if there is none of that name.
    pub(super) fn compound_reduction(&mut self, name: &str, arguments: &[Symbol<'s>]) -> Reading<Option<Symbol<'s>>> {
        use Symbol::{Carried, Partial, Value};
        let extreme = if name.starts_with("max") { Binary::Max } else { Binary::Min };
        Ok(Some(match (name, arguments) {
            ("welford_reduce", [value, Carried(_), Carried(_), Carried(_), _]) => all(Partial, &self.moments(value)?),
            ("welford_combine", [Carried(_), Carried(_), Carried(_), mean, squares, weight]) => {
                all(Partial, &self.merged_moments(mean, squares, weight)?)
            }
            ("maximum_with_index" | "minimum_with_index", [Carried(_), Carried(_), value, index]) => {
                all(Partial, &self.extreme_with_index(extreme, value, index)?)
            }
            ("online_softmax_combine", [Carried(_), Carried(_), value, _]) => all(Partial, &self.softmax_sums(value)?),
            ("welford", &[Partial(mean), Partial(squares), Partial(weight), ref axis]) => {
                self.check_axis(axis).map(|()| all(Value, &[mean, squares, weight]))?
            }
            (
                "max_with_index" | "min_with_index" | "online_softmax_reduce",
                &[Partial(one), Partial(other), ref axis, ..],
            ) => self.check_axis(axis).map(|()| all(Value, &[one, other]))?,
            ("welford", [mean, squares, weight, axis]) => {
                self.check_axis(axis)?;
                all(Value, &self.merged_moments(mean, squares, weight)?)
            }
            ("max_with_index" | "min_with_index", [value, index, axis]) => {
                self.check_axis(axis)?;
                all(Value, &self.extreme_with_index(extreme, value, index)?)
            }
            _ => return Ok(None),
        }))
    }

    fn float(&mut self, symbol: &Symbol) -> Reading<ValueId> {
        self.value_as(symbol, if self.dtype(symbol)? == DType::Float64 { DType::Float64 } else { DType::Float32 })
    }

    /// `sum / count`, or zero if there is nothing to count.
    fn mean(&mut self, sum: ValueId, count: ValueId) -> ValueId {
        let zero = self.build.real(0.0, self.build.dtype(sum));
        let is_empty = self.build.binary(Binary::Equal, count, zero);
        let quotient = self.build.binary(Binary::Divide, sum, count);
        self.build.select(is_empty, zero, quotient)
    }

    fn squared_distance(&mut self, value: ValueId, mean: ValueId) -> ValueId {
        let distance = self.build.binary(Binary::Subtract, value, mean);
        self.build.binary(Binary::Multiply, distance, distance)
    }

    /// The mean, the sum of squared distances from it, and the count.
    fn moments(&mut self, value: &Symbol) -> Reading<[ValueId; 3]> {
        let value = self.float(value)?;
        let length = self.build.kernel.axes.last().ok_or("has no axes")?.length;
        let count = self.build.convert(length, self.build.dtype(value));
        let sum = self.build.reduce(Binary::Add, value);
        let mean = self.mean(sum, count);
        let square = self.squared_distance(value, mean);
        Ok([mean, self.build.reduce(Binary::Add, square), count])
    }

    /// The same, from those of parts.
    fn merged_moments(&mut self, mean: &Symbol, squares: &Symbol, weight: &Symbol) -> Reading<[ValueId; 3]> {
        let part_mean = self.float(mean)?;
        let dtype = self.build.dtype(part_mean);
        let (part_squares, weight) = (self.value_as(squares, dtype)?, self.value_as(weight, dtype)?);
        let count = self.build.reduce(Binary::Add, weight);
        let part_sum = self.build.binary(Binary::Multiply, part_mean, weight);
        let sum = self.build.reduce(Binary::Add, part_sum);
        let mean = self.mean(sum, count);
        let square = self.squared_distance(part_mean, mean);
        let between = self.build.binary(Binary::Multiply, square, weight);
        let squares = self.build.binary(Binary::Add, part_squares, between);
        Ok([mean, self.build.reduce(Binary::Add, squares), count])
    }

    /// The extreme, and the first index that has it. A NaN is more extreme than any number.
    fn extreme_with_index(&mut self, extreme: Binary, value: &Symbol, index: &Symbol) -> Reading<[ValueId; 2]> {
        let (value, index) = (self.value(value)?, self.value(index)?);
        let build = &mut self.build;
        let best = build.reduce(extreme, value);
        let mut is_best = build.binary(Binary::Equal, value, best);
        if is_float(build.dtype(value)) {
            let is_nan = build.binary(Binary::NotEqual, value, value);
            is_best = build.binary(Binary::Or, is_best, is_nan);
        }
        let none = build.identity(Binary::Min, build.dtype(index));
        let candidate = build.select(is_best, index, none);
        Ok([best, build.reduce(Binary::Min, candidate)])
    }

    /// The greatest value, and the sum of the exponentials of the distances from it.
    fn softmax_sums(&mut self, value: &Symbol) -> Reading<[ValueId; 2]> {
        let value = self.float(value)?;
        let build = &mut self.build;
        let dtype = build.dtype(value);
        let greatest = build.reduce(Binary::Max, value);
        let [zero, least] = [0.0, f64::NEG_INFINITY].map(|number| build.real(number, dtype));
        let is_all_masked = build.binary(Binary::Equal, greatest, least);
        let distance = build.binary(Binary::Subtract, value, greatest);
        let distance = build.select(is_all_masked, zero, distance);
        let power = build.add(Op::Math("exp", [distance][..].into()), dtype);
        Ok([greatest, build.reduce(Binary::Add, power)])
    }
}
