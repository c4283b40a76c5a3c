//! The order of a kernel's work: a pass along the row for each level of reductions, and a last one for the stores.

use index_vec::IndexVec;

use num_integer::div_ceil;

use super::code::{Class, Register};
use super::places::Variation;
use super::reductions::{Reduction, reduction};
use super::{Emission, Emitter};
use crate::loops::{Op, Term, TermId, ValueId};

impl Emitter<'_> {
    fn terms_of_effect(&self, effect: ValueId) -> Vec<TermId> {
        self.sized.terms_of(self.kernel.values[effect].op.operands()).collect()
    }

    /// For each term, how many passes must end before it is known.
    fn levels(&self) -> IndexVec<TermId, usize> {
        let mut levels = IndexVec::<TermId, usize>::new();
        for term in self.sized.terms.indices() {
            let latest = self.sized.operands(term).into_iter().map(|operand| levels[operand]).max().unwrap_or(0);
            levels.push(latest + usize::from(reduction(self.sized, term).is_some()));
        }
        levels
    }

    pub(super) fn emit_passes(&mut self, block: Register) -> Emission<()> {
        let (kernel, tiling) = (self.kernel, self.tiling);
        if kernel.reduced_axes() == 0 {
            self.take_kept_rounds(block);
        } else {
            self.take_row(block);
            if !self.loops() {
                self.take_rounds(
                    &tiling.reduced,
                    self.thread.reducing,
                    tiling.reducing_threads,
                    tiling.reducing_threads,
                );
            }
        }
        let effects = Vec::from_iter(kernel.values.indices().filter(|&id| kernel.values[id].op.has_effect()));
        let needed = self.missing(effects.iter().flat_map(|&effect| self.terms_of_effect(effect)));
        let levels = self.levels();
        self.load_early(&needed, &levels)?;

        let last = needed.iter().map(|&term| levels[term]).max().unwrap_or(0);
        for pass in 0..=last {
            let ending = needed.iter().filter(|&&term| levels[term] == pass + 1);
            let reductions = Vec::from_iter(ending.filter_map(|&term| reduction(self.sized, term)));
            let is_due = |&effect: &ValueId| match kernel.values[effect].op {
                Op::Assert(..) => {
                    self.terms_of_effect(effect).iter().map(|&term| levels[term]).max().unwrap_or(0) == pass
                }
                _ => pass == last,
            };
            let effects = Vec::from_iter(effects.iter().copied().filter(is_due));
            self.emit_pass(&reductions, &effects)?;
        }
        Ok(())
    }

    fn loops(&self) -> bool {
        self.tiling.unrolled < self.tiling.rounds
    }

    /// These loads are then under way together. And a row's threads have all read its own element, before a reduction
    /// lets one of them go on to overwrite that.
    fn load_early(&mut self, needed: &[TermId], levels: &IndexVec<TermId, usize>) -> Emission<()> {
        const MOST_POINTS: i64 = 16;
        let has_room = !self.loops() && self.tiling.rounds * self.tiling.vector_points() <= MOST_POINTS;
        let is_load = |term| matches!(self.sized.terms[term], Term::Value(it) if matches!(self.kernel.values[it].op, Op::Load(_)));
        let is_early = |&term: &TermId| is_load(term) && levels[term] == 0 && (has_room || self.variations[term] == 0);
        self.missing(needed.iter().copied().filter(is_early)).into_iter().try_for_each(|term| self.emit_term(term))
    }

    fn variation_of_effect(&self, effect: ValueId) -> Variation {
        match self.kernel.values[effect].op {
            Op::AtomicAdd(..) => Variation::MAX,
            _ => self.variation_of(self.terms_of_effect(effect)),
        }
    }

    fn emit_pass(&mut self, reductions: &[Reduction], effects: &[ValueId]) -> Emission<()> {
        let operands = self.sized.terms_of(reductions.iter().map(|it| it.operand));
        let results = Vec::from_iter(operands.chain(effects.iter().flat_map(|&effect| self.terms_of_effect(effect))));
        if !self.loops() {
            let totals = self.emit_turn(&results, reductions, &[], effects)?;
            self.finish_reductions(reductions, &totals);
            return Ok(());
        }
        // Nothing that varies is left from an earlier loop.
        self.registers.retain(|&(term, _), _| self.variations[term] == 0);
        for term in self.missing(results.iter().copied()) {
            if self.variations[term] == 0 {
                self.emit_term(term)?;
            }
        }
        let (varying, steady): (Vec<_>, Vec<_>) = effects.iter().partition(|&&it| self.variation_of_effect(it) != 0);
        if !reductions.is_empty() || !varying.is_empty() {
            let totals = self.emit_loop(&results, reductions, &varying)?;
            self.finish_reductions(reductions, &totals);
        }
        steady.into_iter().try_for_each(|effect| self.emit_effect(effect))
    }

    fn emit_loop(
        &mut self,
        results: &[TermId],
        reductions: &[Reduction],
        effects: &[ValueId],
    ) -> Emission<Vec<Register>> {
        let tiling = self.tiling;
        let per_turn = tiling.unrolled * tiling.reducing_threads;
        let last_start = (div_ceil(tiling.rounds, tiling.unrolled) - 1) * per_turn;
        let totals = Vec::from_iter(reductions.iter().map(|&reduction| {
            let identity = self.identity(reduction);
            self.code.define(identity.class, format_args!("mov.{}", identity.class.name()), identity)
        }));
        let start = self.code.define(Class::Bits32, "mov.u32", 0);
        let again = self.code.new_label();
        self.code.place_label(&again);
        let first = self.code.define(Class::Bits32, "add.u32", format_args!("{start}, {}", self.thread.reducing));
        self.take_rounds(&tiling.reduced, first, last_start + tiling.reducing_threads, tiling.reducing_threads);
        for (total, new) in totals.iter().zip(self.emit_turn(results, reductions, &totals, effects)?) {
            self.code.line(format_args!("mov.{} {total}, {new}", total.class.name()));
        }
        self.code.line(format_args!("add.u32 {start}, {start}, {per_turn}"));
        let goes_on = self.code.define(Class::Predicate, "setp.le.u32", format_args!("{start}, {last_start}"));
        self.code.line(format_args!("@{goes_on} bra.uni {again}"));
        // The loop has changed these registers, so what it computed from them must not be found again.
        let copy = |total: Register| self.code.define(total.class, format_args!("mov.{}", total.class.name()), total);
        Ok(totals.into_iter().map(copy).collect())
    }

    /// The work on the points in hand. Returns the new totals.
    fn emit_turn(
        &mut self,
        results: &[TermId],
        reductions: &[Reduction],
        totals: &[Register],
        effects: &[ValueId],
    ) -> Emission<Vec<Register>> {
        for term in self.missing(results.iter().copied()) {
            self.emit_term(term)?;
        }
        for &effect in effects {
            self.emit_effect(effect)?;
        }
        Ok(reductions.iter().enumerate().map(|(index, &it)| self.accumulate(it, totals.get(index).copied())).collect())
    }

    /// With all that they need, at the points in hand.
    pub(super) fn emit_effects(&mut self, effects: &[ValueId]) -> Emission<()> {
        let results = Vec::from_iter(effects.iter().flat_map(|&effect| self.terms_of_effect(effect)));
        self.emit_turn(&results, &[], &[], effects).map(drop)
    }

    fn emit_effect(&mut self, effect: ValueId) -> Emission<()> {
        let variation = self.variation_of_effect(effect);
        match &self.kernel.values[effect].op {
            Op::Store(access, value) => self.store(access, *value, variation),
            Op::AtomicAdd(access, value) => self.atomic_add(access, *value)?,
            Op::Assert(condition, message) => {
                for point in self.points(variation) {
                    if let Some(holds) = self.condition(*condition, point) {
                        let is_inside = self.is_inside(point, variation);
                        self.guard.check(self.code, message, holds, is_inside);
                    }
                }
            }
            _ => unreachable!("it has an effect"),
        }
        Ok(())
    }
}
