//! The distinct elements of a tensor.

use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::elements::refuse_unordered;
use crate::ops::indexing::MaskCount;
use crate::ops::numbers::Type;
use crate::ops::sort::Sort;
use crate::ops::{Queue, Tensor, views};

const MARK: Builtin = builtin!("unique.ptx", c"devbound_mark_runs");
const DESCRIBE: Builtin = Builtin { name: c"devbound_describe_runs", ..MARK };

parameters! { "unique.cu":
    struct Mark { elements: Reads, is_first: Writes, element: Type, length: u64 }
    struct Runs {
        elements: Reads, starts: Reads, order: Reads, values: Writes, inverse: Writes, counts: Writes,
        size: u64, length: u64, runs: u64,
    }
}

pub struct Unique<'t> {
    pub source: &'t Tensor,
    /// Otherwise only neighbours are taken for the same.
    pub sorts: bool,
    pub wants_inverse: bool,
    pub wants_counts: bool,
}

impl Unique<'_> {
    /// Gives the values, which of them each element is, and how often each occurs. What is not wanted is empty. Their
    /// number is read from the GPU.
    pub fn find(&self, queue: &mut Queue) -> Result<[Tensor; 3]> {
        let dtype = self.source.layout.dtype;
        refuse_unordered(dtype)?;
        let dense = queue.contiguous(self.source)?;
        let (mut elements, mut order) = (views::reshape(queue, &dense, &[dense.layout.elements() as i64])?, None);
        if self.sorts {
            let [sorted, positions] = queue.run(&Sort { source: &elements, dim: 0, descends: false, count: None })?;
            (elements, order) = (sorted, Some(positions));
        }
        let (length, is_first) = (elements.layout.elements(), queue.scratch(DType::Bool, &elements.layout.shape)?);
        let job = Mark {
            elements: elements.reads(),
            is_first: is_first.writes(),
            element: dtype.into(),
            length: length as u64,
        };
        queue.launch_over(MARK, length, &job)?;
        let nonzero = MaskCount::take(queue, &is_first)?.all(queue)?;
        let [starts] = queue.run(&nonzero)?;

        let runs = starts.layout.shape[0];
        let values = queue.scratch(dtype, &[runs])?;
        let inverse = queue.scratch(DType::Int64, if self.wants_inverse { &self.source.layout.shape } else { &[0] })?;
        let counts = queue.scratch(DType::Int64, &[if self.wants_counts { runs } else { 0 }])?;
        let unless_empty = |tensor: &Tensor| if tensor.layout.is_empty() { Writes::default() } else { tensor.writes() };
        let job = Runs {
            elements: elements.reads(),
            starts: starts.reads(),
            order: order.as_ref().map(Tensor::reads).unwrap_or_default(),
            values: values.writes(),
            inverse: unless_empty(&inverse),
            counts: unless_empty(&counts),
            size: dtype.size() as u64,
            length: length as u64,
            runs: runs as u64,
        };
        queue.launch_over(DESCRIBE, length, &job).map(|()| [values, inverse, counts])
    }
}
