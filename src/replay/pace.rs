//! How much a call invests in the later calls of its plan.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many graphs an instance keeps. Each holds about a third of a MiB on the GPU.
pub(super) const MOST_GRAPHS: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    StepByStep,
    /// Step by step too, but without asking the libraries again. Learning their launches costs what four calls save.
    Shortcuts,
    /// It costs several calls to build, and is lost unless its shape comes back soon.
    Graph,
}

/// How often a plan is called. Calls on several threads may miscount, which does no harm.
#[derive(Default)]
pub struct Demand {
    calls: AtomicU64,
    last_call: AtomicU64,
    /// How many calls in a row came so soon after the one before that its graph would still have been there.
    streak: AtomicU64,
}

impl Demand {
    /// `number` is the call's among all of its program's, which has made that many plans.
    pub fn note_call(&self, number: u64, plans: usize) -> Pace {
        const FEW_PLANS: usize = 32;
        const REPEATS_FOR_A_GRAPH: u64 = 4;
        const REPEATS_FOR_SHORTCUTS: u64 = 4;
        let repeats = self.calls.fetch_add(1, Relaxed);
        let is_soon = repeats > 0 && number.abs_diff(self.last_call.load(Relaxed)) <= MOST_GRAPHS as u64;
        let streak = if is_soon { self.streak.load(Relaxed) + 1 } else { 0 };
        self.last_call.store(number, Relaxed);
        self.streak.store(streak, Relaxed);
        if streak >= REPEATS_FOR_A_GRAPH || (repeats > 0 && plans <= FEW_PLANS) {
            Pace::Graph
        } else if repeats >= REPEATS_FOR_SHORTCUTS {
            Pace::Shortcuts
        } else {
            Pace::StepByStep
        }
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }
}
