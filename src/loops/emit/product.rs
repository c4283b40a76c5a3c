//! A product of a few rows with many weights, which takes as long as reading those.
//!
//! A block takes 16 lines of weights, and its warps share their length. The weights go straight from memory into the
//! tensor cores' registers: an inner sum may be taken in any order, so each lane loads whichever 16 bytes are next, and
//! the same of the left factor.

use std::collections::VecDeque;

use itertools::{Itertools, izip};

use super::code::{Class, Register};
use super::function::Function;
use super::tiling::{Room, ceil_div};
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

fn knob(name: &str, default: i64) -> i64 {
    std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(default)
}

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
    /// One or two functions of the batch, the column and the inner index. Each gives the epilogue one sum.
    pub weights: Vec<Call>,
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

/// What a lane holds of one piece of the inner dimension: for each group of eight lines or rows, pairs of elements.
type Fragments = Vec<Vec<Register>>;

impl Product {
    pub const FIRST_ARCHITECTURE: u32 = 80;
    pub const MOST_ROWS: i64 = 32;

    fn columns_in_a_block(&self) -> i64 {
        LINES / self.weights.len() as i64
    }

    pub fn blocks(&self) -> i64 {
        self.batch * ceil_div(self.columns, self.columns_in_a_block())
    }

    /// The elements that a lane takes at a time, so that its loads of weights have 16 bytes.
    fn width(&self) -> i64 {
        let has_bytes = self.weights.iter().all(|weights| weights.streamed_bytes() == Some(1));
        if has_bytes && self.inner % (16 * QUAD) == 0 { 16 } else { 8 }
    }

    fn pieces(&self) -> i64 {
        self.inner / (QUAD * self.width())
    }

    pub(super) fn threads(&self, gpu: Machine) -> i64 {
        // Few blocks need more warps each, to keep enough loads under way.
        let is_sparse = self.blocks() <= i64::from(gpu.multiprocessors) && self.pieces() >= knob("K_SPARSE", 128);
        let least = if self.prologue.is_some() { 4 } else { 1 };
        let warps = ((self.pieces() / knob("K_PER", 2)).max(1) as u64).next_power_of_two() as i64;
        WARP * warps.clamp(least, if is_sparse { 16 } else { knob("K_WARPS", 8) })
    }

    /// There must be room for the next kernel's blocks, so that they can start early.
    pub(super) fn resident_blocks(&self, threads: i64) -> i64 {
        let resident_threads = if self.rows > ROWS { 512 } else { knob("K_RESIDENT", 1024) };
        (resident_threads / threads).clamp(1, 16)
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

    /// `first + offset`. A tile that hangs over the edge repeats the last line.
    fn line_below(&mut self, first: Register, offset: i64, lines: i64) -> Register {
        let line = self.code.index("add", first, offset);
        self.code.index("min", line, lines - 1)
    }

    fn pairs(&mut self, function: &Function, place: [Register; 3]) -> Emission<Vec<Register>> {
        let elements = self.evaluate(function, &place)?;
        Ok(elements.chunks(2).map(|pair| self.code.paired(pair[0], pair[1])).collect())
    }

    pub(super) fn write_product(&mut self, product: &Product, threads: i64) -> Emission<()> {
        let width = product.width();
        let warps = threads / WARP;
        let turns = ceil_div(product.pieces(), warps);
        if product.inner % (QUAD * width) != 0 || turns > MOST_PIECES_FOR_A_WARP {
            return Err("has an inner size that does not suit the tensor cores".into());
        }
        let left = Function::new(&product.left, width)?;
        let weights = product.weights.iter().map(|it| Function::new(it, width)).collect::<Emission<Vec<_>>>()?;
        let epilogue = Function::new(&product.epilogue, 1)?;

        let seat = self.seat(product);
        let first_piece = self.code.index("mul.lo", seat.warp, turns);
        let vector = |writer: &mut Self, turn: i64| {
            let mut piece = writer.code.index("add", first_piece, turn);
            if turns * warps > product.pieces() {
                piece = writer.code.index("min", piece, product.pieces() - 1);
            }
            writer.code.scaled_plus(piece, QUAD, seat.in_quad)
        };
        let load_weights = |writer: &mut Self, turn| -> Emission<Fragments> {
            let (vector, own) = (vector(writer, turn), writer.code.scaled_plus(seat.line, 1, seat.first_column));
            // The lower eight lines are the second function's, if there is one.
            let halves = [(&weights[0], 0), weights.get(1).map_or((&weights[0], LINES / 2), |second| (second, 0))];
            let half = |(function, offset)| {
                writer.code.cache_hint = [
                    "",
                    ".cs",
                    ".L1::no_allocate",
                    ".L1::no_allocate.L2::128B",
                    ".L1::no_allocate.L2::256B",
                    ".cs.L2::256B",
                ][knob("K_HINT", 3) as usize];
                let column = writer.line_below(own, offset, product.columns);
                let pairs = writer.pairs(function, [seat.batch, column, vector]);
                writer.code.cache_hint = "";
                pairs
            };
            halves.into_iter().map(half).collect()
        };
        let load_left = |writer: &mut Self, turn| -> Emission<Fragments> {
            let vector = vector(writer, turn);
            let group = |first| {
                let row = writer.line_below(seat.line, first, product.rows);
                let pairs = writer.pairs(&left, [seat.batch, row, vector])?;
                Ok(writer.zeros_beyond(pairs, first_piece, product.pieces() - turn, (warps - 1) * turns))
            };
            (0..product.rows).step_by(ROWS as usize).map(group).collect()
        };

        let depth = turns.min(knob("K_DEPTH", 4) * 8 / width);
        let calls =
            Vec::from_iter(product.prologue.iter().chain(&product.weights).chain([&product.left, &product.epilogue]));
        if !product.are_weights_ready {
            self.wait(&calls);
        }
        let mut ahead = (0..depth).map(|turn| load_weights(self, turn)).collect::<Emission<VecDeque<_>>>()?;
        if product.are_weights_ready {
            if knob("K_PREFETCH", 0) > 0 {
                // The rest is at least on its way to the cache.
                for turn in (depth..turns.min(depth + knob("K_PREFETCH", 0))).step_by(1) {
                    self.code.prefetches = true;
                    load_weights(self, turn)?;
                    self.code.prefetches = false;
                }
            }
            self.wait(&calls);
        }
        let results = self.results(product, &seat, threads);
        let loaded =
            results.iter().map(|it| self.begin_epilogue(&epilogue, &it.place)).collect::<Emission<Vec<_>>>()?;
        if let Some(prologue) = &product.prologue {
            self.write_prologue(product, prologue, threads)?;
        }

        let zero = self.code.constant(Class::Bits32, 0);
        let groups = ceil_div(product.rows, ROWS) as usize;
        // With one group of rows, two sums take turns, so that each instruction need not wait for the last.
        let mut sums = vec![[zero; 4]; groups.max(2)];
        let mut lefts = (0..depth).map(|turn| load_left(self, turn)).collect::<Emission<VecDeque<_>>>()?;
        for turn in 0..turns {
            let (lines, rows) = ahead.pop_front().zip(lefts.pop_front()).expect("each turn has been loaded");
            for (step, (group, row)) in (0..width as usize / 4).cartesian_product(rows.iter().enumerate()) {
                let sum = &mut sums[if groups == 1 { step % 2 } else { group }];
                let [first, second] = [2 * step, 2 * step + 1];
                let lines = [lines[0][first], lines[1][first], lines[0][second], lines[1][second]];
                *sum = self.multiply(product.dtype, lines, [row[first], row[second]], *sum);
            }
            if turn + depth < turns {
                ahead.push_back(load_weights(self, turn + depth)?);
                lefts.push_back(load_left(self, turn + depth)?);
            }
        }
        if groups == 1 {
            sums = vec![std::array::from_fn(|at| self.add(sums[0][at], sums[1][at]))];
        }

        let table = self.share_sums(product, &seat, &sums, warps);
        for (result, loaded) in results.iter().zip(loaded) {
            let totals = Vec::from_iter(
                (0..product.weights.len() as i64)
                    .map(|half| self.total(product, table, result.entry, half * LINES / 2, warps)),
            );
            self.finish_epilogue(&epilogue, (&result.place, result.is_inside), loaded, &totals)?;
        }
        Ok(())
    }

    /// For a warp whose `first` piece, which is at most `greatest`, is not below `limit`.
    fn zeros_beyond(&mut self, pairs: Vec<Register>, first: Register, limit: i64, greatest: i64) -> Vec<Register> {
        if greatest < limit {
            return pairs;
        }
        let (exists, zero) = (self.code.is_below(first, limit.max(0)), self.code.constant(Class::Bits32, 0));
        pairs.into_iter().map(|pair| self.code.select(exists, pair, zero)).collect()
    }

    fn write_prologue(&mut self, product: &Product, prologue: &Call, threads: i64) -> Emission<()> {
        let tiling = tile(prologue, self.launch.gpu, Room::OneBlock(threads))?;
        if tiling.blocks() > 1 {
            return Err("has a prologue that is too large for a block".into());
        }
        self.staged = Some(self.code.shared(product.rows * product.inner * product.dtype.size() as i64));
        self.with_emitter(prologue, &tiling, |emitter, _| {
            let launched = emitter.code.compute(Class::Bits32, "mov.u32", "%ctaid.x");
            emitter.stores_globally = Some(emitter.code.is_below(launched, 1));
            let only = emitter.code.constant(Class::Bits32, 0);
            emitter.emit_passes(only)
        })?;
        self.code.line("bar.sync 0");
        Ok(())
    }

    fn add(&mut self, one: Register, other: Register) -> Register {
        self.code.compute(Class::Bits32, "add.rn.f32", format_args!("{one}, {other}"))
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
        let operands = [&new[..], &lines, &rows, &sums].map(|registers| format!("{{{}}}", registers.iter().join(", ")));
        self.code.line(format_args!("mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32 {}", operands.join(", ")));
        new
    }

    /// Puts each warp's sums in a table by warp, row and line, and returns its address.
    fn share_sums(&mut self, product: &Product, seat: &Seat, sums: &[[Register; 4]], warps: i64) -> Register {
        let code = &mut self.code;
        let table = code.shared(4 * warps * product.rows * LINES);
        let own_row = code.index("mul.lo", seat.in_quad, 2);
        let row = code.scaled_plus(seat.warp, product.rows, own_row);
        let entry = code.scaled_plus(row, LINES, seat.line);
        let address = code.scaled_plus(entry, 4, table);
        for (group, sums) in (0..).zip(sums) {
            for (sum, line, row) in izip!(sums, [0, 0, LINES / 2, LINES / 2], [0, 1, 0, 1]) {
                let row = group * ROWS + row;
                if row < product.rows {
                    let exists = code.is_below(own_row, product.rows - row);
                    code.line(format_args!("@{exists} st.shared.b32 [{address}+{}], {sum}", 4 * (row * LINES + line)));
                }
            }
        }
        code.line("bar.sync 0");
        table
    }

    /// The thread's elements of the block's result.
    fn results(&mut self, product: &Product, seat: &Seat, threads: i64) -> Vec<Element> {
        let (across, code) = (product.columns_in_a_block(), &mut self.code);
        let elements = product.rows * across;
        let element = |first| {
            let number = code.index("add", seat.thread, first);
            let (row, line) = (code.index("div", number, across), code.index("rem", number, across));
            let column = code.scaled_plus(line, 1, seat.first_column);
            let (has_row, has_column) = (code.is_below(row, product.rows), code.is_below(column, product.columns));
            let (row, column) =
                (code.index("min", row, product.rows - 1), code.index("min", column, product.columns - 1));
            let entry = code.scaled_plus(row, LINES, line);
            Element { place: [seat.batch, row, column], is_inside: code.both(Some(has_row), Some(has_column)), entry }
        };
        (0..elements).step_by(threads as usize).map(element).collect()
    }

    /// Of the warps' sums for the line `offset` after an entry.
    fn total(&mut self, product: &Product, table: Register, entry: Register, offset: i64, warps: i64) -> Register {
        let address = self.code.scaled_plus(entry, 4, table);
        let part = |warp| {
            let place = format!("[{address}+{}]", 4 * (warp * product.rows * LINES + offset));
            self.code.define(Class::Bits32, "ld.shared.b32", place)
        };
        let parts = Vec::from_iter((0..warps).map(part));
        parts.into_iter().tree_reduce(|one, other| self.add(one, other)).expect("a block has a warp")
    }
}

struct Element {
    /// Its batch, row and column.
    place: [Register; 3],
    is_inside: Option<Register>,
    /// In a warp's part of the table of sums.
    entry: Register,
}
