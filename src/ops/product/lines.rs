//! Our kernels for products of few rows, and for small ones of `float32`.

use std::ffi::CStr;

use crate::device::Gpu;
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Builtins, Reads, Ready, Writes, builtin, parameters};
use crate::plan::operators::{LinePart, LineProducts};
use crate::plan::{Geometry, Role};

parameters! { "lines.cu":
    struct Part { out: Writes, right: Reads, bias: Reads, columns: u32, out_step: u32, right_step: u32, first_block: u32 }
    struct Job { left: Reads, rows: u32, words: u32, left_step: u32, row_blocks: u32, parts: [Part; 4] }
}

/// The kernel, and the rows and columns that a warp of it makes. Larger tiles load less, and smaller ones give more warps.
fn tile(products: &LineProducts, multiprocessors: u32) -> (&'static CStr, [u32; 2]) {
    const WARPS_TO_FILL_ONE: u64 = 16;
    let elements = u64::from(products.rows) * products.parts.iter().map(|part| u64::from(part.columns)).sum::<u64>();
    let warps_for = |tile: u64| elements / tile / u64::from(multiprocessors);
    match products.rows {
        1 if warps_for(4) >= WARPS_TO_FILL_ONE => (c"devbound_lines_1x4", [1, 4]),
        1 => (c"devbound_lines_1x1", [1, 1]),
        rows if rows < 4 || products.dtype != DType::Float32 => (c"devbound_lines_2x2", [2, 2]),
        _ if warps_for(16) >= WARPS_TO_FILL_ONE => (c"devbound_lines_4x8", [4, 8]),
        _ => (c"devbound_lines_4x4", [4, 4]),
    }
}

impl Builtins {
    /// `pointer` gives the one for a role and a part, or 0.
    pub fn line_products(
        &self,
        gpu: &Gpu,
        products: &LineProducts,
        pointer: impl Fn(Role, usize) -> usize,
    ) -> Result<Ready> {
        let (name, [tile_rows, tile_columns]) = tile(products, gpu.device.properties.multiprocessors);
        let file = match products.dtype {
            DType::Float16 => builtin!("lines_f16.ptx", c""),
            DType::Bfloat16 => builtin!("lines_bf16.ptx", c""),
            _ => builtin!("lines_f32.ptx", c""),
        };
        let [across, down] = if products.rows > tile_rows { [2, 2] } else { [4, 1] };
        let &LineProducts { rows, words, left_step, .. } = products;
        let row_blocks = rows.div_ceil(tile_rows * down);
        let mut blocks = 0;
        let mut parts = [Part { first_block: u32::MAX, ..Part::default() }; LineProducts::MOST_PARTS];
        for (index, (part, given)) in parts.iter_mut().zip(&products.parts).enumerate() {
            let out = Writes(pointer(Role::Out, index));
            let [right, bias] = [Role::Right, Role::Bias].map(|role| Reads(pointer(role, index)));
            let &LinePart { columns, out_step, right_step } = given;
            *part = Part { out, right, bias, columns, out_step, right_step, first_block: blocks };
            blocks += row_blocks * columns.div_ceil(tile_columns * across);
        }
        let job = Job { left: Reads(pointer(Role::Left, 0)), rows, words, left_step, row_blocks, parts };
        let geometry = Geometry { grid: [blocks, 1, 1], block: [32, across, down], shared_bytes: 0 };
        self.ready(gpu, Builtin { name, ..file }, geometry, &job)
    }
}
