//! Random numbers. Each draw has a seed of its own, which a replay patches in.

use super::shapes::row_major;
use super::{Operator, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Seed, Writes, builtin, parameters};
use crate::plan::Layout;

const RANDOM: Builtin = builtin!("random.ptx", c"devbound_random");

parameters! { "random.cu":
    struct Draw { to: Writes, items: u64, distribution: u64, seed: Seed, first: u64, choices: u64 }
}

#[derive(Clone, Copy)]
pub enum Distribution {
    /// From `low` up to, but without, `high`.
    Integers { low: i64, high: i64 },
    /// In [0, 1).
    Uniform,
    /// With the precision of `float32`.
    Normal,
}

pub struct Random<'t> {
    pub distribution: Distribution,
    pub dtype: DType,
    pub shape: &'t [i64],
}

/// A uniform number has only as many binary digits as its type, which then never rounds one to 1.
fn digits(dtype: DType) -> Result<u32> {
    match dtype {
        DType::Bfloat16 => Ok(8),
        DType::Float16 => Ok(11),
        DType::Float32 => Ok(f32::MANTISSA_DIGITS),
        DType::Float64 => Ok(f64::MANTISSA_DIGITS),
        _ => fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model draws uniform {dtype} numbers"),
    }
}

impl Operator for Random<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        if let Distribution::Integers { low, high } = self.distribution
            && low >= high
        {
            fail!(DEVBOUND_ERROR_MODEL, "the model draws integers from the empty range {low} to {high}");
        }
        Ok([row_major(self.dtype, self.shape)?])
    }

    fn compute(&self, queue: &mut Queue, [target]: &[Tensor; 1]) -> Result<()> {
        let (distribution, wide, first, choices) = match self.distribution {
            Distribution::Integers { low, high } => (0, DType::Int64, low as u64, high.abs_diff(low)),
            Distribution::Uniform => (1, DType::Float64, 0, 1 << digits(self.dtype)?),
            Distribution::Normal => (2, DType::Float64, 0, 0),
        };
        let items = target.layout.elements();
        let seed = Seed::default();
        let is_direct = self.dtype == wide && target.layout.is_row_major() && !target.on_cpu();
        let drawn = if is_direct { target.clone() } else { queue.scratch(wide, self.shape)? };
        let job = Draw { to: drawn.writes(), items: items as u64, distribution, seed, first, choices };
        queue.launch_over(RANDOM, items, &job)?;
        if is_direct { Ok(()) } else { queue.copy(target, &drawn) }
    }
}
