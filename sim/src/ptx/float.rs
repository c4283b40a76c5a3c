//! Floating-point formats and rounding. Arithmetic is done in `f64` with its error kept, then rounded once.

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Has no infinity, and only the last value of each sign is NaN.
    E4m3,
    E5m2,
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

/// A result rounded to the nearest `f64`, and what the true result exceeds it by. Only that excess's sign is used.
#[derive(Clone, Copy)]
pub struct Exact {
    pub value: f64,
    excess: f64,
}

impl From<f64> for Exact {
    fn from(value: f64) -> Self {
        Self { value, excess: 0.0 }
    }
}

impl Exact {
    pub fn integer(integer: i128) -> Self {
        let value = integer as f64;
        Self { value, excess: (integer - value as i128) as f64 }
    }

    pub fn sum(a: f64, b: f64) -> Self {
        let value = a + b;
        let b_part = value - a;
        Self { value, excess: (a - (value - b_part)) + (b - b_part) }
    }

    pub fn product(a: f64, b: f64) -> Self {
        let value = a * b;
        Self { value, excess: a.mul_add(b, -value) }
    }

    pub fn fused(a: f64, b: f64, c: f64) -> Self {
        let value = a.mul_add(b, c);
        let product = Self::product(a, b);
        let sum = Self::sum(product.value, c);
        Self { value, excess: (sum.value - value) + sum.excess + product.excess }
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        let value = a / b;
        Self { value, excess: (-value).mul_add(b, a) * b.signum() }
    }

    pub fn root(a: f64) -> Self {
        let value = a.sqrt();
        Self { value, excess: (-value).mul_add(value, a) }
    }

    fn directed(self, rounding: Rounding) -> f64 {
        let down = rounding == Rounding::Down || (rounding == Rounding::Zero && self.value > 0.0);
        let up = rounding == Rounding::Up || (rounding == Rounding::Zero && self.value < 0.0);
        match self.excess {
            excess if down && excess < 0.0 => self.value.next_down(),
            excess if up && excess > 0.0 => self.value.next_up(),
            _ => self.value,
        }
    }

    /// Rounds to odd, after which rounding again to a narrower format gives the right answer.
    fn sticky(self) -> f64 {
        let is_even = self.value.is_finite() && self.value.to_bits() & 1 == 0;
        if is_even { self.directed(if self.excess > 0.0 { Rounding::Up } else { Rounding::Down }) } else { self.value }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    /// Widths of the exponent and of the stored fraction.
    fn widths(self) -> (i32, i32) {
        match self {
            Self::E4m3 => (4, 3),
            Self::E5m2 => (5, 2),
            Self::F16 => (5, 10),
            Self::Bf16 => (8, 7),
            Self::Tf32 => (8, 10),
            Self::F32 => (8, 23),
            Self::F64 => (11, 52),
        }
    }

    fn min_exponent(self) -> i32 {
        2 - (1 << (self.widths().0 - 1))
    }

    /// Turns a subnormal into a zero of the same sign.
    pub fn flush(self, value: f64) -> f64 {
        if value.abs() < power_of_two(self.min_exponent()) { 0f64.copysign(value) } else { value }
    }

    pub fn largest(self) -> f64 {
        self.decode(self.encode(f64::MAX.into(), Rounding::Zero))
    }

    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::Tf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
            Self::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            Self::E5m2 => Self::F16.decode(bits << 8),
            Self::E4m3 if bits & 0x7f == 0x7f => f64::NAN,
            // In a half's fields, the exponent is 8 short of its bias.
            Self::E4m3 => Self::F16.decode((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0,
            Self::F16 => {
                let fraction = (bits & 0x3ff) as f64;
                let magnitude = match (bits >> 10) as i32 & 0x1f {
                    0 => fraction * power_of_two(-24),
                    31 if fraction == 0.0 => f64::INFINITY,
                    31 => f64::NAN,
                    exponent => (fraction + 1024.0) * power_of_two(exponent - 25),
                };
                if bits & 0x8000 == 0 { magnitude } else { -magnitude }
            }
        }
    }

    pub fn encode(self, exact: Exact, rounding: Rounding) -> u64 {
        match self {
            Self::F64 => exact.directed(rounding).to_bits(),
            Self::F32 if rounding == Rounding::Nearest && !exact.value.is_nan() => {
                (exact.sticky() as f32).to_bits().into()
            }
            Self::Tf32 => self.narrow(exact.sticky(), rounding) << 13,
            _ => self.narrow(exact.sticky(), rounding),
        }
    }

    fn narrow(self, value: f64, rounding: Rounding) -> u64 {
        let (exponent_bits, fraction_bits) = self.widths();
        let sign_bit = 1u64 << (exponent_bits + fraction_bits);
        let overflow = sign_bit - if self == Self::E4m3 { 1 } else { 1 << fraction_bits };
        let sign = if value.is_sign_negative() { sign_bit } else { 0 };
        if !value.is_finite() {
            return if value.is_nan() { sign_bit - 1 } else { sign | overflow };
        }
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.min_exponent());
        let scaled = value.abs() * power_of_two(fraction_bits - exponent);
        let (units, may_overflow) = match (rounding, sign != 0) {
            (Rounding::Nearest, _) => (scaled.round_ties_even(), true),
            (Rounding::NearestAway, _) => (scaled.round(), true),
            (Rounding::Up, false) | (Rounding::Down, true) => (scaled.ceil(), true),
            _ => (scaled.floor(), false),
        };
        // The implicit leading one in `units` carries into the exponent field.
        let magnitude = (((exponent - self.min_exponent()) as u64) << fraction_bits) + units as u64;
        sign | magnitude.min(overflow - u64::from(!may_overflow))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_survives_a_round_trip() {
        for format in [Format::F16, Format::Bf16] {
            for bits in (0..=0xffff).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits).into(), Rounding::Nearest), bits);
            }
        }
    }

    #[test]
    fn every_8_bit_float_survives_a_round_trip() {
        for (format, numbers, largest) in [(Format::E4m3, 254, 448.0), (Format::E5m2, 250, 57344.0)] {
            let survives = |&bits: &u64| format.encode(format.decode(bits).into(), Rounding::Nearest) == bits;
            assert_eq!((0..=0xff).filter(|&bits| !format.decode(bits).is_nan()).filter(survives).count(), numbers);
            assert_eq!(format.largest(), largest);
        }
    }

    #[test]
    fn an_excess_too_small_for_a_double_still_directs_the_rounding() {
        let just_under_one = Exact::sum(1.0, -1e-30);
        assert_eq!(Format::F32.encode(just_under_one, Rounding::Down), 0x3f7f_ffff);
        assert_eq!(Format::F32.encode(just_under_one, Rounding::Up), 0x3f80_0000);
        assert_eq!(Format::F64.encode(just_under_one, Rounding::Zero), 1f64.next_down().to_bits());
    }

    #[test]
    fn overflow_is_infinite_unless_rounding_towards_zero() {
        assert_eq!(Format::F16.encode(65520.0.into(), Rounding::Nearest), 0x7c00);
        assert_eq!(Format::F16.largest(), 65504.0);
    }
}
