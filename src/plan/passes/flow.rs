//! Which step makes a value, and which ones use it.

use std::ops::Range;

use index_vec::{IndexVec, index_vec};

use super::Target;
use super::per_launch::PerLaunch;
use crate::loops::{Call, ParameterId, Passed};
use crate::plan::{Base, BufferId, Operand, Plan, Step, StepId};

/// Whether the passes that follow values through generated kernels are worth their time for this plan.
pub fn looks_into_kernels(plan: &Plan, target: &dyn Target) -> bool {
    target.emitter().is_some() || plan.steps.iter().any(|step| step.attention().is_some())
}

/// How many elements behind each pointer a launch surely writes.
pub type Filled = PerLaunch<ParameterId, usize>;

/// Whether a generated kernel surely overwrites the whole buffer behind that pointer.
pub fn fills(plan: &Plan, step: &Step, tensor: ParameterId, known: &mut Filled) -> bool {
    let Some((call, operand)) = step.generated().and_then(|call| Some((call, &step.operands[call.operand(tensor)?])))
    else {
        return false;
    };
    let mut elements = || known.get(call, tensor, || call.sized().filled(tensor) as usize);
    let size = call.kernel.parameters[tensor].dtype.size();
    operand.may_write()
        && operand.address.offset == 0
        && operand.buffer().is_some_and(|it| plan.buffers[it] == elements() * size)
}

/// The buffers whose every byte a generated kernel writes, and none of which it reads.
pub fn replaced_by_kernel(plan: &Plan, step: &Step, known: &mut Filled) -> Vec<BufferId> {
    let Some(call) = step.generated() else { return Vec::new() };
    let is_alone = |base: Base| step.operands.iter().filter(|operand| operand.address.base == base).count() == 1;
    let replaced = call.tensors().filter(|&(tensor, operand)| {
        !call.kernel.reads(tensor) && is_alone(step.operands[operand].address.base) && fills(plan, step, tensor, known)
    });
    replaced.filter_map(|(_, operand)| step.operands[operand].buffer()).collect()
}

fn between(from: StepId, to: StepId) -> Range<usize> {
    from.min(to).index() + 1..from.max(to).index()
}

impl Plan {
    /// The last step before that one which may write any of the operand's bytes.
    pub(super) fn last_writer(&self, before: StepId, operand: &Operand) -> Option<StepId> {
        let writes = |step: &Step| step.operands.iter().any(|it| it.may_write() && it.conflicts_with(operand));
        self.steps[..before].iter().rposition(writes).map(StepId::new)
    }

    /// The steps after that one which use the buffer.
    pub(super) fn later_users(&self, after: StepId, buffer: BufferId) -> impl Iterator<Item = StepId> {
        let uses = move |step: &StepId| self.steps[*step].operands.iter().any(|it| it.buffer() == Some(buffer));
        self.steps.indices().skip(after.index() + 1).filter(uses)
    }

    /// Whether nothing needs what the step writes.
    pub(super) fn is_unused(&self, step: StepId) -> bool {
        let is_dead = |buffer| !self.is_argument(buffer) && self.later_users(step, buffer).next().is_none();
        self.steps[step].operands.iter().filter(|it| it.may_write()).all(|it| it.buffer().is_some_and(is_dead))
    }

    /// Whether a step could do at `to` what it does at `from`, as far as one operand goes. Steps that `are_gone` do not count.
    pub(super) fn can_move(&self, operand: &Operand, from: StepId, to: StepId, are_gone: &[StepId]) -> bool {
        let steps = between(from, to).map(StepId::new).filter(|step| !are_gone.contains(step));
        steps.flat_map(|step| &self.steps[step].operands).all(|other| !other.conflicts_with(operand))
    }

    /// From the step after that one on, the buffer's value is in another.
    pub(super) fn rename_after(&mut self, after: StepId, old: BufferId, new: BufferId) {
        let operands = self.steps.iter_mut().skip(after.index() + 1).flat_map(|step| &mut step.operands);
        for operand in operands.filter(|operand| operand.buffer() == Some(old)) {
            operand.address.base = Base::Buffer(new);
        }
    }

    /// For a pass that runs before any step is marked as constant, or that keeps those.
    pub(super) fn remove_steps(&mut self, gone: &[StepId]) {
        let mut stays: IndexVec<StepId, _> = index_vec![true; self.steps.len()];
        for &step in gone {
            stays[step] = false;
        }
        let mut stays = stays.into_iter();
        self.steps.retain(|_| stays.next() == Some(true));
    }
}

/// The operands of a step that does the work of several.
#[derive(Default, Clone)]
pub struct Operands(pub Vec<Operand>);

impl Operands {
    /// Returns its index. One with the address of an earlier one joins that.
    pub fn add(&mut self, new: &Operand) -> usize {
        let Some(index) = self.0.iter().position(|known| known.address == new.address) else {
            self.0.push(Operand { bytes: new.bytes.clone(), ..Operand::whole(new.address, new.access) });
            return self.0.len() - 1;
        };
        let known = &mut self.0[index];
        known.access = known.access.max(new.access);
        known.bytes = known.bytes.start.min(new.bytes.start)..known.bytes.end.max(new.bytes.end);
        index
    }

    /// A call of that step's, as one of the new step's.
    pub fn adopt(&mut self, step: &Step, call: &Call) -> Call {
        call.with_tensors(|_, operand| Passed::Tensor { operand: self.add(&step.operands[operand]) })
    }
}
