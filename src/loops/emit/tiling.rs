//! Which thread takes which points of the domain.
//!
//! A thread takes a *vector* of neighbouring points at a time, in one or more *rounds*. The vectors are numbered, once
//! along the kept axes and once along the reduced ones, so that neighbouring threads touch neighbouring memory.

use std::cmp::Reverse;

use itertools::Itertools;
use num_integer::div_ceil;

use crate::loops::{Access, Digit, Linear, Sized, TermId, ValueId};

const WARP: i64 = 32;
/// The widest load or store, in bytes.
pub const WIDEST: i64 = 16;
const MOST_THREADS: i64 = 1024;
/// How many threads a multiprocessor needs to hide the wait for memory.
const BUSY_THREADS: i64 = 1024;
/// A thread keeps up to this many points of a reduction in registers. With more, each pass loads them again.
const MOST_KEPT: i64 = 32;

/// A part of a vector's number, which adds `weight` times its value to a digit.
#[derive(Clone, Copy)]
pub struct Factor {
    pub digit: TermId,
    pub count: i64,
    pub weight: i64,
}

/// What the kernel around it leaves to choose.
#[derive(Clone, Copy)]
pub enum Room {
    Any,
    /// A block has that many threads.
    Threads(i64),
    /// The same, and one block should do it all.
    OneBlock(i64),
}

#[derive(Default)]
pub struct Tiling {
    pub is_reduction: bool,
    /// By their terms.
    pub digits: Vec<Digit>,
    /// The digits that run inside a vector. There are at most two.
    pub inner: Vec<TermId>,
    /// The fastest first. They may count past a digit's end.
    pub kept: Vec<Factor>,
    pub reduced: Vec<Factor>,
    /// A block's threads along each, both powers of two.
    pub kept_threads: i64,
    pub reducing_threads: i64,
    /// Whether neighbouring threads work on one reduction.
    pub reduces_across_lanes: bool,
    /// Along the reduced axes if there are any, and else along the kept ones.
    pub rounds: i64,
    /// How many rounds make one turn of a loop. If it is all of them, there is no loop.
    pub unrolled: i64,
}

/// An access, as far as it matters for the choice.
struct Stream {
    offset: Linear,
    element_bytes: i64,
    /// Of the distinct elements that it touches.
    bytes: i64,
    digits: Vec<TermId>,
    writes: bool,
}

impl Stream {
    fn contiguous_digit(&self, sized: &Sized) -> Option<TermId> {
        self.offset.term_ids().find(|&term| self.offset.factor_of(term) == 1 && sized.digit(term).is_some())
    }
}

pub fn count(factors: &[Factor]) -> i64 {
    factors.iter().fold(1, |all, factor| factor.count.saturating_mul(all))
}

fn power_above(number: i64) -> i64 {
    (number.clamp(1, 1 << 40) as u64).next_power_of_two() as i64
}

fn power_below(number: i64) -> i64 {
    1 << number.max(1).ilog2()
}

struct Chooser<'s, 'k> {
    sized: &'s Sized<'k>,
    /// The heaviest first, and of equal ones those that write.
    streams: Vec<Stream>,
    /// The threads that fill the GPU.
    capacity: i64,
    room: Room,
    tiling: Tiling,
}

impl Tiling {
    pub fn choose(sized: &Sized, multiprocessors: u32, room: Room) -> Self {
        let kernel = sized.kernel;
        let stream = |(id, access): (ValueId, &Access)| {
            let is_needed = sized.needed_for(sized.sums[access.offset].term_ids(), |_| false);
            let digits = Vec::from_iter(sized.digits().filter(|&(term, _)| is_needed[term]));
            let element_bytes = kernel.parameters[access.tensor].dtype.size() as i64;
            Stream {
                offset: sized.sums[access.offset].clone(),
                element_bytes,
                bytes: digits.iter().fold(element_bytes, |all, (_, digit)| all.saturating_mul(digit.count)),
                digits: digits.into_iter().map(|(term, _)| term).collect(),
                writes: kernel.values[id].op.writes(),
            }
        };
        let streams = kernel.accesses().map(stream).sorted_by_key(|it| Reverse((it.bytes, it.writes))).collect();
        let capacity = i64::from(multiprocessors) * BUSY_THREADS;
        let tiling = Self { is_reduction: kernel.reduced_axes() != 0, reducing_threads: 1, ..Self::default() };
        let mut chooser = Chooser { sized, streams, capacity, room, tiling };
        if chooser.tiling.is_reduction {
            chooser.reduction()
        } else {
            chooser.pointwise()
        }
        chooser.tiling
    }

    pub fn threads(&self) -> i64 {
        self.kept_threads * self.reducing_threads
    }

    pub fn vector_points(&self) -> i64 {
        self.inner.iter().map(|term| self.digits[term.index()].count).product()
    }
}

impl Chooser<'_, '_> {
    fn digit(&self, term: TermId) -> Digit {
        self.sized.digit(term).expect("the term is a digit")
    }

    /// Those along the reduced axes or along the kept ones, in the order in which a stream has them in memory.
    fn ordered(&self, are_reduced: bool, by: Option<&Stream>) -> Vec<TermId> {
        let place = |&(term, digit): &(TermId, Digit)| {
            let stride = by.map(|it| it.offset.factor_of(term).unsigned_abs()).filter(|&stride| stride > 0);
            (stride.unwrap_or(u64::MAX), Reverse(digit.axis), digit.stride)
        };
        let digits = self.sized.digits().filter(|(_, it)| self.sized.kernel.axes[it.axis].is_reduced == are_reduced);
        digits.sorted_by_key(place).map(|(term, _)| term).collect()
    }

    fn points(&self, digits: &[TermId]) -> i64 {
        digits.iter().fold(1, |all, &term| self.digit(term).count.saturating_mul(all))
    }

    /// The most points along the digit that are worth taking at once, and that divide it.
    fn width(&self, term: TermId, most: i64) -> i64 {
        let along = self.streams.iter().filter(|it| it.offset.factor_of(term) == 1);
        let Some(narrowest) = along.map(|it| it.element_bytes.max(2)).min() else { return 1 };
        (WIDEST / narrowest).min(power_below(most)).min(1 << self.digit(term).count.trailing_zeros())
    }

    /// Adds the digit, with `width` of its points inside the vector. The rest is returned, if there is any.
    fn add(&mut self, term: TermId, width: i64) -> Option<Factor> {
        let digit = self.digit(term);
        let mut push = |digit: Digit| {
            (digit.count > 1).then(|| {
                self.tiling.digits.push(digit);
                TermId::new(self.tiling.digits.len() - 1)
            })
        };
        let inner = push(Digit { count: width, ..digit });
        let count = digit.count / width;
        let outer = push(Digit { stride: digit.stride * width, count, ..digit });
        self.tiling.inner.extend(inner);
        outer.map(|digit| Factor { digit, count, weight: 1 })
    }

    /// The first gets the vector.
    fn add_all(&mut self, terms: &[TermId], width: i64) -> Vec<Factor> {
        terms
            .iter()
            .enumerate()
            .filter_map(|(place, &term)| self.add(term, if place == 0 { width } else { 1 }))
            .collect()
    }

    fn pointwise(&mut self) {
        let order = self.ordered(false, self.streams.iter().find(|it| it.writes));
        let points = self.points(&order);
        // A small kernel ends soonest with one point for each thread.
        let per_thread = match self.room {
            Room::OneBlock(threads) => power_above(div_ceil(points, threads)),
            _ => (4 * points / self.capacity).max(1),
        };
        let crossing = order.first().and_then(|&first| {
            let is_across = |it: &&Stream| it.digits.contains(&first) && it.offset.factor_of(first) != 1;
            let stream = self.streams.iter().filter(|it| it.bytes >= self.streams[0].bytes / 4).find(is_across)?;
            stream.contiguous_digit(self.sized)
        });
        self.tiling.kept = match (&order[..], crossing) {
            (&[first, ..], Some(second)) => self.transposing(first, second, &order, per_thread),
            (&[first, ..], None) => self.add_all(&order, self.width(first, per_thread)),
            _ => Vec::new(),
        };
        let tiling = &mut self.tiling;
        let vectors = count(&tiling.kept);
        let usual_rounds = power_below((per_thread / 4).min(4) / tiling.vector_points());
        (tiling.kept_threads, tiling.rounds) = match self.room {
            Room::Any => {
                (power_above(vectors).clamp(WARP, if vectors > self.capacity { 256 } else { 128 }), usual_rounds)
            }
            Room::Threads(threads) => (threads, usual_rounds),
            Room::OneBlock(threads) => (threads, div_ceil(vectors, threads).min(MOST_KEPT)),
        };
        tiling.unrolled = tiling.rounds;
    }

    /// Some streams are contiguous along `first` and others along `second`. So a warp takes a tile that spans both.
    fn transposing(&mut self, first: TermId, second: TermId, order: &[TermId], per_thread: i64) -> Vec<Factor> {
        const LANES: [[i64; 2]; 2] = [[8, 4], [1, 4]];
        const SHORT: i64 = 4;
        // A short side, such as three colours, is taken whole. A thread's points then lie in one piece in that stream.
        let short = |term| Some(self.digit(term).count).filter(|&count| count <= SHORT);
        let along = short(first).unwrap_or_else(|| self.width(first, per_thread.isqrt().max(per_thread.min(4))));
        let most_across = (4 * per_thread / along).min(MOST_KEPT / along);
        let across = short(second).unwrap_or_else(|| self.width(second, most_across));
        let mut sides = [self.add(first, along), self.add(second, across)];
        let mut factors = Vec::new();
        for lanes in LANES {
            for (side, lanes) in sides.iter_mut().zip(lanes) {
                let Some(rest) = side.filter(|_| lanes > 1) else { continue };
                // A short side is taken whole, where a tile would be mostly empty.
                let lanes = if rest.count < 4 * lanes && rest.count % lanes != 0 { rest.count } else { lanes };
                factors.push(Factor { count: lanes, ..rest });
                *side = Some(Factor { count: div_ceil(rest.count, lanes), weight: rest.weight * lanes, ..rest })
                    .filter(|it| it.count > 1);
            }
        }
        factors.extend(sides.into_iter().flatten());
        let others = order.iter().filter(|term| ![first, second].contains(term));
        factors.extend(Vec::from_iter(others.filter_map(|&term| self.add(term, 1))));
        factors
    }

    fn reduction(&mut self) {
        let heaviest = self.streams.first();
        let (kept, reduced) = (self.ordered(false, heaviest), self.ordered(true, heaviest));
        let (rows, length) = (self.points(&kept), self.points(&reduced));
        let contiguous = heaviest.and_then(|it| it.contiguous_digit(self.sized));
        let across_lanes = contiguous.is_none_or(|term| reduced.contains(&term));
        // How many threads a row can have before the GPU is full.
        let spare = power_below(2 * self.capacity / rows);

        let most_wide = match self.room {
            _ if !across_lanes => 1,
            Room::OneBlock(threads) => power_above(div_ceil(rows * length, threads)),
            _ => (length / spare.min(256)).max(length.min(2)),
        };
        let width = reduced.first().map_or(1, |&first| self.width(first, most_wide));
        self.tiling.reduced = self.add_all(&reduced, width);
        self.tiling.kept = self.add_all(&kept, 1);
        let tiling = &mut self.tiling;
        let vectors = length / width;
        if across_lanes {
            // Enough to keep a row in registers, where a block can.
            let least = power_above(div_ceil(length, MOST_KEPT)).max(WARP.min(power_above(div_ceil(vectors, 2))));
            let few_rounds = if vectors > 512 { vectors / 2 } else { vectors };
            tiling.reducing_threads = spare.min(power_above(few_rounds)).max(least).min(MOST_THREADS);
            tiling.kept_threads = (if rows > 256 { 128 } else { WARP } / tiling.reducing_threads).max(1);
        } else {
            let lanes = if rows < 4096 && length > 256 { 8 } else { WARP };
            tiling.reducing_threads = spare.min(power_above(div_ceil(vectors, 2))).min(MOST_THREADS / 2 / lanes);
            let filling = (128 / tiling.reducing_threads).max(lanes).min(power_above(rows));
            tiling.kept_threads = filling.max(WARP / tiling.reducing_threads);
        }
        (tiling.kept_threads, tiling.reducing_threads) = match self.room {
            Room::Any => (tiling.kept_threads, tiling.reducing_threads),
            Room::Threads(threads) => {
                ((threads / tiling.reducing_threads).max(1), tiling.reducing_threads.min(threads))
            }
            Room::OneBlock(threads) => (power_above(rows).min(threads), (threads / power_above(rows)).max(1)),
        };
        tiling.reduces_across_lanes = across_lanes;
        tiling.rounds = div_ceil(vectors, tiling.reducing_threads);
        let is_kept = tiling.rounds * width <= MOST_KEPT / (1 + tiling.threads() / MOST_THREADS);
        tiling.unrolled = if is_kept { tiling.rounds } else { (16 / width).min(8).min(tiling.rounds) };
    }
}
