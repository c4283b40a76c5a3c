//! Compiles kernels on several threads. Their caller loads them alone, since loads would queue up inside the driver and
//! take twice as long.

use std::time::Instant;

use crate::device::Gpu;
use crate::error::Result;
use crate::sync::{Mutex, with_helpers};

const MOST_HELPERS: usize = 11;

/// Returns the jobs that were begun, in any order, each with its outcome. None begins after the `deadline`.
pub(super) fn compile_each<Job: Send, Code: Send>(
    gpu: &Gpu,
    jobs: Vec<Job>,
    jobs_for_a_helper: usize,
    deadline: Option<Instant>,
    compile: impl Fn(&Gpu, &Job) -> Result<Code> + Sync,
) -> Vec<(Job, Result<Code>)> {
    let helpers = MOST_HELPERS.min(jobs.len() / jobs_for_a_helper);
    let (device, jobs, compiled) = (gpu.device, Mutex::new(jobs), Mutex::new(Vec::new()));
    let take_turns = || {
        let has_time = |_: &Job| deadline.is_none_or(|deadline| Instant::now() < deadline);
        for job in std::iter::from_fn(|| jobs.lock().pop()).take_while(has_time) {
            let code = device.enter().and_then(|gpu| compile(&gpu, &job));
            compiled.lock().push((job, code));
        }
    };
    with_helpers(helpers, &take_turns, take_turns);
    std::mem::take(&mut *compiled.lock())
}
