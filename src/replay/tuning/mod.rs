//! What takes long, and so is done only when a program is prepared: timing, and recompiling kernels.

mod early_launch;
mod memo;
mod rehearsal;
mod timing;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use self::early_launch::mark_early;
pub(super) use self::memo::Memo;
use self::rehearsal::Rehearsal;
use self::timing::Algorithms;
use super::{Destination, Linked, Workshop};
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::logging::{Phases, log_line};
use crate::plan::Optimization::{self, Branches, Bundle, Constants, EarlyLaunch, Fuse, Layouts, OwnProducts, Timing};
use crate::plan::Optimizations;

/// The passes that can make a plan slower. The cache has a bit for each, in this order.
const DOUBTED: [Optimization; 7] = [EarlyLaunch, Branches, Constants, OwnProducts, Fuse, Bundle, Layouts];

/// From the start of tuning. The next process finds what was decided and compiled in the cache, and goes on.
const CONTESTS_PATIENCE: Duration = Duration::from_secs(18);
const RECOMPILING_PATIENCE: Duration = Duration::from_secs(22);

/// What tuning needs of the front end.
pub trait Front {
    /// The image that one of the model's own kernels came from.
    fn image_of(&self, kernel: &Arc<Kernel>) -> Option<Vec<u8>>;

    /// The plan for the same inputs, made with other passes.
    fn plan_again(&self, destination: &Destination) -> Result<Linked>;
}

struct Tuner<'t, 'd> {
    destination: &'t Destination<'t, 'd>,
    front: &'t dyn Front,
    usual: &'t Linked,
    /// `None` if nothing is to be chosen by timing.
    algorithms: Option<Algorithms>,
    /// For recompiling kernels. Without timing there is none, so that every process gets the same ones.
    deadline: Option<Instant>,
    workshop: Workshop,
}

impl Linked {
    pub fn tuned(&self, destination: &Destination, front: &dyn Front) -> Result<Self> {
        let times = !destination.skipped_passes.contains(&Timing);
        let [deadline, of_contests] =
            [RECOMPILING_PATIENCE, CONTESTS_PATIENCE].map(|it| times.then(|| Instant::now() + it));
        let (algorithms, workshop) = (times.then(Algorithms::new), Workshop::until(destination.gpu, of_contests));
        let mut tuner = Tuner { destination, front, usual: self, algorithms, deadline, workshop };
        if !times {
            return tuner.without(0);
        }
        let key = format!("{:x} {:?} {}", self.plan.fingerprint(0), destination.skipped_passes, destination.rivals());
        let memo = Memo::new(destination.gpu, "plans", &key);
        match memo.read(1 << DOUBTED.len()) {
            Some(dropped) => tuner.without(dropped.unwrap_or(0)),
            None => tuner.drop_losing_passes(&memo),
        }
    }
}

impl Tuner<'_, '_> {
    /// `dropped` has a bit for each of the doubted passes.
    fn without(&mut self, dropped: usize) -> Result<Linked> {
        let passes = DOUBTED.iter().enumerate().filter(|(bit, _)| dropped >> bit & 1 == 1).map(|(_, pass)| pass);
        let skipped_passes: &Optimizations = &passes.chain(self.destination.skipped_passes).copied().collect();
        let may_compile = Optimization::EMITTING.iter().any(|pass| !skipped_passes.contains(pass));
        let workshop = may_compile.then_some(&self.workshop);
        let destination = &Destination { skipped_passes, workshop, ..*self.destination };
        let mut phases = Phases::of(destination.program);
        let has_other_steps =
            may_compile || self.usual.is_hurried || !self.usual.plan.changed_by.is_disjoint(skipped_passes);
        let mut linked = if has_other_steps { self.front.plan_again(destination)? } else { self.usual.clone() };
        linked.is_tuned = true;
        phases.end(if has_other_steps { "planning with other passes" } else { "copying the plan" });
        if let Some(algorithms) = &mut self.algorithms {
            algorithms.choose(destination, &mut linked)?;
            phases.end("choosing algorithms");
        }
        if !skipped_passes.contains(&EarlyLaunch) {
            early_launch::recompile(destination, &mut linked, self.front, self.deadline)?;
            phases.end("loading the kernels that start early");
        }
        linked.plan.record_change(Timing, dropped.count_ones() as usize, "passes left out, since they made it slower");
        Ok(linked)
    }

    fn drop_losing_passes(&mut self, memo: &Memo) -> Result<Linked> {
        const PATIENCE: Duration = Duration::from_secs(2);
        const LEAST_GAIN: f64 = 1.015;
        let mut dropped = 0;
        let mut best = self.without(dropped)?;
        let mut rehearsal = Rehearsal::new(self.destination, self.front);
        let deadline = Instant::now() + PATIENCE;
        for (bit, pass) in DOUBTED.iter().enumerate().take_while(|_| Instant::now() < deadline) {
            if !best.plan.changed_by.contains(pass) {
                continue;
            }
            let outcome = self.without(dropped | 1 << bit).and_then(|rival| {
                let Some([with, without]) = rehearsal.compare(&best, &rival)? else { return Ok(Some(None)) };
                log_line!(Debug, "a call takes {with:?} with pass {}, and {without:?} without it", pass.name());
                Ok(Some((without.mul_f64(LEAST_GAIN) < with).then_some(rival)))
            });
            let Some(winner) = forgive(outcome, self.destination.program)? else { return Ok(best) };
            if let Some(rival) = winner {
                best = rival;
                dropped |= 1 << bit;
            }
        }
        memo.write(Some(dropped).filter(|&dropped| dropped != 0));
        Ok(best)
    }
}

impl Destination<'_, '_> {
    /// For a kernel of ours or of the model's, recompiled or not.
    fn image_of(&self, front: &dyn Front, kernel: &Arc<Kernel>) -> Option<Vec<u8>> {
        let original = &kernel.original();
        let ours = original.text.as_deref().map(str::as_bytes).or_else(|| self.resources.builtins.image_of(original));
        ours.map(Vec::from).or_else(|| front.image_of(original))
    }
}

/// What cannot be tuned stays as it is, unless the GPU is lost.
pub(super) fn forgive<T>(outcome: Result<Option<T>>, what: impl std::fmt::Display) -> Result<Option<T>> {
    outcome.or_else(|error: Error| {
        log_line!(Info, "{what} is not tuned: {error}");
        if error.is_terminal() { Err(error) } else { Ok(None) }
    })
}
