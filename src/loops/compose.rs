//! Makes a new kernel of parts of others.

use index_vec::IndexVec;

use super::build::Builder;
use super::{Axis, Binary, Call, Dense, Op, Origin, Parameter, ParameterId, Passed, ValueId};
use crate::format::DType;

pub struct Composer {
    pub build: Builder,
    arguments: IndexVec<ParameterId, Passed>,
}

/// Sees each load and store that is copied, with the pointer that it had. It may change that, or give a value in its place.
pub type Hook<'h> = &'h mut dyn FnMut(&mut Composer, ParameterId, &mut Op) -> Option<ValueId>;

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

    /// The same, with the last axis reduced.
    pub fn reducing(lengths: &[i64]) -> Self {
        let mut composer = Self::new(lengths);
        composer.build.kernel.axes[lengths.len() - 1].is_reduced = true;
        composer
    }

    /// The same work as that call's, but for what the hook changes.
    pub fn rewrite(call: &Call, hook: Hook) -> Call {
        let mut composer = Self::new(&call.sized().lengths);
        for (axis, old) in composer.build.kernel.axes.iter_mut().zip(&call.kernel.axes) {
            axis.is_reduced = old.is_reduced;
        }
        composer.build.kernel.name = call.kernel.name.clone();
        let indices = composer.indices();
        composer.splice(call, &indices, hook);
        composer.finish()
    }

    /// The place along each axis.
    pub fn indices(&mut self) -> Vec<ValueId> {
        (0..self.build.kernel.axes.len()).map(|axis| self.build.add(Op::Index(axis), DType::Int64)).collect()
    }

    /// `index / stride % count`.
    pub fn digit(&mut self, index: ValueId, stride: i64, count: i64) -> ValueId {
        let above = self.by_number(Binary::Divide, index, stride);
        self.by_number(Binary::Remainder, above, count)
    }

    /// `None` stands for a condition that always holds.
    pub fn both(&mut self, one: Option<ValueId>, other: Option<ValueId>) -> Option<ValueId> {
        let (Some(one), Some(other)) = (one, other) else { return one.or(other) };
        Some(self.build.binary(Binary::And, one, other))
    }

    /// The value, or zero where the mask is false.
    pub fn masked(&mut self, value: ValueId, mask: Option<ValueId>) -> ValueId {
        let is_zero_there = self.build.op(value).access().is_some_and(|load| load.mask.is_some());
        let Some(mask) = mask.filter(|_| !is_zero_there) else { return value };
        let zero = self.build.integer(0, self.build.dtype(value), Origin::Sizes);
        self.build.select(mask, value, zero)
    }

    pub fn number(&mut self, number: i64) -> ValueId {
        self.build.integer(number, DType::Int64, Origin::Index)
    }

    pub fn by_number(&mut self, binary: Binary, index: ValueId, number: i64) -> ValueId {
        let number = self.number(number);
        self.build.binary(binary, index, number)
    }

    pub fn scaled_plus(&mut self, index: ValueId, factor: i64, rest: ValueId) -> ValueId {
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
        let is_same = |&known: &ParameterId| {
            self.arguments[known] == passed && self.build.kernel.parameters[known].dtype == dtype
        };
        if let (Passed::Tensor { .. }, Some(known)) = (passed, self.arguments.indices().find(is_same)) {
            return known;
        }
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
        self.load_if(tensor, dtype, offset, None)
    }

    pub fn load_if(&mut self, tensor: Passed, dtype: DType, offset: ValueId, mask: Option<ValueId>) -> ValueId {
        let tensor = self.parameter(tensor, dtype, true);
        self.build.load(self.build.access(tensor, offset, mask), None)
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
        let sum = self.product_sum(index);
        self.finish_sum(sum, scale, bias, dtype)
    }

    /// As the tensor cores leave it.
    pub fn product_sum(&mut self, index: usize) -> ValueId {
        let parameter = self.parameter(Passed::Sum(index), DType::Float32, false);
        self.build.add(Op::Argument(parameter), DType::Float32)
    }

    pub fn finish_sum(
        &mut self,
        mut sum: ValueId,
        scale: Option<ValueId>,
        bias: Option<ValueId>,
        dtype: DType,
    ) -> ValueId {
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
    /// `loaded` may give what a load through a pointer would find.
    pub fn inline(
        &mut self,
        call: &Call,
        (tensor, offset): (&Dense, ValueId),
        loaded: impl Fn(ParameterId) -> Option<ValueId>,
    ) {
        let indices = self.point_of(call, tensor, offset);
        self.splice(call, &indices, &mut |_, tensor, op| loaded(tensor).filter(|_| !op.writes()));
    }

    /// What a pointwise kernel would store at `offset` through that pointer, or zero where the mask is false.
    pub fn stored_by(
        &mut self,
        call: &Call,
        (result, dense): (ParameterId, &Dense),
        offset: ValueId,
        mask: Option<ValueId>,
    ) -> ValueId {
        let indices = self.point_of(call, dense, offset);
        let mut stored = None;
        self.splice(call, &indices, &mut |composer, tensor, op| match op {
            Op::Store(_, value) => {
                stored = stored.filter(|_| tensor != result).or((tensor == result).then_some(*value));
                Some(*value)
            }
            Op::Load(access) => {
                access.mask = composer.both(access.mask, mask);
                None
            }
            _ => None,
        });
        self.masked(stored.expect("the kernel stores there"), mask)
    }

    /// The indices of the call's point that has the element at `offset` in `tensor`.
    fn point_of(&mut self, call: &Call, tensor: &Dense, offset: ValueId) -> Vec<ValueId> {
        let mut indices = vec![self.number(0); call.kernel.axes.len()];
        for (place, &(digit, step)) in tensor.digits.iter().enumerate() {
            // An offset beyond the tensor is masked, so the last digit need not wrap around.
            let value = match place + 1 == tensor.digits.len() {
                true => self.by_number(Binary::Divide, offset, step),
                false => self.digit(offset, step, digit.count),
            };
            indices[digit.axis] = self.scaled_plus(value, digit.stride, indices[digit.axis]);
        }
        indices
    }

    /// Copies the call's values, with those for its indices.
    fn splice(&mut self, call: &Call, indices: &[ValueId], hook: Hook) {
        let kernel = &call.kernel;
        let keeps_checks = call.may_meet_a_bad_index();
        let copy = |(&passed, it): (&Passed, &Parameter)| self.parameter(passed, it.dtype, it.is_pointer);
        let parameters: IndexVec<ParameterId, _> = call.arguments.iter().zip(&kernel.parameters).map(copy).collect();

        let mut new = IndexVec::<ValueId, ValueId>::new();
        for value in &kernel.values {
            let mut op = value.op.clone();
            for operand in op.operands_mut() {
                *operand = new[*operand];
            }
            let known = match &mut op {
                Op::Index(axis) => Some(self.index_as(indices[*axis], value.dtype)),
                Op::Argument(parameter) => {
                    *parameter = parameters[*parameter];
                    None
                }
                Op::Assert(condition, _) if !keeps_checks => Some(*condition),
                Op::Load(access) | Op::Store(access, _) | Op::AtomicAdd(access, _) => {
                    let old = access.tensor;
                    access.tensor = parameters[old];
                    access.checks.retain(|_| keeps_checks);
                    hook(self, old, &mut op)
                }
                _ => None,
            };
            new.push(known.unwrap_or_else(|| self.build.add_from(op, value.dtype, value.origin)));
        }
    }

    fn index_as(&mut self, index: ValueId, dtype: DType) -> ValueId {
        if self.build.dtype(index) == dtype { index } else { self.build.add(Op::Convert(index), dtype) }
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
