//! Seeded random tensors, and whether two results agree.

use half::{bf16, f16};

use crate::format::DType;

/// A prime, so that no row or column of a large tensor repeats another.
const PERIOD: usize = 65_521;

/// What the numbers of one trial are like.
#[derive(Clone, Copy)]
pub struct Draw {
    pub seed: u64,
    /// Otherwise roots and logarithms have something to work on.
    pub is_signed: bool,
    /// What every float of 16 bits or more is multiplied by.
    pub scale: f64,
    /// A power of two above every integer. That many in a row all differ, as indices to write at should.
    pub limit: u64,
}

fn is_float(dtype: DType) -> bool {
    precision(dtype).is_some()
}

/// How far two right results may be apart, relative to their size. `None` for an integer.
fn precision(dtype: DType) -> Option<f64> {
    Some(match dtype {
        DType::Float64 => 1e-10,
        DType::Float32 => 2e-5,
        DType::Float16 => 1e-3,
        DType::Bfloat16 => 8e-3,
        DType::Float8E4m3fn => 0.13,
        DType::Float8E5m2 => 0.26,
        _ => return None,
    })
}

impl Draw {
    /// The start of a tensor of that size, which the rest repeats.
    pub fn period(self, dtype: DType, bytes: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let step = random.u64(..) | 1;
        let mut element = |index: u64| {
            let real = if self.is_signed { 4.0 * random.f64() - 2.0 } else { 0.25 + 2.0 * random.f64() };
            let real = real * self.scale;
            match dtype {
                DType::Float64 => real.to_bits(),
                DType::Float32 => (real as f32).to_bits().into(),
                DType::Float16 => f16::from_f64(real).to_bits().into(),
                DType::Bfloat16 => bf16::from_f64(real).to_bits().into(),
                DType::Float8E4m3fn | DType::Float8E5m2 => random.u64(0x28..0x44) | u64::from(real < 0.0) << 7,
                DType::Bool => random.bool().into(),
                _ => (index + 1).wrapping_mul(step) % self.limit,
            }
        };
        let elements = (0..PERIOD.min(bytes.div_ceil(dtype.size())) as u64).map(|index| element(index).to_le_bytes());
        elements.flat_map(|bits| bits.into_iter().take(dtype.size())).collect()
    }
}

fn decode(dtype: DType, element: &[u8]) -> f64 {
    let bits = element.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    match dtype {
        DType::Float64 => f64::from_bits(bits),
        DType::Float32 => f32::from_bits(bits as u32).into(),
        DType::Float16 => f16::from_bits(bits as u16).into(),
        DType::Bfloat16 => bf16::from_bits(bits as u16).into(),
        DType::Float8E5m2 => f16::from_bits((bits as u16) << 8).into(),
        // As a half, whose exponent has one more bit and a bias that is greater by 8.
        DType::Float8E4m3fn => 256.0 * f64::from(f16::from_bits(((bits & 0x80) << 8 | (bits & 0x7f) << 7) as u16)),
        _ => bits as f64,
    }
}

/// How far two results may be apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Slack {
    None,
    /// By rounding, and a few elements by more, where that has tipped a comparison.
    Rounding,
    /// By the rounding of long sums in 16 bits or of TF32, which later arithmetic may magnify. No element may by more.
    Sums,
}

/// How the second differs from the first, as a predicate.
pub fn difference(dtype: DType, [first, second]: [&[u8]; 2], slack: Slack) -> Option<String> {
    const ELEMENTS_PER_OUTLIER: usize = 2000;
    let size = dtype.size();
    let finite = first.chunks_exact(size).take(PERIOD).map(|it| decode(dtype, it).abs()).filter(|it| it.is_finite());
    let mut sizes = Vec::from_iter(finite.filter(|&it| it > 0.0));
    sizes.sort_by(f64::total_cmp);
    // A sum is rounded at the size of its terms, however near to zero it ends.
    let usual = |tenths: usize| sizes.get(sizes.len() * tenths / 10).copied().unwrap_or(0.0);
    let (precision, elements) = (precision(dtype).unwrap_or(0.0), first.len() / size);
    let (tolerance, usual, outliers) = match slack {
        Slack::None => (0.0, 0.0, 0),
        Slack::Rounding => (precision, usual(5), elements / ELEMENTS_PER_OUTLIER),
        Slack::Sums => (4.0 * precision.max(2e-3), usual(9), 0),
    };
    let differs = |(_, (one, other)): &(usize, (&[u8], &[u8]))| {
        let agrees = |one: f64, other: f64| {
            one == other
                || (one.is_nan() && other.is_nan())
                || (one - other).abs() <= tolerance * (one.abs().min(other.abs()) + usual)
        };
        one != other && !(is_float(dtype) && agrees(decode(dtype, one), decode(dtype, other)))
    };
    let mut different = first.chunks_exact(size).zip(second.chunks_exact(size)).enumerate().filter(differs);
    let (index, (expected, found)) = different.nth(outliers)?;
    Some(format!("gives {} and not {} at element {index} of {elements}", decode(dtype, found), decode(dtype, expected)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_forgiven_only_where_there_is_arithmetic_and_an_error_never() {
        let tensor = |last: f32| Vec::from_iter([1.0, -2.0, f32::NAN, last].iter().flat_map(|it| it.to_le_bytes()));
        let differs = |last, slack| difference(DType::Float32, [&tensor(3.0), &tensor(last)], slack);
        assert_eq!([differs(3.0, Slack::None), differs(3.00001, Slack::Rounding)], [None, None]);
        assert!(differs(3.00001, Slack::None).is_some() && differs(f32::NAN, Slack::Rounding).is_some());
        assert!(differs(3.01, Slack::Sums).is_none() && differs(3.1, Slack::Sums).is_some());
        assert_eq!(differs(3.5, Slack::Rounding).unwrap(), "gives 3.5 and not 3 at element 3 of 4");
    }
}
