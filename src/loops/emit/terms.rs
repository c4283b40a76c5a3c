//! The registers for terms and for sums of them, at each point that a thread has in hand.

use itertools::Itertools;

use super::code::{Class, Register, literal};
use super::places::Point;
use super::{Emission, Emitter};
use crate::format::DType;
use crate::loops::types::{self, is_float};
use crate::loops::{Linear, MULTIPLY_ADD, Op, Term, TermId, ValueId};

impl Emitter<'_> {
    fn is_in_hand(&self, term: TermId) -> bool {
        self.sized.digit(term).is_some() || self.registers.contains_key(&(term, Point::default()))
    }

    /// The terms that the results need and that are not yet in hand, in their order.
    pub(super) fn missing(&self, results: impl IntoIterator<Item = TermId>) -> Vec<TermId> {
        let is_needed = self.sized.needed_for(results, |term| self.is_in_hand(term));
        self.sized.terms.indices().filter(|&term| is_needed[term] && !self.is_in_hand(term)).collect()
    }

    /// Its operands must be in hand.
    pub(super) fn emit_term(&mut self, term: TermId) -> Emission<()> {
        let points = self.points(self.variations[term]);
        let registers = match self.sized.terms[term] {
            Term::Value(value) if let Op::Load(access) = &self.kernel.values[value].op => self.load(access, &points),
            _ => points.iter().map(|&point| self.term_at(term, point)).collect::<Emission<_>>()?,
        };
        self.registers.extend(points.into_iter().map(|point| (term, point)).zip(registers));
        Ok(())
    }

    fn term_at(&mut self, term: TermId, point: Point) -> Emission<Register> {
        let (opcode, sum, divisor) = match &self.sized.terms[term] {
            Term::Value(value) => return self.operation(*value, point),
            Term::IsNegative(sum) => return Ok(self.is_negative(sum, point)),
            Term::Quotient(sum, divisor) => ("div", sum, *divisor),
            Term::Remainder(sum, divisor) => ("rem", sum, *divisor),
            Term::Digit(_) => unreachable!("a digit is in hand from the start"),
        };
        let class = self.class_for(sum).max(self.class_for(&divisor.into()));
        let dividend = self.sum(sum, class, point);
        let letter = if self.sized.over_all(sum).low >= 0.0 { 'u' } else { 's' };
        if (class, letter) == (Class::Bits32, 'u') {
            return Ok(self.code.index(opcode, dividend, divisor));
        }
        Ok(self.code.compute(
            class,
            format_args!("{opcode}.{letter}{}", class.bits()),
            format_args!("{dividend}, {divisor}"),
        ))
    }

    fn is_negative(&mut self, sum: &Linear, point: Point) -> Register {
        let Linear { constant, terms } = self.outer_part(sum, point);
        // An integer that may be anything has no room to be negated or added to.
        let varying = Linear { constant: 0, terms };
        // Both bounds of an index then test one register.
        let (compared, test, limit) = match varying.times(-1) {
            Some(negated) if varying.terms.first().is_some_and(|it| it.1 < 0) => (negated, "gt", constant),
            _ => (varying, "lt", -constant),
        };
        let class = self.class_for(&compared).max(self.class_for(&limit.into()));
        let compared = self.sum(&compared, class, point);
        self.code.compute(
            Class::Predicate,
            format_args!("setp.{test}.s{}", class.bits()),
            format_args!("{compared}, {limit}"),
        )
    }

    fn operation(&mut self, id: ValueId, point: Point) -> Emission<Register> {
        let (value, architecture) = (&self.kernel.values[id], self.launch.gpu.architecture);
        let dtype = |operand: ValueId| self.kernel.values[operand].dtype;
        let operands = Vec::from_iter(value.op.operands().into_iter().map(|operand| self.value(operand, point)));
        let code = &mut *self.code;
        Ok(match value.op {
            Op::Integer(_) | Op::Real(_) => code.number(&value.op, value.dtype),
            Op::Argument(parameter) => code.constant(Class::of(value.dtype), self.call.numbers()[parameter]),
            Op::Unary(unary, _) => code.unary(unary, operands[0], value.dtype),
            Op::Binary(binary, left, _) => code.binary(binary, [operands[0], operands[1]], dtype(left), architecture),
            Op::Math(MULTIPLY_ADD, _) => {
                code.compute(Class::Bits32, "fma.rn.f32", operands.iter().format(", ").to_string())
            }
            Op::Math(name, _) => self.calls.call(code, name, &operands),
            Op::Select(..) => code.select(operands[0], operands[1], operands[2]),
            Op::Convert(operand) => code.convert(operands[0], dtype(operand), value.dtype, architecture)?,
            Op::Bitcast(_) => code.bitcast(operands[0], value.dtype),
            _ => return Err("has an index of a type that is not known".into()),
        })
    }

    fn register(&self, term: TermId, point: Point) -> Register {
        self.registers[&(term, point.first_alike(self.variations[term]))]
    }

    /// In a register for its type.
    pub(super) fn value(&mut self, value: ValueId, point: Point) -> Register {
        let (sum, dtype) = (&self.sized.sums[value], self.kernel.values[value].dtype);
        match sum.as_term() {
            Some(term) if is_float(dtype) => self.register(term, point),
            _ => self.sum(sum, Class::of(dtype), point),
        }
    }

    /// `None` if it always holds.
    pub(super) fn condition(&mut self, value: ValueId, point: Point) -> Option<Register> {
        (self.sized.sums[value].as_constant() != Some(1)).then(|| self.value(value, point))
    }

    /// The narrowest that holds the sum itself.
    pub(super) fn class_for(&self, sum: &Linear) -> Class {
        if self.sized.over_all(sum).fits(DType::Int32) { Class::Bits32 } else { Class::Bits64 }
    }

    /// The sum with the inner digits' values put in.
    pub(super) fn outer_part(&self, sum: &Linear, point: Point) -> Linear {
        let mut outer = sum.clone();
        for (&digit, value) in self.tiling.inner.iter().zip(point.inner) {
            outer.constant = outer.constant.wrapping_add(sum.factor_of(digit).wrapping_mul(value));
            outer.terms.retain(|it| it.0 != digit);
        }
        outer
    }

    /// Its low bits, as many as the class has.
    pub(super) fn sum(&mut self, sum: &Linear, class: Class, point: Point) -> Register {
        let outer = self.outer_part(sum, point);
        if let Some(term) = outer.as_term() {
            return self.term_as(term, class, point);
        }
        if class == Class::Predicate || class > self.class_for(&outer) {
            let narrow = self.sum(&outer, Class::Bits32, point);
            return self.code.resized(narrow, class, true);
        }
        let kind = format!("s{}", class.bits());
        let mut total = self.code.constant(class, 0);
        for &(term, factor) in &outer.terms {
            let (term, factor) = (self.term_as(term, class, point), literal(class, factor));
            total = self.code.compute(class, format_args!("mad.lo.{kind}"), format_args!("{term}, {factor}, {total}"));
        }
        match outer.constant {
            0 => total,
            constant => self.code.compute(
                class,
                format_args!("add.{kind}"),
                format_args!("{total}, {}", literal(class, constant)),
            ),
        }
    }

    fn term_as(&mut self, term: TermId, class: Class, point: Point) -> Register {
        let is_unsigned =
            matches!(self.sized.terms[term], Term::Value(it) if !types::is_signed(self.kernel.values[it].dtype));
        self.code.resized(self.register(term, point), class, !is_unsigned)
    }
}
