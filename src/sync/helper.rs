//! A second thread for work that the first can do without.

use std::cell::Cell;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use super::Mutex;
use crate::error::IS_INSIDE;

/// Whoever takes it first decides whether it runs.
type Offer = Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>;

thread_local! {
    /// A helper that runs has shown that the host's thread does not hold the dynamic loader's lock.
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

struct Helper {
    offer: Offer,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Helper {
    fn drop(&mut self) {
        let was_taken = self.offer.lock().take().is_none();
        _ = self.thread.take().filter(|_| was_taken).map(JoinHandle::join);
    }
}

/// Runs `work`, and `help` on a second thread unless that has not started by the time `work` ends. So `work` must wait
/// only for what `help` has begun.
///
/// A library's constructor holds the dynamic loader's lock, which a new thread needs, so a scoped thread would hang it.
pub fn with_help<'h, T>(help: impl FnOnce() + Send + 'h, work: impl FnOnce() -> T) -> T {
    let help: Box<dyn FnOnce() + Send + 'h> = Box::new(help);
    // SAFETY: only the lifetime changes. Before this returns or unwinds, `Helper` drops the closure or joins its thread.
    let help: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(help) };
    let mut helper = Helper { offer: Arc::new(Mutex::new(Some(help))), thread: None };
    let (offer, is_nested) = (helper.offer.clone(), IS_HELPER.get());
    let run = move || {
        IS_INSIDE.set(true);
        IS_HELPER.set(true);
        if !is_nested {
            wait_for_dynamic_loader();
        }
        let help = offer.lock().take();
        help.into_iter().for_each(|help| help());
    };
    helper.thread = Builder::new().name("devbound".into()).spawn(run).ok();
    work()
}

/// As [`with_help`], on `count` threads.
pub fn with_helpers<T>(count: usize, help: &(impl Fn() + Sync), work: impl FnOnce() -> T) -> T {
    // Boxed, or each level would have a type of its own.
    let work: Box<dyn FnOnce() -> T> = Box::new(work);
    (0..count).fold(work, |work, _| Box::new(move || with_help(help, work)))()
}

/// Does the jobs on this thread, and on one more for every `jobs_for_a_helper`. Returns them in any order, each with its
/// outcome, but for those that `work` declines.
pub fn map_on_threads<Job: Send, Outcome: Send>(
    jobs: Vec<Job>,
    jobs_for_a_helper: usize,
    work: impl Fn(&Job) -> Option<Outcome> + Sync,
) -> Vec<(Job, Outcome)> {
    const MOST_HELPERS: usize = 11;
    let helpers = MOST_HELPERS.min(jobs.len() / jobs_for_a_helper);
    let (jobs, done) = (Mutex::new(jobs), Mutex::new(Vec::new()));
    let take_turns = || {
        for job in std::iter::from_fn(|| jobs.lock().pop()) {
            let outcome = work(&job);
            done.lock().extend(outcome.map(|outcome| (job, outcome)));
        }
    };
    with_helpers(helpers, &take_turns, take_turns);
    std::mem::take(&mut *done.lock())
}

fn wait_for_dynamic_loader() {
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: the address is only compared, and the result goes to a local.
    unsafe { libc::dladdr(std::ptr::null(), found.as_mut_ptr()) };
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::{IS_INSIDE, with_help};

    #[test]
    fn help_that_has_begun_is_finished_on_return() {
        let (begun, mut is_finished) = (Barrier::new(2), false);
        let help = || {
            begun.wait();
            std::thread::sleep(std::time::Duration::from_millis(20));
            is_finished = true;
        };
        with_help(help, || begun.wait());
        assert!(is_finished);
    }

    #[test]
    fn a_panic_in_help_counts_as_ours_and_stays_on_its_thread() {
        let (begun, mut was_ours) = (Barrier::new(2), false);
        let help = || {
            was_ours = IS_INSIDE.get();
            begun.wait();
            panic!("on purpose");
        };
        with_help(help, || begun.wait());
        assert!(was_ours);
    }
}
