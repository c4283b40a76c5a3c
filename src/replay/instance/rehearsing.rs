//! An instance that is timed, and serves no call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Instance;
use crate::device::Gpu;
use crate::error::Result;
use crate::replay::{Linked, Weights};

impl Instance {
    /// One whose buffers, the arguments too, start as zeros. All its work is waited for.
    pub(in crate::replay) fn for_rehearsal(gpu: &Gpu, linked: &Arc<Linked>, weights: &Arc<Weights>) -> Result<Self> {
        let mut instance = Self::new(gpu, linked, weights)?;
        let stream = gpu.service_stream();
        // SAFETY: the block has that size, and the work is waited for.
        unsafe { gpu.fill(instance.scratch.address, 0, linked.plan.scratch_bytes, stream.raw) }?;
        instance.prepare(gpu, true).and(gpu.wait_for_stream(stream.raw)).map(|()| instance)
    }

    /// Times one launch of the graph, with its wait.
    pub(in crate::replay) fn rehearse(&mut self, gpu: &Gpu) -> Result<Duration> {
        let stream = gpu.service_stream().raw;
        let started = Instant::now();
        let graph = self.binding.as_mut().and_then(|it| it.graph.as_mut()).expect("a rehearsal's instance is prepared");
        gpu.launch_graph(&mut graph.executable, stream).and(gpu.wait_for_stream(stream)).map(|()| started.elapsed())
    }
}
