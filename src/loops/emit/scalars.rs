//! The instructions for each operation on one point's values.

use super::Emission;
use super::code::{Class, Code, Register, arithmetic_type};
use crate::format::DType;
use crate::loops::types::{self, is_float};
use crate::loops::{Binary, Op, Unary};

const FIRST_WITH_BFLOAT16: u32 = 80;
const FIRST_WITH_NAN_EXTREMES: u32 = 80;
const FIRST_WITH_FLOAT8: u32 = 89;

fn is_eight(dtype: DType) -> bool {
    is_float(dtype) && dtype.size() == 1
}

pub fn check_conversion(from: DType, to: DType, architecture: u32) -> Emission<()> {
    if (is_eight(from) || is_eight(to)) && architecture < FIRST_WITH_FLOAT8
        || to == DType::Bfloat16 && architecture < FIRST_WITH_BFLOAT16
    {
        return Err(format!("converts {from} to {to}, which this GPU has no instruction for"));
    }
    Ok(())
}

impl Code {
    /// `op` is an `Op::Integer` or an `Op::Real`.
    pub fn number(&mut self, op: &Op, dtype: DType) -> Register {
        let bits = match (op, dtype) {
            (&Op::Real(bits), DType::Float32) => i64::from((f64::from_bits(bits) as f32).to_bits()),
            (&Op::Real(bits), _) => bits as i64,
            (&Op::Integer(number), _) => number,
            _ => unreachable!("it is a constant"),
        };
        self.constant(Class::of(dtype), bits)
    }

    /// Extends the low bits of an integer of 8 or 16.
    pub fn wrapped(&mut self, value: Register, dtype: DType) -> Register {
        if dtype == DType::Bool || is_float(dtype) || dtype.size() >= 4 {
            return value;
        }
        let opcode = format!("bfe.{}", arithmetic_type(dtype));
        self.compute(Class::Bits32, opcode, format_args!("{value}, 0, {}", types::bits(dtype)))
    }

    pub fn unary(&mut self, unary: Unary, value: Register, dtype: DType) -> Register {
        let (class, kind) = (value.class, arithmetic_type(dtype));
        let opcode = match unary {
            Unary::Negate if !is_float(dtype) => format!("neg.s{}", class.bits()),
            Unary::Negate => format!("neg.{kind}"),
            Unary::Not => format!("not.{}", class.name()),
            Unary::Abs => format!("abs.{kind}"),
            Unary::Floor => format!("cvt.rmi.{kind}.{kind}"),
            Unary::Ceil => format!("cvt.rpi.{kind}.{kind}"),
            Unary::Trunc => format!("cvt.rzi.{kind}.{kind}"),
            Unary::Round => format!("cvt.rni.{kind}.{kind}"),
            Unary::Sqrt => format!("sqrt.rn.{kind}"),
            Unary::Rsqrt => "rsqrt.approx.ftz.f32".into(),
            Unary::FastExp => {
                let log2_e = self.number(&Op::Real(std::f64::consts::LOG2_E.to_bits()), dtype);
                let exponent = self.compute(class, "mul.f32", format_args!("{value}, {log2_e}"));
                return self.compute(class, "ex2.approx.f32", exponent);
            }
        };
        let result = self.compute(class, opcode, value);
        self.wrapped(result, dtype)
    }

    /// `dtype` is that of the operands.
    pub fn binary(
        &mut self,
        binary: Binary,
        [left, mut right]: [Register; 2],
        dtype: DType,
        architecture: u32,
    ) -> Register {
        let (class, kind, is_real) = (left.class, arithmetic_type(dtype), is_float(dtype));
        // A stated rounding keeps the assembler from fusing. Fused, `x * c - max(x * c)` need not be zero at the maximum.
        let rounding = if is_real { ".rn" } else { "" };
        let extreme = if binary == Binary::Min { "min" } else { "max" };
        let opcode = match binary {
            Binary::Add => format!("add{rounding}.{kind}"),
            Binary::Subtract => format!("sub{rounding}.{kind}"),
            Binary::Multiply => format!("mul{}.{kind}", if is_real { ".rn" } else { ".lo" }),
            Binary::Divide if dtype == DType::Float32 => "div.full.f32".into(),
            Binary::Divide => format!("div{rounding}.{kind}"),
            Binary::Remainder => format!("rem.{kind}"),
            Binary::Min | Binary::Max if !is_real => format!("{extreme}.{kind}"),
            Binary::Min | Binary::Max if dtype == DType::Float32 && architecture >= FIRST_WITH_NAN_EXTREMES => {
                format!("{extreme}.NaN.f32")
            }
            Binary::Min | Binary::Max => {
                let number = self.compute(class, format_args!("{extreme}.{kind}"), format_args!("{left}, {right}"));
                let has_nan =
                    self.compute(Class::Predicate, format_args!("setp.nan.{kind}"), format_args!("{left}, {right}"));
                let nan = self.number(&Op::Real(f64::NAN.to_bits()), dtype);
                return self.select(has_nan, nan, number);
            }
            Binary::And => format!("and.{}", class.name()),
            Binary::Or => format!("or.{}", class.name()),
            Binary::Xor => format!("xor.{}", class.name()),
            Binary::ShiftLeft | Binary::ShiftRight => {
                right = self.resized(right, Class::Bits32, false);
                if binary == Binary::ShiftLeft { format!("shl.{}", class.name()) } else { format!("shr.{kind}") }
            }
            Binary::Less => format!("setp.lt.{kind}"),
            Binary::LessOrEqual => format!("setp.le.{kind}"),
            Binary::Equal => format!("setp.eq.{kind}"),
            Binary::NotEqual => format!("setp.{}.{kind}", if is_real { "neu" } else { "ne" }),
        };
        if binary.compares() {
            return self.compute(Class::Predicate, opcode, format_args!("{left}, {right}"));
        }
        let result = self.compute(class, opcode, format_args!("{left}, {right}"));
        self.wrapped(result, dtype)
    }

    pub fn convert(&mut self, value: Register, from: DType, to: DType, architecture: u32) -> Emission<Register> {
        let (class, target) = (Class::of(to), arithmetic_type(to));
        let eights = |dtype| if dtype == DType::Float8E5m2 { "e5m2x2" } else { "e4m3x2" };
        check_conversion(from, to, architecture)?;
        let result = match (from, to) {
            (DType::Bfloat16, _) => {
                let zero = self.constant(Class::Bits16, 0);
                self.compute(class, "mov.b32", format_args!("{{{zero}, {value}}}"))
            }
            (_, DType::Bfloat16) => self.compute(class, "cvt.rn.bf16.f32", value),
            _ if is_eight(from) => {
                let halves = self.compute(Class::Bits32, format_args!("cvt.rn.f16x2.{}", eights(from)), value);
                let half = self.resized(halves, Class::Bits16, false);
                self.compute(class, "cvt.f32.f16", half)
            }
            _ if is_eight(to) => {
                let zero = self.constant(Class::Bits32, 0);
                self.compute(
                    class,
                    format_args!("cvt.rn.satfinite.{}.f32", eights(to)),
                    format_args!("{zero}, {value}"),
                )
            }
            (DType::Bool, _) if is_float(to) => {
                let [one, zero] = [1f64, 0.0].map(|number| self.number(&Op::Real(number.to_bits()), to));
                self.select(value, one, zero)
            }
            _ if !is_float(from) && !is_float(to) => self.resized(value, class, types::is_signed(from)),
            _ => {
                let is_exact = is_float(from) && to.size() > from.size();
                let rounding = if !is_float(to) {
                    ".rzi"
                } else if is_exact {
                    ""
                } else {
                    ".rn"
                };
                self.compute(class, format_args!("cvt{rounding}.{target}.{}", arithmetic_type(from)), value)
            }
        };
        Ok(self.wrapped(result, to))
    }

    pub fn bitcast(&mut self, value: Register, to: DType) -> Register {
        let moved = self.resized(value, Class::of(to), false);
        self.wrapped(moved, to)
    }
}
