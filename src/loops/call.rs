//! A kernel with its arguments.

use std::sync::Arc;

use index_vec::IndexVec;

use super::{Kernel, ParameterId, Sized};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Call {
    pub kernel: Arc<Kernel>,
    pub arguments: IndexVec<ParameterId, Passed>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Passed {
    /// An integer, or the bits of a float.
    Number(i64),
    /// The address of the step's operand with that index.
    Tensor { operand: usize },
    /// Only inside a fused kernel: loads come from one place, and stores go to another.
    Split { from: Memory, to: Memory },
    /// Only in a product's epilogue: its sum with that index.
    Sum(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    Operand(usize),
    /// The block's own copy of a product's left factor.
    Shared,
}

impl Call {
    pub fn operand(&self, parameter: ParameterId) -> Option<usize> {
        if let Passed::Tensor { operand } = self.arguments[parameter] { Some(operand) } else { None }
    }

    /// Each pointer, with its operand.
    pub fn tensors(&self) -> impl Iterator<Item = (ParameterId, usize)> {
        self.arguments.indices().filter_map(|parameter| Some((parameter, self.operand(parameter)?)))
    }

    pub fn numbers(&self) -> IndexVec<ParameterId, i64> {
        self.arguments.iter().map(|passed| if let Passed::Number(number) = passed { *number } else { 0 }).collect()
    }

    pub fn sized(&self) -> Sized<'_> {
        Sized::addressing(&self.kernel, &self.numbers())
    }

    /// The same kernel, with something else for each pointer. `new` also gets its operand.
    pub fn with_tensors(&self, mut new: impl FnMut(ParameterId, usize) -> Passed) -> Self {
        let passed =
            |(parameter, &old): (ParameterId, &Passed)| self.operand(parameter).map_or(old, |it| new(parameter, it));
        Self { kernel: self.kernel.clone(), arguments: self.arguments.iter_enumerated().map(passed).collect() }
    }

    /// Unlike [`Kernel::may_meet_a_bad_index`], it knows which assertions hold at these sizes.
    pub fn may_meet_a_bad_index(&self) -> bool {
        let kernel = &self.kernel;
        let may_fail = || {
            let sized = Sized::whole(kernel, &self.numbers());
            kernel.assertions().any(|(condition, _)| sized.sums[condition].as_constant() != Some(1))
        };
        kernel.accesses().any(|(_, access)| kernel.follows_data(access)) || kernel.may_meet_a_bad_index() && may_fail()
    }

    /// Whether several points may share an element that they change. An epilogue would give each to another thread.
    pub fn is_tangled(&self) -> bool {
        let mut changed = self.tensors().filter(|&(tensor, _)| self.kernel.writes(tensor) && self.kernel.reads(tensor));
        changed.any(|(tensor, _)| self.sized().one_to_one(tensor).is_none())
    }

    /// Whether it only computes values and stores them, with no reduction.
    pub fn is_pointwise(&self) -> bool {
        self.kernel.reduced_axes() == 0 && self.kernel.gap.is_none() && !self.kernel.has_atomics()
    }
}
