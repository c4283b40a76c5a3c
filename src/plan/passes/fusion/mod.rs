//! Gives products of a few rows to a kernel that also does the generated work around them.
//!
//! | Work | Becomes |
//! |---|---|
//! | What makes the left factor, such as a norm | A prologue, which each block runs for itself |
//! | What makes the weights, such as a gather or a conversion | Part of loading them |
//! | What uses the result, such as an activation or gate times up | An epilogue |
//! | Another product of the same left factor | More blocks of the same launch |

mod draft;
mod thin;

use std::collections::BTreeMap;

use self::draft::{Draft, Fused};
use self::thin::Thin;
use super::Target;
use crate::loops::emit::Product;
use crate::plan::{Access, Emitter, Optimization, Plan, Step, StepId, WeightId, Work};

/// How far after a product its siblings are looked for.
const REACH: usize = 16;
const MOST_SIBLINGS: usize = 4;

struct Fuser {
    plan: Plan,
    emitter: Emitter,
    written_weights: BTreeMap<WeightId, Access>,
    /// The steps whose work another does now. They keep their places, with no operands.
    gone: Vec<StepId>,
}

pub fn fuse_products(plan: Plan, target: &dyn Target) -> Plan {
    let Some(emitter) = target.emitter().filter(|it| it.gpu.architecture >= Product::FIRST_ARCHITECTURE) else {
        return plan;
    };
    let mut fuser = Fuser { written_weights: plan.written_weights(), plan, emitter, gone: Vec::new() };
    let launches = fuser.plan.steps.indices().filter(|&first| fuser.fuse(first)).count();
    let Fuser { mut plan, gone, .. } = fuser;
    plan.remove_steps(&gone);
    plan.record_change(Optimization::Fuse, launches, "launches of fused products");
    plan.record_change(Optimization::Fuse, gone.len(), "steps that join one of those");
    plan
}

impl Fuser {
    /// Says whether it has put a fused product in that step's place.
    fn fuse(&mut self, first: StepId) -> bool {
        let Some(thin) = Thin::of(&self.plan.steps[first]) else { return false };
        let near = self.plan.steps.indices().skip(first.index() + 1).take(REACH);
        let is_sibling = |&step: &StepId| Thin::of(&self.plan.steps[step]).is_some_and(|it| it.shares_left_with(&thin));
        let products = Vec::from_iter([first].into_iter().chain(near.filter(is_sibling)).take(MOST_SIBLINGS));

        // What cannot be done with everything around it is tried with less.
        let choices = itertools::iproduct!((1..=products.len()).rev(), [true, false], [true, false]);
        let mut drafts = choices.filter_map(|(count, with_epilogues, with_prologue)| {
            let draft = Draft::new(&self.plan, &self.written_weights, &products[..count], self.emitter.gpu);
            let fused = draft.finish(with_prologue, with_epilogues)?;
            let call = self.emitter.call(&fused.name, fused.bodies.clone(), &fused.operands, fused.is_guarded).ok()?;
            Some((fused, call))
        });
        let Some((Fused { operands, absorbed, renamed, .. }, call)) = drafts.next() else { return false };
        for old in renamed {
            let new = self.plan.buffers.push(self.plan.buffers[old]);
            self.plan.rename_after(first, old, new);
        }
        for step in absorbed.into_iter().filter(|&step| step != first) {
            self.plan.steps[step].operands.clear();
            self.gone.push(step);
        }
        self.plan.steps[first] = Step::new(Work::Kernel(call), operands);
        true
    }
}
