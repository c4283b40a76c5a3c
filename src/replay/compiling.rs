//! Compiles kernels on several threads. Their caller loads them alone, since loads would queue up inside the driver and
//! take twice as long.

use std::time::Instant;

use crate::device::Gpu;
use crate::error::Result;
use crate::sync::map_on_threads;

/// Returns the jobs that were begun, in any order, each with its outcome. None begins after the `deadline`.
pub(super) fn compile_each<Job: Send, Code: Send>(
    gpu: &Gpu,
    jobs: Vec<Job>,
    jobs_for_a_helper: usize,
    deadline: Option<Instant>,
    compile: impl Fn(&Gpu, &Job) -> Result<Code> + Sync,
) -> Vec<(Job, Result<Code>)> {
    let (device, has_time) = (gpu.device, || deadline.is_none_or(|deadline| Instant::now() < deadline));
    map_on_threads(jobs, jobs_for_a_helper, |job| has_time().then(|| device.enter().and_then(|gpu| compile(&gpu, job))))
}
