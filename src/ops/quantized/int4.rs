//! Products with weights of 4 bits.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::shapes::row_major;
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::operators::{Packing, Purpose, QuantizedProduct};
use crate::plan::{Geometry, Layout};

const ONE_WORD: Builtin = builtin!("int4.ptx", c"devbound_int4_product_1");

parameters! { "int4.cu":
    struct Multiplication {
        out: Writes, left: Reads, weights: Reads, scales_and_zeros: Reads,
        rows: u32, columns: u32, inner: u32, group_shift: u32,
    }
}

/// `left @ ((weights - 8) * scale + zero)`, with weights as `_convert_weight_to_int4pack` packs them on CUDA.
pub struct Int4Product<'t> {
    pub left: &'t Tensor,
    pub weights: &'t Tensor,
    /// How many weights along the inner dimension share a scale and a zero.
    pub group: i64,
    pub scales_and_zeros: &'t Tensor,
}

impl Operator for Int4Product<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (left, weights, pairs) = (&self.left.layout, &self.weights.layout, &self.scales_and_zeros.layout);
        if left.dtype != DType::Bfloat16 || !matches!(self.group, 32 | 64 | 128 | 256) {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model multiplies {left} by int4 weights in groups of {}; as in PyTorch, only bfloat16 and groups \
                 of 32, 64, 128 or 256 work",
                self.group
            );
        }
        match (&*left.shape, &*weights.shape, weights.dtype) {
            (&[rows, inner], &[tiles, spans, 32, words @ (1 | 2 | 4)], DType::Int32)
                if inner == spans * words * 32
                    && inner % self.group == 0
                    && pairs.describes(left.dtype, &[inner / self.group, tiles * 8, 2]) =>
            {
                Ok([row_major(left.dtype, &[rows, tiles * 8])?])
            }
            _ => fail!(
                DEVBOUND_ERROR_MODEL,
                "the model multiplies {left} by int4 weights packed as {weights}, with scales and zeros of {pairs}"
            ),
        }
    }

    fn compute(&self, queue: &mut Queue, [out]: &[Tensor; 1]) -> Result<()> {
        let (left, weights) = (queue.contiguous(self.left)?, queue.contiguous(self.weights)?);
        let (pairs, rows, columns) =
            (queue.contiguous(self.scales_and_zeros)?, out.layout.shape[0], out.layout.shape[1]);
        let blocks = (rows as u64).div_ceil(16) * (columns as u64).div_ceil(16);
        if [rows, columns, left.layout.shape[1], blocks as i64].iter().any(|&count| count > i32::MAX.into()) {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "an int4 product of {} into {} is too large", left.layout, out.layout);
        }
        let job = Multiplication {
            out: out.writes(),
            left: left.reads(),
            weights: weights.reads(),
            scales_and_zeros: pairs.reads(),
            rows: rows as u32,
            columns: columns as u32,
            inner: left.layout.shape[1] as u32,
            group_shift: self.group.ilog2(),
        };
        let name = match weights.layout.shape[3] {
            1 => ONE_WORD.name,
            2 => c"devbound_int4_product_2",
            _ => c"devbound_int4_product_4",
        };
        let geometry = Geometry { grid: [blocks as u32, 1, 1], block: [256, 1, 1], shared_bytes: 0 };
        let ready = queue.resources.builtins.ready(queue.gpu, Builtin { name, ..ONE_WORD }, geometry, &job)?;
        let packing = Packing::Nibbles { words_for_a_lane: weights.layout.shape[3], group: self.group };
        let product = QuantizedProduct { dtype: out.layout.dtype, rows, columns, inner: job.inner.into(), packing };
        queue.submit_as(ready, Purpose::Product(product), QuantizedProduct::ROLES)
    }
}
