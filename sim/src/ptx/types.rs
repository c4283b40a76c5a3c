//! PTX scalar types and literals.
//!
//! A register holds 64 bits whatever its type. Bits above the type's width mean nothing, so readers extend first.

use ptx::Literal;

use super::float::{Format, Rounding};

#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub bits: u32,
    pub signed: bool,
    /// Packed types such as `f16x2` are twice as wide as their format.
    pub float: Option<Format>,
}

impl Type {
    pub const PREDICATE: Self = Self::integer(1, false);
    pub const U32: Self = Self::integer(32, false);
    pub const U64: Self = Self::integer(64, false);

    pub const fn integer(bits: u32, signed: bool) -> Self {
        Self { bits, signed, float: None }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let float = |bits, format| Self { bits, signed: false, float: Some(format) };
        Some(match name {
            "pred" => Self::PREDICATE,
            "e4m3x2" => float(16, Format::E4m3),
            "e5m2x2" => float(16, Format::E5m2),
            "f16" => float(16, Format::F16),
            "f16x2" => float(32, Format::F16),
            "bf16" => float(16, Format::Bf16),
            "bf16x2" => float(32, Format::Bf16),
            "tf32" => float(32, Format::Tf32),
            "f32" => float(32, Format::F32),
            "f64" => float(64, Format::F64),
            _ => match name.split_at_checked(1)? {
                (kind @ ("b" | "u" | "s"), bits @ ("8" | "16" | "32" | "64")) => {
                    Self::integer(bits.parse().ok()?, kind == "s")
                }
                _ => return None,
            },
        })
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn is_packed(self) -> bool {
        matches!(
            (self.bits, self.float),
            (32, Some(Format::F16 | Format::Bf16)) | (_, Some(Format::E4m3 | Format::E5m2))
        )
    }

    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    #[inline]
    fn sign(self) -> u64 {
        u64::from(self.signed) << (self.bits - 1)
    }

    /// Sign- or zero-extends a value of this type to 64 bits.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        ((value & self.mask()) ^ self.sign()).wrapping_sub(self.sign())
    }

    /// The integer that a register of this type stands for.
    #[inline]
    pub fn value(self, bits: u64) -> i128 {
        if self.signed { (self.extend(bits) as i64).into() } else { self.extend(bits).into() }
    }

    /// The nearest integer that this type can hold.
    pub fn saturate(self, value: i128) -> u64 {
        value.clamp(self.value(self.sign()), self.value(!self.sign())) as u64
    }

    /// A literal's bits as an operand of this type.
    pub fn encode(self, literal: Literal) -> u64 {
        match (literal, self.float) {
            (Literal::Integer(value), _) => value,
            (Literal::Single(value), Some(Format::F64)) => f64::from(value).to_bits(),
            (Literal::Single(value), _) => value.to_bits().into(),
            (Literal::Double(value), Some(format)) => format.encode(value.into(), Rounding::Nearest),
            (Literal::Double(value), None) => value.to_bits(),
        }
    }
}
