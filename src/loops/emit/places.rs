//! Where in the domain a thread is, in each of its rounds.

use index_vec::IndexVec;
use num_integer::div_ceil;

use super::Emitter;
use super::code::{Class, Code, Register};
use super::tiling::{self, Factor, Tiling};
use crate::loops::{Sized, TermId};

/// What a term changes with inside a thread: a bit for each inner digit, and [`BY_ROUND`].
pub type Variation = u8;

const BY_ROUND: Variation = 4;

/// One of the points that a thread has in hand.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Point {
    pub round: usize,
    pub inner: [i64; 2],
}

/// A thread's place in its block.
pub struct Thread {
    pub kept: Register,
    pub reducing: Register,
    /// Whether its row is in the domain, in a kernel with a reduction.
    pub is_inside: Option<Register>,
}

/// A vector beyond the domain stands in for the last one, so its loads are safe. Its results must not be used.
pub struct Round {
    pub is_inside: Option<Register>,
}

impl Point {
    /// The first point at which a term with that variation is the same as here.
    pub fn first_alike(self, variation: Variation) -> Self {
        let inner = std::array::from_fn(|place| self.inner[place] * i64::from(variation >> place & 1));
        Self { round: if variation & BY_ROUND != 0 { self.round } else { 0 }, inner }
    }
}

impl Thread {
    pub fn new(code: &mut Code, tiling: &Tiling) -> Self {
        let thread = code.compute(Class::Bits32, "mov.u32", "%tid.x");
        let lanes = if tiling.reduces_across_lanes { tiling.reducing_threads } else { tiling.kept_threads };
        let fast = code.index("rem", thread, lanes);
        let slow = code.index("div", thread, lanes);
        let (kept, reducing) = if tiling.reduces_across_lanes { (slow, fast) } else { (fast, slow) };
        Self { kept, reducing, is_inside: None }
    }
}

impl Code {
    /// Arithmetic on an index that is not negative and fits in 31 bits.
    pub fn index(&mut self, opcode: &str, index: Register, number: i64) -> Register {
        let (opcode, number) = match (opcode, number) {
            ("add", 0) | ("div" | "mul.lo", 1) => return index,
            ("div", _) if number.count_ones() == 1 => ("shr.u32".into(), number.ilog2().into()),
            ("rem", _) if number.count_ones() == 1 => ("and.b32".into(), number - 1),
            // The assembler would divide, even by a number that it knows.
            ("div", _) => {
                let shift = number.ilog2();
                let high = self.index("mul.hi", index, div_ceil(1 << (32 + shift), number));
                return self.index("div", high, 1 << shift);
            }
            ("rem", _) => {
                let quotient = self.index("div", index, number);
                return self.compute(Class::Bits32, "mad.lo.s32", format_args!("{quotient}, {}, {index}", -number));
            }
            ("add", _) => ("add.s32".into(), number),
            _ => (format!("{opcode}.u32"), number),
        };
        self.compute(Class::Bits32, opcode, format_args!("{index}, {number}"))
    }

    /// `index * factor + rest`.
    pub fn scaled_plus(&mut self, index: Register, factor: i64, rest: Register) -> Register {
        self.compute(Class::Bits32, "mad.lo.u32", format_args!("{index}, {factor}, {rest}"))
    }

    pub fn is_below(&mut self, index: Register, limit: i64) -> Register {
        self.compute(Class::Predicate, "setp.lt.u32", format_args!("{index}, {limit}"))
    }
}

pub fn variations(
    sized: &Sized,
    tiling: &Tiling,
    differs_everywhere: impl Fn(TermId) -> bool,
) -> IndexVec<TermId, Variation> {
    let by_round = if sized.kernel.reduced_axes() == 0 { &tiling.kept } else { &tiling.reduced };
    let mut variations = IndexVec::<TermId, Variation>::new();
    for term in sized.terms.indices() {
        let own = match tiling.inner.iter().position(|&inner| inner == term) {
            Some(place) => 1 << place,
            None if by_round.iter().any(|factor| factor.digit == term) => BY_ROUND,
            None if differs_everywhere(term) => Variation::MAX,
            None => 0,
        };
        let inherited = sized.operands(term).into_iter().fold(own, |all, operand| all | variations[operand]);
        variations.push(if super::reductions::reduction(sized, term).is_some() { 0 } else { inherited });
    }
    variations
}

impl Emitter<'_> {
    pub(super) fn variation_of(&self, terms: impl IntoIterator<Item = TermId>) -> Variation {
        terms.into_iter().fold(0, |all, term| all | self.variations[term])
    }

    /// Those in hand at which something with that variation can differ.
    pub(super) fn points(&self, variation: Variation) -> Vec<Point> {
        let count = |place: usize| match self.tiling.inner.get(place) {
            Some(digit) if variation >> place & 1 == 1 => self.tiling.digits[digit.index()].count,
            _ => 1,
        };
        let rounds = if variation & BY_ROUND != 0 { self.rounds.len() } else { 1 };
        let all = itertools::iproduct!(0..rounds, 0..count(1), 0..count(0));
        all.map(|(round, second, first)| Point { round, inner: [first, second] }).collect()
    }

    pub(super) fn all_points(&self) -> Vec<Point> {
        self.points(Variation::MAX)
    }

    /// Gives the digits their registers for the vector with that number, which is below `limit`. Returns whether that
    /// vector is in the domain.
    pub(super) fn locate(
        &mut self,
        factors: &[Factor],
        mut number: Register,
        limit: i64,
        round: usize,
    ) -> Option<Register> {
        let code = &mut *self.code;
        let vectors = tiling::count(factors);
        let mut is_inside = (limit > vectors).then(|| code.is_below(number, vectors));
        if is_inside.is_some() {
            number = code.index("min", number, vectors - 1);
        }
        let mut digits = std::collections::BTreeMap::<TermId, (Register, i64)>::new();
        for (place, factor) in factors.iter().enumerate() {
            let is_last = place + 1 == factors.len();
            let part = if is_last { number } else { code.index("rem", number, factor.count) };
            number = if is_last { number } else { code.index("div", number, factor.count) };
            let so_far =
                digits.get(&factor.digit).map_or(part, |&(lower, _)| code.scaled_plus(part, factor.weight, lower));
            digits.insert(factor.digit, (so_far, factor.weight * factor.count));
        }
        for (term, (mut digit, reached)) in digits {
            let count = self.tiling.digits[term.index()].count;
            if reached > count {
                let is_below = code.is_below(digit, count);
                is_inside = code.both(is_inside, Some(is_below));
                digit = code.index("min", digit, count - 1);
            }
            self.registers.insert((term, Point { round, ..Point::default() }), digit);
        }
        is_inside
    }

    /// The number of the thread's first vector along the kept axes, and a bound on it, if a block has that many.
    fn first_kept(&mut self, block: Register, per_block: i64) -> (Register, i64) {
        let blocks = div_ceil(tiling::count(&self.tiling.kept), per_block);
        (self.code.scaled_plus(block, per_block, self.thread.kept), (blocks - 1) * per_block + self.tiling.kept_threads)
    }

    /// For a kernel with a reduction.
    pub(super) fn take_row(&mut self, block: Register) {
        let (number, limit) = self.first_kept(block, self.tiling.kept_threads);
        self.thread.is_inside = self.locate(&self.tiling.kept, number, limit, 0);
    }

    /// For a kernel with none.
    pub(super) fn take_kept_rounds(&mut self, block: Register) {
        let (first, limit) = self.first_kept(block, self.tiling.kept_threads * self.tiling.rounds);
        self.take_rounds(&self.tiling.kept, first, limit, self.tiling.kept_threads);
    }

    /// Takes those of one turn in hand. `first` is the number of its first vector, and is below `limit`.
    pub(super) fn take_rounds(&mut self, factors: &[Factor], first: Register, limit: i64, step: i64) {
        self.rounds.clear();
        self.registers.retain(|&(term, _), _| self.variations[term] == 0);
        for round in 0..self.tiling.unrolled {
            let number = self.code.index("add", first, round * step);
            let is_inside = self.locate(factors, number, limit + round * step, round as usize);
            self.rounds.push(Round { is_inside });
        }
    }

    /// Whether the point is in the domain, as far as it matters to something with that variation.
    pub(super) fn is_inside(&mut self, point: Point, variation: Variation) -> Option<Register> {
        if variation == 0 && self.kernel.reduced_axes() != 0 {
            let is_first = (self.tiling.reducing_threads > 1).then(|| self.code.is_below(self.thread.reducing, 1));
            return self.code.both(self.thread.is_inside, is_first);
        }
        self.code.both(self.thread.is_inside, self.rounds[point.round].is_inside)
    }
}
