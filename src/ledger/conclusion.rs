//! The kernel with which a call ends if it has failed, or if nobody waits to see whether it has.

use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::kernel::{Builtin, Writes, builtin, parameters};
use crate::memory::{RealTensor, StridedCopy};
use crate::ops::Resources;
use crate::plan::Geometry;

const CONCLUDE: Builtin = builtin!("conclusion.ptx", c"devbound_conclude");
const ONE_BLOCK: Geometry = Geometry { grid: [1, 1, 1], block: [256, 1, 1], shared_bytes: 0 };

parameters! { "conclusion.cu":
    pub struct Output { address: Writes, run_bytes: u64, first_loop: u64, loop_count: u64 }
    pub struct Loop { count: u64, step: i64 }
    pub struct Conclusion {
        failure: Writes, report: Writes, state: Writes, state_copy: Writes, log: Writes,
        capacity: u64, call: u64, known_failure: u64,
        writes_state: u32, is_captured: u32, is_fatal: u32, is_last: u32,
        output_count: u64, loop_count: u64, outputs: [Output; 16], loops: [Loop; 16],
    }
}

/// Loading may wait for the GPU, so it is done before a call needs the kernel.
pub fn load(gpu: &Gpu, resources: &Resources) -> Result<()> {
    resources.builtins.kernel(gpu, CONCLUDE).map(drop)
}

/// The runs of bytes that hold a tensor's elements.
fn runs_of(tensor: &RealTensor) -> StridedCopy {
    if tensor.is_row_major() {
        return StridedCopy::contiguous(tensor.range.len());
    }
    let layout = tensor.layout();
    StridedCopy::new(&layout, &layout)
}

/// Sets every bit of those outputs that the CPU writes.
pub fn overwrite_on_cpu(outputs: &[RealTensor]) {
    for output in outputs.iter().filter(|output| output.on_cpu) {
        // SAFETY: the call may write its outputs.
        unsafe { runs_of(output).fill_on_cpu(output.address, u8::MAX) };
    }
}

impl Conclusion {
    pub fn queue(mut self, gpu: &Gpu, resources: &Resources, outputs: &[RealTensor], stream: Stream) -> Result<()> {
        let launch = |job: &Self| resources.builtins.ready(gpu, CONCLUDE, ONE_BLOCK, job)?.queue(gpu, stream);
        for output in outputs.iter().filter(|output| !output.on_cpu && !output.range.is_empty()) {
            let StridedCopy { run_bytes, loops } = runs_of(output);
            let is_full = self.output_count as usize == self.outputs.len();
            if is_full || self.loop_count as usize + loops.len() > self.loops.len() {
                launch(&self)?;
                self.output_count = 0;
                self.loop_count = 0;
            }
            self.outputs[self.output_count as usize] = Output {
                address: Writes(output.address),
                run_bytes: run_bytes as u64,
                first_loop: self.loop_count,
                loop_count: loops.len() as u64,
            };
            self.output_count += 1;
            for each in loops {
                self.loops[self.loop_count as usize] = Loop { count: each.count as u64, step: each.to_step as i64 };
                self.loop_count += 1;
            }
        }
        launch(&Self { is_last: 1, ..self })
    }
}
