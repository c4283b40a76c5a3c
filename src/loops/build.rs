//! Puts a kernel together, one value at a time. Equal values become one, and those that nothing needs are dropped.

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::types::{self, is_float, is_narrow_float};
use super::{Access, Binary, Kernel, Op, Origin, ParameterId, Unary, Value, ValueId};
use crate::format::DType;

#[derive(Default)]
pub struct Builder {
    pub kernel: Kernel,
    known: FxHashMap<(Op, DType, Origin), ValueId>,
    /// For each value, a bit for each piece of data that it is made of. Two pieces may share a bit.
    sources: IndexVec<ValueId, u128>,
    pieces_of_data: u32,
    /// The condition of each assertion so far.
    asserted: Vec<ValueId>,
    /// The last store through each pointer.
    last_stores: FxHashMap<ParameterId, ValueId>,
    /// Stores that a later one replaces.
    overwritten: Vec<ValueId>,
}

impl Builder {
    pub fn dtype(&self, value: ValueId) -> DType {
        self.kernel.values[value].dtype
    }

    pub fn op(&self, value: ValueId) -> &Op {
        &self.kernel.values[value].op
    }

    pub fn note_gap(&mut self, gap: impl Into<String>) {
        self.kernel.gap.get_or_insert_with(|| gap.into());
    }

    pub fn add(&mut self, op: Op, dtype: DType) -> ValueId {
        self.add_from(op, dtype, Origin::Index)
    }

    pub fn add_from(&mut self, op: Op, dtype: DType, mut origin: Origin) -> ValueId {
        let (mut axes, mut sources) = (0, 0);
        for operand in op.operands() {
            axes |= self.kernel.values[operand].axes;
            origin = origin.max(self.kernel.values[operand].origin);
            sources |= self.sources[operand];
        }
        let is_new_data = matches!(op, Op::Load(_) | Op::Reduce(..) | Op::Unknown(..));
        if is_new_data {
            origin = Origin::Data;
            self.pieces_of_data += 1;
            sources = 1 << (self.pieces_of_data % u128::BITS);
        }
        match op {
            Op::Index(axis) => axes = 1 << axis,
            Op::Reduce(..) => axes &= !self.kernel.reduced_axes(),
            _ => {}
        }
        let next = self.kernel.values.next_idx();
        if !op.has_effect() && !matches!(op, Op::Unknown(..)) {
            let found = *self.known.entry((op.clone(), dtype, origin)).or_insert(next);
            if found != next {
                return found;
            }
        }
        self.sources.push(sources);
        self.kernel.values.push(Value { op, dtype, axes, origin })
    }

    pub fn integer(&mut self, number: i64, dtype: DType, origin: Origin) -> ValueId {
        match dtype {
            DType::Bool => self.add_from(Op::Integer((number != 0).into()), dtype, origin),
            _ if is_float(dtype) => self.real(number as f64, dtype),
            _ => self.add_from(Op::Integer(types::wrap(number, dtype)), dtype, origin),
        }
    }

    pub fn real(&mut self, number: f64, dtype: DType) -> ValueId {
        match dtype {
            DType::Float64 => self.add_from(Op::Real(number.to_bits()), dtype, Origin::Sizes),
            DType::Float32 => self.add_from(Op::Real(f64::from(number as f32).to_bits()), dtype, Origin::Sizes),
            DType::Bool => self.truth(number != 0.0),
            _ if is_float(dtype) => {
                let wide = self.real(number, DType::Float32);
                self.convert(wide, dtype)
            }
            _ => self.integer(number as i64, dtype, Origin::Sizes),
        }
    }

    pub fn truth(&mut self, is_true: bool) -> ValueId {
        self.integer(is_true.into(), DType::Bool, Origin::Index)
    }

    pub fn constant(&self, value: ValueId) -> Option<f64> {
        match *self.op(value) {
            Op::Integer(number) => Some(number as f64),
            Op::Real(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The value with which a reduction starts.
    pub fn identity(&mut self, combine: Binary, dtype: DType) -> ValueId {
        match identity(combine, dtype) {
            Op::Real(bits) => self.real(f64::from_bits(bits), dtype),
            op => self.add_from(op, dtype, Origin::Sizes),
        }
    }

    pub fn convert(&mut self, value: ValueId, to: DType) -> ValueId {
        let from = self.dtype(value);
        match *self.op(value) {
            _ if from == to => value,
            Op::Integer(number) if from != DType::Uint64 => self.integer(number, to, self.kernel.values[value].origin),
            // There and back again changes nothing.
            Op::Convert(narrow) if self.dtype(narrow) == to && is_narrow_float(to) => narrow,
            _ if to == DType::Bool => {
                let zero = self.integer(0, from, Origin::Index);
                self.binary(Binary::NotEqual, value, zero)
            }
            _ if (is_narrow_float(from) || is_narrow_float(to)) && from != DType::Float32 && to != DType::Float32 => {
                let between = self.convert(value, DType::Float32);
                self.convert(between, to)
            }
            // Only a model asks for a narrower integer.
            _ if to.size() < from.size() => self.add_from(Op::Convert(value), to, Origin::Sizes),
            _ => self.add(Op::Convert(value), to),
        }
    }

    /// The value in a type that has arithmetic.
    pub fn widened(&mut self, value: ValueId) -> ValueId {
        if is_narrow_float(self.dtype(value)) { self.convert(value, DType::Float32) } else { value }
    }

    pub fn unary(&mut self, unary: Unary, value: ValueId) -> ValueId {
        let dtype = self.dtype(value);
        if let (Unary::Not, DType::Bool, Some(truth)) = (unary, dtype, self.constant(value)) {
            return self.truth(truth == 0.0);
        }
        let wide = self.widened(value);
        let result = self.add(Op::Unary(unary, wide), self.dtype(wide));
        self.convert(result, dtype)
    }

    /// The operands have one type.
    pub fn binary(&mut self, binary: Binary, left: ValueId, right: ValueId) -> ValueId {
        let dtype = self.dtype(left);
        if dtype == DType::Bool {
            return self.logic(binary, left, right);
        }
        let [left, right] = [left, right].map(|operand| self.widened(operand));
        if binary.compares() {
            return self.add(Op::Binary(binary, left, right), DType::Bool);
        }
        let op = match (binary, self.op(left), self.dtype(left)) {
            // As in GELU, where the two together take half the time.
            (Binary::Add, Op::Math("erf", operands), DType::Float32) if self.constant(right) == Some(1.0) => {
                Op::Math("one_plus_erf", operands.clone())
            }
            _ => Op::Binary(binary, left, right),
        };
        let result = self.add(op, self.dtype(left));
        self.convert(result, dtype)
    }

    /// Truth values are integers of one bit.
    fn logic(&mut self, binary: Binary, left: ValueId, right: ValueId) -> ValueId {
        let binary = match binary {
            Binary::And | Binary::Multiply | Binary::Min => Binary::And,
            Binary::Or | Binary::Max => Binary::Or,
            Binary::Xor | Binary::Add | Binary::Subtract | Binary::NotEqual => Binary::Xor,
            _ => {
                let [left, right] = [left, right].map(|operand| self.convert(operand, DType::Int32));
                let result = self.binary(binary, left, right);
                return self.convert(result, DType::Bool);
            }
        };
        let neutral = Some(if binary == Binary::And { 1.0 } else { 0.0 });
        if self.constant(left) == neutral {
            right
        } else if self.constant(right) == neutral {
            left
        } else {
            self.add(Op::Binary(binary, left, right), DType::Bool)
        }
    }

    pub fn select(&mut self, condition: ValueId, then: ValueId, otherwise: ValueId) -> ValueId {
        let condition = self.convert(condition, DType::Bool);
        match self.constant(condition) {
            Some(0.0) => otherwise,
            Some(_) => then,
            None => self.add(Op::Select(condition, then, otherwise), self.dtype(then)),
        }
    }

    pub fn reduce(&mut self, combine: Binary, value: ValueId) -> ValueId {
        let dtype = self.dtype(value);
        let combine = match (dtype, combine) {
            (DType::Bool, Binary::Max) => Binary::Or,
            (DType::Bool, Binary::Min | Binary::Multiply) => Binary::And,
            (DType::Bool, Binary::Add) => Binary::Xor,
            _ => combine,
        };
        let wide = self.widened(value);
        let result = self.add(Op::Reduce(combine, wide), self.dtype(wide));
        self.convert(result, dtype)
    }

    pub fn unknown(&mut self, name: &str, operands: Vec<ValueId>, dtype: DType) -> ValueId {
        self.add(Op::Unknown(name.into(), operands), dtype)
    }

    pub fn assert(&mut self, condition: ValueId, message: &str) {
        self.asserted.push(condition);
        self.add(Op::Assert(condition, message.into()), DType::Bool);
    }

    pub fn access(&self, tensor: ParameterId, offset: ValueId, mask: Option<ValueId>) -> Access {
        let axes = |value: ValueId| self.kernel.values[value].axes;
        let all_axes = axes(offset) | mask.map_or(0, axes);
        let is_about_offset = |&condition: &ValueId| {
            let shares = match self.kernel.values[condition].origin {
                Origin::Data => self.sources[condition] & self.sources[offset] != 0,
                _ => axes(condition) == 0 || axes(condition) & axes(offset) != 0,
            };
            shares && axes(condition) & !all_axes == 0
        };
        let checks = self.asserted.iter().copied().filter(is_about_offset).collect();
        Access { tensor, offset, mask: mask.filter(|&mask| self.constant(mask) != Some(1.0)), checks }
    }

    /// The last store through the pointer, and its value if it covers that access.
    fn stored(&self, access: &Access) -> Option<(ValueId, Option<ValueId>)> {
        let store = *self.last_stores.get(&access.tensor)?;
        let covers = |earlier: &Access| {
            earlier.offset == access.offset && earlier.mask.is_none() && !self.kernel.follows_data(access)
        };
        match self.op(store) {
            Op::Store(earlier, value) if covers(earlier) => Some((store, Some(*value))),
            _ => Some((store, None)),
        }
    }

    pub fn load(&mut self, access: Access, other: Option<ValueId>) -> ValueId {
        let dtype = self.kernel.parameters[access.tensor].dtype;
        let mask = access.mask;
        let mut is_zero_elsewhere = true;
        let value = match self.stored(&access) {
            Some((_, Some(value))) => {
                is_zero_elsewhere = false;
                value
            }
            Some((_, None)) => {
                self.note_gap("reads what it may have written at another place");
                self.add(Op::Load(access), dtype)
            }
            None => self.add(Op::Load(access), dtype),
        };
        let (Some(mask), Some(other)) = (mask, other) else { return value };
        if is_zero_elsewhere && self.constant(other).is_some_and(|other| other.to_bits() == 0) {
            return value;
        }
        let other = self.convert(other, dtype);
        self.select(mask, value, other)
    }

    /// `op` is a store or an atomic addition.
    pub fn store(&mut self, op: fn(Access, ValueId) -> Op, access: Access, value: ValueId) {
        let (tensor, dtype) = (access.tensor, self.kernel.parameters[access.tensor].dtype);
        let replaced = self.stored(&access).filter(|(_, value)| value.is_some() && access.mask.is_none());
        let value = self.convert(value, dtype);
        let store = self.add(op(access, value), dtype);
        if let (Some((earlier, _)), Op::Store(..)) = (replaced, self.op(store)) {
            self.overwritten.push(earlier);
        }
        self.last_stores.insert(tensor, store);
    }

    pub fn finish(self) -> Kernel {
        let Self { mut kernel, overwritten, .. } = self;
        let mut is_needed: IndexVec<ValueId, _> = kernel.values.iter().map(|value| value.op.has_effect()).collect();
        for store in overwritten {
            is_needed[store] = false;
        }
        for axis in &kernel.axes {
            is_needed[axis.length] = true;
        }
        mark_operands(&kernel, &mut is_needed, |op| op.operands().to_vec());

        let mut new_ids = index_vec![ValueId::new(0); kernel.values.len()];
        for (id, mut value) in std::mem::take(&mut kernel.values).into_iter_enumerated() {
            if is_needed[id] {
                for operand in value.op.operands_mut() {
                    *operand = new_ids[*operand];
                }
                if let (Op::Unknown(name, _), None) = (&value.op, &kernel.gap) {
                    kernel.gap = Some(format!("uses {name}"));
                }
                new_ids[id] = kernel.values.push(value);
            }
        }
        for axis in &mut kernel.axes {
            axis.length = new_ids[axis.length];
        }
        kernel.addressing = addressing(&kernel);
        kernel
    }
}

/// An `Op::Integer` or an `Op::Real`.
pub fn identity(combine: Binary, dtype: DType) -> Op {
    let (least, greatest) = types::limits(dtype);
    let (integer, real) = match combine {
        Binary::Multiply => (1, 1.0),
        Binary::Min | Binary::And => (greatest, f64::INFINITY),
        Binary::Max => (least, f64::NEG_INFINITY),
        _ => (0, 0.0),
    };
    if is_float(dtype) { Op::Real(real.to_bits()) } else { Op::Integer(integer as i64) }
}

fn mark_operands(kernel: &Kernel, marks: &mut IndexVec<ValueId, bool>, operands: fn(&Op) -> Vec<ValueId>) {
    for (id, value) in kernel.values.iter_enumerated().rev() {
        if marks[id] {
            for operand in operands(&value.op) {
                marks[operand] = true;
            }
        }
    }
}

/// The accesses, all arithmetic on indices, and what those are made of, down to data.
fn addressing(kernel: &Kernel) -> Vec<ValueId> {
    let is_index = |value: &Value| value.origin == Origin::Index && matches!(value.op, Op::Binary(..));
    let mut marks = kernel.values.iter().map(|value| value.op.access().is_some() || is_index(value)).collect();
    let operands = |op: &Op| match op {
        Op::Reduce(..) | Op::Unknown(..) | Op::Math(..) => Vec::new(),
        op => op.access().map_or_else(|| op.operands().to_vec(), |access| access.operands().collect()),
    };
    mark_operands(kernel, &mut marks, operands);
    marks.iter_enumerated().filter_map(|(id, &is_marked)| is_marked.then_some(id)).collect()
}
