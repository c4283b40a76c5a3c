//! Loads and stores, each as wide as its points' addresses and masks allow.

use itertools::Itertools;
use num_integer::gcd;

use super::code::{Class, Register, list, when};
use super::places::{Point, Variation};
use super::tiling::WIDEST;
use super::{Emission, Emitter};
use crate::format::DType;
use crate::loops::{Access, Linear, Memory, ParameterId, Passed, ValueId};

const FIRST_WITH_BFLOAT16_ATOMICS: u32 = 90;

/// Where one point's element lies, and whether it is touched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    predicate: Option<Register>,
    base: Register,
    /// In bytes, as are the rest.
    offset: i64,
    /// A power of two. `base` is `misalignment` after a multiple of it.
    alignment: i64,
    misalignment: i64,
}

/// Neighbouring elements that one instruction moves.
struct Run {
    first: Place,
    /// For each element, the indices of the points that have it.
    points: Vec<Vec<usize>>,
}

impl Place {
    fn address(&self) -> String {
        format!("[{}+{}]", self.base, self.offset)
    }
}

fn runs(places: &[Place], element_bytes: i64) -> Vec<Run> {
    let sorted = places.iter().copied().zip(0..).sorted().chunk_by(|&(place, _)| place);
    let distinct = Vec::from_iter(sorted.into_iter().map(|(place, same)| (place, same.map(|it| it.1).collect_vec())));
    let mut rest = &distinct[..];
    let mut runs = Vec::new();
    while let Some(&(first, _)) = rest.first() {
        let is_run = |&count: &usize| {
            let bytes = count as i64 * element_bytes;
            let follows =
                |index: usize| rest[index].0 == Place { offset: first.offset + index as i64 * element_bytes, ..first };
            bytes <= first.alignment
                && (first.misalignment + first.offset) % bytes == 0
                && count <= rest.len()
                && (1..count).all(follows)
        };
        let (taken, later) = rest.split_at([16, 8, 4, 2].into_iter().find(is_run).unwrap_or(1));
        runs.push(Run { first, points: taken.iter().map(|(_, points)| points.clone()).collect() });
        rest = later;
    }
    runs
}

/// The class and the number of the registers that move a run, and the end of its instruction's name.
fn words(elements: usize, element_bytes: usize) -> (Class, usize, String) {
    let bytes = elements * element_bytes;
    let class = if element_bytes == 8 { Class::Bits64 } else { Class::Bits32 };
    let count = bytes.div_ceil(class.bits() as usize / 8);
    let kind = if count > 1 { format!("v{count}.{}", class.name()) } else { format!("u{}", 8 * bytes) };
    (class, count, kind)
}

impl Emitter<'_> {
    /// Where its loads come from, and where its stores go.
    fn memory_of(&self, tensor: ParameterId) -> [Memory; 2] {
        match self.call.arguments[tensor] {
            Passed::Tensor { operand } => [Memory::Operand(operand); 2],
            Passed::Split { from, to } => [from, to],
            Passed::Number(_) | Passed::Sum(_) => unreachable!("it is a pointer"),
        }
    }

    fn place(&mut self, access: &Access, memory: Memory, point: Point, mut predicate: Option<Register>) -> Place {
        for condition in access.conditions() {
            let holds = self.condition(condition, point);
            predicate = self.code.both(predicate, holds);
        }
        if self.kernel.follows_data(access) {
            predicate = self.code.both(predicate, self.guard.data_is_sound);
        }
        let size = self.kernel.parameters[access.tensor].dtype.size() as i64;
        let mut sum = self.outer_part(&self.sized.sums[access.offset], point);
        let divisor = sum.terms.iter().fold(WIDEST, |all, it| gcd(all, it.1.wrapping_mul(size) % WIDEST));

        // The constant goes into the instruction, so that a vector's points share the register.
        let is_narrow = Class::of(self.kernel.values[access.offset].dtype) == Class::Bits32;
        let varying = Linear { constant: 0, ..sum.clone() };
        let may_wrap = is_narrow && self.class_for(&varying).max(self.class_for(&sum)) == Class::Bits64;
        let offset = sum.constant.checked_mul(size).filter(|&it| i32::try_from(it).is_ok() && !may_wrap);
        let divisor = if offset.is_some() { divisor } else { size };
        if offset.is_some() {
            sum = varying;
        }
        let is_signed = self.kernel.values[access.offset].dtype != DType::Uint32;
        let class = if may_wrap { Class::Bits32 } else { self.class_for(&sum) };
        let elements = self.sum(&sum, class, point);
        let (base, misalignment) = match memory {
            Memory::Operand(operand) => {
                let elements = self.code.resized(elements, Class::Bits64, is_signed || !may_wrap);
                let start = self.code.compute(Class::Bits64, "ld.param.u64", format_args!("[operand_{operand}]"));
                let base = self.code.compute(Class::Bits64, "mad.lo.s64", format_args!("{elements}, {size}, {start}"));
                (base, self.launch.misalignments[operand])
            }
            Memory::Shared => {
                let elements = self.code.resized(elements, Class::Bits32, true);
                (self.code.scaled_plus(elements, size, self.staged.expect("a prologue has its memory")), 0)
            }
        };
        Place { predicate, base, offset: offset.unwrap_or(0), alignment: divisor, misalignment }
    }

    /// A register for each of the points.
    pub(super) fn load(&mut self, access: &Access, points: &[Point]) -> Vec<Register> {
        let dtype = self.kernel.parameters[access.tensor].dtype;
        let [memory, _] = self.memory_of(access.tensor);
        let places = Vec::from_iter(points.iter().map(|&point| self.place(access, memory, point, None)));
        let mut loaded = Vec::new();
        for Run { first, points } in runs(&places, dtype.size() as i64) {
            let words = self.load_words(access.tensor, first, points.len());
            let count = words.len();
            let per_word = points.len() / count;
            for (index, sharing) in points.iter().enumerate() {
                let element = self.unpack(words[index / per_word], index % per_word, dtype);
                loaded.extend(sharing.iter().map(|&point| (point, element)));
            }
        }
        loaded.into_iter().sorted().map(|(_, element)| element).collect()
    }

    fn load_words(&mut self, tensor: ParameterId, first: Place, elements: usize) -> Vec<Register> {
        let size = self.kernel.parameters[tensor].dtype.size();
        let (class, count, kind) = words(elements, size);
        let is_wide = (elements * size) as i64 == WIDEST;
        let opcode = match self.memory_of(tensor) {
            [Memory::Shared, _] => format!("{}ld.shared.{kind}", when(first.predicate)),
            _ => {
                format!("{}ld.global{}.{kind}", when(first.predicate), if is_wide { self.code.cache_hint } else { "" })
            }
        };
        let key = format!("{opcode} {}", first.address());
        if let Some(words) = self.code.loaded.get(&key).filter(|_| !self.kernel.writes(tensor)) {
            return words.clone();
        }
        let words = Vec::from_iter((0..count).map(|_| match first.predicate {
            Some(_) => self.code.define(class, format_args!("mov.{}", class.name()), 0),
            None => self.code.fresh(class),
        }));
        self.code.line(format_args!("{opcode} {}, {}", list(&words), first.address()));
        self.code.loaded.insert(key, words.clone());
        words
    }

    fn unpack(&mut self, word: Register, index: usize, dtype: DType) -> Register {
        let code = &mut *self.code;
        match (Class::of(dtype), dtype.size()) {
            (_, 4..) => word,
            (Class::Bits16, 2) => code.halves(word)[index],
            (class, size) => {
                let letter = if crate::loops::types::is_signed(dtype) { 's' } else { 'u' };
                let field = format!("{word}, {}, {}", 8 * size * index, 8 * size);
                let extended = code.compute(Class::Bits32, format_args!("bfe.{letter}32"), field);
                code.resized(extended, class, false)
            }
        }
    }

    fn pack(&mut self, elements: &[Register], size: usize) -> Register {
        let code = &mut *self.code;
        match elements {
            _ if size >= 4 => elements[0],
            &[low, high] if size == 2 && low.class == Class::Bits16 => code.paired(low, high),
            _ => {
                let mut word = code.resized(elements[0], Class::Bits32, false);
                for (index, &element) in elements.iter().enumerate().skip(1) {
                    let element = code.resized(element, Class::Bits32, false);
                    let field = format!("{element}, {word}, {}, {}", 8 * size * index, 8 * size);
                    word = code.compute(Class::Bits32, "bfi.b32", field);
                }
                word
            }
        }
    }

    fn written_place(&mut self, access: &Access, point: Point, variation: Variation) -> Place {
        let is_inside = self.is_inside(point, variation);
        let [_, memory] = self.memory_of(access.tensor);
        let is_stored = self.code.both(is_inside, self.stores_globally.filter(|_| memory != Memory::Shared));
        self.place(access, memory, point, is_stored)
    }

    pub(super) fn store(&mut self, access: &Access, value: ValueId, variation: Variation) {
        let size = self.kernel.parameters[access.tensor].dtype.size();
        let space = if self.memory_of(access.tensor)[1] == Memory::Shared { "shared" } else { "global" };
        let points = self.points(variation);
        let places = Vec::from_iter(points.iter().map(|&point| self.written_place(access, point, variation)));
        for run in runs(&places, size as i64) {
            let elements = Vec::from_iter(run.points.iter().map(|sharing| self.value(value, points[sharing[0]])));
            let (_, count, kind) = words(elements.len(), size);
            let words = Vec::from_iter(elements.chunks(elements.len() / count).map(|chunk| self.pack(chunk, size)));
            self.code.line(format_args!(
                "{}st.{space}.{kind} {}, {}",
                when(run.first.predicate),
                run.first.address(),
                list(&words)
            ));
        }
    }

    pub(super) fn atomic_add(&mut self, access: &Access, value: ValueId) -> Emission<()> {
        let kind = match self.kernel.parameters[access.tensor].dtype {
            DType::Float32 => "f32",
            DType::Float64 => "f64",
            DType::Float16 => "noftz.f16",
            DType::Bfloat16 if self.launch.gpu.architecture >= FIRST_WITH_BFLOAT16_ATOMICS => "noftz.bf16",
            DType::Int32 | DType::Uint32 => "u32",
            DType::Int64 | DType::Uint64 => "u64",
            other => return Err(format!("adds to {other} atomically, which this GPU has no instruction for")),
        };
        for point in self.all_points() {
            let place = self.written_place(access, point, Variation::MAX);
            let added = self.value(value, point);
            self.code.line(format_args!("{}red.global.add.{kind} {}, {added}", when(place.predicate), place.address()));
        }
        Ok(())
    }
}
