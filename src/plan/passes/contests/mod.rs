//! Passes that offer other ways to do some steps. The target runs those against the steps, and says which is to stay.

mod attention;
mod indexed;
mod kernels;
mod products;
mod site;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use itertools::Itertools;

pub use self::attention::fuse_attention;
pub use self::kernels::merge_kernels;
pub use self::products::tile_products;
pub(super) use self::site::movable;
use super::Target;
use crate::error::Result;
use crate::loops::emit::{Body, Tile};
use crate::plan::operators::ALIGNMENT;
use crate::plan::{Emitter, Operand, Plan, Recipe, Step, StepId};

pub struct Contest {
    /// In order. A winner takes the place of the last.
    pub steps: Vec<StepId>,
    /// Steps that stay, and that make what those read and a candidate does not.
    pub setup: Vec<StepId>,
    /// The likeliest first.
    pub candidates: Vec<Candidate>,
    /// Whether the first is a good guess where nothing can be timed.
    pub is_promising: bool,
}

#[derive(Default, Clone)]
pub struct Candidate {
    /// Work that is not timed, since it is done once or serves several contests.
    pub setup: Vec<Recipe>,
    pub work: Vec<Recipe>,
}

impl Candidate {
    /// Its setup and its work.
    pub fn steps(&self, emitter: &mut Emitter) -> Option<Vec<Step>> {
        self.setup.iter().chain(&self.work).map(|recipe| emitter.step(recipe).ok()).collect()
    }
}

/// What tells it from the others of its contest.
impl fmt::Display for Candidate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Tile { rows, columns, groups: [down, across], stages, splits }, lengths) =
            match self.work.last().map(|it| &it.body) {
                Some(Body::Tiled(product)) => (product.tile, &product.lengths[..]),
                Some(Body::Attention(attention)) => (attention.tile, &attention.lengths[..]),
                _ => return out.write_str("a generated kernel"),
            };
        write!(
            out,
            "a kernel for {lengths:?} with tiles of {rows}x{columns} in {down}x{across} groups, {stages} stages and {splits} splits"
        )
    }
}

impl Contest {
    /// Equal for those that must end alike, such as each layer's.
    pub fn fingerprint(&self, plan: &Plan) -> u64 {
        let mut hasher = DefaultHasher::new();
        let shape = |operand: &Operand| (operand.role, operand.address.offset % ALIGNMENT);
        for step in self.steps.iter().map(|&step| &plan.steps[step]) {
            step.work.hash(&mut hasher);
        }
        for recipe in self.candidates.iter().flat_map(|it| it.setup.iter().chain(&it.work)) {
            recipe.body.hash(&mut hasher);
            recipe.operands.iter().map(shape).for_each(|shape| shape.hash(&mut hasher));
        }
        hasher.finish()
    }
}

/// Puts the winners in the plan. Returns how many there are, and how many steps they replace.
fn hold(plan: &mut Plan, target: &dyn Target, emitter: &mut Emitter, mut contests: Vec<Contest>) -> Result<[usize; 2]> {
    contests.sort_by_key(|contest| contest.steps[0]);
    let mut steps: index_vec::IndexVec<StepId, Option<Vec<Step>>> = plan.steps.iter().map(|_| None).collect();
    let (mut counts, mut bypassed) = ([0, 0], Vec::new());
    let verdicts = contests.iter().zip(target.judge(plan, &contests)?);
    let won = Vec::from_iter(verdicts.filter_map(|(contest, winner)| Some((contest, &contest.candidates[winner?]))));
    emitter.expect(won.iter().flat_map(|(_, winner)| &winner.work));
    for (contest, winner) in won {
        let Some(mut new) = winner.steps(emitter) else { continue };
        for &step in contest.steps.iter().rev() {
            steps[step] = Some(std::mem::take(&mut new));
        }
        counts = [counts[0] + 1, counts[1] + contest.steps.len()];
        bypassed.extend_from_slice(&contest.setup);
    }
    let mut unneeded = Vec::new();
    for ((id, old), new) in std::mem::take(&mut plan.steps).into_iter_enumerated().zip(steps) {
        match new {
            Some(new) => plan.steps.extend(new),
            None => unneeded.extend(Some(plan.steps.push(old)).filter(|_| bypassed.contains(&id))),
        }
    }
    let unneeded = unneeded.into_iter().filter(|&step| plan.is_unused(step)).collect_vec();
    plan.remove_steps(&unneeded);
    Ok(counts)
}
