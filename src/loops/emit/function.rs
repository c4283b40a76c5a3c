//! Calls that are done at points which the code around them chooses, such as a product's weights and its epilogue.

use itertools::Itertools;

use super::code::Register;
use super::places::{Point, Round};
use super::tiling::{Factor, Tiling};
use super::{Emission, Emitter, Writer};
use crate::loops::{Call, Digit, Op, Passed, Sized, Term, TermId};

/// A call that takes `width` neighbouring points along its last axis at a time.
pub struct Function<'f> {
    call: &'f Call,
    tiling: Tiling,
}

impl<'f> Function<'f> {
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
        Ok(Self { call, tiling })
    }
}

impl Emitter<'_> {
    /// `place` has an index for each axis, which counts vectors along the last.
    fn go_to(&mut self, place: &[Register], is_inside: Option<Register>) {
        for (axis, &index) in place.iter().enumerate() {
            let factors = self.tiling.kept.iter().filter(|it| self.tiling.digits[it.digit.index()].axis == axis);
            self.locate(&Vec::from_iter(factors.copied()), index, 0, 0);
        }
        self.rounds = vec![Round { is_inside }];
    }

    fn effects(&self, is_wanted: fn(&Op) -> bool) -> Vec<crate::loops::ValueId> {
        self.kernel.values.indices().filter(|&id| is_wanted(&self.kernel.values[id].op)).collect()
    }
}

impl Writer<'_> {
    /// The function's result at each point of the vector.
    pub(super) fn evaluate(&mut self, function: &Function, place: &[Register]) -> Emission<Vec<Register>> {
        self.with_emitter(function.call, &function.tiling, |emitter, _| {
            emitter.go_to(place, None);
            emitter.emit_effects(&emitter.effects(|op| matches!(op, Op::Assert(..))))?;
            let result = emitter.kernel.result().ok_or("has no result")?;
            for term in emitter.missing(emitter.sized.terms_of([result])) {
                emitter.emit_term(term)?;
            }
            Ok(emitter.all_points().into_iter().map(|point| emitter.value(result, point)).collect())
        })
    }

    /// The loads of an epilogue that do not depend on its sums, for [`Writer::finish_epilogue`].
    pub(super) fn begin_epilogue(
        &mut self,
        function: &Function,
        place: &[Register],
    ) -> Emission<Vec<(TermId, Register)>> {
        self.with_emitter(function.call, &function.tiling, |emitter, _| {
            emitter.go_to(place, None);
            let is_plain_load = |term: &TermId| {
                let Term::Value(value) = emitter.sized.terms[*term] else { return false };
                matches!(&emitter.kernel.values[value].op, Op::Load(access) if access.conditions().next().is_none()
                    && emitter.sized.is_strided(&emitter.sized.sums[access.offset]))
            };
            let loads = Vec::from_iter(emitter.sized.terms.indices().filter(is_plain_load));
            loads.iter().try_for_each(|&load| emitter.emit_term(load))?;
            Ok(loads.into_iter().map(|load| (load, emitter.registers[&(load, Point::default())])).collect())
        })
    }

    pub(super) fn finish_epilogue(
        &mut self,
        function: &Function,
        (place, is_inside): (&[Register], Option<Register>),
        loaded: Vec<(TermId, Register)>,
        sums: &[Register],
    ) -> Emission<()> {
        self.with_emitter(function.call, &function.tiling, |emitter, _| {
            emitter.go_to(place, is_inside);
            let sum = |term: TermId| {
                let Term::Value(value) = emitter.sized.terms[term] else { return None };
                let Op::Argument(parameter) = emitter.kernel.values[value].op else { return None };
                if let Passed::Sum(index) = emitter.call.arguments[parameter] {
                    Some((term, sums[index]))
                } else {
                    None
                }
            };
            let known = Vec::from_iter(emitter.sized.terms.indices().filter_map(sum).chain(loaded));
            emitter.registers.extend(known.into_iter().map(|(term, register)| ((term, Point::default()), register)));
            emitter.emit_effects(&emitter.effects(Op::has_effect))
        })
    }
}
