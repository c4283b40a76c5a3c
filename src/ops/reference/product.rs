//! The reference kernel for what cuBLASLt would multiply, in the four float types.

use super::tiles::Sizes;
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::Type;
use crate::plan::Role;
use crate::plan::operators::{Matrix, ProductProblem as Problem};

parameters! { "product.cu":
    pub struct Steps { matrix: i64, row: i64, column: i64 }
    pub struct Product {
        out: Writes, left: Reads, right: Reads, bias: Reads, out_type: Type, factor_type: Type, bias_type: Type,
        out_steps: Steps, left_steps: Steps, right_steps: Steps, bias_steps: Steps, sizes: Sizes, alpha: f64, beta: f64,
    }
}

pub fn builtin(problem: &Problem) -> Builtin {
    const NARROW: Builtin = builtin!("reference_product.ptx", c"devbound_reference_product");
    match problem.left.dtype {
        DType::Float64 => Builtin { name: c"devbound_reference_product_float64", ..NARROW },
        _ => NARROW,
    }
}

fn steps(matrix: &Matrix) -> Steps {
    let size = matrix.dtype.size() as i64;
    let [row, column] = if matrix.transposed { [1, matrix.leading] } else { [matrix.leading, 1] };
    Steps { matrix: matrix.batch_stride * size, row: row * size, column: column * size }
}

pub fn job(problem: &Problem, [alpha, beta]: [f64; 2], address_of: impl Fn(Role) -> usize) -> Product {
    let Problem { batch, left, right, out, bias, bias_stride, .. } = problem;
    let bias_size = bias.map_or(0, |dtype| dtype.size() as i64);
    let inner = if left.transposed { left.lines } else { left.line };
    Product {
        out: Writes(address_of(Role::Out)),
        left: Reads(address_of(Role::Left)),
        right: Reads(address_of(Role::Right)),
        bias: Reads(address_of(Role::Bias)),
        out_type: out.dtype.into(),
        factor_type: left.dtype.into(),
        bias_type: bias.map(Type::from).unwrap_or_default(),
        out_steps: steps(out),
        left_steps: steps(left),
        right_steps: steps(right),
        bias_steps: Steps { matrix: bias_stride * bias_size, row: 0, column: bias_size },
        sizes: Sizes { count: (*batch).into(), rows: out.lines, columns: out.line, inner },
        alpha,
        beta,
    }
}
