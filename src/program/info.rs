//! What a program tells of its memory and its calls.

use std::sync::atomic::Ordering::Relaxed;

use super::Program;
use crate::ops::{Float32Work, Precision};

/// A program's memory and counters, and what it has been seen to do.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ProgramInfo {
    /// With those that it shares with clones and other methods.
    pub weight_bytes: usize,
    /// The buffers that calls have been seen to update.
    pub state_bytes: usize,
    /// What its plans hold for their intermediate results.
    pub scratch_bytes: usize,
    /// How many sets of input shapes have a plan now.
    pub plans: usize,
    /// With those that failed.
    pub calls: u64,
    /// The calls that ran as a graph.
    pub replays: u64,
    /// The calls that had a plan and no graph, and were launched kernel by kernel.
    pub launched: u64,
    /// The calls that had to make their plan first.
    pub planned: u64,
    /// In a program that cannot be replayed whole: how often a piece of a call ran as a graph.
    pub replayed_pieces: u64,
    /// `None` unless the program could be replayed, and most of its calls were not.
    pub why_few_replays: Option<&'static str>,
    /// The plans that made way for others.
    pub evictions: u64,
    /// The calls that failed.
    pub failures: u64,
    /// The one in force.
    pub precision: Precision,
    /// Whether it has been seen to leave such work to cuDNN, so that the precision matters.
    pub has_float32_convolutions: bool,
    /// The same for cuBLASLt.
    pub has_float32_products: bool,
    /// Whether it was compiled for the CPU, and so computes there.
    pub runs_on_cpu: bool,
}

impl ProgramInfo {
    fn explain_traffic(&self) -> Option<&'static str> {
        const TOO_FEW_TO_TELL: u64 = 32;
        let is_common = |count: u64| count > self.launched / 4;
        if self.launched <= self.replays.max(TOO_FEW_TO_TELL) {
            None
        } else if is_common(self.evictions) && is_common(self.planned) {
            Some("the calls have more shapes than plans are kept; raise max_plans, or pad the inputs to fewer shapes")
        } else if is_common(self.planned) {
            Some("many calls are the first of their shapes, and must make a plan; prepare their range")
        } else {
            Some("the calls have too many shapes for each to keep a graph, so their kernels are launched one by one")
        }
    }
}

impl Program {
    pub fn info(&self) -> ProgramInfo {
        let settings = &self.compiled.settings;
        let info = ProgramInfo {
            weight_bytes: self.weights.all.iter().map(|weight| weight.bytes).sum(),
            state_bytes: self.weights.state.written_bytes(),
            scratch_bytes: self.cache.scratch_bytes(),
            plans: self.cache.plan_count(),
            calls: self.record.counters.calls.load(Relaxed),
            replays: self.record.replays.load(Relaxed),
            launched: self.record.launched.load(Relaxed),
            planned: self.record.planned.load(Relaxed),
            replayed_pieces: self.record.replayed_pieces.load(Relaxed),
            why_few_replays: None,
            evictions: self.cache.evictions.load(Relaxed),
            failures: self.record.counters.failures.load(Relaxed),
            precision: settings.precision,
            has_float32_convolutions: settings.has_seen(Float32Work::Convolutions),
            has_float32_products: settings.has_seen(Float32Work::Products),
            runs_on_cpu: self.compiled.runs_on_cpu,
        };
        ProgramInfo { why_few_replays: info.explain_traffic().filter(|_| self.why_not_replayed().is_none()), ..info }
    }
}
