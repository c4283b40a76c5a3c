//! Python's operators, as Triton means them.

use num_integer::Integer;

use super::Reading;
use super::statements::Reader;
use super::symbols::Symbol;
use super::syntax::Expression;
use crate::format::DType;
use crate::loops::types::{self, is_float, is_narrow_float};
use crate::loops::{Binary, Op, Origin, Unary, ValueId};

/// Inductor writes the lesser of two indices as `a*(a <= b) + b*(b < a)`, and the greater likewise.
fn as_extreme<'e, 's>(
    first: &'e Expression<'s>,
    rest: &'e [(&str, Expression<'s>)],
) -> Option<(Binary, &'e Expression<'s>, &'e Expression<'s>)> {
    let [("+", second)] = rest else { return None };
    let ((a, "*", takes_a), (b, "*", takes_b)) = (first.as_binary()?, second.as_binary()?) else { return None };
    let is_by = |one, other| takes_a.as_binary() == Some((a, one, b)) && takes_b.as_binary() == Some((b, other, a));
    let extreme = if is_by("<=", "<") { Some(Binary::Min) } else { is_by(">=", ">").then_some(Binary::Max) };
    Some((extreme?, a, b))
}

fn in_python<'s>(sign: &str, left: &Symbol, right: &Symbol) -> Option<Symbol<'s>> {
    if let (&Symbol::Integer(left), &Symbol::Integer(right), false) = (left, right, sign == "/") {
        return Some(Symbol::Integer(match sign {
            "+" => left.checked_add(right)?,
            "-" => left.checked_sub(right)?,
            "*" => left.checked_mul(right)?,
            "//" if right > 0 => Integer::div_floor(&left, &right),
            "%" if right > 0 => left.mod_floor(&right),
            _ => return None,
        }));
    }
    let real = |symbol: &Symbol| match *symbol {
        Symbol::Integer(number) => Some(number as f64),
        Symbol::Real(number) => Some(number),
        _ => None,
    };
    let (left, right) = (real(left)?, real(right)?);
    Some(Symbol::Real(match sign {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" => left / right,
        _ => return None,
    }))
}

impl<'s> Reader<'s> {
    pub(super) fn prefix(&mut self, sign: char, operand: &Symbol) -> Reading<Symbol<'s>> {
        let value = match (sign, operand) {
            ('-', Symbol::Integer(number)) => return Ok(Symbol::Integer(number.saturating_neg())),
            ('-', Symbol::Real(number)) => return Ok(Symbol::Real(-number)),
            _ => self.value(operand)?,
        };
        match (sign, self.build.dtype(value)) {
            ('-', DType::Bool) => Ok(Symbol::Value(value)),
            ('-', _) => Ok(Symbol::Value(self.build.unary(Unary::Negate, value))),
            (_, dtype) if is_float(dtype) => Err("inverts the bits of a float".into()),
            _ => Ok(Symbol::Value(self.build.unary(Unary::Not, value))),
        }
    }

    pub(super) fn chain(&mut self, first: &Expression<'s>, rest: &[(&str, Expression<'s>)]) -> Reading<Symbol<'s>> {
        if let Some((extreme, one, other)) = as_extreme(first, rest) {
            let (one, other) = (self.evaluate(one)?, self.evaluate(other)?);
            if let (&Symbol::Integer(one), &Symbol::Integer(other)) = (&one, &other) {
                return Ok(Symbol::Integer(if extreme == Binary::Min { one.min(other) } else { one.max(other) }));
            }
            return self.combine(extreme, &one, &other);
        }
        let mut left = self.evaluate(first)?;
        for (sign, right) in rest {
            let right = self.evaluate(right)?;
            left = self.operator(sign, &left, &right)?;
        }
        Ok(left)
    }

    fn operator(&mut self, sign: &str, left: &Symbol<'s>, right: &Symbol<'s>) -> Reading<Symbol<'s>> {
        if let Some(number) = in_python(sign, left, right) {
            return Ok(number);
        }
        let binary = match (sign, left, right) {
            ("+", Symbol::Pointer(tensor, offset), _) => return self.advance(*tensor, *offset, right),
            ("&", Symbol::Mask(..), _) | ("&", _, Symbol::Mask(..)) => return self.both(left, right),
            ("/", ..) => return self.true_quotient(left, right).map(Symbol::Value),
            ("<", ..) => return self.compare(Binary::Less, left, right),
            (">", ..) => return self.compare(Binary::Less, right, left),
            ("<=", ..) => return self.compare(Binary::LessOrEqual, left, right),
            (">=", ..) => return self.compare(Binary::LessOrEqual, right, left),
            ("==", ..) => return self.compare(Binary::Equal, left, right),
            ("!=", ..) => return self.compare(Binary::NotEqual, left, right),
            ("+", ..) => Binary::Add,
            ("-", ..) => Binary::Subtract,
            ("*", ..) => Binary::Multiply,
            ("//", ..) => Binary::Divide,
            ("%", ..) => Binary::Remainder,
            ("&", ..) => Binary::And,
            ("|", ..) => Binary::Or,
            ("^", ..) => Binary::Xor,
            ("<<", ..) => Binary::ShiftLeft,
            _ => Binary::ShiftRight,
        };
        self.combine(binary, left, right)
    }

    /// For all but comparisons and the division of floats.
    pub(super) fn combine(&mut self, binary: Binary, left: &Symbol, right: &Symbol) -> Reading<Symbol<'s>> {
        let dtype = self.common_dtype(left, right)?;
        match (left, right) {
            (Symbol::Tiling(_), _) | (_, Symbol::Tiling(_)) => return Ok(Symbol::Tiling(dtype)),
            (&Symbol::Carried(start), added) if let Some(partial) = self.accumulate(binary, start, added)? => {
                return Ok(partial);
            }
            _ => {}
        }
        let (left, right) = self.values(left, right)?;
        match binary {
            _ if !is_float(dtype) => {}
            Binary::Add | Binary::Subtract | Binary::Multiply | Binary::Min | Binary::Max => {}
            Binary::Remainder => return Ok(Symbol::Value(self.math("fmod", &[left, right]))),
            _ => return Err("gives floats to an operator for integers".into()),
        }
        Ok(Symbol::Value(self.build.binary(binary, left, right)))
    }

    fn compare(&mut self, binary: Binary, left: &Symbol, right: &Symbol) -> Reading<Symbol<'s>> {
        // Here a literal keeps its own type.
        let dtype = types::common(self.dtype(left)?, self.dtype(right)?);
        let (left, right) = (self.value_as(left, dtype)?, self.value_as(right, dtype)?);
        Ok(Symbol::Value(self.build.binary(binary, left, right)))
    }

    fn both(&mut self, left: &Symbol, right: &Symbol) -> Reading<Symbol<'s>> {
        let axes = |symbol: &Symbol| if let Symbol::Mask(axes, _) = symbol { *axes } else { 0 };
        let (one, other) = (self.value_as(left, DType::Bool)?, self.value_as(right, DType::Bool)?);
        Ok(Symbol::Mask(axes(left) | axes(right), self.build.binary(Binary::And, one, other)))
    }

    pub(super) fn true_quotient(&mut self, left: &Symbol, right: &Symbol) -> Reading<ValueId> {
        let dtype = self.common_dtype(left, right)?;
        let dtype = if is_float(dtype) && !is_narrow_float(dtype) { dtype } else { DType::Float32 };
        let (left, right) = (self.value_as(left, dtype)?, self.value_as(right, dtype)?);
        Ok(self.build.binary(Binary::Divide, left, right))
    }

    /// The quotient or the remainder of integers as Python has them, which rounds down.
    pub(super) fn rounding_down(&mut self, binary: Binary, left: &Symbol, right: &Symbol) -> Reading<ValueId> {
        let (left, right) = self.values(left, right)?;
        let dtype = self.build.dtype(left);
        if is_float(dtype) {
            return Err("gives floats to an operator for integers".into());
        }
        let build = &mut self.build;
        let [zero, one] = [0, 1].map(|number| build.integer(number, dtype, Origin::Index));
        let [left_is_negative, right_is_negative] = [left, right].map(|it| build.binary(Binary::Less, it, zero));
        let signs_differ = build.binary(Binary::Xor, left_is_negative, right_is_negative);
        let remainder = build.binary(Binary::Remainder, left, right);
        let is_inexact = build.binary(Binary::NotEqual, remainder, zero);
        let was_rounded_up = build.binary(Binary::And, signs_differ, is_inexact);
        let truncated = build.binary(binary, left, right);
        let corrected = match binary {
            Binary::Divide => build.binary(Binary::Subtract, truncated, one),
            _ => build.binary(Binary::Add, truncated, right),
        };
        Ok(build.select(was_rounded_up, corrected, truncated))
    }

    /// A function of CUDA's library, in the type of its first operand.
    pub(super) fn math(&mut self, name: &str, operands: &[ValueId]) -> ValueId {
        let dtype = self.build.dtype(operands[0]);
        let wide = if dtype == DType::Float64 { dtype } else { DType::Float32 };
        let operands = operands.iter().map(|&operand| self.build.convert(operand, wide));
        let operands: Vec<_> = operands.collect();
        let result = match crate::loops::emit::math::function(name, operands.len()) {
            Some(name) => self.build.add(Op::Math(name, operands.into()), wide),
            None => self.build.unknown(name, operands, wide),
        };
        if is_float(dtype) { self.build.convert(result, dtype) } else { result }
    }
}
