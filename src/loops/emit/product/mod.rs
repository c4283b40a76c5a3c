//! A product of a few rows with many weights, which takes as long as reading those.
//!
//! A block takes 16 lines of weights, and its warps share their length. The weights go straight from memory into the
//! tensor cores' registers: an inner sum may be taken in any order, so each lane loads whichever 16 bytes are next, and
//! the same of the left factor.

mod factors;
mod sums;

use std::collections::VecDeque;

use itertools::Itertools;
use num_integer::div_ceil;

pub use self::factors::Weights;
use self::factors::{Factors, Line};
use super::code::{Class, Register, list};
use super::function::Function;
use super::tiling::Room;
use super::{Emission, Machine, Writer, tile};
use crate::format::DType;
use crate::loops::Call;

const WARP: i64 = 32;
/// The sizes of the tensor cores' instruction, with the weights as its first factor.
const LINES: i64 = 16;
const ROWS: i64 = 8;
/// The lanes that share a line.
const QUAD: i64 = 4;
/// Of the code, which has no loop.
const MOST_PIECES_FOR_A_WARP: i64 = 64;
/// Of each line, in a lane. Memory is only kept busy if each asks for this much at once.
const ELEMENTS_AHEAD: i64 = 64;
/// On a multiprocessor. It leaves each thread registers for those.
const RESIDENT_THREADS: i64 = 512;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Product {
    /// `float16` or `bfloat16`. Sums are in `float32`.
    pub dtype: DType,
    pub batch: i64,
    pub rows: i64,
    pub columns: i64,
    pub inner: i64,
    /// A kernel that each block runs whole, to make its own copy of the left factor.
    pub prologue: Option<Call>,
    /// A function of the batch, the row and the inner index.
    pub left: Call,
    /// One, or two of a kind. Each gives the epilogue one sum.
    pub weights: Vec<Weights>,
    /// Whether the kernel before leaves alone what those read, so that they can be loaded while it still runs.
    pub are_weights_ready: bool,
    /// What happens at each batch, row and column.
    pub epilogue: Call,
}

/// Where a thread works.
struct Seat {
    batch: Register,
    first_column: Register,
    thread: Register,
    warp: Register,
    /// Its line among eight, and its place in that line's quad.
    line: Register,
    in_quad: Register,
}

impl Product {
    pub const FIRST_ARCHITECTURE: u32 = 80;
    pub const MOST_ROWS: i64 = 32;

    fn columns_in_a_block(&self) -> i64 {
        LINES / self.weights.len() as i64
    }

    pub fn blocks(&self) -> i64 {
        self.batch * div_ceil(self.columns, self.columns_in_a_block())
    }

    fn has_nibbles(&self) -> bool {
        matches!(self.weights[0], Weights::Nibbles { .. })
    }

    /// The elements that a lane takes at a time, so that its loads of weights have 16 bytes.
    fn width(&self) -> i64 {
        let width = |weights: &Weights| match weights {
            Weights::Nibbles { words_for_a_lane, .. } => 8 * words_for_a_lane,
            Weights::Elements(it) if it.streamed_bytes() == Some(1) && self.inner % (16 * QUAD) == 0 => 16,
            Weights::Elements(_) => 8,
        };
        self.weights.iter().map(width).min().expect("a product has weights")
    }

    /// How many turns ahead a lane loads its weights, and the left factor. Both together must fit in its registers.
    fn depths(&self) -> [i64; 2] {
        let groups = div_ceil(self.rows, ROWS);
        let of_weights = if self.has_nibbles() { 4 } else { ELEMENTS_AHEAD / groups.min(2) / self.width() };
        [of_weights, (ELEMENTS_AHEAD / groups / self.width()).clamp(1, of_weights)]
    }

    fn pieces(&self) -> i64 {
        self.inner / (QUAD * self.width())
    }

    pub(super) fn threads(&self, gpu: Machine) -> i64 {
        // Few blocks need more warps each, to keep enough loads under way.
        let is_sparse = self.blocks() <= i64::from(gpu.multiprocessors) && self.pieces() >= 128;
        let least = if self.prologue.is_some() { 4 } else { 1 };
        let warps = ((self.pieces() / 2).max(1) as u64).next_power_of_two() as i64;
        WARP * warps.clamp(least, if is_sparse { 16 } else { 8 })
    }

    pub(super) fn resident_blocks(&self, threads: i64) -> i64 {
        RESIDENT_THREADS / threads
    }
}

impl Writer<'_> {
    fn seat(&mut self, product: &Product) -> Seat {
        let code = &mut self.code;
        let tiles = product.blocks() / product.batch;
        let thread = code.compute(Class::Bits32, "mov.u32", "%tid.x");
        let (tile, lane) = (code.index("rem", self.block, tiles), code.index("rem", thread, WARP));
        Seat {
            batch: code.index("div", self.block, tiles),
            first_column: code.index("mul.lo", tile, product.columns_in_a_block()),
            thread,
            warp: code.index("div", thread, WARP),
            line: code.index("div", lane, QUAD),
            in_quad: code.index("rem", lane, QUAD),
        }
    }

    pub(super) fn write_product(&mut self, product: &Product, threads: i64) -> Emission<()> {
        let (seat, warps) = (self.seat(product), threads / WARP);
        if product.inner % (QUAD * product.width()) != 0 || product.pieces() > warps * MOST_PIECES_FOR_A_WARP {
            return Err("has an inner size that does not suit the tensor cores".into());
        }
        let factors = Factors::new(&mut self.code, product, &seat, warps)?;
        let epilogue = Function::new(&product.epilogue, 1)?;
        let mut calls = Vec::from_iter(product.weights.iter().flat_map(Weights::calls));
        calls.extend(product.prologue.iter().chain([&product.left, &product.epilogue]));

        if !product.are_weights_ready {
            self.wait(&calls);
        }
        let first_turns = 0..factors.turns.min(product.depths()[0]);
        let weights = first_turns.map(|turn| factors.load_weights(self, turn)).try_collect()?;
        if product.are_weights_ready {
            self.wait(&calls);
        }
        let results = self.results(product, &seat, threads);
        let loaded: Vec<_> = results.iter().map(|it| self.begin_epilogue(&epilogue, &it.place)).try_collect()?;
        if let Some(prologue) = &product.prologue {
            self.write_prologue(product, prologue, threads)?;
        }

        let sums = self.write_turns(product, &factors, weights)?;
        let table = self.share_sums(product, &seat, &sums, warps);
        for (result, loaded) in results.iter().zip(loaded) {
            let halves = 0..product.weights.len() as i64;
            let totals =
                Vec::from_iter(halves.map(|half| self.total(product, table, result.entry, half * LINES / 2, warps)));
            self.finish_epilogue(&epilogue, (&result.place, result.is_inside), loaded, &[totals])?;
        }
        Ok(())
    }

    /// Returns a warp's sums for each group of rows. `weights` are those of the first turns.
    fn write_turns(
        &mut self,
        product: &Product,
        factors: &Factors,
        mut weights: VecDeque<[Line; 2]>,
    ) -> Emission<Vec<[Register; 4]>> {
        let zero = self.code.constant(Class::Bits32, 0);
        let groups = div_ceil(product.rows, ROWS) as usize;
        // With one group of rows, two sums take turns, so that each instruction need not wait for the last.
        let mut sums = vec![[zero; 4]; groups.max(2)];
        let [weights_depth, left_depth] = product.depths();
        let first_turns = 0..factors.turns.min(left_depth);
        let mut lefts: VecDeque<_> = first_turns.map(|turn| factors.load_left(self, turn)).try_collect()?;
        for turn in 0..factors.turns {
            let (lines, rows) = weights.pop_front().zip(lefts.pop_front()).expect("each turn has been loaded");
            let [upper, lower] = lines.map(|line| line.into_pairs(&mut self.code));
            let before = sums.clone();
            for (step, (group, row)) in (0..upper.len() / 2).cartesian_product(rows.iter().enumerate()) {
                let sum = &mut sums[if groups == 1 { step % 2 } else { group }];
                let [first, second] = [2 * step, 2 * step + 1];
                let lines = [upper[first], lower[first], upper[second], lower[second]];
                *sum = self.multiply(product.dtype, lines, [row[first], row[second]], *sum);
            }
            if let Some(counts) = factors.has_piece(&mut self.code, turn) {
                for (sum, &old) in sums.as_flattened_mut().iter_mut().zip(before.as_flattened()) {
                    *sum = self.code.select(counts, *sum, old);
                }
            }
            if turn + weights_depth < factors.turns {
                weights.push_back(factors.load_weights(self, turn + weights_depth)?);
            }
            if turn + left_depth < factors.turns {
                lefts.push_back(factors.load_left(self, turn + left_depth)?);
            }
        }
        if groups == 1 {
            sums = vec![std::array::from_fn(|at| self.add(sums[0][at], sums[1][at]))];
        }
        Ok(sums)
    }

    fn write_prologue(&mut self, product: &Product, prologue: &Call, threads: i64) -> Emission<()> {
        let tiling = tile(prologue, self.launch.gpu, Room::OneBlock(threads))?;
        if tiling.blocks() > 1 {
            return Err("has a prologue that is too large for a block".into());
        }
        self.staged = Some(self.code.shared(product.rows * product.inner * product.dtype.size() as i64));
        self.with_emitter(&Function::tiled(prologue, tiling), |emitter, _| {
            let launched = emitter.code.compute(Class::Bits32, "mov.u32", "%ctaid.x");
            emitter.stores_globally = Some(emitter.code.is_below(launched, 1));
            let only = emitter.code.constant(Class::Bits32, 0);
            emitter.emit_passes(only)
        })?;
        self.code.line("bar.sync 0");
        Ok(())
    }

    fn multiply(
        &mut self,
        dtype: DType,
        lines: [Register; 4],
        rows: [Register; 2],
        sums: [Register; 4],
    ) -> [Register; 4] {
        let kind = if dtype == DType::Float16 { "f16" } else { "bf16" };
        let new = [Class::Bits32; 4].map(|class| self.code.fresh(class));
        let operands = [&new[..], &lines, &rows, &sums].map(list);
        self.code.line(format_args!("mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32 {}", operands.join(", ")));
        new
    }
}
