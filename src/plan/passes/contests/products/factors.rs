//! Finds how a tiled product gets its factors in vectors: as they lie, from before a copy, or from a copy of its own.

use itertools::Itertools;

use super::Drafter;
use super::contraction::{BATCH, COLUMN, Contraction, INNER, ROW};
use crate::loops::emit::Factor;
use crate::plan::operators::ALIGNMENT;
use crate::plan::passes::contests::Candidate;
use crate::plan::passes::contests::indexed::{Indexed, Nest};
use crate::plan::passes::contests::site::{Maker, Site};

/// With how many bytes it can be copied at a time.
fn gathered(
    site: &mut Site,
    nest: &Nest,
    tensor: &Indexed,
    line: usize,
    is_transposed: bool,
) -> Option<(Factor, usize)> {
    let axes = if is_transposed { [BATCH, INNER, line] } else { [BATCH, line, INNER] };
    let elements = site.function(nest, tensor, &axes);
    let width = site.vector_width(&elements)?;
    Some((Factor { elements, is_transposed }, width as usize * tensor.dtype.size()))
}

/// That in which the inner loops go through memory from the outermost in.
fn order_of_loops(nest: &Nest, tensor: &Indexed) -> Vec<usize> {
    let innermost = |&dim: &usize| tensor.dimensions[dim].moves.iter().map(|&(it, _)| (nest.0[it].axis, it)).max();
    (0..tensor.dimensions.len()).sorted_by_key(innermost).collect()
}

/// Makes the innermost loops come in whole vectors, and says whether they did not. The elements that it adds lie beyond
/// the right factor, and so count as zero. A few channels, such as an image's, share a vector with the next pixel's.
fn pad(nest: &mut Nest, vector: i64) -> bool {
    let places = Vec::from_iter(nest.along(INNER).take(2));
    let round_up = |count: i64, unit: i64| num_integer::div_ceil(count, unit) * unit;
    let innermost = nest.0[places[0]].count;
    if innermost % vector == 0 {
        return false;
    }
    let unit = if places.len() > 1 && innermost <= vector / 2 { vector / 2 } else { vector };
    nest.0[places[0]].count = round_up(innermost, unit);
    if unit < vector {
        nest.0[places[1]].count = round_up(nest.0[places[1]].count, 2);
    }
    true
}

impl Drafter {
    /// Also returns the contraction with the loops that the factors have, and the copies that they need.
    pub(super) fn factors(
        &mut self,
        site: &mut Site,
        contraction: &Contraction,
    ) -> Option<(Contraction, [Factor; 2], Candidate)> {
        let mut contraction = contraction.clone();
        let Contraction { nest, left, right, is_convolution, .. } = &mut contraction;
        let (size, mut copies) = (left.dtype.size(), Candidate::default());
        // The padding of a group's channels would be the next group's.
        let is_padded = (!*is_convolution || nest.length(BATCH) == 1) && pad(nest, (ALIGNMENT / size) as i64);
        if is_padded {
            site.try_maker(left, Maker::Goes, |_| true);
            *left = self.copy(site, (nest, left), &order_of_loops(nest, left), true, &mut copies);
        } else {
            site.try_maker(left, Maker::Goes, |site| {
                gathered(site, nest, left, ROW, false).is_some_and(|it| it.1 == ALIGNMENT)
            });
        }
        let (left, _) = gathered(site, nest, left, ROW, false)?;

        let as_it_lies = gathered(site, nest, right, COLUMN, false)
            .or_else(|| gathered(site, nest, right, COLUMN, true).filter(|_| size == 2 && !*is_convolution));
        let right = match as_it_lies {
            Some((factor, _)) => factor,
            // A second copy of every layer's weights would double a model's memory.
            None if !*is_convolution && !is_padded => return None,
            None => {
                // One copy of the weights is enough.
                if self.steadiness.holds(&right.operand) {
                    site.try_maker(right, Maker::IsConstant, |_| true);
                }
                *right = self.copy(site, (nest, right), &order_of_loops(nest, right), is_padded, &mut copies);
                gathered(site, nest, right, COLUMN, false)?.0
            }
        };
        Some((contraction, [left, right], copies))
    }
}
