//! Reading the GPU's clock in stream order.

use super::{Builtin, Builtins, Ready, Writes, builtin, parameters};
use crate::device::Gpu;
use crate::error::Result;
use crate::plan::Geometry;

const CLOCK: Builtin = builtin!("clock.ptx", c"devbound_clock");

parameters! { "clock.cu":
    struct Stamp { to: Writes }
}

impl Builtins {
    /// It writes the nanoseconds as a `u64`.
    pub fn read_clock(&self, gpu: &Gpu, to: usize) -> Result<Ready> {
        self.ready(gpu, CLOCK, Geometry { grid: [1; 3], block: [1; 3], shared_bytes: 0 }, &Stamp { to: Writes(to) })
    }
}
