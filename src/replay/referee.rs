//! Decides contests: a candidate wins if it is the fastest, and agrees with the steps that it would replace.

use std::time::Instant;

use index_vec::IndexVec;
use itertools::Itertools;

use super::comparison::{Side, Trial};
use super::emitted::emitter_for;
use super::linking::give_code;
use super::tuning::{Memo, forgive, mark_early};
use super::{Destination, Workshop};
use crate::error::{Result, error};
use crate::logging::log_line;
use crate::ops::{Code, KernelChoice};
use crate::plan::passes::Contest;
use crate::plan::{CodeId, Emitter, Optimization, Plan, Step};

/// A smaller lead may be noise.
const LEAST_GAIN: f64 = 1.02;
/// This many contests keep the compilers busy, and leave little undecided at the deadline.
const AT_A_TIME: usize = 8;

pub(super) struct Referee<'r, 'd> {
    pub destination: &'r Destination<'r, 'd>,
    pub workshop: &'r Workshop,
    /// That of the recorded steps.
    pub code: &'r IndexVec<CodeId, Code>,
}

/// The steps of a contest's sides, the originals first.
struct Lineup {
    steps: Vec<Step>,
    sides: Vec<Side>,
    /// Which candidate each later side is.
    candidates: Vec<usize>,
}

impl Lineup {
    fn new(plan: &Plan, contest: &Contest, emitter: &mut Emitter) -> Self {
        let mut lineup = Self { steps: Vec::new(), sides: Vec::new(), candidates: Vec::new() };
        let originals = contest.setup.iter().chain(&contest.steps).map(|&step| plan.steps[step].clone());
        if lineup.add(originals.collect(), contest.setup.len(), emitter).is_some() {
            for (index, candidate) in contest.candidates.iter().enumerate() {
                let added =
                    candidate.steps(emitter).and_then(|steps| lineup.add(steps, candidate.setup.len(), emitter));
                lineup.candidates.extend(added.map(|()| index));
            }
        }
        lineup
    }

    fn add(&mut self, mut steps: Vec<Step>, setup: usize, emitter: &mut Emitter) -> Option<()> {
        emitter.finish(&mut steps).ok()?;
        let first = self.steps.len();
        self.steps.extend(steps);
        self.sides.push(Side { setup: first..first + setup, work: first + setup..self.steps.len() });
        Some(())
    }
}

impl Referee<'_, '_> {
    pub fn judge(&self, plan: &Plan, contests: &[Contest]) -> Result<Vec<Option<usize>>> {
        let Some(deadline) = self.workshop.deadline else {
            return Ok(contests.iter().map(|contest| contest.is_promising.then_some(0)).collect());
        };
        let keys = Vec::from_iter(contests.iter().map(|contest| contest.fingerprint(plan)));
        let memo =
            |key: u64| Memo::new(self.destination.gpu, "contests", &format!("{key:x} {}", self.destination.rivals()));
        let mut verdicts = self.workshop.verdicts.borrow_mut();
        let mut open = Vec::new();
        for (contest, &key) in contests.iter().zip(&keys).unique_by(|it| it.1) {
            verdicts.entry(key).or_insert_with(|| {
                let known = memo(key).read(contest.candidates.len());
                open.extend(known.is_none().then_some((contest, key)));
                known.flatten()
            });
        }
        let mut emitter = emitter_for(self.destination.gpu);
        for (round, some) in open.chunks(AT_A_TIME).enumerate().take_while(|_| Instant::now() < deadline) {
            self.destination.report_progress(round * AT_A_TIME, open.len());
            emitter.expect(some.iter().flat_map(|(contest, _)| &contest.candidates).flat_map(|it| &it.work));
            let lineups = Vec::from_iter(some.iter().map(|(contest, _)| Lineup::new(plan, contest, &mut emitter)));
            let steps = lineups.iter().flat_map(|lineup| &lineup.steps);
            if self.forgive(self.workshop.compile(self.destination.gpu, steps).map(Some))?.is_none() {
                continue;
            }
            for (&(contest, key), lineup) in some.iter().zip(lineups).take_while(|_| Instant::now() < deadline) {
                if let Some(verdict) = self.forgive(self.decide(plan, contest, lineup).map(Some))? {
                    memo(key).write(verdict);
                    verdicts.insert(key, verdict);
                }
            }
            // Each trial has sizes of its own, so the pool would keep far more than the model takes.
            self.destination.resources.memory.device.release_empty_segments();
        }
        Ok(keys.iter().map(|key| verdicts[key]).collect())
    }

    fn checks_all(&self) -> bool {
        self.destination.settings.kernels == KernelChoice::Compared
    }

    fn forgive<T>(&self, outcome: Result<Option<T>>) -> Result<Option<T>> {
        if self.checks_all() { outcome } else { forgive(outcome, self.destination.program) }
    }

    fn decide(
        &self,
        plan: &Plan,
        contest: &Contest,
        Lineup { steps, sides, candidates }: Lineup,
    ) -> Result<Option<usize>> {
        let destination = self.destination;
        if candidates.is_empty() {
            return Ok(None);
        }
        let (mut own, mut code) =
            (Plan { buffers: plan.buffers.clone(), steps: steps.into(), ..Plan::default() }, self.code.clone());
        give_code(destination, &mut own, &mut code, false)?;
        // A kernel of the model's will start early too, but a library's cannot.
        let has_library = contest.steps.iter().any(|&step| !plan.steps[step].can_be_patched());
        if has_library && !destination.skipped_passes.contains(&Optimization::EarlyLaunch) {
            for step in &mut own.steps.raw[sides[1].setup.start..] {
                mark_early(destination.gpu, step);
            }
        }
        let mut trial = Trial::new(destination, (&own, &code), contest, &sides)?;
        let times = trial.time()?;
        let name = contest.steps.iter().map(|&step| &plan.steps[step].work).join(" and ");
        let described = |side: usize| contest.candidates[candidates[side - 1]].to_string();
        log_line!(
            Debug,
            "{name}: {:?}, against {}",
            times[0],
            (1..sides.len()).map(|it| format!("{:?} {}", times[it], described(it))).join(", ")
        );

        let is_faster = |side: usize| times[side].mul_f64(LEAST_GAIN) < times[0];
        let ranked = Vec::from_iter((1..sides.len()).sorted_by_key(|&side| times[side]));
        let mut winner = None;
        for side in ranked {
            let can_win = winner.is_none() && is_faster(side);
            match (can_win || self.checks_all()).then(|| trial.difference(side)).transpose()?.flatten() {
                Some(how) if self.checks_all() => {
                    return Err(error!(
                        DEVBOUND_ERROR_INTERNAL,
                        "a bug in devbound: {} in the place of {name} {how}",
                        described(side)
                    ));
                }
                Some(how) => log_line!(Info, "{} does not take the place of {name}, because it {how}", described(side)),
                None if can_win => winner = Some(candidates[side - 1]),
                None => {}
            }
        }
        Ok(winner)
    }
}
