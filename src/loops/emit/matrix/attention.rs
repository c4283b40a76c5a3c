//! Attention whose bias is a function, which is computed only for the keys that need it.

use num_integer::div_ceil;

use super::cores::{Left, PANEL_COLUMNS, Right, STEP_BYTES};
use super::panels::{Gather, Panel};
use super::results::{Results, table_bytes};
use super::softmax::Softmax;
use super::{LINE_BYTES, Seat, Tile};
use crate::format::DType;
use crate::loops::Call;
use crate::loops::emit::code::{Class, Register};
use crate::loops::emit::function::Function;
use crate::loops::emit::{Emission, Writer};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Attention {
    /// `float16` or `bfloat16`.
    pub dtype: DType,
    /// The batch, the heads, the queries, the keys and the width.
    pub lengths: [i64; 5],
    /// The query, the key and the value: functions of the batch, the head, the place and the width that only move elements.
    pub factors: [Call; 3],
    /// A `float32` function of the batch, the head, the query and the key. Its keys fill whole tiles, and it is minus
    /// infinity beyond the last.
    pub bias: Call,
    pub reach: Reach,
    pub scale_bits: u32,
    /// What happens at each batch, head, query and place in the width.
    pub epilogue: Call,
    /// Of the scores.
    pub tile: Tile,
}

/// Which keys a query must look at.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Reach {
    /// All. Up to that key, the bias is zero.
    All { plain_end: i64 },
    /// Functions of the batch, the head and the query: its first key, the end of its keys, and the end of those from key 0
    /// on whose bias is zero.
    Ranges([Call; 3]),
}

struct Block<'b> {
    attention: &'b Attention,
    seat: Seat,
    /// The batch and the head.
    outer: [Register; 2],
    first_query: Register,
    gathers: Vec<Gather<'b>>,
    memory: Register,
}

impl Attention {
    pub const MOST_WIDTH: i64 = 128;

    pub(in crate::loops::emit) fn blocks(&self) -> i64 {
        let [batch, heads, queries, ..] = self.lengths;
        batch * heads * div_ceil(queries, self.tile.rows)
    }

    pub(in crate::loops::emit) fn calls_mut(&mut self) -> Vec<&mut Call> {
        let ranges = if let Reach::Ranges(ranges) = &mut self.reach { &mut ranges[..] } else { &mut [] };
        self.factors.iter_mut().chain(ranges).chain([&mut self.bias, &mut self.epilogue]).collect()
    }

    /// A thread holds its scores and its results.
    pub(in crate::loops::emit) fn resident_blocks(&self) -> i64 {
        Tile { columns: self.tile.columns + self.result_tile().columns, ..self.tile }.resident_blocks()
    }

    /// How many panels a line of a factor takes.
    fn parts(&self) -> i64 {
        div_ceil(self.lengths[4], PANEL_COLUMNS)
    }

    fn result_tile(&self) -> Tile {
        Tile { columns: self.parts() * PANEL_COLUMNS, ..self.tile }
    }

    /// Of a factor's panels for one turn, or the query's.
    fn bytes_of(&self, lines: i64) -> i64 {
        self.parts() * lines * LINE_BYTES
    }

    fn turns(&self) -> i64 {
        div_ceil(self.lengths[3], self.tile.columns)
    }

    fn shared_bytes(&self) -> i64 {
        let Tile { rows, columns, stages, .. } = self.tile;
        let factors = self.bytes_of(rows) + 2 * stages.min(self.turns()) * self.bytes_of(columns);
        factors.max(table_bytes(rows, self.result_tile().columns))
    }
}

impl Writer<'_> {
    fn attention_block<'b>(&mut self, attention: &'b Attention) -> Emission<Block<'b>> {
        let Attention { lengths: [_, heads, queries, ..], tile, .. } = *attention;
        let tiles = div_ceil(queries, tile.rows);
        let covered = [tiles * tile.rows, attention.turns() * tile.columns, attention.turns() * tile.columns];
        let gather = |(factor, lines)| Gather::new(self, factor, [lines, attention.parts()], true);
        let gathers = attention.factors.iter().zip(covered).map(gather).collect::<Emission<_>>()?;
        let code = &mut self.code;
        let (pair, own) = (code.index("div", self.block, tiles), code.index("rem", self.block, tiles));
        Ok(Block {
            attention,
            seat: Seat::new(code, &tile),
            outer: [code.index("div", pair, heads), code.index("rem", pair, heads)],
            first_query: code.index("mul.lo", own, tile.rows),
            gathers,
            memory: code.dynamic_shared(attention.shared_bytes()),
        })
    }

    fn load_factor(&mut self, block: &Block, factor: usize, address: Register, first_line: Register) -> Emission<()> {
        let tile = block.attention.tile;
        let lines = if factor == 0 { tile.rows } else { tile.columns };
        for part in 0..block.attention.parts() {
            let address = self.code.index("add", address, part * lines * LINE_BYTES);
            let part = self.code.constant(Class::Bits32, part);
            self.load_panel(
                &block.gathers[factor],
                &block.seat,
                Panel { address, lines, outer: &block.outer, first_line, part },
            )?;
        }
        Ok(())
    }

    /// Of the keys and the values in that turn.
    fn stage_addresses(&mut self, block: &Block, turn: Register) -> [Register; 2] {
        let (attention, code) = (block.attention, &mut self.code);
        let (stage, bytes) =
            (code.index("rem", turn, attention.tile.stages), attention.bytes_of(attention.tile.columns));
        let start = code.scaled_plus(stage, 2 * bytes, block.memory);
        [0, bytes].map(|offset| code.index("add", start, attention.bytes_of(attention.tile.rows) + offset))
    }

    /// Starts to copy a turn's keys and values, if it comes before `end`.
    fn load_keys(&mut self, block: &Block, turn: Register, end: Register) -> Emission<()> {
        let exists = self.code.compute(Class::Predicate, "setp.lt.u32", format_args!("{turn}, {end}"));
        let branch = self.code.begin_if(exists);
        let [keys, values] = self.stage_addresses(block, turn);
        let first_key = self.code.index("mul.lo", turn, block.attention.tile.columns);
        self.load_factor(block, 1, keys, first_key)?;
        self.load_factor(block, 2, values, first_key)?;
        self.code.end_if(branch);
        self.code.line("cp.async.commit_group");
        Ok(())
    }

    /// The block's first turn, the end of its turns, and the end of those that need no bias.
    fn turns_of(&mut self, block: &Block) -> Emission<[Register; 3]> {
        let Attention { lengths: [_, _, queries, ..], tile, reach, .. } = block.attention;
        let last = block.attention.turns() - 1;
        let ranges = match reach {
            Reach::All { plain_end } => {
                return Ok([0, last + 1, plain_end / tile.columns].map(|it| self.code.constant(Class::Bits32, it)));
            }
            Reach::Ranges(ranges) => ranges,
        };
        // Each warp looks at all the block's queries.
        let own = self.code.plus(block.first_query, block.seat.lane);
        let mut bounds = Vec::new();
        for (call, (extreme, shift)) in ranges.iter().zip([("min", 0), ("max", -1), ("min", 0)]) {
            let function = Function::new(call, 1)?;
            let mut so_far = None;
            for first in (0..tile.rows).step_by(32) {
                let query = self.code.index("add", own, first);
                let query = self.code.index("min", query, queries - 1);
                let key = self.evaluate(&function, &[block.outer[0], block.outer[1], query])?[0];
                let operands = format_args!("{key}, {}", so_far.unwrap_or(key));
                so_far = Some(self.code.compute(Class::Bits32, format_args!("{extreme}.u32"), operands));
            }
            let operands = format_args!("{}, 0xffffffff", so_far.expect("a tile has rows"));
            let key = self.code.define(Class::Bits32, format_args!("redux.sync.{extreme}.u32"), operands);
            let key = self.code.index("add", key, shift);
            bounds.push(self.code.index("div", key, tile.columns));
        }
        let [first, final_turn] = [0, 1].map(|side| self.code.index("min", bounds[side], last));
        Ok([first, self.code.index("add", final_turn, 1), bounds[2]])
    }

    pub(in crate::loops::emit) fn write_attention(&mut self, attention: &Attention) -> Emission<()> {
        let (tile, block) = (attention.tile, self.attention_block(attention)?);
        let zero = self.code.constant(Class::Bits32, 0);
        let epilogue = (&attention.epilogue, attention.result_tile(), &block.seat);
        let results = Results::new(&mut self.code, epilogue, &block.outer, [block.first_query, zero], zero)?;
        self.wait(&[]);
        self.load_factor(&block, 0, block.memory, block.first_query)?;
        let [first, end, plain_end] = self.turns_of(&block)?;
        let ahead = self.code.begin_loop(zero);
        let turn = self.code.plus(first, ahead.turn);
        self.load_keys(&block, turn, end)?;
        self.code.end_loop(ahead, tile.stages - 1);

        let softmax = Softmax::new(&mut self.code, attention, attention.result_tile().sums_for_a_thread());
        let turns = self.code.begin_loop(first);
        self.code.line(format_args!("cp.async.wait_group {}", tile.stages - 2));
        self.share_panels();
        let [keys, values] = self.stage_addresses(&block, turns.turn);
        let scores = self.begin_scores(&block, keys);
        let next = self.code.index("add", turns.turn, tile.stages - 1);
        self.load_keys(&block, next, end)?;
        self.wait_for_sums(0);

        let needs_bias =
            self.code.compute(Class::Predicate, "setp.ge.u32", format_args!("{}, {plain_end}", turns.turn));
        let branch = self.code.begin_if(needs_bias);
        let biases = self.biases(&block, turns.turn)?;
        softmax.add_biases(&mut self.code, &scores, &biases);
        self.code.end_if(branch);
        let weights = softmax.weights(&mut self.code, &scores, needs_bias);
        self.begin_multiplying();
        for (step, weights) in (0..).zip(weights.chunks(4)) {
            let right = Right { address: values, step, transposed_by: Some(tile.columns * LINE_BYTES) };
            self.multiply_step(&block.seat, attention.dtype, &softmax.results, Left::Registers(weights), right);
        }
        self.end_multiplying();
        self.wait_for_sums(0);
        self.code.end_loop(turns, end);

        let sums = softmax.finish(&mut self.code);
        self.write_results(results, &block.seat, &[sums], block.memory)
    }

    fn begin_scores(&mut self, block: &Block, keys: Register) -> Vec<Register> {
        let Attention { dtype, lengths: [.., width], tile, .. } = *block.attention;
        let scores = [self.code.variables(tile.sums_for_a_thread(), 0.0)];
        let queries = self.code.scaled_plus(block.seat.first[0], LINE_BYTES, block.memory);
        self.begin_multiplying();
        for byte in (0..2 * width).step_by(STEP_BYTES as usize) {
            let (part, step) = (byte / LINE_BYTES, byte % LINE_BYTES / STEP_BYTES);
            let left = Left::Panel(self.code.index("add", queries, part * tile.rows * LINE_BYTES), step);
            let address = self.code.index("add", keys, part * tile.columns * LINE_BYTES);
            self.multiply_step(&block.seat, dtype, &scores, left, Right { address, step, transposed_by: None });
        }
        self.end_multiplying();
        let [scores] = scores;
        scores
    }

    /// One for each of the thread's scores.
    fn biases(&mut self, block: &Block, turn: Register) -> Emission<Vec<Register>> {
        let Attention { lengths: [_, _, queries, ..], tile, bias, .. } = block.attention;
        let function = Function::new(bias, 2).or_else(|_| Function::new(bias, 1))?;
        let code = &mut self.code;
        let [row, column] = block.seat.first_sum(code);
        let (upper, first_key) = (code.plus(block.first_query, row), code.scaled_plus(turn, tile.columns, column));
        let first_vector = code.index("div", first_key, function.width());
        let mut biases = Vec::new();
        for (eight, below) in itertools::iproduct!(0..tile.columns / 8, [0, 8]) {
            let query = self.code.index("add", upper, below);
            let query = self.code.index("min", query, queries - 1);
            for key in (8 * eight..8 * eight + 2).step_by(function.width() as usize) {
                let vector = self.code.index("add", first_vector, key / function.width());
                biases.extend(self.evaluate(&function, &[block.outer[0], block.outer[1], query, vector])?);
            }
        }
        Ok(biases)
    }
}
