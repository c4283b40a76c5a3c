//! Kernels of ours: the transform by its definition, whose time grows with the square of its length, and a window.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Writes, builtin, parameters, spread_over};
use crate::ops::numbers::{Type, Walk, is_float};
use crate::ops::shapes::row_major;
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::{Geometry, Layout};

const TRANSFORM: Builtin = builtin!("direct.ptx", c"devbound_direct_transform");
const HANN: Builtin = Builtin { name: c"devbound_hann_window", ..TRANSFORM };

/// Beyond this it is too slow to stand in for cuFFT.
pub const LONGEST: i64 = 1024;

parameters! { "direct.cu":
    struct Transform { to: Type, from: Type, length: i64, to_step: i64, from_step: i64, sign: f64, walk: Walk }
    struct Hann { to: Writes, element: Type, length: u64 }
}

/// `to` may have fewer frequencies than `from` has elements.
pub fn transform(queue: &mut Queue, to: &Tensor, from: &Tensor, dim: usize, is_forward: bool) -> Result<()> {
    let [to_starts, from_starts] =
        [to, from].map(|it| it.permute((0..to.layout.shape.len()).filter(|&other| other != dim)));
    let job = Transform {
        to: to.layout.dtype.into(),
        from: from.layout.dtype.into(),
        length: from.layout.shape[dim],
        to_step: to.step(dim),
        from_step: from.step(dim),
        sign: if is_forward { -1.0 } else { 1.0 },
        walk: Walk::new(&to_starts, [Some(&from_starts), None]),
    };
    let spread = spread_over(queue.gpu, to_starts.layout.elements());
    queue.launch(TRANSFORM, Geometry { grid: [spread.grid[0], to.layout.shape[dim] as u32, 1], ..spread }, &job)
}

/// The periodic one.
pub struct HannWindow {
    pub length: i64,
    pub dtype: DType,
}

impl Operator for HannWindow {
    fn outputs(&self) -> Result<[Layout; 1]> {
        if !is_float(self.dtype) {
            fail!(DEVBOUND_ERROR_MODEL, "the model asks for a Hann window of {}", self.dtype);
        }
        Ok([row_major(self.dtype, &[self.length])?])
    }

    fn compute(&self, queue: &mut Queue, [window]: &[Tensor; 1]) -> Result<()> {
        let job = Hann { to: window.writes(), element: self.dtype.into(), length: self.length as u64 };
        queue.launch_over(HANN, self.length as usize, &job)
    }
}
