//! Matrix products.

use crate::error::Result;
use crate::format::DType;
use crate::ops::product::Product;
use crate::ops::{Queue, Tensor};

fn multiply(
    queue: &mut Queue,
    [out, left, right]: [&Tensor; 3],
    alpha: f64,
    addend: Option<(&Tensor, f64)>,
) -> Result<()> {
    queue.run_into(&Product { left, right, alpha, addend, dtype: out.layout.dtype }, out)
}

operators!(
    #[also(aoti_torch_cuda_bmm_out)]
    fn aoti_torch_cuda_mm_out(queue: &mut Queue, out: &Tensor, left: &Tensor, right: &Tensor) {
        multiply(queue, [out, left, right], 1.0, None)
    }

    fn aoti_torch_cuda_mm_dtype_out(queue: &mut Queue, out: &Tensor, left: &Tensor, right: &Tensor, dtype: DType) {
        queue.run_into(&Product { left, right, alpha: 1.0, addend: None, dtype }, out)
    }

    #[also(aoti_torch_cuda_baddbmm_out)]
    fn aoti_torch_cuda_addmm_out(
        queue: &mut Queue,
        out: &Tensor,
        addend: &Tensor,
        left: &Tensor,
        right: &Tensor,
        beta: f64,
        alpha: f64,
    ) {
        multiply(queue, [out, left, right], alpha, Some((addend, beta)))
    }
);
