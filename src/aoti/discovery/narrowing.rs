//! Chooses among the formulas that fit a size's bounds, by how the code reads that input.

use itertools::Itertools;

use super::bounds::equalities_first;
use super::order::{fits_strides, fits_usual_strides, fits_walks};
use super::reads::Read;
use crate::plan::Dims;
use crate::signature::{Formula, Input, OPEN, Relation, size_in};

/// Of the shapes that an input may have by its relations.
const MOST_SHAPES: usize = 4096;

pub struct Evidence<'e> {
    /// All inputs' shapes, with a prime for each free size.
    pub labels: &'e [Dims],
    pub index: usize,
    pub input: &'e Input,
    pub reads: &'e [&'e Read],
}

fn elements(shape: &Dims) -> Option<i64> {
    shape.iter().try_fold(1i64, |all, &size| all.checked_mul(size))
}

fn has_too_many_shapes(relations: &[Relation]) -> bool {
    relations.iter().fold(1usize, |all, it| all.saturating_mul(it.formulas.len())) > MOST_SHAPES
}

/// `keeps` gets the place of a relation, and one of its formulas.
fn filtered(relations: &[Relation], keeps: impl Fn(usize, &Formula) -> bool) -> Vec<Relation> {
    let relation = |(place, Relation { axis, formulas }): (usize, &Relation)| Relation {
        axis: *axis,
        formulas: formulas.iter().filter(|formula| keeps(place, formula)).cloned().collect(),
    };
    relations.iter().enumerate().map(relation).collect()
}

fn likeliest(relations: &[Relation]) -> Vec<Relation> {
    relations.iter().map(|it| Relation { axis: it.axis, formulas: equalities_first(it.formulas.clone()) }).collect()
}

impl Evidence<'_> {
    /// The strongest evidence that some formulas fit decides. First comes a read that ends where the input does, then one
    /// that goes over all its rows, then the strides, and last that nothing is read past its end.
    pub fn narrow(&self, possible: &[Relation]) -> Vec<Relation> {
        let end = self.reads.iter().filter_map(|read| read.walk.end).max();
        let span = self.reads.iter().filter_map(|read| read.walk.span).max();
        let holds_the_end = |shape: &Dims| elements(shape) >= end;
        let has_the_strides = |shape: &Dims| holds_the_end(shape) && fits_strides(self.input, shape, self.reads);
        let with_all_sizes = self
            .with_elements(possible, end, |shape| fits_walks(self.input, shape, self.reads))
            .or_else(|| self.with_elements(possible, end, |_| true))
            .or_else(|| self.with_elements(possible, span, has_the_strides));
        let narrowed = with_all_sizes
            .map(|relations| self.in_order_of_a_result(likeliest(&relations)))
            .or_else(|| self.fitting(possible, has_the_strides))
            .or_else(|| self.fitting(possible, holds_the_end));
        likeliest(narrowed.as_deref().unwrap_or(possible))
    }

    /// For sizes that are known but for their order. A row-major input has that of a result, if no operator on the way moves them.
    fn in_order_of_a_result(&self, relations: Vec<Relation>) -> Vec<Relation> {
        let plain_reads = self.reads.iter().filter(|read| !read.may_permute && !read.may_reshape);
        let results = plain_reads.flat_map(|read| &read.walk.results).collect_vec();
        let fits = |shape: &Dims| {
            let has_them_in_order = |result: &&Vec<i64>| {
                let mut rest = result.iter();
                relations.iter().all(|relation| rest.contains(&shape[relation.axis.1]))
            };
            results.iter().any(has_them_in_order) && fits_usual_strides(self.input, shape, self.reads)
        };
        self.fitting(&relations, fits).unwrap_or(relations)
    }

    /// The shapes that the relations allow the input, where the sizes that are not open in `settled` overrule them.
    /// `None` if they are too many.
    pub fn shapes_with(&self, relations: &[Relation], settled: &Dims) -> Option<Vec<Dims>> {
        let overruled = |relation: &Relation| match settled[relation.axis.1] {
            OPEN => relation.clone(),
            size => Relation { axis: relation.axis, formulas: vec![Formula::Number(size)] },
        };
        let relations = relations.iter().map(overruled).collect_vec();
        (!has_too_many_shapes(&relations)).then(|| self.shapes_by(&relations).map(|(shape, _)| shape).collect())
    }

    /// The shapes that the relations allow the input, each with the formula that it takes from each.
    fn shapes_by<'r>(&self, relations: &'r [Relation]) -> impl Iterator<Item = (Dims, Vec<&'r Formula>)> {
        let shape = move |formulas: Vec<&'r Formula>| {
            let mut shape = self.labels[self.index].clone();
            for (relation, formula) in relations.iter().zip(&formulas) {
                shape[relation.axis.1] = self.size_by(formula)?;
            }
            Some((shape, formulas))
        };
        relations.iter().map(|it| it.formulas.iter()).multi_cartesian_product().filter_map(shape)
    }

    fn size_by(&self, formula: &Formula) -> Option<i64> {
        formula.value(&size_in(self.labels)).filter(|&size| size > 0)
    }

    /// Each size must divide that count, which leaves few shapes to try.
    fn with_elements(
        &self,
        relations: &[Relation],
        count: Option<i64>,
        fits: impl Fn(&Dims) -> bool,
    ) -> Option<Vec<Relation>> {
        let count = count?;
        let divisors = filtered(relations, |_, formula| self.size_by(formula).is_some_and(|size| count % size == 0));
        self.fitting(&divisors, |shape| elements(shape) == Some(count) && fits(shape))
    }

    /// With only the formulas of shapes that fit, or `None` if none does. Trying some of the shapes would prove nothing.
    fn fitting(&self, relations: &[Relation], fits: impl Fn(&Dims) -> bool) -> Option<Vec<Relation>> {
        let tried = if has_too_many_shapes(relations) { likeliest(relations) } else { relations.to_vec() };
        if has_too_many_shapes(&tried) {
            return None;
        }
        let kept = self.shapes_by(&tried).filter(|(shape, _)| fits(shape)).map(|(_, formulas)| formulas).collect_vec();
        (!kept.is_empty()).then(|| filtered(&tried, |place, formula| kept.iter().any(|it| it[place] == formula)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::DType;
    use crate::signature::{Axis, Spec};

    #[test]
    fn the_shapes_are_given_all_or_not_at_all() {
        let open = Dims::from_slice(&[OPEN, OPEN]);
        let spec = Spec { name: c"x".into(), dtype: DType::Float32, min: [2, 2][..].into(), max: [99, 99][..].into() };
        let input = Input::new(spec, vec![0, 1], [None, Some(1)][..].into(), false);
        let evidence = Evidence { labels: std::slice::from_ref(&open), index: 0, input: &input, reads: &[] };
        let relation = |dim| Relation { axis: Axis(0, dim), formulas: (1..=70).map(Formula::Number).collect() };
        let count = |settled: &Dims| evidence.shapes_with(&[relation(0), relation(1)], settled).map(|it| it.len());
        assert_eq!(count(&open), None);
        assert_eq!(count(&Dims::from_slice(&[5, OPEN])), Some(70));
    }
}
