//! Products of matrices whose elements have 4 or 8 bits.

mod cublas;
mod dots;
mod int4;
mod lines;
mod widened;

pub use self::int4::Int4Product;
use super::numbers::{is_float, is_float8};
use super::product::product_layout;
use super::settings::Preference;
use super::{Operator, Queue, Tensor, views};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::logging::warn_once;
use crate::plan::Layout;
use crate::plan::operators::Scaling;

/// The side of the blocks that can share a scale.
const BLOCK: i64 = 128;
/// With no more multiplications than this, a kernel without tensor cores takes little longer than its launch.
const MOST_DOTS: usize = 1 << 20;

/// A factor as the back ends take it. Both tensors go by the result's row or column, and then by the inner dimension.
struct Scaled {
    lines: Tensor,
    scale: Option<(Tensor, Scaling)>,
}

fn matrix_product(left: &Layout, right: &Layout, dtype: DType) -> Result<Layout> {
    if left.shape.len() != 2 {
        fail!(DEVBOUND_ERROR_MODEL, "the model multiplies {left}, which is not a matrix");
    }
    product_layout(left, right, dtype)
}

fn multiply(
    queue: &mut Queue,
    factors: &[Scaled; 2],
    bias: Option<&Tensor>,
    is_coarse: bool,
    out: &Tensor,
) -> Result<()> {
    let (left, scaling) = (&factors[0].lines.layout, factors[0].scale.as_ref().map(|(_, scaling)| *scaling));
    let tries_library = scaling.map_or(cublas::is_wanted(queue), |scaling| cublas::may_scale(queue, scaling));
    if tries_library && !left.is_empty() && cublas::multiply(queue, factors, bias, is_coarse, out)? {
        return Ok(());
    }
    let is_large = out.layout.elements().saturating_mul(left.shape[1] as usize) > MOST_DOTS;
    if is_large && queue.settings.preference != Preference::Own {
        if is_float8(left.dtype) && (left.shape[1] as usize).is_multiple_of(widened::PER_THREAD) {
            return widened::multiply(queue, factors, bias, is_coarse, out);
        }
        if cublas::is_wanted(queue) {
            warn_once!("a product of {left} takes a slow kernel, since cuBLASLt has no algorithm for it on this GPU");
        }
    }
    dots::multiply(queue, factors, bias, out)
}

/// `left @ right`, from `int8` to `int32`.
pub struct IntegerProduct<'t> {
    pub left: &'t Tensor,
    pub right: &'t Tensor,
}

impl Operator for IntegerProduct<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (left, right) = (&self.left.layout, &self.right.layout);
        if [left.dtype, right.dtype] != [DType::Int8; 2] {
            fail!(DEVBOUND_ERROR_MODEL, "the model takes {left} and {right} for factors of int8");
        }
        Ok([matrix_product(left, right, DType::Int32)?])
    }

    fn compute(&self, queue: &mut Queue, [out]: &[Tensor; 1]) -> Result<()> {
        let factors = [self.left.clone(), self.right.permute([1, 0])].map(|lines| Scaled { lines, scale: None });
        multiply(queue, &factors, None, false, out)
    }
}

/// `left @ weights.T * scales`, with weights of `int8` and a scale for each of their rows.
pub struct Int8WeightProduct<'t> {
    pub left: &'t Tensor,
    pub weights: &'t Tensor,
    pub scales: &'t Tensor,
}

fn is_narrow_float(dtype: DType) -> bool {
    is_float(dtype) && dtype != DType::Float64
}

impl Operator for Int8WeightProduct<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (left, weights, scales) = (&self.left.layout, &self.weights.layout, &self.scales.layout);
        let has_types = is_narrow_float(left.dtype) && weights.dtype == DType::Int8 && is_narrow_float(scales.dtype);
        if !has_types || weights.shape.len() != 2 || scales.shape[..] != weights.shape[..1] {
            fail!(DEVBOUND_ERROR_MODEL, "the model multiplies {left} by weights of {weights} with scales of {scales}");
        }
        Ok([matrix_product(left, &self.weights.permute([1, 0]).layout, left.dtype)?])
    }

    fn compute(&self, queue: &mut Queue, [out]: &[Tensor; 1]) -> Result<()> {
        let left = Scaled { lines: queue.contiguous(self.left)?, scale: None };
        let weights = Scaled { lines: self.weights.clone(), scale: Some((self.scales.clone(), Scaling::Line)) };
        dots::multiply(queue, &[left, weights], None, out)
    }
}

/// `(left * its scales) @ (right * its scales) + bias`, with factors of `float8`.
pub struct ScaledProduct<'t> {
    pub left: &'t Tensor,
    pub right: &'t Tensor,
    /// For each factor: one for all, one for each row or column of the result, or one for each segment or block.
    pub scales: [&'t Tensor; 2],
    pub bias: Option<&'t Tensor>,
    pub dtype: DType,
    /// Whether sums may lose digits, which is faster.
    pub sums_coarsely: bool,
}

impl ScaledProduct<'_> {
    /// The shapes of the scales say what each covers. Where two readings fit, they mean the same.
    fn factors(&self) -> Result<[Scaled; 2]> {
        use Scaling::*;
        let lines = [self.left.clone(), self.right.permute([1, 0])];
        let blocks = |size: i64| (size + BLOCK - 1) / BLOCK;
        let fit = |side: usize, scaling| {
            let (scale, shape) = (self.scales[side], &lines[side].layout.shape);
            let wanted = match scaling {
                Tensor => return scale.expand(&[1, 1]).ok().map(|scale| (scale, scaling)),
                Line => [shape[0], 1],
                Segment => [shape[0], blocks(shape[1])],
                Block => [blocks(shape[0]), blocks(shape[1])],
            };
            let scale = (scale.layout.shape.len() == 2).then(|| scale.permute([side, 1 - side]))?;
            (scale.layout.shape[..] == wanted).then_some((scale, scaling))
        };
        let recipes = [[Tensor, Tensor], [Line, Line], [Segment, Block], [Segment, Segment], [Block, Segment]];
        let found = recipes.into_iter().find_map(|[left, right]| fit(0, left).zip(fit(1, right)));
        let [left, right] = self.scales.map(|scale| &scale.layout);
        let Some((left, right)) = found.filter(|_| [left.dtype, right.dtype] == [DType::Float32; 2]) else {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model scales {} by {left} and {} by {right}; float32 scales of whole tensors, of rows and columns, \
                 or of blocks of {BLOCK} work",
                self.left.layout,
                self.right.layout
            );
        };
        let [left_lines, right_lines] = lines;
        Ok([Scaled { lines: left_lines, scale: Some(left) }, Scaled { lines: right_lines, scale: Some(right) }])
    }
}

impl Operator for ScaledProduct<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (left, right, dtype) = (&self.left.layout, &self.right.layout, self.dtype);
        if !is_float8(left.dtype) || !is_float8(right.dtype) || !is_narrow_float(dtype) && !is_float8(dtype) {
            fail!(DEVBOUND_ERROR_MODEL, "the model takes {left} and {right} for factors of float8, to give {dtype}");
        }
        let out = matrix_product(left, right, dtype)?;
        if let Some(Tensor { layout: bias, .. }) = self.bias
            && (!is_narrow_float(bias.dtype) || bias.elements() as i64 != out.shape[1])
        {
            fail!(DEVBOUND_ERROR_MODEL, "the model adds {bias} to each row of {out}");
        }
        self.factors().map(|_| [out])
    }

    fn compute(&self, queue: &mut Queue, [out]: &[Tensor; 1]) -> Result<()> {
        let bias = self.bias.map(|bias| views::reshape(queue, bias, &[-1])).transpose()?;
        multiply(queue, &self.factors()?, bias.as_ref(), self.sums_coarsely, out)
    }
}
