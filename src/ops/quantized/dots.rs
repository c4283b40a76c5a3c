//! A kernel of ours for every product of 8 bits.

use super::lines::Lines;
use super::{BLOCK, Scaled};
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Writes, builtin, parameters, spread_over};
use crate::ops::numbers::Type;
use crate::ops::{Queue, Tensor};
use crate::plan::operators::{Packing, Purpose, QuantizedProduct, Scaling};

const INT8: Builtin = builtin!("dots.ptx", c"devbound_dots_int8");
const TILE: u64 = 4;

parameters! { "dots.cu":
    struct Dots {
        out: Writes, result: Type, out_steps: [i64; 2], factors: [Lines; 2], scales: [Lines; 2], bias: Lines,
        scale_shifts: [u32; 2], sizes: [i64; 2], inner: i64, segment: i64,
    }
}

pub fn multiply(queue: &mut Queue, factors: &[Scaled; 2], bias: Option<&Tensor>, out: &Tensor) -> Result<()> {
    let (left, sizes) = (&factors[0].lines.layout, [out.layout.shape[0], out.layout.shape[1]]);
    let job = Dots {
        out: out.writes(),
        result: out.layout.dtype.into(),
        out_steps: [out.step(0), out.step(1)],
        factors: factors.each_ref().map(|factor| Lines::of(&factor.lines)),
        scales: factors.each_ref().map(Scaled::scales),
        bias: bias.map(Lines::of).unwrap_or_default(),
        scale_shifts: factors.each_ref().map(Scaled::line_shift),
        sizes,
        inner: left.shape[1],
        segment: if factors[0].has_segments() { BLOCK } else { left.shape[1] },
    };
    let name = match left.dtype {
        DType::Int8 => INT8.name,
        DType::Float16 => c"devbound_dots_float16",
        DType::Bfloat16 => c"devbound_dots_bfloat16",
        DType::Float32 => c"devbound_dots_float32",
        _ => c"devbound_dots_float8",
    };
    let tiles: u64 = sizes.iter().map(|&size| (size as u64).div_ceil(TILE)).product();
    let (builtin, threads) = (Builtin { name, ..INT8 }, 32 * tiles as usize);
    let Some(product) = of_weights_alone(factors, bias, out) else { return queue.launch_over(builtin, threads, &job) };
    let ready = queue.resources.builtins.ready(queue.gpu, builtin, spread_over(queue.gpu, threads), &job)?;
    queue.submit_as(ready, Purpose::Product(product), QuantizedProduct::ROLES)
}

/// The product as the passes know it, if only its weights are quantized.
fn of_weights_alone([left, right]: &[Scaled; 2], bias: Option<&Tensor>, out: &Tensor) -> Option<QuantizedProduct> {
    let (None, Some((scales, Scaling::Line)), None) = (&left.scale, &right.scale, bias) else { return None };
    let is_dense =
        [&left.lines, &right.lines, scales, out].iter().all(|it| it.layout.is_row_major() && !it.layout.is_empty());
    let (left, packing) = (&left.lines.layout, Packing::Bytes { scale: scales.layout.dtype });
    let [rows, columns, inner] = [out.layout.shape[0], out.layout.shape[1], left.shape[1]];
    (is_dense && right.lines.layout.dtype == DType::Int8 && left.dtype == out.layout.dtype)
        .then_some(QuantizedProduct { dtype: left.dtype, rows, columns, inner, packing })
}
