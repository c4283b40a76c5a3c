//! Calls that are done at points which the code around them chooses, such as a product's weights and its epilogue.

use index_vec::IndexVec;
use itertools::Itertools;

use super::code::Register;
use super::places::{self, Point, Round, Variation};
use super::tiling::{Factor, Tiling};
use super::{Emission, Emitter, Writer};
use crate::loops::{Access, Call, Digit, Op, Passed, Sized, Term, TermId, ValueId};

/// A call, and how its points are taken.
pub struct Function<'f> {
    pub call: &'f Call,
    pub tiling: Tiling,
    pub sized: Sized<'f>,
    pub variations: IndexVec<TermId, Variation>,
}

/// Terms of an epilogue that have their registers already.
pub type Known = Vec<((TermId, Point), Register)>;

impl<'f> Function<'f> {
    pub fn tiled(call: &'f Call, tiling: Tiling) -> Self {
        let sized = Sized::with_digits(&call.kernel, &call.numbers(), &tiling.digits);
        let mut function = Self { call, variations: IndexVec::new(), tiling, sized };
        function.variations =
            places::variations(&function.sized, &function.tiling, |term| function.sum(term).is_some());
        function
    }

    /// One that takes `width` neighbouring points along its last axis at a time.
    pub fn new(call: &'f Call, width: i64) -> Emission<Self> {
        let sized = Sized::whole(&call.kernel, &call.numbers());
        let mut tiling = Tiling { kept_threads: 1, reducing_threads: 1, rounds: 1, unrolled: 1, ..Tiling::default() };
        for (_, mut digit) in sized.digits().sorted_by_key(|(_, digit)| (digit.axis, digit.stride)) {
            if width > 1 && (digit.axis + 1, digit.stride) == (sized.lengths.len(), 1) {
                if digit.count % width != 0 {
                    return Err("has lines that are not made of whole vectors".into());
                }
                tiling.inner.push(TermId::new(tiling.digits.len()));
                tiling.digits.push(Digit { count: width, ..digit });
                digit = Digit { stride: width, count: digit.count / width, ..digit };
            }
            if digit.count > 1 {
                tiling.kept.push(Factor { digit: TermId::new(tiling.digits.len()), count: digit.count, weight: 1 });
                tiling.digits.push(digit);
            }
        }
        Ok(Self::tiled(call, tiling))
    }

    pub fn width(&self) -> i64 {
        self.tiling.vector_points()
    }

    /// For each term, whether it is one of those, or is computed from one.
    pub fn following(&self, is_source: impl Fn(TermId) -> bool) -> IndexVec<TermId, bool> {
        let mut follows = IndexVec::<TermId, bool>::new();
        for term in self.sized.terms.indices() {
            follows.push(is_source(term) || self.sized.operands(term).iter().any(|&operand| follows[operand]));
        }
        follows
    }

    pub fn is_along(&self, term: TermId, axis: usize) -> bool {
        self.sized.digit(term).is_some_and(|digit| digit.axis == axis)
    }

    fn op(&self, term: TermId) -> Option<&Op> {
        if let Term::Value(value) = self.sized.terms[term] { Some(&self.call.kernel.values[value].op) } else { None }
    }

    pub fn load(&self, term: TermId) -> Option<&Access> {
        self.op(term)?.access()
    }

    /// Which of a product's sums the term is.
    pub fn sum(&self, term: TermId) -> Option<usize> {
        let &Op::Argument(parameter) = self.op(term)? else { return None };
        if let Passed::Sum(index) = self.call.arguments[parameter] { Some(index) } else { None }
    }
}

impl Emitter<'_> {
    /// `place` has an index for each axis, which counts vectors along the last.
    pub(super) fn go_to(&mut self, place: &[Register], is_inside: Option<Register>) {
        for (axis, &index) in place.iter().enumerate() {
            let factors = self.tiling.kept.iter().filter(|it| self.tiling.digits[it.digit.index()].axis == axis);
            self.locate(&Vec::from_iter(factors.copied()), index, 0, 0);
        }
        self.rounds = vec![Round { is_inside }];
    }

    fn effects(&self, is_wanted: fn(&Op) -> bool) -> Vec<ValueId> {
        self.kernel.values.indices().filter(|&id| is_wanted(&self.kernel.values[id].op)).collect()
    }
}

impl Writer<'_> {
    /// The function's result at each point of the vector.
    pub(super) fn evaluate(&mut self, function: &Function, place: &[Register]) -> Emission<Vec<Register>> {
        self.with_emitter(function, |emitter, _| {
            emitter.go_to(place, None);
            emitter.emit_effects(&emitter.effects(|op| matches!(op, Op::Assert(..))))?;
            let result = emitter.kernel.result().ok_or("has no result")?;
            for term in emitter.missing(emitter.sized.terms_of([result])) {
                emitter.emit_term(term)?;
            }
            Ok(emitter.all_points().into_iter().map(|point| emitter.value(result, point)).collect())
        })
    }

    /// Computes the terms of an epilogue that are wanted, with all that they need.
    pub(super) fn compute_ahead(
        &mut self,
        function: &Function,
        place: &[Register],
        is_wanted: impl Fn(TermId) -> bool,
    ) -> Emission<Known> {
        self.with_emitter(function, |emitter, _| {
            emitter.go_to(place, None);
            for term in emitter.missing(function.sized.terms.indices().filter(|&term| is_wanted(term))) {
                emitter.emit_term(term)?;
            }
            Ok(emitter.registers.drain().collect())
        })
    }

    /// The loads of an epilogue that do not depend on its sums, for [`Writer::finish_epilogue`].
    pub(super) fn begin_epilogue(&mut self, function: &Function, place: &[Register]) -> Emission<Known> {
        let is_plain = |load: &Access| {
            load.conditions().next().is_none() && function.sized.is_strided(&function.sized.sums[load.offset])
        };
        self.compute_ahead(function, place, |term| function.load(term).is_some_and(is_plain))
    }

    /// `sums` has those of each point of the vector.
    pub(super) fn finish_epilogue(
        &mut self,
        function: &Function,
        (place, is_inside): (&[Register], Option<Register>),
        known: Known,
        sums: &[Vec<Register>],
    ) -> Emission<()> {
        self.with_emitter(function, |emitter, _| {
            emitter.go_to(place, is_inside);
            emitter.registers.extend(known);
            for term in function.sized.terms.indices() {
                if let Some(index) = function.sum(term) {
                    let points = emitter.all_points().into_iter().zip(sums);
                    emitter.registers.extend(points.map(|(point, sums)| ((term, point), sums[index])));
                }
            }
            emitter.emit_effects(&emitter.effects(Op::has_effect))
        })
    }
}
