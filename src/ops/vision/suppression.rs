//! Non-maximum suppression of boxes.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::{Type, is_float};
use crate::ops::sort::Sort;
use crate::ops::{Queue, Tensor};
use crate::plan::Geometry;

const OVERLAPS: Builtin = builtin!("suppression.ptx", c"devbound_find_overlaps");
const SWEEP: Builtin = Builtin { name: c"devbound_keep_boxes", ..OVERLAPS };

parameters! { "suppression.cu":
    struct Overlaps {
        boxes: Reads, order: Reads, overlaps: Writes, removed: Writes, element: Type, threshold: f64, count: u64, words: u64,
    }
    struct Sweep { order: Reads, overlaps: Reads, removed: Writes, kept: Writes, kept_count: Writes, count: u64, words: u64 }
}

/// The indices of the boxes that no better kept one overlaps, from the best down, as torchvision's `nms` gives them.
/// `threshold` is the most intersection over union that two kept ones have. Their number is read from the GPU.
pub fn suppress_overlaps(queue: &mut Queue, boxes: &Tensor, scores: &Tensor, threshold: f64) -> Result<Tensor> {
    let count = match (&*boxes.layout.shape, &*scores.layout.shape) {
        (&[count, 4], &[same]) if count == same && is_float(boxes.layout.dtype) => count,
        _ => fail!(DEVBOUND_ERROR_MODEL, "the model takes {} for boxes with scores of {}", boxes.layout, scores.layout),
    };
    let kept = queue.scratch(DType::Int64, &[count])?;
    if count == 0 {
        return Ok(kept);
    }
    let [_, order] = queue.run(&Sort { source: scores, dim: 0, descends: true, count: None })?;
    let (boxes, words) = (queue.contiguous(boxes)?, (count + 63) / 64);
    let overlaps = queue.scratch(DType::Uint64, &[count, words])?;
    let removed = queue.scratch(DType::Uint64, &[words])?;
    let kept_count = queue.scratch(DType::Int64, &[1])?;
    let (count, words) = (count as u64, words as u64);
    let job = Overlaps {
        boxes: boxes.reads(),
        order: order.reads(),
        overlaps: overlaps.writes(),
        removed: removed.writes(),
        element: boxes.layout.dtype.into(),
        threshold,
        count,
        words,
    };
    queue.launch_over(OVERLAPS, 32 * overlaps.layout.elements(), &job)?;
    let job = Sweep {
        order: order.reads(),
        overlaps: overlaps.reads(),
        removed: removed.writes(),
        kept: kept.writes(),
        kept_count: kept_count.writes(),
        count,
        words,
    };
    queue.launch(SWEEP, Geometry { grid: [1; 3], block: [1024, 1, 1], shared_bytes: 0 }, &job)?;
    kept.cut_to(&queue.read_counts(&kept_count, "a size depends on which boxes are suppressed")?)
}
