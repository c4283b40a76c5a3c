//! Queued work. Nothing runs until a thread waits for it, and then only what that wait depends on, on that thread.

use std::collections::HashSet;

use super::context::Owner;
use super::space::View;
use super::work::Work;
use super::{Driver, Locked, PROGRESS};
use crate::config;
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
    pub fn enqueue(&mut self, owner: Owner, mut after: Vec<Ticket>, work: Work) -> Ticket {
        after.retain(|ticket| self.pending.contains_key(ticket));
        if after.is_empty() && matches!(work, Work::Nothing) {
            return 0;
        }
        after.sort_unstable();
        let ticket = self.fresh();
        self.pending.insert(ticket, Pending { owner, after, work: Some(work), polls: 0 });
        ticket
    }

    fn complete(&self, tickets: &[Ticket]) -> bool {
        !tickets.iter().any(|ticket| self.pending.contains_key(ticket))
    }

    fn take_if_runnable(&mut self, ticket: Ticket) -> Option<(Work, View)> {
        let pending = self.pending.get(&ticket)?;
        if !self.complete(&pending.after) || !pending.work.as_ref()?.is_ready(&self.memory.space) {
            return None;
        }
        let peers = self.contexts[&pending.owner.context].peers.clone();
        let view = View { space: self.memory.space.clone(), user: pending.owner, peers };
        Some((self.pending.get_mut(&ticket)?.work.take()?, view))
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
            let Some((work, view)) = self.take_if_runnable(ticket) else { continue };
            let device = view.user.device;
            let outcome = self.unlocked(|| work.run(&{ view }));
            if let Work::Free(address) = work {
                self.memory.remove(address);
            }
            self.pending.remove(&ticket);
            if let Err(fault) = outcome {
                config::log(format_args!("GPU {device}: {:?}: {}", fault.error, fault.detail));
                self.devices[device].fault.get_or_insert(fault.error);
                self.pending.retain(|_, pending| pending.owner.device != device);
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
        let goals = self.pending.iter().filter(|(_, pending)| pending.owner == owner).map(|(&ticket, _)| ticket);
        self.wait(owner.device, &Vec::from_iter(goals))
    }
}
