//! A sort in shared memory, for short rows and for the first few of long ones.

use super::Sort;
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::Type;
use crate::ops::{Queue, Tensor};
use crate::plan::Geometry;

const PIECES: Builtin = builtin!("pieces.ptx", c"devbound_sort_pieces");
pub const LONGEST_PIECE: i64 = 2048;

parameters! { "pieces.cu":
    struct Pieces {
        values: Writes, positions: Writes, source: Reads, source_positions: Reads, element: Type,
        length: u64, kept_length: u64, inner: u64, pieces: u64, piece: u32, kept: u32, flip: u64,
    }
}

impl Sort<'_> {
    /// The best of each piece go on to the next round, until a row is one piece.
    pub(super) fn in_pieces(
        &self,
        queue: &mut Queue,
        source: &Tensor,
        dim: usize,
        outputs: &[Tensor; 2],
    ) -> Result<()> {
        let mut order: Vec<usize> = (0..source.layout.shape.len()).collect();
        order.sort_by_key(|&dim| std::cmp::Reverse(outputs[0].layout.strides[dim]));
        let dim = order.iter().position(|&other| other == dim).expect("the order has every dimension");
        let outputs = outputs.each_ref().map(|output| output.permute(order.iter().copied()));
        let (mut source, mut positions) = (queue.contiguous(&source.permute(order))?, None);
        let (kept, mut shape) = (outputs[0].layout.shape[dim], source.layout.shape.clone());
        loop {
            let length = shape[dim];
            let piece = (length.min(LONGEST_PIECE) as u32).next_power_of_two();
            let (whole, rest) = (length / i64::from(piece), length % i64::from(piece));
            let pieces = whole + i64::from(rest > 0);
            shape[dim] = whole * kept + rest.min(kept);
            let best = match pieces {
                1 => outputs.clone(),
                _ => [queue.scratch(source.layout.dtype, &shape)?, queue.scratch(DType::Int64, &shape)?],
            };
            let job = Pieces {
                values: best[0].writes(),
                positions: best[1].writes(),
                source: source.reads(),
                source_positions: positions.as_ref().map(Tensor::reads).unwrap_or_default(),
                element: source.layout.dtype.into(),
                length: length as u64,
                kept_length: shape[dim] as u64,
                inner: shape[dim + 1..].iter().product::<i64>() as u64,
                pieces: pieces as u64,
                piece,
                kept: kept as u32,
                flip: if self.descends { u64::MAX } else { 0 },
            };
            let grid = [(source.layout.elements() as i64 / length * pieces) as u32, 1, 1];
            queue.launch(
                PIECES,
                Geometry { grid, block: [(piece / 2).max(32), 1, 1], shared_bytes: 12 * piece },
                &job,
            )?;
            if pieces == 1 {
                return Ok(());
            }
            let [values, their_positions] = best;
            (source, positions) = (values, Some(their_positions));
        }
    }
}
