//! How a lane gets its part of a product's factors.
//!
//! The inner dimension is cut into *pieces*, of which a warp does one in each *turn*. Four lanes share a piece of a line.

use num_integer::div_ceil;

use super::{LINES, Product, QUAD, ROWS, Seat};
use crate::loops::Call;
use crate::loops::emit::code::{Class, Code, Register};
use crate::loops::emit::function::Function;
use crate::loops::emit::{Emission, Writer};

/// Weights are read once, so they should not push the left factor out of the multiprocessor's cache.
const STREAMING: &str = ".L1::no_allocate.L2::128B";
/// The inner places that a quad's words of nibbles cover together.
const WORD_SPAN: i64 = 32;

/// Functions of the batch, the column and an index along the inner dimension.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Weights {
    Elements(Call),
    /// Of 4 bits, for `bfloat16`. A lane's word has two neighbours in every eight places, the first in its lower half.
    Nibbles {
        /// Those of a piece's first lane, then those of its second, and so on.
        words: Call,
        words_for_a_lane: i64,
        /// A scale and a zero in one word, for each `group` places.
        scales: Call,
        group: i64,
    },
}

impl Weights {
    pub fn calls(&self) -> Vec<&Call> {
        match self {
            Self::Elements(elements) => vec![elements],
            Self::Nibbles { words, scales, .. } => vec![words, scales],
        }
    }
}

/// What a lane has loaded of one line in a turn.
pub(super) struct Line {
    /// Pairs of elements, or eight nibbles each.
    words: Vec<Register>,
    /// For each word of nibbles.
    scales: Vec<Register>,
}

pub(super) struct Factors<'p> {
    product: &'p Product,
    seat: &'p Seat,
    left: Function<'p>,
    /// The functions of each of the product's weights.
    weights: Vec<Vec<Function<'p>>>,
    warps: i64,
    pub turns: i64,
    first_piece: Register,
}

impl<'p> Factors<'p> {
    pub fn new(code: &mut Code, product: &'p Product, seat: &'p Seat, warps: i64) -> Emission<Self> {
        let functions = |weights: &'p Weights| match weights {
            Weights::Elements(elements) => Ok(vec![Function::new(elements, product.width())?]),
            Weights::Nibbles { words, words_for_a_lane, scales, .. } => {
                Ok(vec![Function::new(words, *words_for_a_lane)?, Function::new(scales, 1)?])
            }
        };
        let left = Function::new(&product.left, if product.has_nibbles() { 2 } else { product.width() })?;
        let weights = product.weights.iter().map(functions).collect::<Emission<_>>()?;
        let turns = div_ceil(product.pieces(), warps);
        let first_piece = code.index("mul.lo", seat.warp, turns);
        Ok(Self { product, seat, left, weights, warps, turns, first_piece })
    }

    /// A warp that has run out of pieces repeats the last.
    fn piece(&self, code: &mut Code, turn: i64) -> Register {
        let (piece, pieces) = (code.index("add", self.first_piece, turn), self.product.pieces());
        if self.turns * self.warps > pieces { code.index("min", piece, pieces - 1) } else { piece }
    }

    /// The upper eight lines and the lower eight, which are those of the second weights if there are two.
    pub fn load_weights(&self, writer: &mut Writer, turn: i64) -> Emission<[Line; 2]> {
        let lower = if self.weights.len() == 2 { (1, 0) } else { (0, LINES / 2) };
        Ok([self.load_line(writer, (0, 0), turn)?, self.load_line(writer, lower, turn)?])
    }

    fn load_line(&self, writer: &mut Writer, (which, offset): (usize, i64), turn: i64) -> Emission<Line> {
        let (code, seat, functions) = (&mut writer.code, self.seat, &self.weights[which]);
        let own = code.scaled_plus(seat.line, 1, seat.first_column);
        let column = line_below(code, own, offset, self.product.columns);
        let piece = self.piece(code, turn);
        let vector = code.scaled_plus(piece, QUAD, seat.in_quad);
        writer.code.cache_hint = STREAMING;
        let loaded = writer.evaluate(&functions[0], &[seat.batch, column, vector])?;
        writer.code.cache_hint = "";

        let Weights::Nibbles { words_for_a_lane, group, .. } = self.product.weights[which] else {
            return Ok(Line { words: pairs(&mut writer.code, &loaded), scales: Vec::new() });
        };
        let (first_word, words_in_a_group) = (writer.code.index("mul.lo", piece, words_for_a_lane), group / WORD_SPAN);
        let mut scales = Vec::new();
        for word in 0..words_for_a_lane {
            let leader = writer.code.index("add", first_word, word - word % words_in_a_group);
            let index = writer.code.index("div", leader, words_in_a_group);
            scales.extend(writer.evaluate(&functions[1], &[seat.batch, column, index])?);
        }
        Ok(Line { words: loaded, scales })
    }

    /// Pairs of elements for each group of eight rows, in the order of the weights' pairs.
    pub fn load_left(&self, writer: &mut Writer, turn: i64) -> Emission<Vec<Vec<Register>>> {
        let (product, seat) = (self.product, self.seat);
        let loads = if product.has_nibbles() { product.width() / 2 } else { 1 };
        let piece = self.piece(&mut writer.code, turn);
        let first_vector = writer.code.scaled_plus(piece, QUAD * loads, seat.in_quad);
        let mut groups = Vec::new();
        for first_row in (0..product.rows).step_by(ROWS as usize) {
            let (row, mut elements) = (line_below(&mut writer.code, seat.line, first_row, product.rows), Vec::new());
            for load in 0..loads {
                let vector = writer.code.index("add", first_vector, QUAD * load);
                elements.extend(writer.evaluate(&self.left, &[seat.batch, row, vector])?);
            }
            groups.push(pairs(&mut writer.code, &elements));
        }
        Ok(groups)
    }

    /// Whether the warp has a piece of its own in that turn. `None` if every warp has.
    pub fn has_piece(&self, code: &mut Code, turn: i64) -> Option<Register> {
        let limit = self.product.pieces() - turn;
        ((self.warps - 1) * self.turns >= limit).then(|| code.is_below(self.first_piece, limit.max(0)))
    }
}

impl Line {
    pub fn into_pairs(self, code: &mut Code) -> Vec<Register> {
        if self.scales.is_empty() {
            return self.words;
        }
        let places = self.words.into_iter().zip(self.scales).flat_map(|both| [0, 4, 8, 12].map(|shift| (both, shift)));
        places.map(|((word, scale), shift)| dequantized(code, word, shift, scale)).collect()
    }
}

/// `(nibble - 8) * scale + zero`, twice. A nibble set into the digits of 128 is exact, and so is taking 136 from that.
fn dequantized(code: &mut Code, word: Register, shift: i64, scale_and_zero: Register) -> Register {
    let shifted = code.compute(Class::Bits32, "shr.b32", format_args!("{word}, {shift}"));
    let nibbles = code.compute(Class::Bits32, "and.b32", format_args!("{shifted}, 0x000f000f"));
    let raised = code.compute(Class::Bits32, "or.b32", format_args!("{nibbles}, 0x43004300"));
    let [ones, offsets] = [0x3f80_3f80, 0xc308_c308].map(|bits| code.constant(Class::Bits32, bits));
    let centered = code.compute(Class::Bits32, "fma.rn.bf16x2", format_args!("{raised}, {ones}, {offsets}"));
    let [scales, zeros] = code.halves(scale_and_zero).map(|half| code.paired(half, half));
    code.compute(Class::Bits32, "fma.rn.bf16x2", format_args!("{centered}, {scales}, {zeros}"))
}

fn pairs(code: &mut Code, elements: &[Register]) -> Vec<Register> {
    elements.chunks(2).map(|pair| code.paired(pair[0], pair[1])).collect()
}

/// `first + offset`. A tile that hangs over the edge repeats the last line.
fn line_below(code: &mut Code, first: Register, offset: i64, lines: i64) -> Register {
    let line = code.index("add", first, offset);
    code.index("min", line, lines - 1)
}
