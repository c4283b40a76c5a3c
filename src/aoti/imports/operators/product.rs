//! Matrix products.

use super::arguments::{Out, give};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::product::{GroupedProduct, Product};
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
    fn aoti_torch_cuda__grouped_mm(
        queue: &mut Queue,
        left: &Tensor,
        right: &Tensor,
        ends: Option<&Tensor>,
        bias: Option<&Tensor>,
        dtype: Option<DType>,
        out: Out,
    ) {
        // PyTorch refuses these too.
        if bias.is_some() || dtype.is_some_and(|dtype| dtype != left.layout.dtype) {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model's product in groups has a bias or another type; apply those after it"
            );
        }
        give([out], queue.run(&GroupedProduct { left, right, ends })?)
    }

    #[also(aoti_torch_cuda_bmm_out)]
    fn aoti_torch_cuda_mm_out(queue: &mut Queue, out: &Tensor, left: &Tensor, right: &Tensor) {
        multiply(queue, [out, left, right], 1.0, None)
    }

    #[also(aoti_torch_cuda_bmm_dtype_out)]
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
