//! Offers kernels of ours for products and convolutions, which also do the pointwise work on their results.

mod contraction;
mod direct;
mod factors;
mod tiles;

use index_vec::IndexVec;

use self::contraction::{BATCH, COLUMN, Contraction, ROW};
use super::indexed::{Indexed, Nest};
use super::site::{Site, gather, over};
use super::{Candidate, Contest, hold};
use crate::error::Result;
use crate::loops::emit::{Body, Machine, Tiled};
use crate::loops::{Composer, ValueId};
use crate::plan::passes::Target;
use crate::plan::passes::constants::Steadiness;
use crate::plan::{Access, BufferId, Layout, Operand, Optimization, Plan, Role};

/// With more multiplications for each element of the result, the libraries' lead outweighs a pass over that.
const MOST_INNER_TO_GUESS: i64 = 1024;

/// What the sites of one plan share.
struct Drafter {
    gpu: Machine,
    steadiness: Steadiness,
    /// The plan's, and then those of the candidates.
    buffers: IndexVec<BufferId, usize>,
}

pub fn tile_products(mut plan: Plan, target: &dyn Target) -> Result<Plan> {
    let Some(mut emitter) = target.emitter() else { return Ok(plan) };
    let mut drafter =
        Drafter { gpu: emitter.gpu, steadiness: Steadiness::of(&plan, target), buffers: plan.buffers.clone() };
    let contests = gather(&plan, |site, step| {
        let contraction = Contraction::of(&plan.steps[step]).filter(|_| !drafter.steadiness.is_constant(step))?;
        drafter.contest(site, &contraction)
    });
    plan.buffers = drafter.buffers;
    let [kernels, steps] = hold(&mut plan, target, &mut emitter, contests)?;
    plan.record_change(Optimization::Tiles, kernels, "products and convolutions that go to a kernel of ours");
    plan.record_change(Optimization::Tiles, steps - kernels, "kernels that join one of those");
    Ok(plan)
}

impl Drafter {
    fn contest(&mut self, mut site: Site, contraction: &Contraction) -> Option<Contest> {
        site.take_consumer(&contraction.out);
        let name = site.name(if contraction.is_convolution { "devbound_convolution" } else { "devbound_tiles" });
        let mut candidates = Vec::new();
        let [_, rows, columns, inner] = contraction.lengths();
        let has_tiles = self.gpu.has_tiles() && contraction.is_coarse && columns >= 8 && rows > 1;
        if has_tiles {
            candidates.extend(self.tiled(&mut site, &name, contraction).into_iter().flatten());
        }
        candidates.extend(self.direct(&mut site, &name, contraction));
        let is_promising =
            !has_tiles || site.has_neighbours() && (inner <= MOST_INNER_TO_GUESS || contraction.is_convolution);
        site.contest(candidates, is_promising)
    }

    fn tiled(&mut self, site: &mut Site, name: &str, contraction: &Contraction) -> Option<Vec<Candidate>> {
        let (contraction, [left, right], copies) = self.factors(site, contraction)?;
        let (mut composer, indices) = over(&contraction.nest, &[BATCH, ROW, COLUMN]);
        let sum = composer.product_sum(0);
        contraction.finish(site, &mut composer, &indices, sum);
        let (epilogue, lengths, dtype) = (composer.finish(), contraction.lengths(), contraction.out.dtype);
        let candidate = |tile| {
            let product =
                Tiled { dtype, lengths, left: left.clone(), right: right.clone(), epilogue: epilogue.clone(), tile };
            let mut recipe = site.recipe(name, Body::Tiled(product.into()));
            for operand in recipe.operands.iter_mut().filter(|operand| self.steadiness.holds(operand)) {
                operand.role = Role::Weight;
            }
            let mut candidate = copies.clone();
            candidate.work.push(recipe);
            candidate
        };
        Some(tiles::likeliest(self.gpu, dtype, lengths, right.is_transposed).into_iter().map(candidate).collect())
    }

    /// Adds to the candidate a copy of the tensor with its dimensions in that order, the outermost first. With `covers`,
    /// the copy has zeros wherever the nest's loops leave the tensor.
    fn copy(
        &mut self,
        site: &mut Site,
        (nest, tensor): (&Nest, &Indexed),
        order: &[usize],
        covers: bool,
        candidate: &mut Candidate,
    ) -> Indexed {
        let ranges =
            Vec::from_iter(tensor.dimensions.iter().map(|it| if covers { nest.range(it) } else { 0..it.size }));
        let shape = Vec::from_iter(ranges.iter().map(|range| range.end - range.start));
        let layout = Layout::dense(tensor.dtype, &shape, order.iter().copied());
        let buffer = self.buffers.push(layout.span_bytes());
        let operand = Operand::of_tensor(buffer.into(), &layout, Access::Write, Role::Argument);

        let (mut own, mut source) = (Nest::default(), tensor.clone());
        for &dim in order {
            (source.dimensions[dim].first, source.dimensions[dim].moves) =
                (ranges[dim].start, vec![(own.add(0, shape[dim]), 1)]);
        }
        let (mut composer, indices) = over(&own, &[0]);
        let element = site.element(&mut composer, &own, &source, &indices);
        composer.store(site.tensor(&operand), indices[0].1, element);
        let recipe = site.recipe("devbound_arrange", Body::Kernel(composer.finish()));
        if self.steadiness.holds(&tensor.operand) {
            self.steadiness.add(buffer);
            candidate.setup.push(recipe);
        } else {
            candidate.work.push(recipe);
        }
        let indices =
            tensor.dimensions.iter().zip(ranges).map(|(it, range)| (it.first - range.start, it.moves.clone()));
        Indexed::new(&operand.as_read(), &layout, indices)
    }
}

impl Contraction {
    /// Does all that comes after the sum at one batch, row and column.
    fn finish(&self, site: &mut Site, composer: &mut Composer, indices: &[(usize, ValueId)], sum: ValueId) {
        let bias = self.bias.as_ref().map(|bias| site.element(composer, &self.nest, bias, indices));
        let result = composer.finish_sum(sum, None, bias, self.out.dtype);
        let (offset, _) = self.out.place(composer, &self.nest, indices, false);
        site.write(composer, &self.out.operand, offset, result);
    }
}
