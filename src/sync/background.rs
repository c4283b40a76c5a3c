//! The one thread that outlives the call which starts it. It does one job, and ends. The host may reset a context at
//! any time between calls, so a job must not use one.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::error::IS_INSIDE;

/// The id of the process in which a job is under way, or 0. The child of a fork has no such thread, and must not wait.
static WORKING_IN: AtomicU32 = AtomicU32::new(0);

struct Working;

impl Drop for Working {
    fn drop(&mut self) {
        WORKING_IN.store(0, SeqCst);
    }
}

struct WaitsAtItsEnd;

impl Drop for WaitsAtItsEnd {
    fn drop(&mut self) {
        wait_for_background();
    }
}

thread_local! {
    /// An `exit` drops this before it runs any handler, even one that a library adds during the job.
    static STARTER: WaitsAtItsEnd = const { WaitsAtItsEnd };
}

/// Does nothing while another job is under way.
pub fn in_background(job: impl FnOnce() + Send + 'static) {
    extern "C" fn at_exit() {
        wait_for_background();
    }

    if WORKING_IN.compare_exchange(0, std::process::id(), SeqCst, SeqCst).is_err() {
        return;
    }
    let working = Working;
    _ = STARTER.try_with(|_| ());
    // SAFETY: this library is never unloaded. Each job adds the handler, since the last one added runs first.
    unsafe { libc::atexit(at_exit) };
    _ = std::thread::Builder::new().name("devbound".into()).spawn(move || {
        let _working = working;
        IS_INSIDE.set(true);
        job();
    });
}

/// It gives up after a while, since the job may need the dynamic loader's lock, which a plug-in's destructor holds.
pub fn wait_for_background() {
    const PATIENCE: Duration = Duration::from_secs(10);
    let started = Instant::now();
    while WORKING_IN.load(SeqCst) == std::process::id() && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}
