//! Copies factors to shared memory.
//!
//! A *panel* has lines of 128 bytes. Each line's eight pieces are permuted by its number, as the tensor cores expect, so
//! that eight lines can be read at once.

use index_vec::IndexVec;
use num_integer::div_ceil;

use super::{LINE_BYTES, Seat};
use crate::loops::emit::code::{Class, Code, Register, list, when};
use crate::loops::emit::function::Function;
use crate::loops::emit::places::Point;
use crate::loops::emit::{Emission, Writer};
use crate::loops::{Access, Call, Linear, TermId};

/// A function that only moves elements, as vectors along its last axis. The axis before that has its lines.
pub struct Gather<'g> {
    function: Function<'g>,
    load: &'g Access,
    operand: usize,
    element_bytes: i64,
    /// Whether each term changes from turn to turn.
    is_by_turn: IndexVec<TermId, bool>,
    /// How many lines and vectors there are. A panel has zeros beyond them.
    counts: [i64; 2],
    /// Whether a panel can reach beyond them.
    overhangs: [bool; 2],
}

/// Where a panel is, and what it gets.
#[derive(Clone, Copy)]
pub struct Panel<'p> {
    pub address: Register,
    pub lines: i64,
    /// The function's indices before those of the line.
    pub outer: &'p [Register],
    pub first_line: Register,
    /// In steps of 128 bytes along a line.
    pub part: Register,
}

/// How many elements of that function can be copied at a time, if more than one.
pub fn vector_width(call: &Call, misalignment_of: impl Fn(usize) -> i64) -> Option<i64> {
    Some(widest(call, misalignment_of)?.width())
}

fn widest(call: &Call, misalignment_of: impl Fn(usize) -> i64) -> Option<Function<'_>> {
    let load = call.moved()?;
    let size = call.kernel.parameters[load.tensor].dtype.size() as i64;
    let misalignment = misalignment_of(call.operand(load.tensor)?);
    [16, 8, 4].into_iter().filter(|&bytes| bytes > size).find_map(|bytes| {
        let function = Function::new(call, bytes / size).ok().filter(|it| it.width() == bytes / size)?;
        let Function { sized, tiling, variations, .. } = &function;
        let sum = &sized.sums[load.offset];
        let is_same_in_vector = |term: TermId| variations[term] & 1 == 0;
        let suits = |&(term, factor): &(TermId, i64)| {
            if tiling.inner.contains(&term) {
                factor == 1
            } else {
                is_same_in_vector(term) && factor * size % bytes == 0
            }
        };
        // Each part of the sum is computed in 32 bits.
        let reach = |&(term, factor): &(TermId, i64)| {
            sized.intervals[term].high.max(-sized.intervals[term].low) * factor.abs() as f64
        };
        let is_in_vectors = tiling.inner.iter().all(|&digit| sum.factor_of(digit) == 1)
            && sum.terms.iter().all(suits)
            && (sum.constant * size + misalignment) % bytes == 0
            && sized.terms_of(load.conditions()).all(is_same_in_vector)
            && sum.terms.iter().map(reach).sum::<f64>() + (sum.constant.abs() as f64) < f64::from(i32::MAX);
        is_in_vectors.then_some(function)
    })
}

/// Of the 16 bytes with that number in that line, from the panel's start.
pub fn swizzled(code: &mut Code, line: Register, piece: Register) -> Register {
    let phase = code.index("rem", line, 8);
    let moved = code.compute(Class::Bits32, "xor.b32", format_args!("{piece}, {phase}"));
    let in_line = code.index("mul.lo", moved, 16);
    code.scaled_plus(line, LINE_BYTES, in_line)
}

impl<'g> Gather<'g> {
    /// The panels will cover that many lines and parts. The turns go along the lines, or else along the parts.
    pub fn new(writer: &Writer, call: &'g Call, [lines, parts]: [i64; 2], turns_by_lines: bool) -> Emission<Self> {
        let function = widest(call, |operand| writer.launch.misalignments[operand]);
        let function = function.ok_or("has a factor that cannot be copied in vectors")?;
        let load = call.moved().expect("it only moves elements");
        let element_bytes = call.kernel.parameters[load.tensor].dtype.size() as i64;
        let last = function.sized.lengths.len() - 1;
        let [length, width] = [last - 1, last].map(|axis| function.sized.lengths[axis]);
        Ok(Self {
            is_by_turn: function.following(|term| function.is_along(term, last - usize::from(turns_by_lines))),
            counts: [length, width / function.width()],
            overhangs: [lines > length, parts * LINE_BYTES > width * element_bytes],
            operand: call.operand(load.tensor).expect("it has a width"),
            function,
            load,
            element_bytes,
        })
    }

    fn vector_bytes(&self) -> i64 {
        self.function.width() * self.element_bytes
    }

    /// The thread's vectors of a panel: each one's line, its place in that, its address, and whether the panel has it.
    fn shares(
        &self,
        code: &mut Code,
        seat: &Seat,
        panel: Panel,
    ) -> Vec<(Register, Register, String, Option<Register>)> {
        let bytes = self.vector_bytes();
        let across = LINE_BYTES / bytes;
        let down = seat.threads / across;
        let (own_line, vector) = (code.index("div", seat.thread, across), code.index("rem", seat.thread, across));
        let (piece, in_piece) = (code.index("div", vector, 16 / bytes), code.index("rem", vector, 16 / bytes));
        let share = |pass: i64| {
            // Lines that are eight apart are permuted alike.
            let (whole, rest) = (pass * down / 8 * 8, pass * down % 8);
            let line = code.index("add", own_line, rest);
            let start = swizzled(code, line, piece);
            let offset = code.scaled_plus(in_piece, bytes, start);
            let address = format!("[{}+{}]", code.plus(panel.address, offset), whole * LINE_BYTES);
            let line = code.index("add", line, whole);
            (line, vector, address, ((pass + 1) * down > panel.lines).then(|| code.is_below(line, panel.lines)))
        };
        (0..div_ceil(panel.lines, down)).map(share).collect()
    }
}

impl Writer<'_> {
    /// Starts the thread's copies.
    pub(super) fn load_panel(&mut self, gather: &Gather, seat: &Seat, panel: Panel) -> Emission<()> {
        let bytes = gather.vector_bytes();
        for (line, vector, to, exists) in gather.shares(&mut self.code, seat, panel) {
            let code = &mut self.code;
            let indices = [code.plus(panel.first_line, line), code.scaled_plus(panel.part, LINE_BYTES / bytes, vector)];
            let (from, mut is_present) = self.source(gather, &[panel.outer, &indices].concat())?;
            let code = &mut self.code;
            for side in (0..2).filter(|&side| gather.overhangs[side]) {
                let is_inside = code.is_below(indices[side], gather.counts[side]);
                is_present = code.both(is_present, Some(is_inside));
            }
            let present =
                is_present.map(|it| code.compute(Class::Bits32, "selp.b32", format_args!("{bytes}, 0, {it}")));
            let present = present.map_or(String::new(), |present| format!(", {present}"));
            let cache = if bytes == 16 { "cg" } else { "ca" };
            code.line(format_args!("{}cp.async.{cache}.shared.global {to}, [{from}], {bytes}{present}", when(exists)));
        }
        Ok(())
    }

    /// The address of the vector at that place, and whether its mask holds.
    fn source(&mut self, gather: &Gather, place: &[Register]) -> Emission<(Register, Option<Register>)> {
        let Gather { function, load, operand, element_bytes, is_by_turn, .. } = gather;
        self.with_emitter(function, |emitter, _| {
            emitter.go_to(place, None);
            for term in emitter.missing(function.sized.terms_of(load.operands())) {
                emitter.emit_term(term)?;
            }
            let mut holds = None;
            for condition in load.conditions() {
                let own = emitter.condition(condition, Point::default());
                holds = emitter.code.both(holds, own);
            }
            // What stays the same in every turn is then computed once.
            let sum = &function.sized.sums[load.offset];
            let (by_turn, steady) = sum.terms.iter().copied().partition(|(term, _)| is_by_turn[*term]);
            let mut address = emitter.code.compute(Class::Bits64, "ld.param.u64", format_args!("[operand_{operand}]"));
            for part in [Linear { constant: sum.constant, terms: steady }, Linear { constant: 0, terms: by_turn }] {
                let elements = emitter.sum(&part, Class::Bits32, Point::default());
                let operands = format_args!("{elements}, {element_bytes}, {address}");
                address = emitter.code.compute(Class::Bits64, "mad.wide.s32", operands);
            }
            Ok((address, holds))
        })
    }

    /// The tensor cores cut off the last digits of a `float32`, which would make every sum too small. So each thread
    /// rounds what it has copied.
    pub(super) fn round_panel(&mut self, gather: &Gather, seat: &Seat, panel: Panel) {
        let code = &mut self.code;
        let count = gather.function.width();
        let kind = format!("v{count}.b32");
        let shares = gather.shares(code, seat, panel);
        let vectors = Vec::from_iter(shares.iter().map(|(_, _, address, exists)| {
            let elements = Vec::from_iter((0..count).map(|_| code.fresh(Class::Bits32)));
            code.line(format_args!("{}ld.shared.{kind} {}, {address}", when(*exists), list(&elements)));
            elements
        }));
        for ((_, _, address, exists), elements) in shares.iter().zip(vectors) {
            let rounded =
                Vec::from_iter(elements.iter().map(|it| code.define(Class::Bits32, self.launch.gpu.to_tf32(), it)));
            code.line(format_args!("{}st.shared.{kind} {address}, {}", when(*exists), list(&rounded)));
        }
    }

    /// The block's threads then see what each has copied.
    pub(super) fn share_panels(&mut self) {
        if self.launch.gpu.multiplies_by_groups() {
            self.code.line("fence.proxy.async.shared::cta");
        }
        self.code.line("bar.sync 0");
    }
}
