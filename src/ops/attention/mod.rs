//! Fused attention, whose memory is linear in the length.

mod cudnn;
mod job;
mod single;
mod tiles;

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use self::job::Job;
use super::numbers::{Term, is_float};
use super::shapes::{broadcast, dense_like, row_major};
use super::{Operator, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::Layout;
use crate::plan::operators::AttentionProblem;

/// Our kernels count places in 32 bits, and add two of them.
const LARGEST_SIZE: i64 = 1 << 29;

/// Which of PyTorch's kernels is meant. They differ in how they lay out their results, and at the edges.
#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    Cudnn,
    Efficient,
    Flash,
}

impl Flavor {
    /// A biased score below this counts as masked. Two of the kernels overflow when they change to base 2.
    fn lowest_score(self) -> f32 {
        match self {
            Self::Cudnn | Self::Efficient => f32::MIN / std::f32::consts::LOG2_E,
            Self::Flash => f32::NEG_INFINITY,
        }
    }

    /// For a query that sees no key. Its result is zero.
    fn empty_log_sum(self) -> f32 {
        match self {
            Self::Cudnn => f32::NEG_INFINITY,
            Self::Efficient => 0.0,
            Self::Flash => f32::INFINITY,
        }
    }
}

/// Which keys a query sees: those from `before` its diagonal to `after` it, where `None` is no limit.
#[derive(Clone, Copy, Default)]
pub struct Band {
    /// Whether the diagonal ends at the last query and the last key. Otherwise it starts at the first of each.
    pub from_end: bool,
    pub before: Option<i64>,
    pub after: Option<i64>,
}

impl Band {
    pub fn causal_if(is_causal: bool, from_end: bool) -> Self {
        Self { from_end, before: None, after: is_causal.then_some(0) }
    }
}

/// Gives `softmax(query @ key.T * scale + bias) @ value`, and the logarithm of each softmax's sum. The operands are
/// `[batch, heads, length, width]`, and several heads of the query may share one of the keys or the values.
pub struct Attention<'t> {
    pub query: Tensor,
    pub key: Tensor,
    pub value: Tensor,
    pub bias: Option<&'t Tensor>,
    pub band: Band,
    /// By default, 1 over the root of the keys' width.
    pub scale: Option<f64>,
    pub flavor: Flavor,
    pub wants_log_sums: bool,
}

impl Attention<'_> {
    fn scale(&self) -> f64 {
        self.scale.unwrap_or_else(|| (self.key.layout.shape[3] as f64).sqrt().recip())
    }

    /// The places of the keys that a query sees, less its own.
    fn reach(&self) -> RangeInclusive<i64> {
        let (queries, keys) = (self.query.layout.shape[2], self.key.layout.shape[2]);
        let diagonal = if self.band.from_end { keys - queries } else { 0 };
        let earliest = self.band.before.map_or(-queries, |before| diagonal.saturating_sub(before));
        let latest = self.band.after.map_or(keys, |after| diagonal.saturating_add(after));
        earliest.clamp(-queries, keys)..=latest.clamp(-queries, keys)
    }

    /// `None` if the band is neither causal from the start nor everything.
    fn is_causal(&self) -> Option<bool> {
        let (queries, keys, reach) = (self.query.layout.shape[2], self.key.layout.shape[2], self.reach());
        let is_causal = *reach.end() < keys - 1;
        (*reach.start() <= 1 - queries && (!is_causal || *reach.end() == 0)).then_some(is_causal)
    }

    /// With the layouts as they are, and no log-sums.
    fn problem(&self, bias: Option<&Tensor>, out: &Tensor) -> Option<AttentionProblem> {
        let mut transposed_key = self.key.layout.clone();
        transposed_key.shape.swap(2, 3);
        transposed_key.strides.swap(2, 3);
        Some(AttentionProblem {
            out: out.layout.clone(),
            log_sums: None,
            query: self.query.layout.clone(),
            transposed_key,
            value: self.value.layout.clone(),
            bias: bias.map(|bias| bias.layout.clone()),
            scale_bits: (self.scale() as f32).to_bits(),
            is_causal: self.is_causal()?,
        })
    }

    fn scores_shape(&self) -> [i64; 4] {
        let query = &self.query.layout.shape;
        [query[0], query[1], query[2], self.key.layout.shape[2]]
    }

    fn check(&self) -> Result<()> {
        let [query, key, value] = [&self.query, &self.key, &self.value].map(|tensor| &tensor.layout);
        let fits = match (&*query.shape, &*key.shape, &*value.shape) {
            (
                &[batch, heads, _, width],
                &[key_batch, key_heads, keys, key_width],
                &[value_batch, value_heads, values, _],
            ) => {
                let divides = |part: i64| part == heads || heads.checked_rem(part) == Some(0);
                [key_batch, value_batch, values, key_width] == [batch, batch, keys, width]
                    && divides(key_heads)
                    && divides(value_heads)
            }
            _ => false,
        };
        if !fits || [key.dtype, value.dtype] != [query.dtype; 2] {
            fail!(
                DEVBOUND_ERROR_MODEL,
                "the model attends with queries of {query}, keys of {key} and values of {value}"
            );
        }
        let is_supported = |dtype| is_float(dtype) && dtype != DType::Float64;
        if let Some(Tensor { layout: bias, .. }) = self.bias {
            broadcast(bias, &self.scores_shape())?;
            if !is_supported(bias.dtype) {
                fail!(
                    DEVBOUND_ERROR_UNSUPPORTED,
                    "the model's attention has a bias of {bias}; convert it to {}",
                    query.dtype
                );
            }
        }
        if !is_supported(query.dtype) || query.shape.iter().chain(&value.shape).any(|&size| size > LARGEST_SIZE) {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model attends from {query} to {value}; float16, bfloat16 and float32 work, in sizes up to {LARGEST_SIZE}"
            );
        }
        Ok(())
    }
}

impl Operator<2> for Attention<'_> {
    const MAY_BE_SKIPPED: bool = true;

    fn outputs(&self) -> Result<[Layout; 2]> {
        self.check()?;
        let (query, [batch, heads, queries, _]) = (&self.query.layout, self.scores_shape());
        let Layout { dtype, shape, .. } = row_major(query.dtype, &[batch, heads, queries, self.value.layout.shape[3]])?;
        let mut outer_first = [0, 1, 2, 3];
        outer_first.sort_by_key(|&dim| Reverse(query.strides[dim]));
        let out = match self.flavor {
            Flavor::Efficient => Layout::dense(dtype, &shape, [0, 2, 1, 3].into_iter()),
            _ if shape == query.shape => dense_like(query, dtype),
            _ => Layout::dense(dtype, &shape, outer_first.into_iter()),
        };
        let padded = if self.wants_log_sums { (queries + 31) / 32 * 32 } else { 0 };
        let log_sums: &[i64] = match self.flavor {
            Flavor::Cudnn => &[batch, heads, queries, 1],
            Flavor::Efficient => &[batch, heads, padded],
            Flavor::Flash => &[batch, heads, queries],
        };
        Ok([out, row_major(DType::Float32, log_sums)?])
    }

    fn compute(&self, queue: &mut Queue, [out, log_sums]: &[Tensor; 2]) -> Result<()> {
        let (shape, log_sums) = (self.scores_shape(), Some(log_sums).filter(|_| self.wants_log_sums));
        if let Some(padded) = log_sums.filter(|log_sums| log_sums.layout.shape[2] > shape[2]) {
            queue.fill(padded, Term::Real(f64::INFINITY))?;
        }
        let bias = self.bias.map(|bias| bias.expand(&shape)).transpose()?;
        if cudnn::attend(queue, self, bias.as_ref(), out, log_sums)? {
            return Ok(());
        }
        let job = Job::new(self, bias.as_ref(), out, log_sums);
        let problem = || self.problem(bias.as_ref(), out).filter(|_| log_sums.is_none());
        if job.attend_single(queue, out.layout.dtype)? || job.attend_by_tiles(queue, out.layout.dtype, problem)? {
            return Ok(());
        }
        job.attend_by_rows(queue)
    }
}
