//! Takes in the kernel that makes the left factor.

use super::Draft;
use crate::loops::{Call, Memory, Passed};
use crate::plan::Operand;
use crate::plan::passes::flow::fills;

/// Each block reads all that the prologue does, so it must be little beside the block's weights.
const MOST_ROWS: i64 = 2;
/// With more, the prologues add up to more than a launch of their own.
const MOST_BLOCKS_FOR_A_MULTIPROCESSOR: i64 = 16;

impl Draft<'_> {
    pub(super) fn prologue(&mut self, blocks: i64) -> Option<Call> {
        let thin = self.thin(self.products[0]);
        let (left, strides) = thin.left;
        let (maker, call) = self.maker(left, self.products)?;
        let step = &self.plan.steps[maker];
        let (staged, _) = call
            .tensors()
            .find(|&(_, it)| step.operands[it].address == left.address && step.operands[it].may_write())?;
        let elements = thin.rows * thin.inner;
        let is_cheap = thin.batch == 1
            && thin.rows <= MOST_ROWS
            && call.sized().points() == elements
            && blocks <= MOST_BLOCKS_FOR_A_MULTIPROCESSOR * i64::from(self.gpu.multiprocessors);
        let is_exact = thin.is_packed(strides, thin.inner)
            && call.sized().filled(staged) == elements
            && left.bytes == step.operands[call.operand(staged)?].bytes;
        if !is_cheap || !is_exact || call.kernel.parameters[staged].dtype != thin.dtype || call.kernel.has_atomics() {
            return None;
        }
        self.absorbed.push(maker);
        let mut is_possible = true;
        let prologue = call.with_tensors(|tensor, operand| {
            let operand = &step.operands[operand];
            let is_read = call.kernel.reads(tensor);
            let read = operand.as_read();
            if tensor == staged {
                let from = if is_read { Memory::Operand(self.operand(maker, &read)) } else { Memory::Shared };
                return Passed::Split { from, to: Memory::Shared };
            }
            if !is_read || !operand.may_write() {
                return self.tensor(maker, operand);
            }
            // Other blocks may be yet to read what the first one overwrites.
            let buffer = operand
                .buffer()
                .filter(|&it| !self.plan.is_argument(it) && fills(self.plan, step, tensor, &mut Default::default()));
            is_possible &=
                buffer.is_some_and(|it| self.plan.later_users(maker, it).all(|user| user > self.products[0]));
            let new = self.plan.buffers.next_idx() + self.renamed.len();
            self.renamed.extend(buffer);
            let written = Operand { address: new.into(), ..operand.clone() };
            Passed::Split {
                from: Memory::Operand(self.operand(maker, &read)),
                to: Memory::Operand(self.operand(maker, &written)),
            }
        });
        is_possible.then_some(prologue)
    }
}
