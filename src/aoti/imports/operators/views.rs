//! Views and copies, which Inductor leaves to the runtime where the elements are complex.

use super::arguments::{List, Out};
use crate::format::DType;
use crate::ops::{Queue, Tensor, copies, views};

operators!(
    fn aoti_torch_cuda_permute(_queue: &mut Queue, source: &Tensor, (dims, rank): List, out: Out) {
        out.give(views::permute(source, dims)?)
    }

    fn aoti_torch_cuda_reshape(queue: &mut Queue, source: &Tensor, (shape, rank): List, out: Out) {
        out.give(views::reshape(queue, source, shape)?)
    }

    fn aoti_torch_cuda_cat(queue: &mut Queue, (parts, count): Vec<&Tensor>, dim: i64, out: Out) {
        out.give(copies::concatenated(queue, &parts, dim)?)
    }

    fn aoti_torch_cuda_squeeze_dim(_queue: &mut Queue, source: &Tensor, dim: i64, out: Out) {
        out.give(views::squeeze(source, dim)?)
    }

    fn aoti_torch_cuda_slice_Tensor(
        _queue: &mut Queue,
        source: &Tensor,
        dim: i64,
        start: Option<i64>,
        end: Option<i64>,
        step: i64,
        out: Out,
    ) {
        out.give(views::slice(source, dim, start, end, step)?)
    }

    fn aoti_torch_cuda_narrow(_queue: &mut Queue, source: &Tensor, dim: i64, start: i64, length: i64, out: Out) {
        out.give(views::narrow(source, dim, start, length)?)
    }

    #[also(aoti_torch_cpu_view_dtype)]
    fn aoti_torch_cuda_view_dtype(_queue: &mut Queue, source: &Tensor, dtype: DType, out: Out) {
        out.give(views::as_type(source, dtype)?)
    }

    fn aoti_torch_cuda_view_as_real(_queue: &mut Queue, source: &Tensor, out: Out) {
        out.give(views::as_real(source)?)
    }

    fn aoti_torch_cuda_view_as_complex(_queue: &mut Queue, source: &Tensor, out: Out) {
        out.give(views::as_complex(source)?)
    }
);
