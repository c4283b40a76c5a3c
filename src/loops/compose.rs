//! Makes a new kernel of parts of others.

use index_vec::IndexVec;

use super::build::Builder;
use super::{Axis, Binary, Call, Dense, Op, Origin, Parameter, ParameterId, Passed, ValueId};
use crate::format::DType;

pub struct Composer {
    build: Builder,
    arguments: IndexVec<ParameterId, Passed>,
}

/// Where a tensor's element lies at each point, in elements from its pointer.
#[derive(Clone, Copy)]
pub struct Strides<'s> {
    pub first: i64,
    /// One for each axis.
    pub steps: &'s [i64],
}

impl<'s> From<&'s [i64]> for Strides<'s> {
    fn from(steps: &'s [i64]) -> Self {
        Self { first: 0, steps }
    }
}

impl Composer {
    /// With an axis of each length.
    pub fn new(lengths: &[i64]) -> Self {
        let mut composer = Self { build: Builder::default(), arguments: IndexVec::new() };
        for (place, &length) in lengths.iter().enumerate() {
            let (name, length) = (format!("i{place}"), composer.number(length));
            let axis = Axis { name, length, is_reduced: false, block: None, is_one_block: false, is_masked: true };
            composer.build.kernel.axes.push(axis);
        }
        composer
    }

    fn number(&mut self, number: i64) -> ValueId {
        self.build.integer(number, DType::Int64, Origin::Index)
    }

    fn by_number(&mut self, binary: Binary, index: ValueId, number: i64) -> ValueId {
        let number = self.number(number);
        self.build.binary(binary, index, number)
    }

    fn scaled_plus(&mut self, index: ValueId, factor: i64, rest: ValueId) -> ValueId {
        let scaled = self.by_number(Binary::Multiply, index, factor);
        self.build.binary(Binary::Add, rest, scaled)
    }

    pub fn offset(&mut self, strides: Strides) -> ValueId {
        let mut offset = self.number(strides.first);
        for (axis, &step) in strides.steps.iter().enumerate().filter(|&(_, &step)| step != 0) {
            let index = self.build.add(Op::Index(axis), DType::Int64);
            offset = self.scaled_plus(index, step, offset);
        }
        offset
    }

    /// For each axis that counts: its number, a tile's length along it, and the steps within a tile and between tiles.
    pub fn tiled_offset(&mut self, axes: &[(usize, i64, [i64; 2])]) -> ValueId {
        let mut offset = self.number(0);
        for &(axis, tile, steps) in axes {
            let index = self.build.add(Op::Index(axis), DType::Int64);
            for (part, step) in [Binary::Remainder, Binary::Divide].into_iter().zip(steps) {
                let part = self.by_number(part, index, tile);
                offset = self.scaled_plus(part, step, offset);
            }
        }
        offset
    }

    fn parameter(&mut self, passed: Passed, dtype: DType, is_pointer: bool) -> ParameterId {
        let name = format!("p{}", self.arguments.len());
        self.arguments.push(passed);
        self.build.kernel.parameters.push(Parameter {
            name,
            dtype,
            is_pointer,
            multiple_of: 1,
            escapes: false,
            described_rank: None,
        })
    }

    pub fn load(&mut self, tensor: Passed, dtype: DType, offset: ValueId) -> ValueId {
        let tensor = self.parameter(tensor, dtype, true);
        self.build.load(self.build.access(tensor, offset, None), None)
    }

    pub fn store(&mut self, tensor: Passed, offset: ValueId, value: ValueId) {
        let tensor = self.parameter(tensor, self.build.dtype(value), true);
        self.build.store(Op::Store, self.build.access(tensor, offset, None), value);
    }

    pub fn convert(&mut self, value: ValueId, dtype: DType) -> ValueId {
        self.build.convert(value, dtype)
    }

    /// One of a product's sums, as a `dtype`, after the scale and the bias.
    pub fn sum(&mut self, index: usize, scale: Option<ValueId>, bias: Option<ValueId>, dtype: DType) -> ValueId {
        let parameter = self.parameter(Passed::Sum(index), DType::Float32, false);
        let mut sum = self.build.add(Op::Argument(parameter), DType::Float32);
        for (binary, other) in [(Binary::Multiply, scale), (Binary::Add, bias)] {
            if let Some(other) = other {
                let other = self.build.convert(other, DType::Float32);
                sum = self.build.binary(binary, sum, other);
            }
        }
        self.build.convert(sum, dtype)
    }

    /// Does what a pointwise kernel does at the point that has the element at `offset` in `tensor`.
    ///
    /// `loaded` may give what a load through a pointer would find. Returns what the kernel stores, if `stores` is false.
    pub fn inline(
        &mut self,
        call: &Call,
        (tensor, offset): (&Dense, ValueId),
        loaded: impl Fn(ParameterId) -> Option<ValueId>,
        stores: bool,
    ) -> Option<ValueId> {
        let kernel = &call.kernel;
        let mut indices = vec![self.number(0); kernel.axes.len()];
        for &(digit, step) in &tensor.digits {
            let above = self.by_number(Binary::Divide, offset, step);
            let value = self.by_number(Binary::Remainder, above, digit.count);
            indices[digit.axis] = self.scaled_plus(value, digit.stride, indices[digit.axis]);
        }
        let copy = |(&passed, it): (&Passed, &Parameter)| self.parameter(passed, it.dtype, it.is_pointer);
        let parameters: IndexVec<ParameterId, _> = call.arguments.iter().zip(&kernel.parameters).map(copy).collect();

        let mut new = IndexVec::<ValueId, ValueId>::new();
        let mut stored = None;
        for value in &kernel.values {
            let mut op = value.op.clone();
            for operand in op.operands_mut() {
                *operand = new[*operand];
            }
            let known = match &mut op {
                Op::Index(axis) => Some(self.build.convert(indices[*axis], value.dtype)),
                Op::Load(access) if let Some(known) = loaded(access.tensor) => Some(known),
                Op::Store(_, result) if !stores => Some(*stored.insert(*result)),
                Op::Argument(parameter) => {
                    *parameter = parameters[*parameter];
                    None
                }
                Op::Load(access) | Op::Store(access, _) => {
                    access.tensor = parameters[access.tensor];
                    None
                }
                _ => None,
            };
            new.push(known.unwrap_or_else(|| self.build.add_from(op, value.dtype, value.origin)));
        }
        stored
    }

    pub fn finish(self) -> Call {
        Call { kernel: self.build.finish().into(), arguments: self.arguments }
    }

    /// A function, whose only store gives its result and goes nowhere.
    pub fn finish_with(mut self, result: ValueId) -> Call {
        let nowhere = self.number(0);
        self.store(Passed::Number(0), nowhere, result);
        self.finish()
    }
}

/// Where a tensor that is only a copy has its elements in the original.
pub struct View {
    pub operand: usize,
    /// In elements, as the strides are.
    pub first: i64,
    /// For each dimension, how many neighbours are the same element, and the stride between those that are not.
    pub dimensions: Vec<(i64, i64)>,
}

impl Call {
    /// The pointer that it stores through, if it is pointwise and stores one element at each point and nothing else.
    pub fn only_result(&self) -> Option<(ParameterId, Dense)> {
        let mut stores = self.kernel.accesses().filter(|&(id, _)| self.kernel.values[id].op.writes());
        let (Some((_, store)), None, true) = (stores.next(), stores.next(), self.is_pointwise()) else { return None };
        let dense = self.sized().one_to_one(store.tensor).filter(|_| !self.kernel.reads(store.tensor))?;
        Some((store.tensor, dense))
    }

    /// The function that gives the elements of a view of its only result.
    pub fn as_function(&self, shape: &[i64], strides: Strides) -> Option<Self> {
        let (_, dense) = self.only_result()?;
        let mut composer = Composer::new(shape);
        let offset = composer.offset(strides);
        let result = composer.inline(self, (&dense, offset), |_| None, false)?;
        Some(composer.finish_with(result))
    }

    /// If this function only moves elements, by strides.
    pub fn as_view(&self) -> Option<View> {
        let (kernel, sized) = (&self.kernel, self.sized());
        let Op::Load(load) = &kernel.values[kernel.result()?].op else { return None };
        let sum = &sized.sums[load.offset];
        if load.conditions().next().is_some() || kernel.assertions().next().is_some() || !sized.is_strided(sum) {
            return None;
        }
        let runs = sized.runs(&[sum]);
        let dimension = |axis| match Vec::from_iter(runs.iter().filter(|run| run.axis == axis))[..] {
            [] => Some((1, 0)),
            [only] => Some((1, only.strides[0])),
            [same, outer] if same.strides[0] == 0 => Some((same.count, outer.strides[0])),
            _ => None,
        };
        let dimensions = (0..kernel.axes.len()).map(dimension).collect::<Option<_>>()?;
        Some(View { operand: self.operand(load.tensor)?, first: sum.constant, dimensions })
    }

    /// For a function: the bytes of an element of the narrowest tensor that it reads along its last axis. `None` unless
    /// it reads one, and jumps about in none.
    pub fn streamed_bytes(&self) -> Option<usize> {
        let sized = self.sized();
        let (first, _) =
            sized.digits().find(|(_, digit)| (digit.axis + 1, digit.stride) == (sized.lengths.len(), 1))?;
        let steps =
            self.kernel.accesses().map(|(_, access)| (sized.sums[access.offset].factor_of(first), access.tensor));
        let along = steps.filter(|&(step, _)| step != 0);
        along.map(|(step, tensor)| (step == 1).then(|| self.kernel.parameters[tensor].dtype.size())).min()?
    }
}
