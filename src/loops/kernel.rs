//! A kernel as plain data.

use std::iter::repeat_n;
use std::sync::Arc;

use index_vec::{IndexVec, define_index_type};
use smallvec::{SmallVec, smallvec};

use super::types::is_float;
use crate::format::DType;

define_index_type! {
    pub struct ValueId = u32;
    DISPLAY_FORMAT = "v{}";
}

define_index_type! {
    /// A place among the arguments of the kernel's launch.
    pub struct ParameterId = u32;
}

/// The [`Op::Math`] for `a * b + c` in `float32`, with one rounding.
pub const MULTIPLY_ADD: &str = "multiply_add";

/// Some of a kernel's axes, one bit for each.
pub type Axes = u8;

/// What happens at each point of a domain. Blocks, threads and the masks at the domain's edge are not part of it.
///
/// Every load sees the memory as it was before the launch.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub name: Arc<str>,
    pub parameters: IndexVec<ParameterId, Parameter>,
    /// Outermost first. Those that are reduced come last.
    pub axes: Vec<Axis>,
    /// Each comes after its operands.
    pub values: IndexVec<ValueId, Value>,
    /// The values that decide where the kernel reads and writes, in their order.
    pub addressing: Vec<ValueId>,
    /// What the kernel does beyond its values, as a predicate. Its accesses are still all here, but it cannot be emitted.
    pub gap: Option<String>,
    /// Whether the compiled kernel goes through tensor-memory descriptors.
    pub has_descriptors: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Parameter {
    pub name: String,
    /// For a pointer, that of its elements.
    pub dtype: DType,
    pub is_pointer: bool,
    /// What the compiler took the number to be a multiple of.
    pub multiple_of: i64,
    /// Whether the kernel hands the pointer to a function whose accesses are not known.
    pub escapes: bool,
    /// If the compiled kernel gets the pointer as a descriptor, of how many dimensions.
    pub described_rank: Option<usize>,
}

impl Parameter {
    /// The bytes of each of the compiled kernel's parameters that stand for this one.
    pub fn compiled_sizes(&self) -> impl Iterator<Item = usize> {
        const DESCRIPTOR_BYTES: usize = 128;
        let own = if self.is_pointer { size_of::<usize>() } else { self.dtype.size() };
        let rank = self.described_rank.unwrap_or(0);
        // A descriptor's sizes and strides follow it.
        [self.described_rank.map_or(own, |_| DESCRIPTOR_BYTES)]
            .into_iter()
            .chain(repeat_n(4, rank))
            .chain(repeat_n(8, rank))
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Axis {
    pub name: String,
    /// A constant or an argument.
    pub length: ValueId,
    pub is_reduced: bool,
    /// How many points the compiled kernel takes at a time, if the source shows that.
    pub block: Option<i64>,
    /// Whether the compiled kernel takes just one block, however long the axis is.
    pub is_one_block: bool,
    /// Whether the compiled kernel stops at the length, and not only at the end of a block.
    pub is_masked: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Value {
    pub op: Op,
    pub dtype: DType,
    /// Those that it varies along.
    pub axes: Axes,
    pub origin: Origin,
}

/// The later of its operands' origins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    /// Inductor's arithmetic on indices and sizes, which is never meant to wrap around.
    Index,
    /// The model's own arithmetic on those and on constants.
    Sizes,
    Data,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Op {
    Integer(i64),
    /// The bits of an `f64`.
    Real(u64),
    Argument(ParameterId),
    /// The place along that axis.
    Index(usize),
    /// Arithmetic on floats is in 32 or 64 bits. Narrower ones are only moved, selected and converted.
    Unary(Unary, ValueId),
    /// Both operands have one type.
    Binary(Binary, ValueId, ValueId),
    /// A function of CUDA's mathematical library.
    Math(&'static str, SmallVec<[ValueId; 2]>),
    Select(ValueId, ValueId, ValueId),
    Convert(ValueId),
    Bitcast(ValueId),
    /// Combines the value over all the reduced axes.
    Reduce(Binary, ValueId),
    /// Zero where the mask is false.
    Load(Access),
    Store(Access, ValueId),
    AtomicAdd(Access, ValueId),
    /// Fails the call with that message unless the condition holds.
    Assert(ValueId, Box<str>),
    /// The result of something that is not understood. It touches no memory.
    Unknown(Box<str>, Vec<ValueId>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Access {
    pub tensor: ParameterId,
    /// In elements.
    pub offset: ValueId,
    pub mask: Option<ValueId>,
    /// The conditions of earlier assertions about the offset. Where one is false, the access does not happen.
    pub checks: SmallVec<[ValueId; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Negate,
    Not,
    Abs,
    Floor,
    Ceil,
    Trunc,
    /// To the even neighbour at a tie.
    Round,
    Sqrt,
    Rsqrt,
    /// The hardware's quick exponential.
    FastExp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    /// Integers are rounded towards zero.
    Divide,
    /// Of integers. It has the dividend's sign.
    Remainder,
    /// NaN if either operand is.
    Min,
    Max,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
}

impl Binary {
    pub fn compares(self) -> bool {
        matches!(self, Self::Less | Self::LessOrEqual | Self::Equal | Self::NotEqual)
    }
}

impl Access {
    /// All must hold for the access to happen.
    pub fn conditions(&self) -> impl Iterator<Item = ValueId> {
        self.mask.into_iter().chain(self.checks.iter().copied())
    }

    pub fn operands(&self) -> impl Iterator<Item = ValueId> {
        [self.offset].into_iter().chain(self.conditions())
    }

    fn operands_mut(&mut self) -> impl Iterator<Item = &mut ValueId> {
        [&mut self.offset].into_iter().chain(&mut self.mask).chain(&mut self.checks)
    }
}

impl Op {
    pub fn operands(&self) -> SmallVec<[ValueId; 4]> {
        match self {
            Self::Integer(_) | Self::Real(_) | Self::Argument(_) | Self::Index(_) => SmallVec::new(),
            Self::Unary(_, only) | Self::Convert(only) | Self::Bitcast(only) => smallvec![*only],
            Self::Reduce(_, only) | Self::Assert(only, _) => smallvec![*only],
            Self::Binary(_, left, right) => smallvec![*left, *right],
            Self::Select(condition, then, otherwise) => smallvec![*condition, *then, *otherwise],
            Self::Math(_, operands) => operands[..].into(),
            Self::Unknown(_, operands) => operands[..].into(),
            Self::Load(access) => access.operands().collect(),
            Self::Store(access, value) | Self::AtomicAdd(access, value) => access.operands().chain([*value]).collect(),
        }
    }

    pub(super) fn operands_mut(&mut self) -> SmallVec<[&mut ValueId; 4]> {
        match self {
            Self::Integer(_) | Self::Real(_) | Self::Argument(_) | Self::Index(_) => SmallVec::new(),
            Self::Unary(_, only) | Self::Convert(only) | Self::Bitcast(only) => smallvec![only],
            Self::Reduce(_, only) | Self::Assert(only, _) => smallvec![only],
            Self::Binary(_, left, right) => smallvec![left, right],
            Self::Select(condition, then, otherwise) => smallvec![condition, then, otherwise],
            Self::Math(_, operands) => operands.iter_mut().collect(),
            Self::Unknown(_, operands) => operands.iter_mut().collect(),
            Self::Load(access) => access.operands_mut().collect(),
            Self::Store(access, value) | Self::AtomicAdd(access, value) => {
                access.operands_mut().chain([value]).collect()
            }
        }
    }

    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) | Self::Store(access, _) | Self::AtomicAdd(access, _) => Some(access),
            _ => None,
        }
    }

    pub fn writes(&self) -> bool {
        matches!(self, Self::Store(..) | Self::AtomicAdd(..))
    }

    pub fn has_effect(&self) -> bool {
        self.writes() || matches!(self, Self::Assert(..))
    }
}

impl Kernel {
    pub fn reduced_axes(&self) -> Axes {
        self.axes.iter().enumerate().map(|(index, axis)| Axes::from(axis.is_reduced) << index).sum()
    }

    /// Each load and store.
    pub fn accesses(&self) -> impl Iterator<Item = (ValueId, &Access)> {
        self.addressing.iter().filter_map(|&id| Some((id, self.values[id].op.access()?)))
    }

    pub fn writes(&self, tensor: ParameterId) -> bool {
        self.accesses().any(|(id, access)| access.tensor == tensor && self.values[id].op.writes())
    }

    /// Whether what it writes there is free of rounding, so that every right kernel writes the same.
    pub fn writes_exactly(&self, tensor: ParameterId) -> bool {
        let mut rounds = IndexVec::<ValueId, bool>::new();
        for value in &self.values {
            let computes = match value.op {
                Op::Binary(binary, ..) | Op::Reduce(binary, _) => !matches!(binary, Binary::Min | Binary::Max),
                Op::Unary(unary, _) => matches!(unary, Unary::Sqrt | Unary::Rsqrt | Unary::FastExp),
                Op::Math(..) | Op::AtomicAdd(..) => true,
                _ => false,
            };
            rounds
                .push(computes && is_float(value.dtype) || value.op.operands().iter().any(|&operand| rounds[operand]));
        }
        self.accesses().all(|(id, access)| access.tensor != tensor || !self.values[id].op.writes() || !rounds[id])
    }

    /// Whether it divides by the sum of the tensor's elements, as by weights.
    pub fn divides_by_sum_of(&self, tensor: ParameterId) -> bool {
        let op = |value: ValueId| &self.values[value].op;
        let is_load = |value| matches!(op(value), Op::Load(access) if access.tensor == tensor);
        let is_sum = |value| matches!(*op(value), Op::Reduce(Binary::Add, summed) if is_load(summed));
        self.values.iter().any(|value| matches!(value.op, Op::Binary(Binary::Divide, _, divisor) if is_sum(divisor)))
    }

    pub fn reads(&self, tensor: ParameterId) -> bool {
        self.accesses().any(|(id, access)| access.tensor == tensor && !matches!(self.values[id].op, Op::Store(..)))
    }

    pub fn follows_data(&self, access: &Access) -> bool {
        self.values[access.offset].origin == Origin::Data
    }

    pub fn has_atomics(&self) -> bool {
        self.values.iter().any(|value| matches!(value.op, Op::AtomicAdd(..)))
    }

    pub fn may_meet_a_bad_index(&self) -> bool {
        self.assertions().next().is_some() || self.accesses().any(|(_, access)| self.follows_data(access))
    }

    /// What it stores last.
    pub fn result(&self) -> Option<ValueId> {
        self.values.iter().rev().find_map(|value| if let Op::Store(_, stored) = value.op { Some(stored) } else { None })
    }

    /// The condition and the message of each assertion.
    pub fn assertions(&self) -> impl Iterator<Item = (ValueId, &str)> {
        self.values.iter().filter_map(|value| match &value.op {
            Op::Assert(condition, message) => Some((*condition, &**message)),
            _ => None,
        })
    }

    /// Why no launch of it can be proved, as a predicate.
    pub fn obstacle_to_proof(&self) -> Option<String> {
        let escaping = self.parameters.iter().find(|parameter| parameter.escapes)?;
        Some(format!("hands {} to a function whose accesses are not known", escaping.name))
    }
}
