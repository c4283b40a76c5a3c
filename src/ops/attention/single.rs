//! Our attention kernel for one query and a short sequence.

use super::job::Job;
use crate::error::Result;
use crate::format::DType;
use crate::kernel::builtin;
use crate::ops::Queue;
use crate::plan::Geometry;

const THREADS: u32 = 512;
/// A head stays on one multiprocessor, so beyond this many words of keys it is faster to split them.
const MOST_WORDS: u64 = 8192;

impl Job {
    /// Queues the work, and says whether the kernel is the one for it.
    pub fn attend_single(self, queue: &mut Queue, dtype: DType) -> Result<bool> {
        let lanes = (self.key_width as u32 * self.element.size / 16).next_power_of_two();
        let blocks = self.batch as u64 * self.heads as u64;
        let is_small = blocks <= queue.gpu.device.properties.multiprocessors.into()
            && self.keys as u64 * u64::from(lanes) <= MOST_WORDS;
        if self.queries != 1 || self.key_width != self.value_width || lanes > 32 || !is_small || !self.is_in_words() {
            return Ok(false);
        }
        let kernel = match dtype {
            DType::Float16 => builtin!("single.ptx", c"devbound_attend_single_f16"),
            DType::Bfloat16 => builtin!("single.ptx", c"devbound_attend_single_bf16"),
            _ => builtin!("single.ptx", c"devbound_attend_single_f32"),
        };
        let grid = [self.heads as u32, self.batch as u32, 1];
        queue.launch(kernel, Geometry { grid, block: [THREADS, 1, 1], shared_bytes: 0 }, &self).map(|()| true)
    }
}
