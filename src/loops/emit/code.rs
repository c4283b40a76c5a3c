//! The body of a PTX kernel while it is written.

use std::fmt::{self, Display, Formatter, Write};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::format::DType;
use crate::loops::types::{self, is_float, is_narrow_float};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Predicate,
    /// For floats of 8 and 16 bits. Integers that narrow are kept extended to 32.
    Bits16,
    Bits32,
    Bits64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register {
    pub class: Class,
    number: u32,
}

#[derive(Default)]
pub struct Code {
    text: String,
    counts: [u32; 4],
    /// The results of instructions that would only give the same again.
    known: FxHashMap<String, Register>,
    /// The same for loads from memory that the kernel does not write.
    pub loaded: FxHashMap<String, Vec<Register>>,
    labels: u32,
    /// What the branch that is being written has taken of the shared memory, and the most that any has.
    shared_bytes: [i64; 2],
    /// How much it uses of the shared memory whose size is given at the launch.
    pub dynamic_bytes: i64,
    /// What follows `ld.global` in a load of 16 bytes.
    pub cache_hint: &'static str,
}

pub struct Loop {
    pub turn: Register,
    counter: Register,
    again: String,
}

pub struct Branch {
    end: String,
    counts: [u32; 4],
}

impl Class {
    const ALL: [Self; 4] = [Self::Predicate, Self::Bits16, Self::Bits32, Self::Bits64];

    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Predicate,
            _ if is_narrow_float(dtype) => Self::Bits16,
            _ if dtype.size() == 8 => Self::Bits64,
            _ => Self::Bits32,
        }
    }

    /// As PTX names its type.
    pub fn name(self) -> &'static str {
        ["pred", "b16", "b32", "b64"][self as usize]
    }

    pub fn bits(self) -> u32 {
        [1, 16, 32, 64][self as usize]
    }

    fn prefix(self) -> &'static str {
        ["%p", "%h", "%r", "%d"][self as usize]
    }
}

/// The type in which PTX computes with it, such as `s32`.
pub fn arithmetic_type(dtype: DType) -> String {
    let letter = if is_float(dtype) {
        'f'
    } else if types::is_signed(dtype) {
        's'
    } else {
        'u'
    };
    format!("{letter}{}", Class::of(dtype).bits())
}

/// A vector operand.
pub fn list(registers: &[Register]) -> String {
    if let [only] = registers { only.to_string() } else { format!("{{{}}}", registers.iter().join(", ")) }
}

/// What goes before an instruction that happens only if the predicate holds.
pub fn when(predicate: Option<Register>) -> String {
    predicate.map_or(String::new(), |predicate| format!("@{predicate} "))
}

impl Display for Register {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}{}", self.class.prefix(), self.number)
    }
}

impl Code {
    pub fn fresh(&mut self, class: Class) -> Register {
        self.counts[class as usize] += 1;
        Register { class, number: self.counts[class as usize] }
    }

    pub fn line(&mut self, statement: impl Display) {
        _ = writeln!(self.text, "{statement};");
    }

    pub fn append(&mut self, statements: &str) {
        self.text.push_str(statements);
    }

    pub fn new_label(&mut self) -> String {
        self.labels += 1;
        format!("$L{}", self.labels)
    }

    pub fn place_label(&mut self, label: &str) {
        _ = writeln!(self.text, "{label}:");
    }

    /// For code that may be reached without the code before it.
    pub fn begin_branch(&mut self) {
        self.known.clear();
        self.loaded.clear();
        self.shared_bytes[0] = 0;
    }

    /// The address of that much shared memory.
    pub fn shared(&mut self, bytes: i64) -> Register {
        let [taken, most] = self.shared_bytes;
        let end = taken + (bytes + 15) / 16 * 16;
        self.shared_bytes = [end, end.max(most)];
        let start = self.compute(Class::Bits32, "mov.u32", "shared_memory");
        self.index("add", start, taken)
    }

    pub fn shared_bytes(&self) -> i64 {
        self.shared_bytes[1]
    }

    /// The address of that much shared memory, which starts at a multiple of 1,024. A body may ask only once.
    pub fn dynamic_shared(&mut self, bytes: i64) -> Register {
        self.dynamic_bytes = self.dynamic_bytes.max(bytes);
        self.compute(Class::Bits32, "mov.u32", "dynamic_memory")
    }

    /// Starts a loop, which runs at least once.
    pub fn begin_loop(&mut self, first: Register) -> Loop {
        let counter = self.define(Class::Bits32, "mov.u32", first);
        let again = self.new_label();
        self.place_label(&again);
        // What is computed from a copy is never taken for what was computed from another value of the counter.
        Loop { turn: self.define(Class::Bits32, "mov.u32", counter), counter, again }
    }

    /// `end` is a register or a number.
    pub fn end_loop(&mut self, Loop { counter, again, .. }: Loop, end: impl Display) {
        self.line(format_args!("add.u32 {counter}, {counter}, 1"));
        let goes_on = self.define(Class::Predicate, "setp.lt.u32", format_args!("{counter}, {end}"));
        self.line(format_args!("@{goes_on} bra.uni {again}"));
    }

    /// Starts code that the block skips unless the condition holds.
    pub fn begin_if(&mut self, condition: Register) -> Branch {
        let end = self.new_label();
        self.line(format_args!("@!{condition} bra.uni {end}"));
        Branch { end, counts: self.counts }
    }

    /// Forgets what was computed since.
    pub fn end_if(&mut self, Branch { end, counts }: Branch) {
        let is_older = |register: &Register| register.number <= counts[register.class as usize];
        self.known.retain(|_, register| is_older(register));
        self.loaded.retain(|_, registers| registers.iter().all(is_older));
        self.place_label(&end);
    }

    /// A word's two halves.
    pub fn halves(&mut self, word: Register) -> [Register; 2] {
        let halves = ["low", "high"].map(|half| format!("{half} of {word}"));
        if let [Some(&low), Some(&high)] = halves.each_ref().map(|key| self.known.get(key)) {
            return [low, high];
        }
        let [low, high] = [Class::Bits16; 2].map(|class| self.fresh(class));
        self.line(format_args!("mov.b32 {{{low}, {high}}}, {word}"));
        self.known.extend(halves.into_iter().zip([low, high]).chain([(format!("mov.b32 {{{low}, {high}}}"), word)]));
        [low, high]
    }

    /// The word of two halves.
    pub fn paired(&mut self, low: Register, high: Register) -> Register {
        self.compute(Class::Bits32, "mov.b32", format_args!("{{{low}, {high}}}"))
    }

    /// An instruction with a new register for its result, which may be changed later.
    pub fn define(&mut self, class: Class, opcode: impl Display, operands: impl Display) -> Register {
        let result = self.fresh(class);
        self.line(format_args!("{opcode} {result}, {operands}"));
        result
    }

    /// As [`Code::define`], for operands and a result that never change. The same instruction is written only once.
    ///
    /// Any earlier result will do, since a loop runs at least once, and other code is skipped only by whole branches.
    pub fn compute(&mut self, class: Class, opcode: impl Display, operands: impl Display) -> Register {
        self.once(format!("{opcode} {operands}"), |code| code.define(class, opcode, operands))
    }

    /// The same for the work that `key` stands for.
    pub fn once(&mut self, key: String, write: impl FnOnce(&mut Self) -> Register) -> Register {
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let result = write(self);
        self.known.insert(key, result);
        result
    }

    pub fn constant(&mut self, class: Class, bits: i64) -> Register {
        match class {
            Class::Predicate => {
                let number = self.constant(Class::Bits32, bits);
                self.compute(class, "setp.ne.b32", format_args!("{number}, 0"))
            }
            _ => self.compute(class, format_args!("mov.{}", class.name()), literal(class, bits)),
        }
    }

    /// `None` stands for a condition that always holds.
    pub fn both(&mut self, one: Option<Register>, other: Option<Register>) -> Option<Register> {
        let (Some(one), Some(other)) = (one, other) else { return one.or(other) };
        Some(self.compute(Class::Predicate, "and.pred", format_args!("{one}, {other}")))
    }

    pub fn select(&mut self, condition: Register, then: Register, otherwise: Register) -> Register {
        if then.class != Class::Predicate {
            let opcode = format!("selp.{}", then.class.name());
            return self.compute(then.class, opcode, format_args!("{then}, {otherwise}, {condition}"));
        }
        let [then, otherwise] = [then, otherwise].map(|it| self.resized(it, Class::Bits32, false));
        let number = self.select(condition, then, otherwise);
        self.resized(number, Class::Predicate, false)
    }

    /// The integer in a register of another class. As a predicate, it says whether it is not zero.
    pub fn resized(&mut self, from: Register, to: Class, is_signed: bool) -> Register {
        let letter = if is_signed { 's' } else { 'u' };
        match (from.class, to) {
            _ if from.class == to => from,
            (Class::Predicate, _) => self.compute(to, format_args!("selp.{}", to.name()), format_args!("1, 0, {from}")),
            (_, Class::Predicate) => {
                self.compute(to, format_args!("setp.ne.{}", from.class.name()), format_args!("{from}, 0"))
            }
            _ => self.compute(to, format_args!("cvt.{letter}{}.{letter}{}", to.bits(), from.class.bits()), from),
        }
    }

    /// The statements, after the declarations of their registers.
    pub fn finish(self) -> String {
        let declare =
            |class: Class| format!(".reg .{} {}<{}>;\n", class.name(), class.prefix(), self.counts[class as usize] + 1);
        let shared = Some(self.shared_bytes()).filter(|&bytes| bytes > 0);
        let shared = shared.map_or(String::new(), |bytes| format!(".shared .align 16 .b8 shared_memory[{bytes}];\n"));
        Class::ALL.map(declare).concat() + &shared + &self.text
    }
}

/// The low bits that a register of that class has room for.
pub fn literal(class: Class, bits: i64) -> String {
    format!("0x{:x}", bits as u64 & (u64::MAX >> (64 - class.bits())))
}
