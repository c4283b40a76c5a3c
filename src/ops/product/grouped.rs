//! Products in groups, as in a mixture of experts. The groups' sizes stay on the GPU, so a call can be replayed.

use super::{Product, check_operands, product_layout};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Guard, Reads, Writes, builtin, parameters};
use crate::ops::shapes::{about_tensor, row_major};
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::operators::ALIGNMENT;
use crate::plan::{Geometry, Layout};

/// As in the kernel.
const TILE: [i64; 2] = [64, 128];
const SHARED_BYTES: u32 = 2 * (64 + 128) * 144;
/// The kernel counts in 32 bits, and the grid has room for this many columns.
const LARGEST_SIZE: i64 = 65535 * TILE[1];

parameters! { "grouped.cu":
    struct Groups {
        left: Reads, right: Reads, ends: Reads, out: Writes, left_step: i64, right_steps: [i64; 2], out_steps: [i64; 2],
        groups: i32, rows: i32, inner: i32, columns: i32, has_columns_in_lines: u64, guard: Guard,
    }
}

/// One factor is a batch with a matrix for each group. The other is a batch too, or a matrix whose rows or columns `ends`
/// divides among the groups.
pub struct GroupedProduct<'t> {
    pub left: &'t Tensor,
    pub right: &'t Tensor,
    pub ends: Option<&'t Tensor>,
}

/// With each row padded to whole words.
fn padded_rows(dtype: DType, shape: &[i64]) -> Result<Layout> {
    let (mut wider, word) = (shape.to_vec(), (ALIGNMENT / dtype.size()) as i64);
    wider[shape.len() - 1] = num_integer::Integer::next_multiple_of(&shape[shape.len() - 1], &word);
    Layout::new(dtype, shape, Some(&row_major(dtype, &wider)?.strides)).map_err(about_tensor)
}

/// Whether each line along the last dimension is contiguous, and made of aligned words.
fn is_in_words(tensor: &Tensor) -> bool {
    let Layout { dtype, shape, strides } = &tensor.layout;
    let last = shape.len() - 1;
    let lengths =
        (0..last).map(|dim| tensor.step(dim)).chain([shape[last] * dtype.size() as i64, tensor.pointer() as i64]);
    strides[last] == 1 && !tensor.on_cpu() && lengths.into_iter().all(|bytes| bytes % ALIGNMENT as i64 == 0)
}

/// The tensor if it is so, and otherwise a copy with zeros after each line.
fn in_words(queue: &mut Queue, tensor: &Tensor) -> Result<Tensor> {
    if is_in_words(tensor) {
        return Ok(tensor.clone());
    }
    let layout = padded_rows(tensor.layout.dtype, &tensor.layout.shape)?;
    let room = queue.scratch(layout.dtype, &[layout.shape[0], layout.strides[0]])?;
    queue.zero(&room)?;
    let copy = room.view(0, layout)?;
    queue.copy(&copy, tensor).map(|()| copy)
}

/// `rows` is a matrix. `batch` is indexed by group, column of the result and inner place.
fn multiply(queue: &mut Queue, out: &Tensor, rows: &Tensor, batch: &Tensor, ends: &Tensor) -> Result<()> {
    let dtype = out.layout.dtype;
    if batch.layout.is_empty() {
        return queue.zero(out);
    }
    let (left, ends, transposed) = (in_words(queue, rows)?, queue.contiguous(ends)?, batch.permute([0, 2, 1]));
    let has_columns_in_lines = dtype.size() == 2 && is_in_words(&transposed);
    let right = if has_columns_in_lines { transposed } else { in_words(queue, batch)? };
    let [groups, columns, inner] = [0, 1, 2].map(|dim| batch.layout.shape[dim]);
    let job = Groups {
        left: left.reads(),
        right: right.reads(),
        ends: ends.reads(),
        out: out.writes(),
        left_step: left.step(0),
        right_steps: [right.step(0), right.step(1)],
        out_steps: [out.step(0), out.step(1)],
        groups: groups as i32,
        rows: rows.layout.shape[0] as i32,
        inner: inner as i32,
        columns: columns as i32,
        has_columns_in_lines: has_columns_in_lines.into(),
        guard: Guard::default(),
    };
    let kernel = match dtype {
        DType::Float16 => builtin!("grouped_f16.ptx", c"devbound_grouped_product"),
        DType::Bfloat16 => builtin!("grouped_bf16.ptx", c"devbound_grouped_product"),
        _ => builtin!("grouped_f32.ptx", c"devbound_grouped_product"),
    };
    // Each group, and what is left over, may end in a tile that is not full. The last block checks all the offsets.
    let row_tiles = (rows.layout.shape[0] / TILE[0] + groups + 1).min(rows.layout.shape[0] + 1);
    let grid = [row_tiles as u32, num_integer::div_ceil(columns, TILE[1]) as u32, 1];
    let geometry = Geometry { grid, block: [128, 1, 1], shared_bytes: SHARED_BYTES };
    let ready = queue.resources.builtins.ready(queue.gpu, kernel, geometry, &job)?;
    queue.submit_checking(ready, &[format!("the offsets of groups ascend from 0 to at most {}", job.rows)])
}

impl Operator for GroupedProduct<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (left, right, ends) = (&self.left.layout, &self.right.layout, self.ends.map(|ends| &ends.layout));
        check_operands(left.dtype, [right.dtype])?;
        let is_for = |groups: i64| ends.is_some_and(|ends| ends.describes(DType::Int32, &[groups]));
        let shape = match (&*left.shape, &*right.shape) {
            (&[rows, inner], &[groups, same, columns]) | (&[groups, rows, inner], &[same, columns])
                if inner == same && is_for(groups) =>
            {
                [rows, columns][..].into()
            }
            ([_, _, _], [_, _, _]) if ends.is_none() => product_layout(left, right, left.dtype)?.shape,
            ([_, _], [_, _]) => fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model multiplies {left} by {right} in groups along the inner dimension, as a weight's gradient does; \
                 export the forward pass alone"
            ),
            _ => fail!(DEVBOUND_ERROR_MODEL, "the model multiplies {left} by {right} in groups that do not fit them"),
        };
        if left.dtype == DType::Float64 || left.shape.iter().chain(&right.shape).any(|&size| size > LARGEST_SIZE) {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model multiplies {left} by {right} in groups; float16, bfloat16 and float32 work, in sizes up to {LARGEST_SIZE}"
            );
        }
        Ok([padded_rows(left.dtype, &shape)?])
    }

    fn compute(&self, queue: &mut Queue, [out]: &[Tensor; 1]) -> Result<()> {
        let &Self { left, right, ends } = self;
        match (ends, left.layout.shape.len()) {
            (None, _) => {
                queue.run_into(&Product { left, right, alpha: 1.0, addend: None, dtype: out.layout.dtype }, out)
            }
            (Some(ends), 2) => multiply(queue, out, left, &right.permute([0, 2, 1]), ends),
            (Some(ends), _) => multiply(queue, &out.permute([1, 0]), &right.permute([1, 0]), left, ends),
        }
    }
}
