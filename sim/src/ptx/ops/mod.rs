//! What each instruction does, one file for each family.

mod collective;
mod compare;
mod control;
mod convert;
mod group_matrix;
mod integer;
mod matrix;
mod memory;
mod real;

use std::cell::Cell;

use ptx::{Instruction, Operand};

use super::float::Rounding;
use super::lower::{Lowered, Lowering};
use super::machine::{Address, Register, Space};
use super::types::Type;

/// A computation on one lane's operands.
pub trait Lanewise<const N: usize>: Fn([u64; N]) -> u64 + Send + Sync + 'static {}
impl<const N: usize, F: Fn([u64; N]) -> u64 + Send + Sync + 'static> Lanewise<N> for F {}

/// Modifiers about caching, ordering and precision, none of which can change a result here.
const HINTS: &[&str] = &[
    "acq_rel", "acquire", "aligned", "approx", "ca", "cg", "cluster", "cs", "cta", "cv", "full", "gl", "gpu", "lu",
    "nc", "noftz", "relaxed", "release", "sc", "sync", "sys", "uni", "volatile", "wb", "weak", "wt",
];

/// One instruction being lowered.
struct Op<'l, 'a> {
    code: &'l mut Lowering<'a>,
    opcode: &'a str,
    name: &'a str,
    types: Vec<Type>,
    /// Each modifier, and whether anything has asked about it. One that nothing understood fails the load.
    modifiers: Vec<(&'a str, Cell<bool>)>,
    operands: &'l [Operand<'a>],
}

pub fn lower<'a>(code: &mut Lowering<'a>, instruction: &'a Instruction<'a>) -> Lowered {
    let opcode = &*instruction.opcode;
    let operands = &instruction.parse_operands().map_err(|error| error.message)?;
    let mut words = opcode.split('.');
    let name = words.next().unwrap_or_default();
    let types = words.clone().filter_map(Type::parse).collect();
    let is_hint = |word: &str| HINTS.contains(&word) || word.starts_with("L1::") || word.starts_with("L2::");
    let modifiers = words.filter(|word| Type::parse(word).is_none()).map(|word| (word, is_hint(word).into())).collect();
    let op = &mut Op { code, opcode, name, types, modifiers, operands };
    match name {
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "bar" | "barrier" | "membar" | "fence" | "nanosleep"
        | "griddepcontrol" => control::lower(op),
        "ld" | "ldu" | "st" | "atom" | "red" | "cp" | "cvta" | "mapa" | "isspacep" | "createpolicy" | "prefetch" => {
            memory::lower(op)
        }
        "shfl" | "vote" | "redux" | "match" | "activemask" => collective::lower(op),
        "ldmatrix" | "stmatrix" | "mma" => matrix::lower(op),
        "wgmma" => group_matrix::lower(op),
        "setp" | "set" | "selp" | "testp" => compare::lower(op),
        "mov" | "cvt" => convert::lower(op),
        "add" if op.has("s16x2") || op.has("u16x2") => integer::add_halves(op),
        _ if op.ty()?.float.is_some() => real::lower(op),
        _ => integer::lower(op),
    }?;
    if op.modifiers.iter().all(|(_, understood)| understood.get()) { Ok(()) } else { op.unknown() }
}

impl<'l, 'a> Op<'l, 'a> {
    fn unknown<T>(&self) -> Lowered<T> {
        Err(format!("unknown instruction '{}'", self.opcode))
    }

    fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().find(|(word, _)| *word == modifier).map(|(_, understood)| understood.set(true)).is_some()
    }

    fn any_of(&self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|choice| self.has(choice))
    }

    fn one_of(&self, choices: &[&'static str]) -> Lowered<&'static str> {
        self.any_of(choices).map_or_else(|| self.unknown(), Ok)
    }

    fn types<const N: usize>(&self) -> Lowered<[Type; N]> {
        self.types.as_slice().try_into().or_else(|_| self.unknown())
    }

    fn ty(&self) -> Lowered<Type> {
        self.types().map(|[ty]| ty)
    }

    fn rounding(&self) -> Rounding {
        match self.any_of(&["rn", "rna", "rz", "rm", "rp"]) {
            Some("rna") => Rounding::NearestAway,
            Some("rz") => Rounding::Zero,
            Some("rm") => Rounding::Down,
            Some("rp") => Rounding::Up,
            _ => Rounding::Nearest,
        }
    }

    fn space(&self) -> Space {
        match self.any_of(&[
            "shared",
            "shared::cta",
            "shared::cluster",
            "global",
            "const",
            "local",
            "param",
            "param::entry",
            "param::func",
        ]) {
            Some("shared" | "shared::cta" | "shared::cluster") => Space::Shared,
            Some("global" | "const") => Space::Global,
            Some("local") => Space::Local,
            _ => Space::Generic,
        }
    }

    fn operand(&self, index: usize) -> Lowered<&'l Operand<'a>> {
        self.operands.get(index).ok_or_else(|| format!("too few operands for '{}'", self.opcode))
    }

    fn source(&mut self, index: usize, ty: Type) -> Lowered<Register> {
        self.code.source(self.operand(index)?, ty)
    }

    fn sources(&mut self, index: usize, ty: Type) -> Lowered<Vec<Register>> {
        self.operand(index)?.members().iter().map(|member| self.code.source(member, ty)).collect()
    }

    fn destination(&mut self) -> Lowered<Register> {
        self.code.destination(self.operand(0)?)
    }

    fn destinations(&mut self) -> Lowered<Vec<Register>> {
        let members = self.operand(0)?.members();
        if members.is_empty() {
            return Err(format!("'{}' needs a destination", self.opcode));
        }
        members.iter().map(|member| self.code.destination(member)).collect()
    }

    fn address(&mut self, index: usize, space: Space) -> Lowered<Address> {
        let (base, offset) = match self.operand(index)? {
            Operand::Offset(base, offset) => (&**base, *offset),
            plain => (plain, 0),
        };
        Ok(Address { base: self.code.source(base, Type::U64)?, offset, space })
    }

    /// The sources of the usual form, `op d, a, b, ...`.
    fn inputs<const N: usize>(&mut self) -> Lowered<[Register; N]> {
        let Some(&ty) = self.types.last() else { return self.unknown() };
        if self.operands.len() != N + 1 {
            return Err(format!("'{}' takes {} operands, not {}", self.opcode, N + 1, self.operands.len()));
        }
        let mut registers = [0; N];
        for (index, register) in registers.iter_mut().enumerate() {
            *register = self.source(index + 1, ty)?;
        }
        Ok(registers)
    }

    /// Lowers the usual form to `d = function([a, b, ...])`.
    fn compute<const N: usize>(&mut self, function: impl Lanewise<N>) -> Lowered {
        let (from, to) = (self.inputs()?, self.destination()?);
        self.code.map(to, from, function);
        Ok(())
    }
}
