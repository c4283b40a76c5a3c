//! Products of float8 on the tensor cores of a GPU that lacks that type, or those scales.
//!
//! Scales of whole lines are applied to the sums afterwards, and the factors are exact in `float16`. Scales of segments are
//! applied to the factors, which rounds them to the result's `bfloat16`, or else to `float32`.

use super::lines::Lines;
use super::{BLOCK, Scaled, cublas};
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::{Term, Type};
use crate::ops::product::Product;
use crate::ops::{Queue, Tensor, copies};
use crate::plan::operators::Scaling;

const WIDEN: Builtin = builtin!("widened.ptx", c"devbound_widen_float8");
const FINISH: Builtin = Builtin { name: c"devbound_scale_sums", ..WIDEN };
/// How many elements a thread of either kernel has.
pub const PER_THREAD: usize = 8;
const FIRST_WITH_BFLOAT16: u32 = 80;

parameters! { "widened.cu":
    struct Widen {
        from: Reads, to: Writes, narrow: Type, wide: Type, scales: Lines, line_shift: u32, segment_shift: u32, lines: u64, inner: u64,
    }
    struct Finish { sums: Reads, out: Writes, result: Type, out_steps: [i64; 2], scales: [Lines; 2], bias: Lines, rows: u64, columns: u64 }
}

fn widen(queue: &mut Queue, factor: &Scaled, dtype: DType) -> Result<Tensor> {
    let narrow = queue.contiguous(&factor.lines)?;
    let wide = queue.scratch(dtype, &narrow.layout.shape)?;
    let job = Widen {
        from: narrow.reads(),
        to: wide.writes(),
        narrow: narrow.layout.dtype.into(),
        wide: dtype.into(),
        scales: if factor.has_segments() { factor.scales() } else { Lines::default() },
        line_shift: factor.line_shift(),
        segment_shift: BLOCK.ilog2(),
        lines: wide.layout.shape[0] as u64,
        inner: wide.layout.shape[1] as u64,
    };
    queue.launch_over(WIDEN, wide.layout.elements() / PER_THREAD, &job).map(|()| wide)
}

fn multiply_as(queue: &mut Queue, [left, right]: &[Scaled; 2], dtype: DType, out: &Tensor) -> Result<()> {
    let (left, right) = (&widen(queue, left, dtype)?, &widen(queue, right, dtype)?.permute([1, 0]));
    queue.run_into(&Product { left, right, alpha: 1.0, addend: None, dtype: out.layout.dtype }, out)
}

/// Says whether the library can multiply them as they are, with scales of 1.
fn multiply_unscaled(queue: &mut Queue, factors: &[Scaled; 2], is_coarse: bool, sums: &Tensor) -> Result<bool> {
    if !cublas::may_scale(queue, Scaling::Tensor) {
        return Ok(false);
    }
    let one = copies::filled(queue, DType::Float32, &[1, 1], Term::Real(1.0))?;
    let unscaled =
        factors.each_ref().map(|it| Scaled { lines: it.lines.clone(), scale: Some((one.clone(), Scaling::Tensor)) });
    cublas::multiply(queue, &unscaled, None, is_coarse, sums)
}

/// The inner size is a multiple of [`PER_THREAD`].
pub fn multiply(
    queue: &mut Queue,
    factors: &[Scaled; 2],
    bias: Option<&Tensor>,
    is_coarse: bool,
    out: &Tensor,
) -> Result<()> {
    let has_segments = factors[0].has_segments();
    let may_round =
        out.layout.dtype == DType::Bfloat16 && queue.gpu.device.properties.architecture >= FIRST_WITH_BFLOAT16;
    if has_segments && may_round && bias.is_none() {
        return multiply_as(queue, factors, DType::Bfloat16, out);
    }
    let sums = queue.scratch(DType::Float32, &out.layout.shape)?;
    if has_segments {
        multiply_as(queue, factors, if may_round { DType::Bfloat16 } else { DType::Float32 }, &sums)?;
    } else if !multiply_unscaled(queue, factors, is_coarse, &sums)? {
        multiply_as(queue, factors, DType::Float16, &sums)?;
    }
    let [rows, columns] = [0, 1].map(|dim| out.layout.shape[dim] as usize);
    let job = Finish {
        sums: sums.reads(),
        out: out.writes(),
        result: out.layout.dtype.into(),
        out_steps: [out.step(0), out.step(1)],
        scales: if has_segments { Default::default() } else { factors.each_ref().map(Scaled::scales) },
        bias: bias.map(Lines::of).unwrap_or_default(),
        rows: rows as u64,
        columns: columns as u64,
    };
    queue.launch_over(FINISH, rows.div_ceil(PER_THREAD) * columns, &job)
}
