//! Sums that would leave the tensor cores idle, such as a depthwise convolution's, as ordinary generated kernels.

use itertools::Itertools;

use super::Drafter;
use super::contraction::{BATCH, COLUMN, Contraction, INNER, ROW};
use crate::format::DType;
use crate::loops::emit::Body;
use crate::loops::{Binary, Composer, MULTIPLY_ADD, Op, ValueId};
use crate::plan::passes::contests::Candidate;
use crate::plan::passes::contests::indexed::Indexed;
use crate::plan::passes::contests::site::Site;

/// Of a sum that one thread takes, written out.
const MOST_TERMS: i64 = 50;
/// With no more rows or columns, little that is loaded could be used again.
const FEW: i64 = 4;
const FEW_MULTIPLICATIONS: i64 = 1 << 24;

impl Drafter {
    pub(super) fn direct(&mut self, site: &mut Site, name: &str, contraction: &Contraction) -> Option<Candidate> {
        let lengths @ [_, rows, columns, inner] = contraction.lengths();
        let is_small = inner <= MOST_TERMS
            && lengths.iter().fold(1, |all: i64, it| all.saturating_mul(*it)) <= FEW_MULTIPLICATIONS;
        if rows.min(columns) > FEW && !is_small {
            return None;
        }
        let mut candidate = Candidate::default();
        let mut composer =
            if inner <= MOST_TERMS { Composer::new(&lengths[..INNER]) } else { Composer::reducing(&lengths) };
        let indices = Vec::from_iter(composer.indices().into_iter().enumerate());
        let nest = &contraction.nest;
        let right = if inner <= MOST_TERMS && rows > FEW {
            self.across_threads(site, contraction, &mut candidate)
        } else {
            contraction.right.clone()
        };
        let mut terms = |composer: &mut Composer, factors: [&Indexed; 2]| -> [ValueId; 2] {
            factors.map(|factor| {
                let element = site.element(composer, nest, factor, &indices);
                composer.convert(element, DType::Float32)
            })
        };
        let sum = if inner <= MOST_TERMS {
            let zero = composer.build.real(0.0, DType::Float32);
            (0..inner).fold(zero, |sum, index| {
                let factors = [&contraction.left, &right].map(|factor| factor.at(nest, INNER, index));
                let [one, other] = terms(&mut composer, factors.each_ref());
                composer.build.add(Op::Math(MULTIPLY_ADD, [one, other, sum][..].into()), DType::Float32)
            })
        } else {
            let [one, other] = terms(&mut composer, [&contraction.left, &right]);
            let product = composer.build.binary(Binary::Multiply, one, other);
            composer.build.reduce(Binary::Add, product)
        };
        contraction.finish(site, &mut composer, &indices[..INNER], sum);
        candidate.work.push(site.recipe(name, Body::Kernel(composer.finish())));
        Some(candidate)
    }

    /// The weights, with the dimension last along which the result is contiguous, so that they can be loaded in vectors.
    fn across_threads(&mut self, site: &mut Site, contraction: &Contraction, candidate: &mut Candidate) -> Indexed {
        let Contraction { nest, right, out, .. } = contraction;
        let loops = [BATCH, ROW, COLUMN].into_iter().flat_map(|axis| nest.along(axis));
        let contiguous = loops.filter(|&place| nest.0[place].count > 1).find(|&place| out.step_of(place) == 1);
        match contiguous.filter(|&place| right.step_of(place) > 1 && self.steadiness.holds(&right.operand)) {
            Some(place) => {
                let order = (0..right.dimensions.len()).sorted_by_key(|&dim| right.dimensions[dim].step_of(place) == 1);
                self.copy(site, (nest, right), &order.collect_vec(), false, candidate)
            }
            None => right.clone(),
        }
    }
}
