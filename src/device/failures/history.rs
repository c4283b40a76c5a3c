//! Whether a failed call has spoiled a state, and for which calls.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Failure, Heir, QueuedCall};
use crate::error::{Error, Result, error};
use crate::sync::Mutex;

/// Of the streams that a state's calls were on, this many are told if it turns out to have been spoiled.
const STREAMS: usize = 64;

/// The calls of a state from one reset to the next.
#[derive(Default)]
struct History {
    turns: u64,
    /// The first turn that failed.
    spoiled: Option<(u64, Error)>,
    /// For each stream, the last call that nobody waits for by itself, and its turn.
    latest: VecDeque<(u64, QueuedCall)>,
}

#[derive(Default)]
pub struct Soundness(Mutex<Arc<Mutex<History>>>);

/// A call's place among those of its state.
#[derive(Clone)]
pub struct Turn {
    history: Arc<Mutex<History>>,
    number: u64,
}

fn spoiled_by(cause: &Error) -> Error {
    error!(DEVBOUND_ERROR_STATE_SPOILED, "the state may be spoiled, so reset or restore it: {cause}")
}

impl Soundness {
    /// The place after all calls so far.
    pub fn now(&self) -> Turn {
        let history = self.0.lock().clone();
        let number = history.lock().turns + 1;
        Turn { history, number }
    }

    /// Calls must come here in the order in which they run. Refuses one on a state that is known to be spoiled.
    pub fn admit(&self, call: &QueuedCall) -> Result<Turn> {
        let shared = self.0.lock().clone();
        let mut history = shared.lock();
        if let Some((_, cause)) = &history.spoiled {
            return Err(spoiled_by(cause));
        }
        history.turns += 1;
        let number = history.turns;
        if matches!(call.heir, Heir::Stream) {
            history.latest.retain(|(_, earlier)| earlier.stream != call.stream);
            if history.latest.len() == STREAMS {
                history.latest.pop_front();
            }
            history.latest.push_back((number, call.clone()));
        }
        drop(history);
        Ok(Turn { history: shared, number })
    }

    pub fn begin_anew(&self) {
        *self.0.lock() = Arc::default();
    }
}

impl Turn {
    /// Refuses a call that came after a failed one.
    pub fn check(&self) -> Result<()> {
        let history = self.history.lock();
        history.spoiled.iter().filter(|(turn, _)| *turn < self.number).try_for_each(|(_, cause)| Err(spoiled_by(cause)))
    }

    /// Gives `found` the later calls that only a wait for their stream would hear from.
    pub(super) fn spoil(&self, cause: &Error, found: &mut dyn FnMut(Failure)) {
        let mut history = self.history.lock();
        if history.spoiled.as_ref().is_none_or(|(turn, _)| self.number < *turn) {
            history.spoiled = Some((self.number, cause.clone()));
        }
        let later = std::mem::take(&mut history.latest).into_iter().filter(|(turn, _)| *turn > self.number);
        later.for_each(|(_, call)| found(call.failed(spoiled_by(cause))));
    }

    /// For a failure that its caller has been told of, and after which no call was queued.
    pub fn spoil_now(&self, cause: &Error) {
        Self { history: self.history.clone(), number: self.number - 1 }.spoil(cause, &mut drop);
    }
}
