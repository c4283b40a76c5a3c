//! Whether two strided tensors have a byte in common.
//!
//! Count one tensor's bytes up from its lowest, and the other's down from its highest. They meet if some multiples of the
//! two tensors' strides, each within its size, add up to the distance between those ends.

use num_integer::Integer;
use smallvec::SmallVec;

use super::RealTensor;

/// The problem is hard in general, though views that slice, step and permute take a few steps.
const MOST_STEPS: u32 = 1 << 16;

/// Any of 0 to `most` times `stride` bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Term {
    stride: u128,
    most: u128,
}

/// In order of stride. The first has a stride of 1.
fn terms_of(tensors: [&RealTensor; 2]) -> SmallVec<[Term; 8]> {
    let mut terms = SmallVec::<[Term; 8]>::new();
    for layout in tensors.map(RealTensor::layout) {
        let element = layout.dtype.size() as u128;
        terms.push(Term { stride: 1, most: element - 1 });
        for (&size, &stride) in layout.shape.iter().zip(&layout.strides).filter(|&(&size, &by)| size > 1 && by != 0) {
            terms.push(Term { stride: u128::from(stride.unsigned_abs()) * element, most: size as u128 - 1 });
        }
    }
    terms.sort_unstable();
    // A term whose steps the one before it can fill is part of that one.
    terms.dedup_by(|next, last| {
        let continues = next.stride.is_multiple_of(last.stride) && next.stride / last.stride <= last.most + 1;
        if continues {
            last.most += next.most * (next.stride / last.stride);
        }
        continues
    });
    terms
}

/// It errs towards yes once the steps are used up.
fn can_sum_to(terms: &[Term], total: u128, steps_left: &mut u32) -> bool {
    let [bytes, middle @ .., widest] = terms else { return total <= terms[0].most };
    let spacing = middle.iter().fold(widest.stride, |all, term| all.gcd(&term.stride));
    if total % spacing > bytes.most {
        return false;
    }
    let rest = &terms[..terms.len() - 1];
    let reach: u128 = rest.iter().map(|term| term.stride * term.most).sum();
    let mut counts = total.saturating_sub(reach).div_ceil(widest.stride)..=widest.most.min(total / widest.stride);
    counts.any(|count| {
        *steps_left = steps_left.saturating_sub(1);
        *steps_left == 0 || can_sum_to(rest, total - count * widest.stride, steps_left)
    })
}

impl RealTensor<'_> {
    /// Unlike [`RealTensor::overlaps`], this is false for tensors that interleave, as the halves of a matrix do.
    pub fn shares_bytes_with(&self, other: &RealTensor) -> bool {
        if !self.overlaps(other) {
            return false;
        }
        let distance = other.range.end - 1 - self.range.start;
        let mut steps_left = MOST_STEPS;
        can_sum_to(&terms_of([self, other]), distance as u128, &mut steps_left)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::format::DType;
    use crate::plan::Layout;

    fn tensor(address: usize, dtype: DType, shape: &[i64], strides: &[i64]) -> RealTensor<'static> {
        // SAFETY: nothing reads it.
        unsafe { RealTensor::with_layout(address, &Layout::new(dtype, shape, Some(strides)).unwrap(), true) }
    }

    fn any_tensor() -> impl Strategy<Value = (usize, DType, Vec<(i64, i64)>)> {
        let dtype = proptest::sample::select(&[DType::Uint8, DType::Float16, DType::Float32]);
        (4000..4040usize, dtype, proptest::collection::vec((0..5i64, -24..24i64), 0..4))
    }

    fn bytes_of(tensor: &RealTensor) -> BTreeSet<i64> {
        let Layout { dtype, shape, strides } = tensor.layout();
        let element = dtype.size() as i64;
        let first = BTreeSet::from_iter((0..element).map(|byte| tensor.address as i64 + byte));
        shape.iter().zip(&strides).fold(first, |bytes, (&size, &stride)| {
            (0..size).flat_map(|index| bytes.iter().map(move |byte| byte + index * stride * element)).collect()
        })
    }

    proptest! {
        #![proptest_config(Config { cases: 4000, failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn it_agrees_with_a_list_of_every_byte(one in any_tensor(), other in any_tensor()) {
            let [one, other] = [one, other].map(|(address, dtype, dims)| {
                let (shape, strides): (Vec<_>, Vec<_>) = dims.into_iter().unzip();
                tensor(address, dtype, &shape, &strides)
            });
            prop_assert_eq!(one.shares_bytes_with(&other), !bytes_of(&one).is_disjoint(&bytes_of(&other)));
        }
    }

    #[test]
    fn large_views_that_interleave_are_told_apart() {
        const ROWS: i64 = 1 << 22;
        let view =
            |first: usize, shape: &[i64], strides: &[i64]| tensor(4096 + 4 * first, DType::Float32, shape, strides);
        let half = |first| view(first, &[ROWS, 512], &[1024, 1]);
        assert!(!half(0).shares_bytes_with(&half(512)) && half(0).shares_bytes_with(&half(511)));
        assert!(!view(0, &[ROWS], &[6]).shares_bytes_with(&view(1, &[ROWS], &[4])));
        assert!(view(0, &[ROWS], &[6]).shares_bytes_with(&view(2, &[ROWS], &[4])));
    }
}
