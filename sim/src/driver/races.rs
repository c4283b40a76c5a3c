//! Finds two pieces of work that touch one byte with nothing to order them, in whichever order they happen to run here.
//!
//! Work runs only for a host that waits for it. So one piece happens before another if it had finished when the other was
//! queued, or if a chain of streams and events leads from it to the other.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;

use super::footprint::{Footprint, Touch};
use super::queue::Ticket;
use crate::ptx::Fault;
use crate::status::Error;

/// A stream's id, or a node's place in its graph.
pub type Actor = usize;

/// For each stream, the last of its work that comes before some work, among what was pending when that was queued.
pub type Clock = BTreeMap<Actor, Ticket>;

/// Work that has run. Tickets also serve as times.
#[derive(Clone, PartialEq, Eq)]
pub struct Past {
    pub actor: Actor,
    pub ticket: Ticket,
    pub finished: Ticket,
    pub name: Arc<str>,
}

/// The last write of each byte, and each actor's last read and atomic operation.
#[derive(Default)]
pub struct Shadow {
    writes: RangeMap<u64, Past>,
    others: BTreeMap<(Actor, Touch), RangeMap<u64, Past>>,
}

fn verb(touch: Touch) -> &'static str {
    match touch {
        Touch::Read => "reads",
        Touch::Atomic => "atomically updates",
        Touch::Write => "writes",
    }
}

fn race(address: u64, [(first, did), (second, does)]: [(&str, Touch); 2]) -> Box<Fault> {
    let (did, does) = (verb(did), verb(does));
    Fault::new(
        Error::LaunchFailed,
        format!("a race at {address:#x}: {first} {did} it and {second} {does} it, in no order"),
    )
}

impl Shadow {
    pub fn check(&self, footprint: &Footprint, is_before: impl Fn(&Past) -> bool) -> Result<(), Box<Fault>> {
        for (touch, range) in &footprint.touches {
            let others = self.others.iter().map(|(&(_, other), map)| (other, map)).filter(|(other, _)| other != touch);
            for (other, map) in others.chain([(Touch::Write, &self.writes)]) {
                if let Some((at, past)) = map.overlapping(range).find(|(_, past)| !is_before(past)) {
                    return Err(race(at.start.max(range.start), [(&past.name, other), (&footprint.name, *touch)]));
                }
            }
        }
        Ok(())
    }

    pub fn add(&mut self, footprint: &Footprint, actor: Actor, ticket: Ticket, finished: Ticket) {
        for (touch, range) in footprint.touches.iter().filter(|(_, range)| !range.is_empty()) {
            let map =
                if *touch == Touch::Write { &mut self.writes } else { self.others.entry((actor, *touch)).or_default() };
            map.insert(range.clone(), Past { actor, ticket, finished, name: footprint.name.clone() });
        }
    }
}

/// What is known of the order of all streams' work.
#[derive(Default)]
pub struct Races {
    pub is_on: bool,
    shadow: Shadow,
    /// How much pending work each stream has.
    pending: BTreeMap<Actor, usize>,
    /// When each stream's work last left something in the shadow.
    last_added: BTreeMap<Actor, Ticket>,
    /// The waits for a value that have passed. Whatever had finished by then may have been what they waited for.
    gates: Vec<(Actor, Ticket, Ticket)>,
    /// Pool memory whose allocation is still queued.
    unborn: BTreeMap<Ticket, Range<u64>>,
}

impl Races {
    pub fn note_queued(&mut self, actor: Actor, ticket: Ticket, allocated: Option<Range<u64>>) {
        *self.pending.entry(actor).or_default() += 1;
        self.unborn.extend(allocated.map(|range| (ticket, range)));
    }

    /// `oldest` is the oldest work that is still pending. Nothing that finished before it was queued can race any more.
    pub fn note_gone(&mut self, actor: Actor, ticket: Ticket, oldest: Option<Ticket>) {
        self.unborn.remove(&ticket);
        self.pending.entry(actor).and_modify(|count| *count -= 1);
        self.pending.retain(|_, count| *count > 0);
        let oldest = oldest.unwrap_or(Ticket::MAX);
        self.gates.retain(|&(_, _, passed)| passed > oldest);
        self.last_added.retain(|_, finished| *finished > oldest);
        self.shadow.others.retain(|(actor, _), _| self.last_added.contains_key(actor));
        if self.last_added.is_empty() {
            self.shadow.writes.clear();
        }
    }

    pub fn note_gate(&mut self, actor: Actor, ticket: Ticket, now: Ticket) {
        self.gates.push((actor, ticket, now));
    }

    /// Whether work of this stream could race with any other. Most work cannot, and then runs at full speed.
    pub fn watches(&self, actor: Actor) -> bool {
        self.is_on && self.pending.keys().chain(self.last_added.keys()).any(|&other| other != actor)
    }

    pub fn record(
        &mut self,
        footprints: &[Footprint],
        (actor, ticket, clock): (Actor, Ticket, &Clock),
        now: Ticket,
    ) -> Result<(), Box<Fault>> {
        let follows = |actor: Actor, ticket: Ticket| clock.get(&actor).is_some_and(|&last| ticket <= last);
        let gates = self.gates.iter().filter(|&&(actor, ticket, _)| follows(actor, ticket));
        let horizon = gates.map(|&(_, _, passed)| passed).fold(ticket, Ticket::max);
        for footprint in footprints {
            self.check_allocated(footprint, ticket)?;
            self.shadow.check(footprint, |past| past.finished < horizon || follows(past.actor, past.ticket))?;
        }
        footprints.iter().for_each(|footprint| self.shadow.add(footprint, actor, ticket, now));
        self.last_added.extend(footprints.first().map(|_| (actor, now)));
        Ok(())
    }

    /// An allocation that this work waited for would have run already. The other stream may never run it.
    fn check_allocated(&self, footprint: &Footprint, own: Ticket) -> Result<(), Box<Fault>> {
        for (_, unborn) in self.unborn.iter().filter(|(ticket, _)| **ticket != own) {
            let meets = |(_, range): &&(Touch, Range<u64>)| range.start < unborn.end && unborn.start < range.end;
            if let Some((touch, range)) = footprint.touches.iter().find(meets) {
                let parties = [("cuMemAllocAsync", Touch::Write), (&*footprint.name, *touch)];
                return Err(race(range.start.max(unborn.start), parties));
            }
        }
        Ok(())
    }
}
