//! Gets a program ready for calls: of one set of shapes, or of a range of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Program;
use crate::device::Gpu;
use crate::error::{Error, Result, error};
use crate::logging::{Phases, log_line};
use crate::plan::{Dims, Layout};
use crate::replay::{Entry, Linked, Recorder, Workshop};
use crate::signature::SizeRanges;

/// From the start of a range's prepare: no plan is begun after the first, and no launch is learnt after the second.
const PATIENCE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(9)];
/// Where the caller has not bounded every size, the shapes that need more are left out.
const MOST_SPECULATIVE_BYTES: usize = 256 << 20;

/// A prepare that the program's successors repeat. Those of whole plans need no such note.
#[derive(Clone, PartialEq)]
pub(super) enum Preparation {
    FirstPiece(Vec<Dims>),
    Range(SizeRanges),
}

impl Program {
    /// Allocates all that `concurrency` calls at once on such inputs will need. Of a program that is replayed in pieces,
    /// it prepares the first.
    pub fn prepare(&self, gpu: &Gpu, inputs: &[Layout], concurrency: usize) -> Result<()> {
        let [mut whole, mut phases] = [(); 2].map(|()| Phases::of(&self.compiled.name));
        let entry = self.entry(gpu, inputs)?;
        phases.end("planning");
        match entry {
            Some(entry) if self.replay => self.prepare_entry(gpu, &entry, None, concurrency)?,
            None if self.runs_in_pieces(gpu) && !self.compiled.needs_cpu() => {
                if let Some((entry, piece)) = self.plan_first_piece(gpu, inputs)? {
                    self.prepare_entry(gpu, &entry, Some(&piece), concurrency)?;
                    log_line!(Debug, "program {} has this first piece:\n{}", self.compiled.name, entry.newest().plan);
                    self.note(Preparation::FirstPiece(inputs.iter().map(|it| it.shape.clone()).collect()), concurrency);
                }
            }
            _ => return Err(self.cannot_be_prepared()),
        }
        whole.end("the whole prepare");
        Ok(())
    }

    fn cannot_be_prepared(&self) -> Error {
        let reason = self.why_not_replayed().unwrap_or_default().to_string_lossy();
        error!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "only a program that replays can be prepared, and this one does not, because {reason}"
        )
    }

    fn prepare_entry(&self, gpu: &Gpu, entry: &Entry, piece: Option<&Recorder>, concurrency: usize) -> Result<()> {
        self.compiled.resources.builtins.prepare_strided_copy(gpu)?;
        let mut phases = Phases::of(&self.compiled.name);
        let tune =
            |linked: &_| self.compiled.tune(gpu, &self.weights, linked, piece).inspect(|_| phases.end("all tuning"));
        let prepared = entry.prepare(gpu, concurrency, !gpu.device.debug, tune);
        phases.end("building the graphs");
        gpu.reap_if_due();
        prepared
    }

    /// Makes the plans for all those shapes, or for a sample if they are too many, and loads the kernels that they need.
    pub fn prepare_range(&self, gpu: &Gpu, ranges: &SizeRanges, concurrency: usize) -> Result<()> {
        let space = ranges.space(self.signature())?;
        if self.signature().is_fixed() {
            return self.prepare(gpu, &self.layouts(&space.largest())?, concurrency);
        }
        let [to_plan, to_learn] = PATIENCE.map(|patience| Instant::now() + patience);
        self.compiled.resources.builtins.prepare_strided_copy(gpu)?;
        let most_bytes = if space.is_stated { usize::MAX } else { MOST_SPECULATIVE_BYTES };
        let workshop = self.shared_fusion(gpu, &space.largest());
        let (mut plans, mut first_refusal) = (Vec::<Arc<Linked>>::new(), None);
        for shapes in space.shapes(self.cache.limits.plans) {
            let entry = match self.layouts(&shapes).and_then(|inputs| self.entry_from(gpu, &inputs, workshop.as_ref()))
            {
                Ok(entry) => entry.filter(|_| self.replay).ok_or_else(|| self.cannot_be_prepared())?,
                Err(error) if error.is_terminal() => return Err(error),
                // A range may well have sizes that the model does not take.
                Err(error) => {
                    first_refusal.get_or_insert(error);
                    continue;
                }
            };
            let linked = entry.newest();
            if entry.promised() == 0 && linked.plan.scratch_bytes <= most_bytes {
                self.compiled.compile_early_forms(gpu, &self.weights, linked, to_plan)?;
                plans.push(linked.clone());
            }
            if plans.len() >= self.cache.limits.plans_like(linked) || Instant::now() > to_plan {
                break;
            }
        }
        if let Some(refusal) = first_refusal.filter(|_| plans.is_empty()) {
            return Err(refusal.about("the model takes none of the shapes that were tried; of the largest"));
        }
        log_line!(Info, "program {} has plans for {} of the {} shapes", self.compiled.name, plans.len(), space.count());
        self.cache.warm(gpu, &plans, concurrency, to_learn)?;
        self.note(Preparation::Range(ranges.clone()), concurrency);
        Ok(())
    }

    /// A range takes the place of the one before.
    fn note(&self, new: Preparation, concurrency: usize) {
        let is_range = |preparation: &Preparation| matches!(preparation, Preparation::Range(_));
        let mut preparations = self.preparations.lock();
        preparations.retain(|(old, _)| *old != new && !(is_range(old) && is_range(&new)));
        preparations.push((new, concurrency));
    }

    /// A decoder's products are the same at every length of its cache, so the kernels that are fused for one serve all. Looking
    /// for them makes a plan several times as dear, so this is `None` unless they save many steps.
    fn shared_fusion(&self, gpu: &Gpu, shapes: &[Dims]) -> Option<Workshop> {
        self.signature().check_inputs(&self.layouts(shapes).ok()?).ok()?;
        let mut workshop = Workshop::until(gpu, None);
        let steps = |workshop| {
            Some(self.compiled.record(gpu, &self.weights, shapes, workshop).ok()??.plan.varying_steps().count())
        };
        let (plain, fused) = (steps(None)?, steps(Some(&workshop))?);
        workshop.close();
        (fused <= plain * 3 / 4).then_some(workshop)
    }

    fn layouts(&self, shapes: &[Dims]) -> Result<Vec<Layout>> {
        self.signature().inputs.iter().zip(shapes).map(|(it, shape)| Layout::new(it.spec.dtype, shape, None)).collect()
    }

    /// Repeats what another program was prepared for, as far as this one can be.
    pub(super) fn prepare_like(&self, gpu: &Gpu, other: &Self) -> Result<()> {
        if !self.replay {
            return Ok(());
        }
        let entries = other.cache.entries().into_iter().filter(|it| it.promised() > 0 && it.linked.piece.is_none());
        for entry in entries.filter(|_| self.compiled.obstacle.get().is_none()) {
            self.prepare(gpu, &self.layouts(&entry.linked.input_shapes())?, entry.promised())?;
        }
        let preparations = other.preparations.lock().clone();
        preparations.iter().try_for_each(|(preparation, concurrency)| match preparation {
            Preparation::FirstPiece(_) if self.compiled.needs_cpu() => Ok(()),
            Preparation::FirstPiece(shapes) => self.prepare(gpu, &self.layouts(shapes)?, *concurrency),
            Preparation::Range(ranges) => self.prepare_range(gpu, ranges, *concurrency),
        })
    }
}
