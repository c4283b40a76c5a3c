//! One log of failures, and the calls and kernels that its numbers stand for.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::{Failure, Soundness, Tally, Turn};
use crate::error::{Error, error};
use crate::sync::Mutex;

/// The layout is that of `Log` in `kernel/builtin/guard.cuh`.
pub const LOGGED_CALLS: usize = 1024;
pub const LOG_BYTES: usize = 16 * (1 + LOGGED_CALLS);

/// Who hears of a call's failure.
#[derive(Clone)]
pub enum Heir {
    /// The next wait for its stream.
    Stream,
    /// The call itself, which waits at least for its checks.
    Caller,
    /// An event or a callback.
    Slot(Arc<OnceLock<Error>>),
}

#[derive(Clone)]
pub struct QueuedCall {
    pub tally: Arc<Tally>,
    /// Among its program's calls, from 1.
    pub number: u64,
    /// `None` if it was captured.
    pub stream: Option<u64>,
    pub order: u64,
    pub heir: Heir,
}

impl QueuedCall {
    pub(super) fn failed(self, error: Error) -> Failure {
        self.tally.failures.fetch_add(1, Ordering::Relaxed);
        Failure { tally: self.tally, number: self.number, stream: self.stream, order: self.order, error }
    }
}

pub struct Watch {
    log: usize,
    program: Arc<str>,
    /// If the calls write a state.
    spoils: Option<Arc<Soundness>>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// Each with what its checks say.
    kernels: Vec<(Arc<str>, Arc<[String]>)>,
    /// The newest. A captured one stands for every launch of its graph.
    calls: VecDeque<(QueuedCall, Option<Turn>)>,
    call_count: u64,
    entries_read: u64,
    /// With the number of its call here.
    latest: Option<(u64, Error)>,
}

impl Watch {
    /// `log` is the address of [`LOG_BYTES`] of pinned memory, whose first word is zero.
    pub fn new(log: usize, program: Arc<str>, spoils: Option<Arc<Soundness>>) -> Arc<Self> {
        let notes = Notes { calls: VecDeque::with_capacity(LOGGED_CALLS), ..Notes::default() };
        Arc::new(Self { log, program, spoils, notes: Mutex::new(notes) })
    }

    /// Returns the number by which the kernel is to name itself.
    pub fn add_kernel(&self, name: &Arc<str>, checks: &Arc<[String]>) -> u64 {
        let kernels = &mut self.notes.lock().kernels;
        let known = kernels.iter().position(|it| it.0 == *name && it.1 == *checks);
        known.unwrap_or_else(|| {
            kernels.push((name.clone(), checks.clone()));
            kernels.len() - 1
        }) as u64
    }

    /// Before its kernels are queued. Says whether a call has failed since the last one was added.
    pub fn add_call(&self, call: QueuedCall, turn: Option<Turn>) -> bool {
        let mut notes = self.notes.lock();
        if notes.calls.len() == LOGGED_CALLS {
            notes.calls.pop_front();
        }
        notes.calls.push_back((call, turn));
        notes.call_count += 1;
        notes.latest.take().is_some()
    }

    /// That of the newest call, if it has been read from the log.
    pub fn failure(&self) -> Option<Error> {
        let notes = self.notes.lock();
        notes.latest.as_ref().filter(|(call, _)| *call == notes.call_count).map(|(_, error)| error.clone())
    }

    fn word(&self, index: usize) -> u64 {
        // SAFETY: the log is kept while the watch is registered, and only the registry reads it.
        unsafe { AtomicU64::from_ptr((self.log as *mut u64).add(index)) }.load(Ordering::Acquire)
    }

    /// Gives `found` the failures that are for a stream's wait.
    pub(super) fn read_log(&self, found: &mut dyn FnMut(Failure)) {
        let (notes, count) = (&mut *self.notes.lock(), self.word(0));
        let unread = std::mem::replace(&mut notes.entries_read, count).max(count.saturating_sub(LOGGED_CALLS as u64));
        for entry in (unread..count).map(|entry| 2 * (1 + entry as usize % LOGGED_CALLS)) {
            let (launch, kernel, check) = (self.word(entry), self.word(entry + 1) as u32, self.word(entry + 1) >> 32);
            let age = notes.call_count.saturating_sub(launch) as usize;
            let Some((call, turn)) = notes.calls.iter().nth_back(age).or(notes.calls.front()) else { continue };
            let (kernel, checks) = &notes.kernels[kernel as usize];
            let subject =
                if call.stream.is_some() { String::new() } else { format!("launch {launch} of the captured ") };
            let (number, program, said) = (call.number, &self.program, &checks[check as usize - 1]);
            let mut error = error!(
                DEVBOUND_ERROR_BAD_INDEX,
                "{subject}call {number} of {program} failed in kernel {kernel}: {said}"
            );
            match (turn.as_ref().map(Turn::check), &self.spoils) {
                // It had only what that one left, and the history has told the streams.
                (Some(Err(_)), _) => continue,
                (_, Some(soundness)) => {
                    match turn {
                        Some(turn) => turn.spoil(&error, found),
                        None => soundness.now().spoil_now(&error),
                    }
                    error = Error::new(error.status(), format!("{error}. Its state may be spoiled until it is reset"));
                }
                (_, None) => {}
            }
            match &call.heir {
                Heir::Stream => found(call.clone().failed(error.clone())),
                Heir::Slot(slot) => _ = slot.set(call.clone().failed(error.clone()).error),
                Heir::Caller => {}
            }
            notes.latest = Some((launch, error));
        }
    }
}
