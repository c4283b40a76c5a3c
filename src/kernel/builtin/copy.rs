//! Copies between tensors of any strides, and zeroing.

use super::{Builtin, Builtins, Reads, Ready, Writes, builtin, parameters, spread_over};
use crate::device::Gpu;
use crate::error::Result;
use crate::memory::StridedCopy;

const STRIDED_COPY: Builtin = builtin!("copy.ptx", c"devbound_strided_copy");
const COPY_RUN: Builtin = Builtin { name: c"devbound_copy_run", ..STRIDED_COPY };
/// A copy of fewer words than this needs each as a thread, to fill the GPU.
const BATCHED_FROM: u64 = 1 << 18;

parameters! { "copy.cu":
    struct Loop { count: u64, to_step: i64, from_step: i64 }
    struct Copy { to: Writes, from: Reads, items: u64, width: u64, depth: u64, lanes: u64, loops: [Loop; 17] }
    struct Run { to: Writes, from: Reads, words: u64 }
}

/// How many threads share a loop of `count` words, in a copy of `words`.
fn lanes(count: u64, words: u64) -> u64 {
    const BATCH: u64 = 8;
    const WARP: u64 = 32;
    if words < BATCHED_FROM { count } else { count.div_ceil(BATCH).next_multiple_of(WARP).min(count) }
}

impl Builtins {
    /// A `from` of 0 writes zeros. The launch stays right if either address moves by a multiple of 16.
    pub fn strided_copy(&self, gpu: &Gpu, to: usize, from: usize, copy: &StridedCopy) -> Result<Ready> {
        const WIDEST: usize = 16;
        let steps = copy.loops.iter().flat_map(|each| [each.to_step as usize, each.from_step as usize]);
        let width = 1 << steps.fold(to | from | copy.run_bytes | WIDEST, |all, step| all | step).trailing_zeros();
        let run = Loop { count: copy.run_bytes as u64 / width, to_step: width as i64, from_step: width as i64 };
        if copy.loops.is_empty() && from != 0 && width == WIDEST as u64 && run.count < BATCHED_FROM {
            let job = Run { to: Writes(to), from: Reads(from), words: run.count };
            return self.ready(gpu, COPY_RUN, spread_over(gpu, run.count as usize), &job);
        }
        let outer = copy.loops.iter().map(|each| Loop {
            count: each.count as u64,
            to_step: each.to_step as i64,
            from_step: each.from_step as i64,
        });
        let mut job = Copy { to: Writes(to), from: Reads(from), width, items: 1, ..Copy::default() };
        for each in Some(run).filter(|run| run.count != 1 || copy.loops.is_empty()).into_iter().chain(outer) {
            job.loops[job.depth as usize] = each;
            (job.depth, job.items) = (job.depth + 1, job.items * each.count);
        }
        job.lanes = lanes(job.loops[0].count, job.items);
        job.items = job.items / job.loops[0].count.max(1) * job.lanes;
        self.ready(gpu, STRIDED_COPY, spread_over(gpu, job.items as usize), &job)
    }

    /// Compiles the kernels now, so that no later call has to.
    pub fn prepare_strided_copy(&self, gpu: &Gpu) -> Result<()> {
        [STRIDED_COPY, COPY_RUN].into_iter().try_for_each(|builtin| self.kernel(gpu, builtin).map(drop))
    }
}
