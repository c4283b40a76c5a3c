//! The sizes for which a caller wants a program prepared, and the shapes that they make.

use std::cell::RefCell;

use itertools::Itertools;

use super::{Axis, Signature};
use crate::error::{Result, error, fail};
use crate::plan::Dims;

/// Where a size that has no range of the caller's ends, unless its file ends it sooner.
const USUAL_END: i64 = 512;
/// Of shapes that are too many to plan: enough to meet the kernels that the libraries choose for them.
const SAMPLE: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
struct Range {
    axis: Axis,
    least: i64,
    most: i64,
    step: i64,
}

impl Range {
    fn count(&self) -> u64 {
        ((self.most - self.least) / self.step) as u64 + 1
    }

    fn size(&self, place: u64) -> i64 {
        self.least + place as i64 * self.step
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct SizeRanges {
    stated: Vec<Range>,
    /// In the place of [`USUAL_END`].
    end: Option<i64>,
}

impl SizeRanges {
    pub fn parse(text: &str) -> Result<Self> {
        let mut ranges = Self::default();
        for statement in text.split([';', '\n']).map(str::trim).filter(|statement| !statement.is_empty()) {
            ranges.add(statement).ok_or_else(|| {
                error!(
                    DEVBOUND_ERROR_INVALID_ARGUMENT,
                    "the range {statement:?} is neither like \"input0[1] = 16..384\" nor like \
                     \"input0[2] = 128..512 by 32\" nor like \"input*[*] <= 1024\""
                )
            })?;
        }
        Ok(ranges)
    }

    fn add(&mut self, statement: &str) -> Option<()> {
        let number = |text: &str| text.trim().parse::<u32>().ok().map(i64::from);
        if let Some((subject, end)) = statement.split_once("<=") {
            self.end = Some(number(end).filter(|_| subject.trim() == "input*[*]")?);
            return Some(());
        }
        let (subject, sizes) = statement.split_once('=')?;
        let (sizes, step) = sizes.split_once("by").unwrap_or((sizes, "1"));
        let (least, most) = sizes.split_once("..").unwrap_or((sizes, sizes));
        let range =
            Range { axis: Axis::parse(subject)?, least: number(least)?, most: number(most)?, step: number(step)? };
        self.stated.retain(|earlier| earlier.axis != range.axis);
        (range.least <= range.most && range.step > 0).then(|| self.stated.push(range))
    }

    /// Ranges are cut to what the program takes.
    pub fn space<'s>(&self, signature: &'s Signature) -> Result<Space<'s>> {
        let mut space = Space { signature, free: Vec::new(), followers: Vec::new(), is_stated: true };
        for &Range { axis: axis @ Axis(input, dim), least, most, step } in &self.stated {
            if !signature.has(axis) {
                fail!(
                    DEVBOUND_ERROR_INVALID_ARGUMENT,
                    "a range names dimension {dim} of input {input}, which does not exist"
                );
            }
            let spec = &signature.inputs[input].spec;
            let first = least + num_integer::div_ceil((spec.min[dim] - least).max(0), step) * step;
            if first > most.min(spec.max[dim]) {
                fail!(
                    DEVBOUND_ERROR_TENSOR_MISMATCH,
                    "the range of {axis} is {least}..{most}, but the program expects {spec}"
                );
            }
            space.free.push(Range { axis, least: first, most: most.min(spec.max[dim]), step });
        }
        let open_shapes = signature.open_shapes();
        for axis @ Axis(input, dim) in space.undecided_axes() {
            let spec = &signature.inputs[input].spec;
            // An exporter often gives a mask sizes of its own, though it only works with those of its tokens.
            let is_leader = |it: &Range| it.axis.1 == dim && open_shapes[it.axis.0] == open_shapes[input];
            let place = space.free.iter().position(is_leader).unwrap_or_else(|| {
                let least = spec.least_usual(dim);
                space.is_stated = false;
                space.free.push(Range {
                    axis,
                    least,
                    most: self.end.unwrap_or(USUAL_END).clamp(least, spec.max[dim]),
                    step: 1,
                });
                space.free.len() - 1
            });
            space.followers.push((axis, place));
        }
        Ok(space)
    }
}

/// Some of its shapes may be ones that the program refuses.
pub struct Space<'s> {
    signature: &'s Signature,
    free: Vec<Range>,
    /// The sizes that neither the caller nor a relation decides, each with the place of its range.
    followers: Vec<(Axis, usize)>,
    /// Whether every range is the caller's.
    pub is_stated: bool,
}

impl Space<'_> {
    fn undecided_axes(&self) -> Vec<Axis> {
        let undecided = RefCell::new(Vec::new());
        self.complete(&Vec::from_iter(self.free.iter().map(|range| range.least)), |axis @ Axis(input, dim)| {
            undecided.borrow_mut().push(axis);
            self.signature.inputs[input].spec.least_usual(dim)
        });
        undecided.into_inner()
    }

    fn complete(&self, sizes: &[i64], other: impl Fn(Axis) -> i64) -> Vec<Dims> {
        let mut shapes = self.signature.open_shapes();
        for (&Range { axis: Axis(input, dim), .. }, &size) in self.free.iter().zip(sizes) {
            shapes[input][dim] = size;
        }
        self.signature.relations.complete(&mut shapes, other);
        shapes
    }

    /// `place` says which size of a range is meant.
    fn at(&self, mut place: impl FnMut(&Range) -> u64) -> Vec<Dims> {
        let sizes = Vec::from_iter(self.free.iter().map(|range| range.size(place(range))));
        self.complete(&sizes, |axis @ Axis(input, dim)| match self.followers.iter().find(|it| it.0 == axis) {
            Some(&(_, range)) => sizes[range],
            None => self.signature.inputs[input].spec.least_usual(dim),
        })
    }

    pub fn largest(&self) -> Vec<Dims> {
        self.at(|range| range.count() - 1)
    }

    pub fn count(&self) -> u64 {
        self.free.iter().map(Range::count).fold(1, u64::saturating_mul)
    }

    /// All, or a sample if they are more than `most`. Any first part of them is spread over the whole space.
    pub fn shapes(&self, most: usize) -> impl Iterator<Item = Vec<Dims>> {
        const RUNGS: u32 = 64;
        const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
        // From the largest down, with as many in each octave, since the rest has few small ones.
        let ladder = (0..=RUNGS).rev().map(|rung| {
            self.at(|range| (range.count() as f64).powf(f64::from(rung) / f64::from(RUNGS)).round() as u64 - 1)
        });
        let count = self.count();
        let mut strides = (count as f64 * GOLDEN_RATIO) as u64..;
        let stride = strides.find(|&stride| num_integer::gcd(stride, count) == 1).unwrap_or(1);
        let scattered = (0..if count <= most as u64 { count } else { SAMPLE }).map(move |index| {
            let mut digits = (u128::from(index) * u128::from(stride) % u128::from(count)) as u64;
            self.at(|range| {
                let place = digits % range.count();
                digits /= range.count();
                place
            })
        });
        ladder.chain(scattered).unique()
    }
}
