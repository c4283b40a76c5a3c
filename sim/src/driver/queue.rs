//! Queued work. Nothing runs until a thread waits for it, and then only what that wait depends on, on that thread.

use std::collections::HashSet;
use std::ffi::CString;
use std::sync::Arc;

use super::context::Owner;
use super::footprint::Footprint;
use super::races::{Actor, Clock};
use super::space::View;
use super::work::Work;
use super::{Driver, Locked, PROGRESS};
use crate::config;
use crate::ptx::Fault;
use crate::status::{Error, Status, require};

/// How often a query of the same pending work says NOT_READY before it runs that work.
const IDLE_POLLS: u32 = 2;

/// Names queued work, which is complete once it is no longer pending. Zero is always complete.
pub type Ticket = usize;

pub struct Pending {
    pub owner: Owner,
    after: Vec<Ticket>,
    /// None while a thread is running it.
    work: Option<Work>,
    polls: u32,
    stream: Actor,
    clock: Arc<Clock>,
    /// Whether a test means it to race.
    is_exempt: bool,
}

/// Orders `goals` and all that they depend on, newest first wherever there is a choice, so that a missing
/// dependency shows. Both `goals` and each list of dependencies must ascend.
pub fn least_convenient_order<'a>(goals: &[usize], dependencies: impl Fn(usize) -> &'a [usize]) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    let mut stack: Vec<_> = goals.iter().map(|&goal| (goal, false)).collect();
    while let Some((item, is_expanded)) = stack.pop() {
        if is_expanded {
            order.push(item);
        } else if seen.insert(item) {
            stack.push((item, true));
            stack.extend(dependencies(item).iter().map(|&dependency| (dependency, false)));
        }
    }
    order
}

impl Driver {
    pub fn enqueue(&mut self, owner: Owner, stream: Actor, mut after: Vec<Ticket>, work: Work) -> Ticket {
        after.retain(|ticket| self.pending.contains_key(ticket));
        if after.is_empty() && matches!(work, Work::Nothing) {
            return 0;
        }
        after.sort_unstable();
        let (ticket, is_exempt) = (self.fresh(), self.thread().ignores_races);
        let mut clock = Clock::from([(stream, ticket)]);
        for (&actor, &last) in after.iter().flat_map(|ticket| self.pending[ticket].clock.iter()) {
            if self.pending.contains_key(&last) {
                clock.entry(actor).and_modify(|known| *known = last.max(*known)).or_insert(last);
            }
        }
        self.races.note_queued(
            stream,
            ticket,
            if let Work::Allocate(range) = &work { Some(range.clone()) } else { None },
        );
        let (work, clock) = (Some(work), Arc::new(clock));
        self.pending.insert(ticket, Pending { owner, after, work, polls: 0, stream, clock, is_exempt });
        ticket
    }

    fn remove(&mut self, ticket: Ticket) {
        if let Some(pending) = self.pending.remove(&ticket) {
            self.races.note_gone(pending.stream, ticket, self.pending.keys().next().copied());
        }
    }

    pub fn drop_work_of(&mut self, is_chosen: impl Fn(Owner) -> bool) {
        let chosen = self.pending.iter().filter(|(_, pending)| is_chosen(pending.owner));
        Vec::from_iter(chosen.map(|(&ticket, _)| ticket)).into_iter().for_each(|ticket| self.remove(ticket));
    }

    /// Holds what some work has just touched against the work that may have run beside it.
    fn look_for_races(&mut self, ticket: Ticket, work: &Work, footprints: &[Footprint]) -> Result<(), Box<Fault>> {
        let now = self.fresh();
        let Some(pending) = self.pending.get(&ticket) else { return Ok(()) };
        if let Work::Wait(_) = work {
            self.races.note_gate(pending.stream, ticket, now);
        }
        self.races.record(footprints, (pending.stream, ticket, &pending.clock), now)
    }

    fn fault(&mut self, ordinal: usize, Fault { error, detail }: Fault) {
        // No tool for real GPUs would tell of a race, so it is never kept quiet.
        if detail.starts_with("a race") {
            eprintln!("devbound-sim: GPU {ordinal}: {detail}");
        } else {
            config::log(format_args!("GPU {ordinal}: {error:?}: {detail}"));
        }
        let device = &mut self.devices[ordinal];
        if device.fault.is_none() {
            (device.fault, device.fault_report) = (Some(error), CString::new(detail).unwrap_or_default());
        }
        self.drop_work_of(|owner| owner.device == ordinal);
    }

    fn complete(&self, tickets: &[Ticket]) -> bool {
        !tickets.iter().any(|ticket| self.pending.contains_key(ticket))
    }

    /// Also says whether what the work touches is wanted.
    fn take_if_runnable(&mut self, ticket: Ticket) -> Option<(Work, View, bool)> {
        let pending = self.pending.get(&ticket)?;
        if !self.complete(&pending.after) || !pending.work.as_ref()?.is_ready(&self.memory.space) {
            return None;
        }
        let peers = self.contexts[&pending.owner.context].peers.clone();
        let (finds_races, space) = (self.races.is_on && !pending.is_exempt, self.memory.space.clone());
        let is_watched = finds_races && self.races.watches(pending.stream);
        let view = View { space, user: pending.owner, peers, finds_races, marks: None.into() };
        Some((self.pending.get_mut(&ticket)?.work.take()?, view, is_watched))
    }
}

impl Locked {
    /// Runs what `goals` need, as far as gates and other threads allow.
    pub fn advance(&mut self, goals: &[Ticket]) {
        let mut goals = goals.to_vec();
        goals.sort_unstable();
        let order =
            least_convenient_order(&goals, |ticket| self.pending.get(&ticket).map_or(&[], |pending| &pending.after));
        for ticket in order {
            let Some((work, view, is_watched)) = self.take_if_runnable(ticket) else { continue };
            let device = view.user.device;
            let outcome = self.unlocked(|| work.run(&{ view }, is_watched));
            let outcome = outcome.and_then(|footprints| self.look_for_races(ticket, &work, &footprints));
            if let Work::Free(range) = work {
                self.memory.remove(range.start);
            }
            self.remove(ticket);
            if let Err(fault) = outcome {
                self.fault(device, *fault);
            }
            PROGRESS.notify_all();
        }
    }

    pub fn wait(&mut self, device: usize, goals: &[Ticket]) -> Status {
        loop {
            self.advance(goals);
            if self.complete(goals) {
                return self.healthy(device);
            }
            self.pause();
        }
    }

    pub fn poll(&mut self, device: usize, goals: &[Ticket]) -> Status {
        let newest = goals.iter().filter(|goal| self.pending.contains_key(goal)).max();
        if let Some(pending) = newest.and_then(|ticket| self.pending.get_mut(ticket)) {
            pending.polls = pending.polls.saturating_add(1);
            if pending.polls > IDLE_POLLS {
                self.advance(goals);
            }
        }
        self.healthy(device)?;
        require(self.complete(goals), Error::NotReady)
    }

    pub fn wait_for_context(&mut self, owner: Owner) -> Status {
        self.wait_for_some(owner, |_| true)
    }

    /// For a call that gives something back. Hardware waits for the whole context there, but nothing promises that, so
    /// this waits only for the work that `uses` it. A context that is captured from has no other way to wait for all.
    pub fn wait_before_release(&mut self, owner: Owner, uses: impl Fn(&Work) -> bool) -> Status {
        let waits_for_all = self.contexts.get(&owner.context).is_some_and(|context| context.has_been_captured);
        self.wait_for_some(owner, |work| waits_for_all || uses(work))
    }

    fn wait_for_some(&mut self, owner: Owner, is_wanted: impl Fn(&Work) -> bool) -> Status {
        let is_goal = |pending: &Pending| pending.owner == owner && pending.work.as_ref().is_none_or(&is_wanted);
        let goals = self.pending.iter().filter(|(_, pending)| is_goal(pending)).map(|(&ticket, _)| ticket);
        self.wait(owner.device, &Vec::from_iter(goals))
    }
}
