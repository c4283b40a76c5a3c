//! Tensors whose indices are linear in a nest of loops, which covers products, convolutions and attention.

use std::ops::Range;

use crate::format::DType;
use crate::loops::{Binary, Composer, ValueId};
use crate::plan::{Layout, Operand};

/// Several may make up one axis of the work, such as the image, the row and the column of a convolution's result.
#[derive(Clone, Copy)]
pub struct Loop {
    pub axis: usize,
    pub count: i64,
}

/// The outermost first.
#[derive(Clone, Default)]
pub struct Nest(pub Vec<Loop>);

/// A loop's place in its nest, and how far one turn of it moves an index.
pub type Move = (usize, i64);

/// Its first value, and what moves it.
pub type Index = (i64, Vec<Move>);

/// Where the index leaves the size, the tensor counts as zero.
#[derive(Clone)]
pub struct Dimension {
    pub size: i64,
    pub stride: i64,
    pub first: i64,
    pub moves: Vec<Move>,
}

#[derive(Clone)]
pub struct Indexed {
    pub operand: Operand,
    pub dtype: DType,
    pub dimensions: Vec<Dimension>,
}

/// An element's offset, and whether it exists.
pub type Place = (ValueId, Option<ValueId>);

impl Nest {
    /// Returns its place.
    pub fn add(&mut self, axis: usize, count: i64) -> usize {
        self.0.push(Loop { axis, count });
        self.0.len() - 1
    }

    pub fn length(&self, axis: usize) -> i64 {
        self.along(axis).map(|place| self.0[place].count).product()
    }

    /// The innermost first.
    pub fn along(&self, axis: usize) -> impl Iterator<Item = usize> {
        (0..self.0.len()).rev().filter(move |&place| self.0[place].axis == axis)
    }

    /// Of a dimension's index.
    pub fn range(&self, dimension: &Dimension) -> Range<i64> {
        let reaches = dimension.moves.iter().map(|&(place, step)| step * (self.0[place].count - 1));
        reaches.fold(dimension.first..dimension.first + 1, |range, reach| {
            range.start + reach.min(0)..range.end + reach.max(0)
        })
    }
}

impl Dimension {
    pub fn step_of(&self, place: usize) -> i64 {
        self.moves.iter().filter(|it| it.0 == place).map(|it| it.1).sum()
    }
}

impl Indexed {
    /// `indices` has one for each of the layout's dimensions.
    pub fn new(operand: &Operand, layout: &Layout, indices: impl IntoIterator<Item = Index>) -> Self {
        let dimension = |((first, moves), (&size, &stride))| Dimension { size, stride, first, moves };
        let dimensions = indices.into_iter().zip(layout.shape.iter().zip(&layout.strides)).map(dimension).collect();
        let operand = Operand::of_tensor(operand.address, layout, operand.access, operand.role);
        Self { operand, dtype: layout.dtype, dimensions }
    }

    /// With one loop for each dimension.
    pub fn plain(operand: &Operand, layout: &Layout, loops: &[usize]) -> Self {
        // A size of 1 is broadcast.
        let moves = |(&place, &size)| (0, if size == 1 { Vec::new() } else { vec![(place, 1)] });
        Self::new(operand, layout, loops.iter().zip(&layout.shape).map(moves))
    }

    pub fn elements(&self) -> i64 {
        self.dimensions.iter().map(|it| it.size).product()
    }

    /// In elements.
    pub fn step_of(&self, place: usize) -> i64 {
        self.dimensions.iter().map(|it| it.step_of(place) * it.stride).sum()
    }

    /// With the loops of an axis stopped at one index.
    pub fn at(&self, nest: &Nest, axis: usize, mut index: i64) -> Self {
        let mut stopped = self.clone();
        for place in nest.along(axis) {
            for dimension in &mut stopped.dimensions {
                dimension.first += dimension.step_of(place) * (index % nest.0[place].count);
                dimension.moves.retain(|it| it.0 != place);
            }
            index /= nest.0[place].count;
        }
        stopped
    }

    /// `indices` has one for each axis that the tensor moves along. With `clamps`, the offset is always an element's.
    pub fn place(&self, composer: &mut Composer, nest: &Nest, indices: &[(usize, ValueId)], clamps: bool) -> Place {
        let is_inside = |it: &&Dimension| nest.range(it).start >= 0 && nest.range(it).end <= it.size;
        let (inside, leaving): (Vec<_>, Vec<_>) = self.dimensions.iter().partition(is_inside);
        let mut offset = composer.number(inside.iter().map(|it| it.first * it.stride).sum());
        let mut own_indices = Vec::from_iter(leaving.iter().map(|it| composer.number(it.first)));
        let step_of = |place| inside.iter().map(|it| it.step_of(place) * it.stride).sum::<i64>();
        let is_bounded = |place| leaving.iter().any(|it| it.step_of(place) != 0);
        for &(axis, index) in indices {
            let mut places = nest.along(axis).filter(|&place| nest.0[place].count > 1).peekable();
            let mut below = 1;
            while let Some(place) = places.next() {
                // Loops that go on from each other become one, so that a vector can span them.
                let (step, mut count) = (step_of(place), nest.0[place].count);
                let goes_on =
                    |next: usize, count| !is_bounded(place) && !is_bounded(next) && step_of(next) == step * count;
                while let Some(next) = places.next_if(|&next| goes_on(next, count)) {
                    count *= nest.0[next].count;
                }
                let digit = composer.digit(index, below, count);
                offset = composer.scaled_plus(digit, step, offset);
                for (own, dimension) in own_indices.iter_mut().zip(&leaving) {
                    *own = composer.scaled_plus(digit, dimension.step_of(place), *own);
                }
                below *= count;
            }
        }
        let mut mask = None;
        for (mut index, dimension) in own_indices.into_iter().zip(leaving) {
            let zero = composer.number(0);
            let is_after_start = composer.build.binary(Binary::LessOrEqual, zero, index);
            let is_before_end = composer.by_number(Binary::Less, index, dimension.size);
            mask =
                [is_after_start, is_before_end].into_iter().fold(mask, |mask, holds| composer.both(mask, Some(holds)));
            if clamps {
                index = composer.by_number(Binary::Max, index, 0);
                index = composer.by_number(Binary::Min, index, dimension.size - 1);
            }
            offset = composer.scaled_plus(index, dimension.stride, offset);
        }
        (offset, mask)
    }
}
