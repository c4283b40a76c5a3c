//! Random numbers. Each draw has a seed of its own, which a replay patches in.

mod choices;

pub use self::choices::{Multinomial, Permutation};
use super::numbers::Type;
use super::shapes::row_major;
use super::{Operator, Queue, Tensor};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Seed, Writes, builtin, parameters};
use crate::plan::Layout;

const RANDOM: Builtin = builtin!("random.ptx", c"devbound_random");

parameters! { "random.cu":
    struct Draw { to: Writes, items: u64, distribution: u64, seed: Seed, first: u64, choices: u64, element: Type, low: f64, high: f64 }
}

#[derive(Clone, Copy)]
pub enum Distribution {
    /// From `low` up to, but without, `high`.
    Integers {
        low: i64,
        high: i64,
    },
    /// The same.
    Uniform {
        low: f64,
        high: f64,
    },
    /// With the precision of `float32`.
    Normal,
    Exponential {
        rate: f64,
    },
}

impl Distribution {
    pub const UNIT: Self = Self::Uniform { low: 0.0, high: 1.0 };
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
        match self.distribution {
            Distribution::Integers { low, high } if low >= high => {
                fail!(DEVBOUND_ERROR_MODEL, "the model draws integers from the empty range {low} to {high}")
            }
            Distribution::Uniform { low, high } if !(0.0..=f64::MAX).contains(&(high - low)) => {
                fail!(DEVBOUND_ERROR_MODEL, "the model draws uniform numbers from {low} to {high}")
            }
            Distribution::Exponential { rate } if rate <= 0.0 || rate.is_nan() => {
                fail!(DEVBOUND_ERROR_MODEL, "the model draws exponential numbers at a rate of {rate}")
            }
            _ => Ok([row_major(self.dtype, self.shape)?]),
        }
    }

    fn compute(&self, queue: &mut Queue, [target]: &[Tensor; 1]) -> Result<()> {
        let (wide, job) = match self.distribution {
            Distribution::Integers { low, high } => (
                DType::Int64,
                Draw { distribution: 0, first: low as u64, choices: high.abs_diff(low), ..Draw::default() },
            ),
            Distribution::Uniform { low, high } => (
                DType::Float64,
                Draw { distribution: 1, choices: 1 << digits(self.dtype)?, low, high, ..Draw::default() },
            ),
            Distribution::Normal => (DType::Float64, Draw { distribution: 2, ..Draw::default() }),
            Distribution::Exponential { rate } => {
                (DType::Float64, Draw { distribution: 3, high: rate.recip(), ..Draw::default() })
            }
        };
        let items = target.layout.elements();
        let is_direct = self.dtype == wide && target.layout.is_row_major() && !target.on_cpu();
        let drawn = if is_direct { target.clone() } else { queue.scratch(wide, self.shape)? };
        let job = Draw { to: drawn.writes(), items: items as u64, element: self.dtype.into(), ..job };
        queue.launch_over(RANDOM, items, &job)?;
        if is_direct { Ok(()) } else { queue.copy(target, &drawn) }
    }
}
