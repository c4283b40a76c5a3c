//! A merge sort, for rows of any length.

use super::Sort;
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::elements::{Guiding, Operation, Term};
use crate::ops::{Place, Queue, Tensor};
use crate::plan::Layout;

const MERGE: Builtin = builtin!("merge.ptx", c"devbound_merge");
/// How many runs a pass merges into one. It must be a power of two.
const MERGED_RUNS: u64 = 4;

parameters! { "merge.cu":
    struct Merge {
        merged_keys: Writes, merged_positions: Writes, keys: Reads, positions: Reads,
        items: u64, length: u64, run: u64, merged_run: u64,
    }
}

impl Sort<'_> {
    pub(super) fn by_merging(
        &self,
        queue: &mut Queue,
        source: &Tensor,
        dim: usize,
        outputs: &[Tensor; 2],
    ) -> Result<()> {
        let shape = &source.layout.shape;
        let rows = Layout::dense(DType::Int64, shape, (0..shape.len()).filter(|&other| other != dim).chain([dim]));
        let mut buffer = || queue.empty(rows.clone(), Place::Device);
        let (mut from, mut to) = ([buffer()?, buffer()?], [buffer()?, buffer()?]);
        let key = if self.descends { Operation::DescendingKey } else { Operation::AscendingKey };
        queue.apply(key, &from[0], Term::Tensor(source), None)?;
        let (length, mut run) = (shape[dim] as u64, 1);
        // Even a row of one takes a pass, which is what writes the positions.
        while run < length.max(2) {
            let job = Merge {
                merged_keys: to[0].writes(),
                merged_positions: to[1].writes(),
                keys: from[0].reads(),
                positions: if run == 1 { Reads(0) } else { from[1].reads() },
                items: rows.elements() as u64,
                length,
                run,
                merged_run: run * MERGED_RUNS,
            };
            queue.launch_over(MERGE, rows.elements(), &job)?;
            (from, to, run) = (to, from, job.merged_run);
        }
        let ([values, positions], order) = (outputs, from[1].cut_to(&outputs[0].layout.shape)?);
        queue.copy(positions, &order)?;
        let (view, offsets) = queue.along(source, dim, &order)?;
        queue.apply(Operation::Assign, values, Term::Tensor(&view), Some((Guiding::ShiftsSource, &offsets)))
    }
}
