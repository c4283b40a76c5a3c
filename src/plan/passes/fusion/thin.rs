//! A product of a few rows with many weights, whichever of its factors those are.

use crate::format::DType;
use crate::loops::emit::Product;
use crate::plan::operators::{ALIGNMENT, LibraryCall, Matrix, Packing, Purpose, QuantizedProduct};
use crate::plan::{Operand, Role, Step, Work};

/// Their order makes each lane load the left factor a pair at a time. With more rows, that costs what fusing gains.
const MOST_ROWS_FOR_NIBBLES: i64 = 8;

/// Strides are in elements.
pub struct Thin<'s> {
    pub dtype: DType,
    pub batch: i64,
    pub rows: i64,
    pub columns: i64,
    pub inner: i64,
    /// With its strides by batch, row and inner index.
    pub left: (&'s Operand, [i64; 3]),
    /// By batch, column and inner index.
    pub weights: (&'s Operand, [i64; 3]),
    /// By batch, row and column.
    pub out: (&'s Operand, [i64; 3]),
    pub bias: Option<(&'s Operand, [i64; 3])>,
    /// How the weights are quantized, with their scales.
    pub packing: Option<(Packing, &'s Operand)>,
}

fn transposed([batch, row, column]: [i64; 3]) -> [i64; 3] {
    [batch, column, row]
}

impl<'s> Thin<'s> {
    pub fn of(step: &'s Step) -> Option<Self> {
        let thin = match (&step.work, step.purpose()) {
            (Work::Library(call), _) => Self::of_library(step, call)?,
            (_, Some(Purpose::Product(product))) => Self::of_quantized(step, product)?,
            _ => return None,
        };
        let has_tensor_cores = matches!(thin.dtype, DType::Float16 | DType::Bfloat16);
        (has_tensor_cores && thin.rows <= Product::MOST_ROWS && thin.is_in_words(thin.left, thin.rows)).then_some(thin)
    }

    fn of_quantized(step: &'s Step, product: &QuantizedProduct) -> Option<Self> {
        let &QuantizedProduct { dtype, rows, columns, inner, packing } = product;
        if matches!(packing, Packing::Nibbles { .. }) && rows > MOST_ROWS_FOR_NIBBLES {
            return None;
        }
        let left = (step.operand(Role::Left)?, [0, inner, 1]);
        let weights = (step.operand(Role::Right)?, [0, inner, 1]);
        let out = (step.operand(Role::Out)?, [0, columns, 1]);
        let packing = Some((packing, step.operand(Role::RightScale)?));
        Some(Self { dtype, batch: 1, rows, columns, inner, left, weights, out, bias: None, packing })
    }

    fn of_library(step: &'s Step, call: &LibraryCall) -> Option<Self> {
        let LibraryCall::Product { problem, alpha_and_beta } = call else { return None };
        let dtype = problem.left.dtype;
        let is_plain = [problem.right.dtype, problem.out.dtype, problem.bias.unwrap_or(dtype)] == [dtype; 3]
            && problem.scaling.is_none()
            && alpha_and_beta.map(f64::from_bits) == [1.0, 0.0];
        let [([above, inner], first), ([_, beside], second), (_, out)] =
            [&problem.left, &problem.right, &problem.out].map(Matrix::rows_and_columns);
        let [first, second] = [(step.operand(Role::Left)?, first), (step.operand(Role::Right)?, transposed(second))];
        let (result, bias) =
            (step.operand(Role::Out)?, step.operand(Role::Bias).map(|it| (it, [problem.bias_stride, 0, 1])));
        let batch = problem.batch.into();
        let (left, weights, out) = (first, second, (result, out));
        let thin = Self { dtype, batch, rows: above, columns: beside, inner, left, weights, out, bias, packing: None };
        is_plain.then(|| if above <= beside || bias.is_some() { thin } else { thin.transposed() })
    }

    /// With the factors in each other's places.
    fn transposed(self) -> Self {
        let out = (self.out.0, transposed(self.out.1));
        Self { rows: self.columns, columns: self.rows, left: self.weights, weights: self.left, out, ..self }
    }

    /// Whether a factor's lines are contiguous, and start at multiples of 16 bytes.
    pub fn is_in_words(&self, (operand, [batch, line, inner]): (&Operand, [i64; 3]), lines: i64) -> bool {
        let steps = batch | if lines > 1 { line } else { 0 };
        inner == 1 && (operand.address.offset | (steps as usize * self.dtype.size())).is_multiple_of(ALIGNMENT)
    }

    /// Whether one launch can make both.
    pub fn shares_left_with(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.dtype, it.batch, it.rows, it.inner, it.left.0.address, it.left.1);
        key(self) == key(other) && self.packing.map(|it| it.0) == other.packing.map(|it| it.0)
    }

    /// Whether the rows of all batches lie one after another, in lines of that length.
    pub fn is_packed(&self, [batch, row, within]: [i64; 3], length: i64) -> bool {
        let dimensions = [(length, within), (self.rows, row), (self.batch, batch)];
        let mut steps = Vec::from_iter(dimensions.into_iter().filter(|&(size, _)| size > 1));
        steps.sort_by_key(|&(_, stride)| stride);
        steps.into_iter().try_fold(1, |packed, (size, stride)| (stride == packed).then_some(packed * size)).is_some()
    }
}
