//! Joins a generated kernel with the one that makes its input, and offers to emit a large one anew.

use super::site::{Maker, Site, gather, movable};
use super::{Candidate, Contest, hold};
use crate::error::Result;
use crate::loops::emit::Body;
use crate::loops::{Composer, Op};
use crate::plan::passes::Target;
use crate::plan::passes::constants::Steadiness;
use crate::plan::{Optimization, Plan, StepId, Work};

/// With fewer, one kernel is as fast as another.
const LEAST_POINTS_TO_EMIT: i64 = 1 << 19;
/// How many times over a maker's work may be done again.
const MOST_REPEATS: i64 = 4;

pub fn merge_kernels(mut plan: Plan, target: &dyn Target) -> Result<Plan> {
    let Some(mut emitter) = target.emitter() else { return Ok(plan) };
    let steadiness = Steadiness::of(&plan, target);
    let contests =
        gather(&plan, |site, step| (!steadiness.is_constant(step)).then(|| contest(site, step, &steadiness))?);
    let [kernels, steps] = hold(&mut plan, target, &mut emitter, contests)?;
    plan.record_change(Optimization::Kernels, kernels, "kernels that are emitted anew");
    plan.record_change(Optimization::Kernels, steps - kernels, "kernels that join one of those");
    Ok(plan)
}

fn contest(mut site: Site, step: StepId, steadiness: &Steadiness) -> Option<Contest> {
    let (call, own) = (movable(site.plan, step)?, &site.plan.steps[step]);
    let points = call.sized().points();
    let mut joined = None;
    for (tensor, operand) in call.tensors().map(|(tensor, operand)| (tensor, &own.operands[operand])) {
        let loads = call.kernel.accesses().filter(|(_, access)| access.tensor == tensor).count() as i64;
        let mut wider = site.clone();
        if !operand.may_write()
            && !steadiness.holds(operand)
            && let Some(maker) = wider.take_maker(operand, call.kernel.parameters[tensor].dtype, Maker::Goes)
            && loads * points <= MOST_REPEATS * maker.elements()
        {
            joined = Some((tensor, operand, loads == 1 && points <= 2 * maker.elements()));
            site = wider;
            break;
        }
    }
    let adopted = site.adopt(step, call);
    let (call, is_promising) = match joined {
        Some((made, operand, is_cheap)) => {
            let dtype = call.kernel.parameters[made].dtype;
            let merged = Composer::rewrite(&adopted, &mut |composer, tensor, op| match op {
                Op::Load(load) if tensor == made => Some(site.read(composer, operand, dtype, (load.offset, load.mask))),
                _ => None,
            });
            (merged, is_cheap)
        }
        None if points >= LEAST_POINTS_TO_EMIT && matches!(own.work, Work::Kernel(_)) => (adopted, false),
        None => return None,
    };
    let recipe = site.recipe(&own.work.to_string(), Body::Kernel(call));
    site.contest(vec![Candidate { setup: Vec::new(), work: vec![recipe] }], is_promising)
}
