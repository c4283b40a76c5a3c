//! Calls that fail on the GPU after they were queued, and who gets to hear of it.
//!
//! A guarded kernel writes its failure to a log in pinned memory and raises the device's alarm. Whoever next waits or calls
//! reads the logs. Nothing here calls the driver or owns its objects, so a stream's callback may do that too.

mod history;
mod watch;

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use itertools::Itertools;
use rustc_hash::FxHashMap;

pub use self::history::{Soundness, Turn};
pub use self::watch::{Heir, LOG_BYTES, LOGGED_CALLS, QueuedCall, Watch};
use super::{Stream, operator_scope};
use crate::error::{Error, Result};
use crate::logging::log_line;
use crate::sync::Mutex;

/// Beyond this many that nobody has taken, the oldest are forgotten.
const REMEMBERED: usize = 4096;

/// How many calls a program has had, and how many have failed.
#[derive(Default)]
pub struct Tally {
    pub calls: AtomicU64,
    pub failures: AtomicU64,
}

/// One that its caller did not stay for.
struct Failure {
    tally: Arc<Tally>,
    number: u64,
    /// Until a wait for it has told of the failure.
    stream: Option<u64>,
    /// How many guarded calls the device had queued before.
    order: u64,
    error: Error,
}

/// What keeps a word of pinned memory.
pub type AlarmOwner = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
struct Registry {
    /// Its address is good while there is a watch, since each one's maker holds the owner.
    alarm: Option<(Weak<dyn Any + Send + Sync>, usize)>,
    watches: FxHashMap<usize, Arc<Watch>>,
    failures: VecDeque<Failure>,
}

#[derive(Default)]
pub struct Failures {
    registry: Mutex<Registry>,
    /// Until there has been a watch, nothing can have failed.
    is_used: AtomicBool,
    queued: AtomicU64,
}

/// The calls that were on a stream at some moment.
#[derive(Clone, Copy)]
pub struct Mark {
    stream: Option<u64>,
    order: u64,
}

impl Registry {
    /// Returns what should be logged, which must wait until the lock is free.
    fn read(&mut self, watch: &Watch) -> Vec<Error> {
        let before = self.failures.len();
        watch.read_log(&mut |failure| self.failures.push_back(failure));
        let news = self.failures.range(before..).map(|failure| failure.error.clone()).collect();
        self.failures.drain(..self.failures.len().saturating_sub(REMEMBERED));
        news
    }
}

fn warn(news: Vec<Error>) {
    news.iter().for_each(|error| log_line!(Warn, "{error}"));
}

impl Failures {
    /// The alarm's owner and address. `make` gives a new zeroed word if there is none.
    pub fn alarm(&self, make: impl FnOnce() -> Result<(AlarmOwner, usize)>) -> Result<(AlarmOwner, usize)> {
        let present =
            |registry: &Registry| registry.alarm.as_ref().and_then(|(owner, at)| Some((owner.upgrade()?, *at)));
        if let Some(alarm) = present(&self.registry.lock()) {
            return Ok(alarm);
        }
        // If another thread was quicker, this is dropped after the lock is.
        let made = make()?;
        let mut registry = self.registry.lock();
        Ok(present(&registry).unwrap_or_else(|| {
            registry.alarm = Some((Arc::downgrade(&made.0), made.1));
            made.clone()
        }))
    }

    /// # Safety
    /// Its log, and what [`Failures::alarm`] gave, must be kept until [`Failures::remove`].
    pub unsafe fn add(&self, watch: &Arc<Watch>) {
        self.registry.lock().watches.insert(Arc::as_ptr(watch).addr(), watch.clone());
        self.is_used.store(true, Ordering::Release);
    }

    pub fn remove(&self, watch: &Arc<Watch>, has_log: bool) {
        let mut registry = self.registry.lock();
        let news =
            registry.watches.remove(&Arc::as_ptr(watch).addr()).filter(|_| has_log).map(|watch| registry.read(&watch));
        drop(registry);
        warn(news.unwrap_or_default());
    }

    /// Takes in the failures of all the calls that have ended.
    #[inline]
    pub fn collect(&self) {
        if self.is_used.load(Ordering::Acquire) {
            self.read_logs();
        }
    }

    fn read_logs(&self) {
        let mut registry = self.registry.lock();
        let Some((_, address)) = registry.alarm.as_ref().filter(|_| !registry.watches.is_empty()) else { return };
        // SAFETY: there is a watch.
        let alarm = unsafe { AtomicU64::from_ptr(*address as *mut u64) };
        if alarm.load(Ordering::Acquire) != 0 {
            alarm.swap(0, Ordering::SeqCst);
            let watches = Vec::from_iter(registry.watches.values().cloned());
            let news = watches.iter().flat_map(|watch| registry.read(watch)).collect();
            drop(registry);
            warn(news);
        }
    }

    /// A number for the next call that can fail so.
    pub fn next_order(&self) -> u64 {
        self.queued.fetch_add(1, Ordering::Relaxed)
    }

    #[inline]
    pub fn mark(&self, stream: Stream) -> Mark {
        Mark { stream: stream.id, order: self.queued.load(Ordering::Relaxed) }
    }

    /// For a wait that has covered those calls: tells, once, of the ones that have failed.
    #[inline]
    pub fn report(&self, mark: Mark) -> Result<()> {
        if self.is_used.load(Ordering::Acquire) { self.report_found(mark) } else { Ok(()) }
    }

    fn report_found(&self, mark: Mark) -> Result<()> {
        const NAMED: usize = 16;
        // They are for the wait of whoever made those calls.
        if operator_scope::is_inside() {
            return Ok(());
        }
        self.read_logs();
        let mut registry = self.registry.lock();
        let is_covered = |it: &&mut Failure| it.stream.is_some() && it.stream == mark.stream && it.order < mark.order;
        let mut covered = Vec::from_iter(registry.failures.iter_mut().filter(is_covered));
        covered.iter_mut().for_each(|failure| failure.stream = None);
        covered.sort_by_key(|failure| failure.order);
        match &covered[..] {
            [] => Ok(()),
            [only] => Err(only.error.clone()),
            [first, others @ ..] => {
                let own = others.iter().filter(|it| Arc::ptr_eq(&it.tally, &first.tally)).take(NAMED);
                let (count, numbers) = (others.len(), own.map(|it| format!(", call {}", it.number)).join(""));
                let message = format!("{}. So did {count} more on this stream{numbers}", first.error);
                Err(Error::new(first.error.status(), message))
            }
        }
    }

    /// The oldest of a program's, with the number of its call.
    pub fn take(&self, tally: &Arc<Tally>) -> Option<(u64, Error)> {
        self.collect();
        let failures = &mut self.registry.lock().failures;
        let own = failures.iter().enumerate().filter(|(_, it)| Arc::ptr_eq(&it.tally, tally));
        let (oldest, _) = own.min_by_key(|(_, it)| it.order)?;
        failures.remove(oldest).map(|it| (it.number, it.error))
    }

    /// For a call that has come to return its failure itself.
    pub fn withdraw(&self, tally: &Arc<Tally>, number: u64) {
        let failures = &mut self.registry.lock().failures;
        if let Some(place) = failures.iter().position(|it| Arc::ptr_eq(&it.tally, tally) && it.number == number) {
            failures.remove(place);
            tally.failures.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
