//! Indexing, scattering and masks.

use std::ffi::CStr;

use super::arguments::{CBool, Handles, Out, give};
use crate::error::{Result, fail};
use crate::ops::elements::Term;
use crate::ops::indexing::{Index, IndexPut, IndexReduce, MaskCount, Reduction, Scatter, repeat_indices};
use crate::ops::{Queue, Tensor};

type Indices<'t> = Vec<Option<&'t Tensor>>;

fn reduction_named(name: &CStr) -> Result<Reduction> {
    Ok(match name.to_bytes() {
        b"sum" => Reduction::Sum,
        b"mean" => Reduction::Mean,
        b"prod" => Reduction::Product,
        b"amin" | b"min" => Reduction::Minimum,
        b"amax" | b"max" => Reduction::Maximum,
        _ => fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model scatters with the reduction {name:?}"),
    })
}

operators!(
    fn aoti_torch_cuda_index_Tensor(queue: &mut Queue, source: &Tensor, (indices, count): Indices, out: Out) {
        let index = Index::new(queue, source, &indices)?;
        give([out], queue.run(&index)?)
    }

    fn aoti_torch_cuda_index_put(
        queue: &mut Queue,
        start: &Tensor,
        (indices, count): Indices,
        values: &Tensor,
        accumulates: bool,
        out: Out,
    ) {
        give([out], queue.run(&IndexPut { start, indices: &indices, values, accumulates })?)
    }

    fn aoti_torch_index_put_out(
        queue: &mut Queue,
        out: &Tensor,
        start: &Tensor,
        (indices, count): Handles,
        values: &Tensor,
        accumulates: CBool,
    ) {
        queue.run_into(&IndexPut { start, indices: indices.0, values, accumulates: accumulates.0 }, out)
    }

    fn aoti_torch_cuda_masked_select(queue: &mut Queue, source: &Tensor, mask: &Tensor, out: Out) {
        let index = Index::masked(queue, source, mask)?;
        give([out], queue.run(&index)?)
    }

    fn aoti_torch_cuda_nonzero(queue: &mut Queue, source: &Tensor, out: Out) {
        let nonzero = MaskCount::take(queue, source)?.all(queue)?;
        give([out], queue.run(&nonzero)?)
    }

    fn aoti_torch_cuda_nonzero_static(queue: &mut Queue, source: &Tensor, rows: i64, filler: i64, out: Out) {
        let nonzero = MaskCount::take(queue, source)?.first(rows, filler)?;
        give([out], queue.run(&nonzero)?)
    }

    #[also(aoti_torch_scatter_out)]
    fn aoti_torch_cuda_scatter_src_out(
        queue: &mut Queue,
        out: &Tensor,
        start: &Tensor,
        dim: i64,
        index: &Tensor,
        source: &Tensor,
    ) {
        queue.run_into(&Scatter { start, dim, index, source: Term::Tensor(source), reduction: None }, out)
    }

    fn aoti_torch_cuda_scatter_value_out(
        queue: &mut Queue,
        out: &Tensor,
        start: &Tensor,
        dim: i64,
        index: &Tensor,
        value: f64,
    ) {
        queue.run_into(&Scatter { start, dim, index, source: Term::Real(value), reduction: None }, out)
    }

    #[also(aoti_torch_scatter_reduce_out)]
    fn aoti_torch_cuda_scatter_reduce_two_out(
        queue: &mut Queue,
        out: &Tensor,
        start: &Tensor,
        dim: i64,
        index: &Tensor,
        source: &Tensor,
        reduction: &CStr,
        includes_start: bool,
    ) {
        let source = Term::Tensor(source);
        let reduction = Some((reduction_named(reduction)?, includes_start));
        queue.run_into(&Scatter { start, dim, index, source, reduction }, out)
    }

    fn aoti_torch_cuda_index_reduce(
        queue: &mut Queue,
        start: &Tensor,
        dim: i64,
        index: &Tensor,
        source: &Tensor,
        reduction: &CStr,
        includes_start: bool,
        out: Out,
    ) {
        let reduction = (reduction_named(reduction)?, includes_start);
        give([out], queue.run(&IndexReduce { start, dim, index, source, reduction })?)
    }

    fn aoti_torch_cuda_repeat_interleave_Tensor(queue: &mut Queue, repeats: &Tensor, total: Option<i64>, out: Out) {
        out.give(repeat_indices(queue, repeats, total)?)
    }
);
