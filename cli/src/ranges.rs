//! Draws shapes that a model takes from the ranges of `--shape`.
//!
//! The library does not list how sizes are related, but it completes shapes and refuses wrong ones. That shows which ranges
//! are *free*, and are drawn. The others follow from those, and only rule draws out.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use devbound::Program;
use fastrand::Rng;

use crate::names::label;
use crate::shapes::{self, Partial, Size};

/// The shape of each input of one call.
pub type Shapes = Vec<Vec<i64>>;

/// Enough for two sizes that must each be a multiple of 64.
const MOST_TRIES: usize = 100_000;

#[derive(Clone, derive_more::Display)]
#[display("the range {}..{} of dimension {dimension} of {label}", sizes.start(), sizes.end())]
struct Range {
    input: usize,
    dimension: usize,
    label: String,
    sizes: RangeInclusive<i64>,
}

impl Range {
    fn size_in(&self, shapes: &Shapes) -> i64 {
        shapes[self.input][self.dimension]
    }

    fn set(&self, partial: &mut Partial, size: i64) {
        partial[self.input].as_mut().expect("the range is one of its sizes")[self.dimension] = size;
    }
}

pub struct Ranges<'p> {
    program: &'p Program,
    fixed: Partial,
    free: Vec<Range>,
    following: Vec<Range>,
    /// Each input without `--shape` that is like one with a range, and that one.
    companions: Vec<(usize, usize)>,
}

/// An exporter often gives a mask sizes of its own, though it only works with those of its tokens.
fn companions(program: &Program, given: &[Option<&[Size]>]) -> Result<Vec<(usize, usize)>> {
    let inputs = program.inputs()?;
    let kind = |input: usize| (inputs[input].dtype, &inputs[input].min_shape, &inputs[input].max_shape);
    let has_range = |input: usize| given[input].is_some_and(|sizes| sizes.iter().any(|size| size.range().is_some()));
    let leader = |input| (0..inputs.len()).find(|&other| has_range(other) && kind(other) == kind(input));
    let open = (0..inputs.len()).filter(|&input| given[input].is_none());
    Ok(open.filter_map(|input| Some((input, leader(input)?))).collect())
}

impl<'p> Ranges<'p> {
    /// `given` has nothing or the sizes for each input.
    pub fn new(program: &'p Program, given: &[Option<&[Size]>]) -> Result<Self> {
        let (fixed, companions) = (shapes::fixed_sizes(given), companions(program, given)?);
        let mut ranges = Self { program, fixed, free: Vec::new(), following: Vec::new(), companions };
        let paths = program.interface()?.input_paths;
        let mut all = Vec::new();
        for (input, (sizes, info)) in given.iter().zip(program.inputs()?).enumerate() {
            let Some(sizes) = sizes else { continue };
            let (label, rank) = (label("input", input, &paths), info.max_shape.len());
            ensure!(sizes.len() == rank, "--shape gives {} dimensions for {label}, but it has {rank}", sizes.len());
            for (dimension, size) in sizes.iter().enumerate() {
                let Some(sizes) = size.range() else { continue };
                let range = Range { input, dimension, label: label.clone(), sizes };
                ranges.check_bounds(&range, info.min_shape[dimension]..=info.max_shape[dimension])?;
                all.push(range);
            }
        }
        for range in all {
            if ranges.decides(&range) { ranges.following.push(range) } else { ranges.free.push(range) }
        }
        Ok(ranges)
    }

    /// All the shapes that fit the ranges and the model are equally likely.
    pub fn draw(&self, random: &mut Rng) -> Result<Shapes> {
        let mut partial = self.fixed.clone();
        let tries = if self.free.iter().all(|it| it.sizes.start() == it.sizes.end()) { 1 } else { MOST_TRIES };
        let mut attempt = || {
            for range in &self.free {
                range.set(&mut partial, random.i64(range.sizes.clone()));
            }
            let shapes = self.complete(&partial)?;
            if let Some(range) = self.following.iter().find(|it| !it.sizes.contains(&it.size_in(&shapes))) {
                bail!("the other sizes demand {}, which is outside {range}", range.size_in(&shapes));
            }
            Ok(shapes)
        };
        (1..tries)
            .find_map(|_| attempt().ok())
            .map_or_else(attempt, Ok)
            .context("no shapes were found that fit both the ranges and the model; in the last draw")
    }

    /// As the library takes them: the free ranges, and each dynamic size that no draw changes.
    pub fn to_prepare(&self) -> Result<String> {
        const DRAWS: usize = 32;
        let mut random = Rng::with_seed(0);
        let draws = (0..DRAWS).map(|_| self.draw(&mut random)).collect::<Result<Vec<_>>>()?;
        let mut statements = Vec::new();
        for (input, shape) in draws[0].iter().enumerate() {
            let steady = (0..shape.len()).filter(|&dim| draws.iter().all(|draw| draw[input][dim] == shape[dim]));
            statements.extend(steady.map(|dim| format!("input{input}[{dim}] = {}", shape[dim])));
        }
        let state =
            |it: &Range| format!("input{}[{}] = {}..{}", it.input, it.dimension, it.sizes.start(), it.sizes.end());
        statements.extend(self.free.iter().map(state));
        Ok(statements.join(";"))
    }

    /// Companions get the shapes of their leaders, if the model takes that.
    fn complete(&self, partial: &Partial) -> Result<Shapes> {
        let shapes = shapes::complete(self.program, partial)?;
        let mut alike = partial.clone();
        for range in &self.following {
            range.set(&mut alike, range.size_in(&shapes));
        }
        for &(input, leader) in &self.companions {
            alike[input] = Some(shapes[leader].clone());
        }
        Ok(shapes::complete(self.program, &alike).unwrap_or(shapes))
    }

    fn check_bounds(&self, range: &Range, bounds: RangeInclusive<i64>) -> Result<()> {
        let Some(&end) = [range.sizes.start(), range.sizes.end()].into_iter().find(|end| !bounds.contains(end)) else {
            return Ok(());
        };
        let allowed = match bounds.into_inner() {
            (least, i64::MAX) => format!("{least} or more"),
            (least, most) if least == most => format!("only {least}"),
            (least, most) => format!("{least} to {most}"),
        };
        let message = format!("{range} includes {end}, but the model takes {allowed}");
        // The library's refusal of a size below 2 says how to allow it.
        let mut partial = self.fixed.clone();
        range.set(&mut partial, end);
        match shapes::complete(self.program, &partial) {
            Err(refusal) if end < 2 => Err(refusal).context(message),
            _ => bail!(message),
        }
    }

    /// Whether the fixed sizes and the free ranges so far leave this dimension no choice. One draw could mislead, since a
    /// size at its bound may leave none either.
    fn decides(&self, range: &Range) -> bool {
        const DRAWS: usize = 4;
        const LARGEST_STEP: i64 = 1 << 12;
        let mut random = Rng::with_seed(0);
        (0..DRAWS).all(|_| {
            let Ok(shapes) = self.draw(&mut random) else { return false };
            let mut partial = self.fixed.clone();
            for free in &self.free {
                free.set(&mut partial, free.size_in(&shapes));
            }
            let chosen = range.size_in(&shapes);
            let mut others = ((chosen - 1).max(0)..chosen.saturating_add(LARGEST_STEP)).filter(|&size| size != chosen);
            others.all(|size| {
                range.set(&mut partial, size);
                shapes::complete(self.program, &partial).is_err()
            })
        })
    }
}
