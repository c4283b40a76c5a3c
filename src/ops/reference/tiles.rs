//! How the reference kernels share out their work.

use crate::device::Gpu;
use crate::kernel::{parameters, spread_over};
use crate::plan::Geometry;

parameters! { "tiles.cuh":
    pub struct Sizes { count: i64, rows: i64, columns: i64, inner: i64 }
}

impl Sizes {
    pub fn geometry(&self, gpu: &Gpu) -> Geometry {
        const TILE: usize = 32;
        const THREADS: usize = 256;
        let tiles = self.count as usize * (self.rows as usize).div_ceil(TILE) * (self.columns as usize).div_ceil(TILE);
        Geometry { block: [THREADS as u32, 1, 1], ..spread_over(gpu, tiles.saturating_mul(THREADS)) }
    }
}
