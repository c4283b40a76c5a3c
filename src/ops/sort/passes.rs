//! The passes of a merge sort. The first sorts pieces of each row in shared memory, and each later one joins sorted
//! runs into longer ones. None keeps more of a run than can be among the results.

use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::is_float;
use crate::ops::{Queue, Tensor};
use crate::plan::Geometry;

/// As in the kernels.
const PER_THREAD: u64 = 8;
const MERGE_THREADS: u64 = 256;
/// Short rows share a block of this size.
const FEWEST_THREADS: u64 = 64;
/// With its gaps, a piece fits in the shared memory that every GPU gives a block.
const PIECE_BYTES: u64 = 32 << 10;

parameters! { "pass.cuh":
    struct Order { sign: u64, infinity: u64, flip: u64 }
    struct Pass {
        values: Writes, positions: Writes, kept_items: Writes, items: Reads, source: Reads, order: Order,
        element_bytes: u64, rows: u64, inner: u64, source_length: u64, length: u64, kept_length: u64,
        run: u64, span: u64, spans: u64, kept: u64,
    }
}

/// The kernels for items of one size. An item is a key and a position.
struct Kernels {
    item_bytes: u64,
    pieces: Builtin,
    merge: Builtin,
}

const NARROW: Kernels = Kernels {
    item_bytes: 8,
    pieces: builtin!("sort_pieces_32.ptx", c"devbound_sort_pieces"),
    merge: builtin!("sort_merge_32.ptx", c"devbound_sort_merge"),
};
const WIDE: Kernels = Kernels {
    item_bytes: 16,
    pieces: builtin!("sort_pieces_64.ptx", c"devbound_sort_pieces"),
    merge: builtin!("sort_merge_64.ptx", c"devbound_sort_merge"),
};

impl Order {
    fn new(dtype: DType, descends: bool) -> Self {
        let is_signed = is_float(dtype) || matches!(dtype, DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64);
        let infinity = match dtype {
            DType::Float16 => 0x7c00,
            DType::Bfloat16 => 0x7f80,
            DType::Float32 => f32::INFINITY.to_bits().into(),
            DType::Float64 => f64::INFINITY.to_bits(),
            _ => 0,
        };
        Self {
            sign: u64::from(is_signed) << (8 * dtype.size() - 1),
            infinity,
            flip: if descends { u64::MAX } else { 0 },
        }
    }
}

impl Kernels {
    fn geometry(&self, blocks: u64, threads: u64) -> Geometry {
        let layers = blocks.div_ceil(i32::MAX as u64);
        let staged_bytes = threads * PER_THREAD * self.item_bytes;
        let gap_bytes = staged_bytes / 128 * self.item_bytes;
        Geometry {
            grid: [blocks.div_ceil(layers) as u32, layers as u32, 1],
            block: [threads as u32, 1, 1],
            shared_bytes: (staged_bytes + gap_bytes) as u32,
        }
    }

    fn sort_pieces(&self, queue: &mut Queue, pass: &Pass) -> Result<()> {
        let threads = (pass.span / PER_THREAD).max(FEWEST_THREADS);
        let blocks = (pass.rows * pass.spans).div_ceil(threads * PER_THREAD / pass.span);
        queue.launch(self.pieces, self.geometry(blocks, threads), pass)
    }

    fn merge_pairs(&self, queue: &mut Queue, pass: &Pass) -> Result<()> {
        let blocks = pass.rows * pass.spans * pass.kept.div_ceil(MERGE_THREADS * PER_THREAD);
        queue.launch(self.merge, self.geometry(blocks, MERGE_THREADS), pass)
    }
}

/// All three tensors are row-major and not empty. The results may be shorter along `dim`.
pub fn sort(queue: &mut Queue, source: &Tensor, dim: usize, descends: bool, results: &[Tensor; 2]) -> Result<()> {
    let (dtype, shape) = (source.layout.dtype, &source.layout.shape);
    let source_length = shape[dim] as u64;
    let rows = source.layout.elements() as u64 / source_length;
    let kernels = if dtype.size() <= 4 && source_length <= i32::MAX as u64 { NARROW } else { WIDE };
    let longest_piece = PIECE_BYTES / kernels.item_bytes;
    let wanted = results[0].layout.shape[dim] as u64;
    // If few are wanted, runs stay so short that a block can join many at once. They must then be a power of two.
    let stays_in_pieces = wanted <= longest_piece / 2;
    let longest_run = if stays_in_pieces { wanted.next_power_of_two().max(PER_THREAD) } else { wanted };

    let mut items: Option<Tensor> = None;
    let mut length = source_length;
    let mut run = 1;
    loop {
        let is_in_pieces = items.is_none() || stays_in_pieces;
        let span = if is_in_pieces { length.next_power_of_two().clamp(PER_THREAD, longest_piece) } else { 2 * run };
        let is_last = length <= span;
        let kept = if is_last { wanted } else { span.min(longest_run) };
        let kept_length = length / span * kept + (length % span).min(kept);
        let words = [rows, kept_length, kernels.item_bytes / 8].map(|size| size as i64);
        let kept_items = (!is_last).then(|| queue.scratch(DType::Int64, &words)).transpose()?;
        let [values, positions] = if is_last { results.each_ref().map(Tensor::writes) } else { Default::default() };
        let pass = Pass {
            values,
            positions,
            kept_items: kept_items.as_ref().map(Tensor::writes).unwrap_or_default(),
            items: items.as_ref().map(Tensor::reads).unwrap_or_default(),
            source: source.reads(),
            order: Order::new(dtype, descends),
            element_bytes: dtype.size() as u64,
            rows,
            inner: shape[dim + 1..].iter().product::<i64>() as u64,
            source_length,
            length,
            kept_length,
            run,
            span,
            spans: length.div_ceil(span),
            kept,
        };
        if is_in_pieces {
            kernels.sort_pieces(queue, &pass)?;
        } else {
            kernels.merge_pairs(queue, &pass)?;
        }
        if is_last {
            return Ok(());
        }
        items = kept_items;
        length = kept_length;
        run = kept;
    }
}
