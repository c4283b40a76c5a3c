//! Combines the points of a row: inside each thread, then across a warp's lanes, then across warps.

use super::Emitter;
use super::code::{Class, Register};
use super::places::Point;
use crate::format::DType;
use crate::loops::build::identity;
use crate::loops::{Binary, Op, Sized, Term, TermId, ValueId};

const WARP: i64 = 32;

#[derive(Clone, Copy)]
pub struct Reduction {
    pub term: TermId,
    combine: Binary,
    pub operand: ValueId,
    /// Truth values are combined as integers.
    dtype: DType,
    is_truth: bool,
}

pub fn reduction(sized: &Sized, term: TermId) -> Option<Reduction> {
    let Term::Value(value) = sized.terms[term] else { return None };
    let value = &sized.kernel.values[value];
    let Op::Reduce(combine, operand) = value.op else { return None };
    let is_truth = value.dtype == DType::Bool;
    Some(Reduction { term, combine, operand, dtype: if is_truth { DType::Uint32 } else { value.dtype }, is_truth })
}

impl Emitter<'_> {
    fn combine(&mut self, reduction: Reduction, one: Register, other: Register) -> Register {
        self.code.binary(reduction.combine, [one, other], reduction.dtype, self.launch.gpu.architecture)
    }

    pub(super) fn identity(&mut self, reduction: Reduction) -> Register {
        let dtype = if reduction.is_truth { DType::Bool } else { reduction.dtype };
        self.code.number(&identity(reduction.combine, dtype), reduction.dtype)
    }

    /// Takes the points in hand into `total`.
    pub(super) fn accumulate(&mut self, reduction: Reduction, total: Option<Register>) -> Register {
        let mut parts = Vec::from_iter(total);
        let points = self.all_points();
        for vector in points.chunk_by(|one, other| one.round == other.round) {
            let values = Vec::from_iter(vector.iter().map(|&point| self.operand(reduction, point)));
            let mut part = self.combine_all(reduction, &values);
            if let Some(is_inside) = self.rounds[vector[0].round].is_inside {
                let identity = self.identity(reduction);
                part = self.code.select(is_inside, part, identity);
            }
            parts.push(part);
        }
        self.combine_all(reduction, &parts)
    }

    fn operand(&mut self, reduction: Reduction, point: Point) -> Register {
        let value = self.value(reduction.operand, point);
        self.code.resized(value, Class::of(reduction.dtype), false)
    }

    /// As a tree, which is quicker and rounds less than a chain.
    fn combine_all(&mut self, reduction: Reduction, values: &[Register]) -> Register {
        if let [only] = values {
            return *only;
        }
        let (first, second) = values.split_at(values.len() / 2);
        let (first, second) = (self.combine_all(reduction, first), self.combine_all(reduction, second));
        self.combine(reduction, first, second)
    }

    /// The value in the lane whose number differs in those bits.
    fn exchange(&mut self, value: Register, bits: i64) -> Register {
        if value.class == Class::Bits32 {
            return self.code.define(value.class, "shfl.sync.bfly.b32", format_args!("{value}, {bits}, 31, -1"));
        }
        let [low, high] = [Class::Bits32; 2].map(|class| self.code.fresh(class));
        self.code.line(format_args!("mov.b64 {{{low}, {high}}}, {value}"));
        let [low, high] = [low, high].map(|half| self.exchange(half, bits));
        self.code.define(value.class, "mov.b64", format_args!("{{{low}, {high}}}"))
    }

    /// How many lanes apart a row's threads are, and how many of them a warp has.
    fn lanes(&self) -> (i64, i64) {
        let apart = if self.tiling.reduces_across_lanes { 1 } else { self.tiling.kept_threads };
        (apart, (WARP / apart).clamp(1, self.tiling.reducing_threads))
    }

    fn across_lanes(&mut self, reduction: Reduction, mut total: Register, lanes: i64) -> Register {
        for bit in 0..lanes.ilog2() {
            let other = self.exchange(total, self.lanes().0 << bit);
            total = self.combine(reduction, total, other);
        }
        total
    }

    /// From each thread's totals to the results, which every thread of the row then has in hand.
    pub(super) fn finish_reductions(&mut self, reductions: &[Reduction], totals: &[Register]) {
        let lanes = self.lanes().1;
        let warps = self.tiling.reducing_threads / lanes;
        let in_warp =
            reductions.iter().zip(totals).map(|(&reduction, &total)| self.across_lanes(reduction, total, lanes));
        let mut totals = Vec::from_iter(in_warp);
        if warps > 1 {
            let tables = Vec::from_iter(totals.iter().map(|&total| self.share(total, lanes, warps)));
            self.code.line("bar.sync 0");
            totals = reductions.iter().zip(tables).map(|(&it, table)| self.gather(it, table, lanes, warps)).collect();
        }
        for (reduction, total) in reductions.iter().zip(totals) {
            let result = if reduction.is_truth { self.code.resized(total, Class::Predicate, false) } else { total };
            self.registers.insert((reduction.term, Point::default()), result);
        }
    }

    /// The address of a warp's total for the thread's row.
    fn entry(&mut self, table: Register, warp: Register, class: Class) -> Register {
        let index = self.code.scaled_plus(warp, self.tiling.kept_threads, self.thread.kept);
        self.code.scaled_plus(index, i64::from(class.bits() / 8), table)
    }

    /// Each reduction has a table of its own, so one barrier is enough. Returns its address.
    fn share(&mut self, total: Register, lanes: i64, warps: i64) -> Register {
        let table = self.code.shared(warps * self.tiling.kept_threads * i64::from(total.class.bits() / 8));
        let warp = self.code.index("div", self.thread.reducing, lanes);
        let lane = self.code.index("rem", self.thread.reducing, lanes);
        let (address, is_first) = (self.entry(table, warp, total.class), self.code.is_below(lane, 1));
        self.code.line(format_args!("@{is_first} st.shared.{} [{address}], {total}", total.class.name()));
        table
    }

    fn gather(&mut self, reduction: Reduction, table: Register, lanes: i64, warps: i64) -> Register {
        // A few are read sooner by every lane than passed between lanes.
        let lanes = (warps / 4).clamp(1, lanes);
        let class = Class::of(reduction.dtype);
        let first = self.code.index("rem", self.thread.reducing, lanes);
        let read = |turn| {
            let warp = self.code.index("add", first, turn * lanes);
            let address = self.entry(table, warp, class);
            self.code.define(class, format_args!("ld.shared.{}", class.name()), format_args!("[{address}]"))
        };
        let parts = Vec::from_iter((0..warps / lanes).map(read));
        let total = self.combine_all(reduction, &parts);
        self.across_lanes(reduction, total, lanes)
    }
}
