//! Attention for many queries, on a kernel that computes its mask and reads its operands where they were made.
//!
//! A small kernel first turns the mask into ranges of keys. Tiles outside those are skipped, and tiles that nothing
//! masks need no bias. So a padding, causal or window mask is never written out.

use index_vec::IndexVec;

use super::indexed::{Indexed, Nest};
use super::site::{Maker, Site, gather, over};
use super::{Candidate, Contest, hold};
use crate::error::Result;
use crate::format::DType;
use crate::loops::emit::{Attention, Body, Machine, Reach, Tile};
use crate::loops::{Binary, Call, Composer, Unary, ValueId};
use crate::plan::operators::{AttentionProblem, LibraryCall, Purpose};
use crate::plan::passes::Target;
use crate::plan::{Access, BufferId, Layout, Operand, Optimization, Plan, Recipe, Role, Step, Work};

const BATCH: usize = 0;
const HEAD: usize = 1;
const QUERY: usize = 2;
const KEY: usize = 3;
const WIDTH: usize = 4;

/// Of a tile. With no more in all, finding ranges takes longer than it saves.
const MOST_KEYS: i64 = 128;
/// A key whose bias is this far below its query's greatest is masked, as in attention for one query.
const MASKED_BELOW: f64 = -65_000.0;

struct Scores {
    nest: Nest,
    /// The query, the key and the value.
    factors: [Indexed; 3],
    bias: Option<Indexed>,
    out: Indexed,
    is_causal: bool,
    scale_bits: u32,
}

pub fn fuse_attention(mut plan: Plan, target: &dyn Target) -> Result<Plan> {
    let Some(mut emitter) = target.emitter().filter(|it| it.gpu.has_tiles()) else { return Ok(plan) };
    let mut buffers = plan.buffers.clone();
    let contests = gather(&plan, |site, step| Scores::of(&plan.steps[step])?.contest(site, emitter.gpu, &mut buffers));
    plan.buffers = buffers;
    let [kernels, steps] = hold(&mut plan, target, &mut emitter, contests)?;
    plan.record_change(Optimization::Attention, kernels, "launches of fused attention");
    plan.record_change(Optimization::Attention, steps - kernels, "copies and masks that join one of those");
    Ok(plan)
}

impl Scores {
    fn of(step: &Step) -> Option<Self> {
        let problem = match (&step.work, step.purpose()) {
            (Work::Library(call), _) if let LibraryCall::Attention(problem) = &**call => problem,
            (_, Some(Purpose::Scores(problem))) => problem,
            _ => return None,
        };
        let AttentionProblem { out, log_sums: None, query, transposed_key: key, value, bias, .. } = &**problem else {
            return None;
        };
        let [batch, heads, queries, width] = query.shape[..] else { return None };
        let (shared_heads, keys) = (value.shape[1], value.shape[2]);
        let suits = query.dtype.size() == 2
            && (key.shape[1], value.shape[3]) == (shared_heads, width)
            && width <= Attention::MOST_WIDTH
            && f32::from_bits(problem.scale_bits) > 0.0;

        let mut nest = Nest::default();
        let loops = [
            (BATCH, batch),
            (HEAD, shared_heads),
            (HEAD, heads / shared_heads),
            (QUERY, queries),
            (KEY, keys),
            (WIDTH, width),
        ];
        let [batch, shared, in_group, row, column, inner] = loops.map(|(axis, count)| nest.add(axis, count));
        let by_head = |role, layout: &Layout, last: usize| {
            let mut tensor = Indexed::plain(step.operand(role)?, layout, &[batch, in_group, row, last]);
            if layout.shape[1] > 1 {
                tensor.dimensions[1].moves.push((shared, heads / shared_heads));
            }
            Some(tensor)
        };
        let factors = [
            by_head(Role::Query, query, inner)?,
            Indexed::plain(step.operand(Role::Key)?, key, &[batch, shared, inner, column]),
            Indexed::plain(step.operand(Role::Value)?, value, &[batch, shared, column, inner]),
        ];
        let bias = if let Some(bias) = bias { Some(by_head(Role::Bias, bias, column)?) } else { None };
        let out = by_head(Role::Out, out, inner)?;
        suits.then_some(Self { nest, factors, bias, out, is_causal: problem.is_causal, scale_bits: problem.scale_bits })
    }

    /// Minus infinity for a key that the query does not see, or that `nest` has beyond the last.
    fn bias_at(&self, site: &mut Site, composer: &mut Composer, nest: &Nest, indices: &[(usize, ValueId)]) -> ValueId {
        let bias = match &self.bias {
            Some(bias) => site.element(composer, nest, bias, indices),
            None => composer.build.real(0.0, DType::Float32),
        };
        let bias = composer.convert(bias, DType::Float32);
        let [query, key] = [QUERY, KEY].map(|axis| indices[axis].1);
        let mut is_seen = composer.by_number(Binary::Less, key, self.nest.length(KEY));
        if self.is_causal {
            let is_earlier = composer.build.binary(Binary::LessOrEqual, key, query);
            is_seen = composer.build.binary(Binary::And, is_seen, is_earlier);
        }
        let never = composer.build.real(f64::NEG_INFINITY, DType::Float32);
        composer.build.select(is_seen, bias, never)
    }

    fn bias(&self, site: &mut Site) -> Call {
        let mut nest = self.nest.clone();
        let keys = self.nest.along(KEY).next().expect("the keys have a loop");
        nest.0[keys].count = (nest.0[keys].count as u64).next_multiple_of(MOST_KEYS as u64) as i64;
        let (mut composer, indices) = over(&nest, &[BATCH, HEAD, QUERY, KEY]);
        let bias = self.bias_at(site, &mut composer, &nest, &indices);
        composer.finish_with(bias)
    }

    /// The kernel that finds the ranges, and the functions that read them. It leaves out the axes that they do not differ along.
    fn ranges(&self, site: &mut Site, bias: &Call, buffers: &mut IndexVec<BufferId, usize>) -> (Recipe, [Call; 3]) {
        let rows = [BATCH, HEAD, QUERY].map(|axis| if bias.varies_along(axis) { self.nest.length(axis) } else { 1 });
        let layout = Layout::row_major(DType::Int32, &rows);
        let steps = [0, 1, 2].map(|axis| if rows[axis] > 1 { layout.strides[axis] } else { 0 });
        let keys = self.nest.length(KEY);
        let mut composer = Composer::reducing(&[rows[0], rows[1], rows[2], keys]);
        let indices = Vec::from_iter(composer.indices().into_iter().enumerate());
        let bias = self.bias_at(site, &mut composer, &self.nest, &indices);

        let build = &mut composer.build;
        let greatest = build.reduce(Binary::Max, bias);
        let [threshold, zero] = [MASKED_BELOW, 0.0].map(|number| build.real(number, DType::Float32));
        let fall = build.binary(Binary::Subtract, bias, greatest);
        let is_masked = build.binary(Binary::LessOrEqual, fall, threshold);
        let (is_seen, is_biased) = (build.unary(Unary::Not, is_masked), build.binary(Binary::NotEqual, bias, zero));
        let (key, next) = (indices[KEY].1, composer.by_number(Binary::Add, indices[KEY].1, 1));
        let bounds =
            [(Binary::Min, is_seen, key, keys), (Binary::Max, is_seen, next, 0), (Binary::Min, is_biased, key, keys)];
        let functions = bounds.map(|(extreme, counts, key, otherwise)| {
            let otherwise = composer.number(otherwise);
            let key = composer.build.select(counts, key, otherwise);
            let key = composer.convert(key, DType::Int32);
            let (bound, offset) = (composer.build.reduce(extreme, key), composer.offset(steps[..].into()));
            let operand =
                Operand::of_tensor(buffers.push(layout.span_bytes()).into(), &layout, Access::Write, Role::Argument);
            composer.store(site.tensor(&operand), offset, bound);

            let (mut reader, _) = over(&self.nest, &[BATCH, HEAD, QUERY]);
            let offset = reader.offset(steps[..].into());
            let bound = reader.load(site.tensor(&operand), DType::Int32, offset);
            reader.finish_with(bound)
        });
        (site.recipe("devbound_mask_ranges", Body::Kernel(composer.finish())), functions)
    }

    fn contest(self, mut site: Site, gpu: Machine, buffers: &mut IndexVec<BufferId, usize>) -> Option<Contest> {
        let nest = &self.nest;
        site.take_consumer(&self.out);
        let mut factors = Vec::new();
        for (factor, line) in self.factors.iter().zip([QUERY, KEY, KEY]) {
            let gathered = |site: &mut Site| {
                let function = site.function(nest, factor, &[BATCH, HEAD, line, WIDTH]);
                (site.vector_width(&function) == Some(8)).then_some(function)
            };
            site.try_maker(factor, Maker::Goes, |site| gathered(site).is_some());
            factors.push(gathered(&mut site)?);
        }
        if let Some(bias) = &self.bias {
            site.try_maker(bias, Maker::MayStay, |_| true);
        }
        let (bias, keys) = (self.bias(&mut site), nest.length(KEY));
        let (setup, reach) = match self.bias.is_some() || self.is_causal {
            true if keys > MOST_KEYS => {
                let (recipe, ranges) = self.ranges(&mut site, &bias, buffers);
                (vec![recipe], Reach::Ranges(ranges))
            }
            is_masked => (Vec::new(), Reach::All { plain_end: if is_masked { 0 } else { keys } }),
        };
        let (mut composer, indices) = over(nest, &[BATCH, HEAD, QUERY, WIDTH]);
        let (result, (offset, _)) =
            (composer.sum(0, None, None, self.out.dtype), self.out.place(&mut composer, nest, &indices, false));
        site.write(&mut composer, &self.out.operand, offset, result);
        let (epilogue, factors) = (composer.finish(), <[Call; 3]>::try_from(factors).ok()?);

        let lengths = [BATCH, HEAD, QUERY, KEY, WIDTH].map(|axis| nest.length(axis));
        let candidates = tiles(lengths, gpu).map(|tile| {
            let (factors, bias, reach, epilogue) = (factors.clone(), bias.clone(), reach.clone(), epilogue.clone());
            let attention = Attention {
                dtype: self.out.dtype,
                lengths,
                factors,
                bias,
                reach,
                scale_bits: self.scale_bits,
                epilogue,
                tile,
            };
            let work = site.recipe(&site.name("devbound_attention"), Body::Attention(attention.into()));
            Candidate { setup: setup.clone(), work: vec![work] }
        });
        let (candidates, is_promising) = (candidates.collect(), site.has_neighbours() || self.bias.is_some());
        site.contest(candidates, is_promising)
    }
}

/// More queries in a block share what it loads, as long as there are blocks to go round.
fn tiles([batch, heads, queries, keys, width]: [i64; 5], gpu: Machine) -> impl Iterator<Item = Tile> {
    let has_many = batch * heads * num_integer::div_ceil(queries, 64) > gpu.multiprocessors.into() && queries > 64;
    let shapes = [(1, 64, 3), (1, 128, 2), (2, 64, 3), (2, 128, 2), (1, 64, 2)];
    let suits = move |&(groups, columns, _): &(i64, i64, i64)| {
        (groups == 1 || has_many) && (columns == 64 || keys > 64 && width <= 64)
    };
    let tile = |(groups, columns, stages)| Tile { rows: 64 * groups, columns, groups: [groups, 1], stages, splits: 1 };
    shapes.into_iter().filter(suits).map(tile)
}
