//! Calls that give one element at each point, and what they show of where that comes from.

use super::{Access, Call, Composer, Dense, Op, ParameterId, Sized, Strides};

/// Where a tensor that is only a copy has its elements in the original.
#[derive(Clone)]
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
        let (tensor, dense) = self.only_result()?;
        let mut composer = Composer::new(shape);
        let offset = composer.offset(strides);
        let result = composer.stored_by(self, (tensor, &dense), offset, None);
        Some(composer.finish_with(result))
    }

    /// The load whose element this function gives, if it gives zero wherever that is masked and does nothing else.
    pub fn moved(&self) -> Option<&Access> {
        let Op::Load(load) = &self.kernel.values[self.kernel.result()?].op else { return None };
        (!self.may_meet_a_bad_index()).then_some(load)
    }

    /// Whether what this function gives may change along the axis.
    pub fn varies_along(&self, axis: usize) -> bool {
        let sized = Sized::whole(&self.kernel, &self.numbers());
        let is_needed = sized.needed_for(sized.terms_of(self.kernel.result()), |_| false);
        sized.digits().any(|(term, digit)| digit.axis == axis && is_needed[term])
    }

    /// If this function only moves elements, by strides.
    pub fn as_view(&self) -> Option<View> {
        let (kernel, sized, load) = (&self.kernel, self.sized(), self.moved()?);
        let sum = &sized.sums[load.offset];
        if load.conditions().next().is_some() || !sized.is_strided(sum) {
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
