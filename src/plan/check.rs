//! What must hold of a plan after any pass. It is worked out pair by pair, and shares no logic with the passes.

use std::collections::{BTreeMap, BTreeSet};

use super::order::Order;
use super::{Access, Base, BufferId, GRANULE, Operand, Plan, StepId, Work};

/// A sentence about what is wrong.
type Verdict = Result<(), String>;

type Uses<'p> = Vec<(StepId, &'p Operand)>;

impl Plan {
    /// All that can be checked before there are edges.
    pub fn check_operands(&self) -> Verdict {
        let constants = self.constant_buffers();
        for (step, operand) in self.operands() {
            if !self.states_place_of(step, operand) {
                return Err(format!("step {step} finds {operand} by a stride that the plan does not state"));
            }
            let Some(buffer) = operand.buffer() else { continue };
            let holds = |&bytes: &usize| operand.bytes == Operand::WHOLE || operand.bytes.end <= bytes;
            if !self.buffers.get(buffer).is_some_and(holds) {
                return Err(format!("step {step} uses {operand}, which does not exist"));
            }
            if (step < self.constant_steps && self.is_argument(buffer))
                || (step >= self.constant_steps && operand.may_write() && constants.contains(&buffer))
            {
                return Err(format!("step {step} uses {operand}, which is taken to be constant and is not"));
            }
        }
        Ok(())
    }

    pub fn check(&self) -> Verdict {
        self.check_operands()?;
        let mut uses = self.arguments.iter().filter(|it| !it.layout.is_empty()).flat_map(|it| self.uses_of(it.buffer));
        if let Some((step, operand)) = uses.find(|&(step, _)| !self.steps[step].can_be_patched()) {
            return Err(format!("step {step} cannot follow the argument in {operand} to another address"));
        }
        if !self.edges.is_sorted() || self.edges.iter().any(|edge| edge.from >= edge.to || edge.to >= self.steps.len())
        {
            return Err("the edges are not sorted, or one does not lead to a later step".into());
        }
        let order = Order::of(self);
        let mut uses = BTreeMap::<Base, Uses>::new();
        for (step, operand) in self.operands() {
            uses.entry(operand.address.base).or_default().push((step, operand));
        }
        for (base, uses) in &uses {
            for (index, &(later, operand)) in uses.iter().enumerate() {
                let is_unordered = |step| step != later && !order.precedes(step, later);
                if let Some((step, _)) =
                    uses[..index].iter().find(|it| it.1.conflicts_with(operand) && is_unordered(it.0))
                {
                    return Err(format!("steps {step} and {later} race on {base}"));
                }
            }
        }
        if self.offsets.is_empty() { Ok(()) } else { self.check_packing(&order, &uses) }
    }

    /// A library is not given the addresses of a batch's later parts, so a spacing must cover those in weights.
    fn states_place_of(&self, step: StepId, operand: &Operand) -> bool {
        let is_implied = operand.part > 0 && matches!(self.steps[step].work, Work::Library(_));
        let Some(weight) = operand.weight().filter(|_| is_implied) else { return true };
        self.spacings.iter().any(|spacing| spacing.parts.get(operand.part) == Some(&(weight, operand.address.offset)))
    }

    fn constant_buffers(&self) -> BTreeSet<BufferId> {
        self.operands().filter(|&(step, _)| step < self.constant_steps).filter_map(|(_, it)| it.buffer()).collect()
    }

    fn check_packing(&self, order: &Order, uses: &BTreeMap<Base, Uses>) -> Verdict {
        let steps_of = |buffer| uses.get(&Base::Buffer(buffer)).into_iter().flatten().map(|&(step, _)| step);
        let inputs = Vec::from_iter(self.inputs().iter().map(|input| input.buffer).chain(self.constant_buffers()));
        let changed = inputs.iter().copied().filter(|&input| self.access_to(input) != Access::Read);
        let results = Vec::from_iter(self.outputs().iter().map(|output| output.buffer).chain(changed));
        let ends_before = |early: BufferId, late: BufferId| {
            let is_ordered = steps_of(early).all(|first| steps_of(late).all(|second| order.precedes(first, second)));
            is_ordered && !results.contains(&early) && !inputs.contains(&late)
        };
        let is_used = |it: &BufferId| inputs.contains(it) || results.contains(it) || steps_of(*it).next().is_some();
        let used = Vec::from_iter(self.buffers.indices().filter(is_used));
        let end = |buffer: BufferId| self.offsets[buffer] + self.buffers[buffer];
        for (index, &one) in used.iter().enumerate() {
            if end(one) > self.scratch_bytes || !self.offsets[one].is_multiple_of(GRANULE) {
                return Err(format!("{one} is misaligned, or leaves the scratch memory"));
            }
            for &other in &used[..index] {
                let overlap = self.offsets[one].max(self.offsets[other]) < end(one).min(end(other));
                if overlap && !ends_before(one, other) && !ends_before(other, one) {
                    return Err(format!("{other} and {one} share bytes while both are in use"));
                }
            }
        }
        Ok(())
    }
}
