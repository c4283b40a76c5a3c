//! New weights for the programs that share a state.
//!
//! No program is changed. Each gets a successor over the new weights and the same state, which takes its place behind
//! its handle. So a call has the old weights or the new, takes no lock for that, and never waits for an update.

use std::sync::Arc;

use itertools::Itertools;

use super::Program;
use super::catalog::Catalog;
use super::new_weights::{Change, NewWeights};
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::host;
use crate::replay::Revision;

/// The successors of `programs`, ready for calls, or none if nothing changes.
pub fn update(gpu: &Gpu, programs: &[Arc<Program>], stream: Stream, new: NewWeights) -> Result<Vec<Program>> {
    stream.refuse_capture("an update of weights", "end the capture first")?;
    programs.iter().try_for_each(|program| program.refuse_cpu_state("updated"))?;
    let parts = programs.iter().map(|program| program.weights.all.len() + program.cache.plan_count());
    host::check_room(2048 * parts.sum::<usize>(), "an update of weights")?;
    gpu.reap();
    programs[0].weights.state.drop_unused_copies();
    let catalog = Catalog::of(programs);
    new.with_changes(&catalog, |changes| revise(gpu, programs, &catalog, stream, changes))
}

fn revise(
    gpu: &Gpu,
    programs: &[Arc<Program>],
    catalog: &Catalog,
    stream: Stream,
    changes: &[Change],
) -> Result<Vec<Program>> {
    let resources = &*programs[0].compiled.resources;
    let begin = || Revision::new(gpu, resources, programs.iter().map(|program| &*program.weights).collect(), stream);
    refuse_conflicts(changes, begin)?;
    let mut revision = begin();
    for change in changes {
        let Some(reason) = catalog.why_fixed(change.item) else {
            change.write(&mut revision)?;
            continue;
        };
        // A whole checkpoint has these too, which is no harm while they are as they were.
        let (mut trial, weight) = (begin(), change.item.weight());
        change.write(&mut trial).and_then(|()| trial.wait())?;
        if !trial.successor(weight).map_or(Ok(false), |given| given.equals(gpu, weight))? {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the weight {:?} cannot change, because {reason}", change.item.view.name);
        }
    }
    if revision.is_empty() {
        return Ok(Vec::new());
    }
    programs.iter().try_for_each(|program| program.compiled.folding.repeat(&mut revision, &program.weights))?;
    revision.wait()?;
    programs.iter().map(|program| program.successor_over(gpu, revision.apply(&program.weights))).collect()
}

/// Refuses new values that disagree where their tensors overlap, as tied weights do. The order of writing would matter then.
fn refuse_conflicts<'r, 'd: 'r>(changes: &[Change], begin: impl Fn() -> Revision<'r, 'd>) -> Result<()> {
    let by_weight = changes.iter().into_group_map_by(|change| Arc::as_ptr(change.item.weight()));
    let pairs = by_weight.values().flat_map(|sharing| sharing.iter().copied().tuple_combinations());
    for (one, other) in pairs.filter(|(one, other): &(&Change, &Change)| one.item.may_overlap(&other.item)) {
        let written = |order: [&Change; 2]| {
            let mut trial = begin();
            order.iter().try_for_each(|change| change.write(&mut trial))?;
            trial.wait().map(|()| trial)
        };
        let [forwards, backwards] = [written([one, other])?, written([other, one])?];
        let results = forwards.successor(one.item.weight()).zip(backwards.successor(one.item.weight()));
        if !results.map_or(Ok(true), |(first, second)| first.equals(forwards.gpu, second))? {
            fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "{:?} and {:?} share their memory in the model, but their new values differ",
                one.name,
                other.name
            );
        }
    }
    Ok(())
}
