//! The changes to a plan that a user can turn off.

use std::collections::BTreeSet;

use super::Plan;

/// docs/optimizer.md describes each. Those from `Fuse` on happen only when a program is prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Optimization {
    Values,
    Masks,
    Views,
    Repeats,
    OwnProducts,
    Merge,
    Constants,
    Branches,
    Fuse,
    Layouts,
    Attention,
    Tiles,
    Kernels,
    Bundle,
    Timing,
    EarlyLaunch,
}

pub type Optimizations = BTreeSet<Optimization>;

impl Optimization {
    pub const ALL: [Self; 16] = [
        Self::Values,
        Self::Masks,
        Self::Views,
        Self::Repeats,
        Self::OwnProducts,
        Self::Merge,
        Self::Constants,
        Self::Branches,
        Self::Fuse,
        Self::Layouts,
        Self::Attention,
        Self::Tiles,
        Self::Kernels,
        Self::Bundle,
        Self::Timing,
        Self::EarlyLaunch,
    ];

    /// Those that write kernels.
    pub const EMITTING: [Self; 6] =
        [Self::Fuse, Self::Layouts, Self::Attention, Self::Tiles, Self::Kernels, Self::Bundle];

    pub fn name(self) -> &'static str {
        match self {
            Self::Values => "values",
            Self::OwnProducts => "own_products",
            Self::Merge => "merge",
            Self::Constants => "constants",
            Self::Branches => "branches",
            Self::Masks => "masks",
            Self::Views => "views",
            Self::Repeats => "repeats",
            Self::Fuse => "fuse",
            Self::Layouts => "layouts",
            Self::Attention => "attention",
            Self::Tiles => "tiles",
            Self::Kernels => "kernels",
            Self::Bundle => "bundle",
            Self::Timing => "timing",
            Self::EarlyLaunch => "early_launch",
        }
    }
}

impl Plan {
    /// Says that an optimization has changed `count` things, which may be none.
    pub fn record_change(&mut self, by: Optimization, count: usize, what: &str) {
        if count > 0 {
            self.changed_by.insert(by);
            self.notes.push(format!("pass {}: {what}: {count}", by.name()));
        }
    }
}
