//! The sizes that `--shape` gives.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, derive_more::Display)]
pub enum Size {
    Fixed(i64),
    /// With both ends.
    #[display("{_0}..{_1}")]
    Range(i64, i64),
}

impl Size {
    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.trim().parse().ok().filter(|&size| size >= 0);
        match text.split_once("..") {
            Some((least, most)) => Some(Self::Range(number(least)?, number(most)?)),
            None => number(text).map(Self::Fixed),
        }
    }

    pub fn fixed(self) -> Option<i64> {
        if let Self::Fixed(size) = self { Some(size) } else { None }
    }

    pub fn range(self) -> Option<RangeInclusive<i64>> {
        if let Self::Range(least, most) = self { Some(least..=most) } else { None }
    }
}

/// An input's name and its sizes.
pub fn parse(text: &str) -> Result<(String, Vec<Size>)> {
    let parse = || {
        let (input, sizes) = text.rsplit_once('=')?;
        Some((input, sizes.split(['x', ',']).map(Size::parse).collect::<Option<Vec<_>>>()?))
    };
    let (input, sizes) =
        parse().context("write the input's index or name and its sizes, as in 0=8x32, or for bench 0=2..8x32")?;
    for size in &sizes {
        ensure!(size.range().is_none_or(|range| !range.is_empty()), "the range {size} is empty; put its least first");
    }
    Ok((input.into(), sizes))
}

/// The size that the library is left to choose.
pub const OPEN: i64 = -1;

/// For each input, nothing or its sizes.
pub type Partial = Vec<Option<Vec<i64>>>;

/// The sizes that are one number. Those with a range are open.
pub fn fixed_sizes(given: &[Option<&[Size]>]) -> Partial {
    let fixed = |sizes: &[Size]| sizes.iter().map(|size| size.fixed().unwrap_or(OPEN)).collect();
    given.iter().map(|sizes| sizes.map(fixed)).collect()
}

pub fn complete(program: &devbound::Program, partial: &Partial) -> devbound::Result<Vec<Vec<i64>>> {
    program.input_shapes(&Vec::from_iter(partial.iter().map(Option::as_deref)))
}
