//! Histograms with equal bins.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Guard, Reads, Writes, builtin, parameters, spread_over};
use crate::ops::elements::refuse_unordered;
use crate::ops::numbers::{Type, is_float};
use crate::ops::shapes::row_major;
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::Layout;

const FIND_RANGE: Builtin = builtin!("histogram.ptx", c"devbound_find_range");
const COUNT: Builtin = Builtin { name: c"devbound_count_bins", ..FIND_RANGE };
/// Each block adds its counts to the whole, so it should have some to add.
const ELEMENTS_FOR_A_THREAD: usize = 8;

parameters! { "histogram.cu":
    struct Bins { elements: Reads, counts: Writes, element: Type, length: u64, bins: u64, least: f64, greatest: f64, guard: Guard }
}

/// The counts have the type of the elements. Those outside the range are left out.
pub struct Histogram<'t> {
    pub source: &'t Tensor,
    pub bins: i64,
    /// If its ends are equal, it is that of the elements.
    pub range: [f64; 2],
}

impl Operator for Histogram<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let (source, [least, greatest]) = (&self.source.layout, self.range);
        refuse_unordered(source.dtype)?;
        if self.bins < 1 || !least.is_finite() || !greatest.is_finite() || least > greatest {
            fail!(DEVBOUND_ERROR_MODEL, "the model counts {source} in {} bins from {least} to {greatest}", self.bins);
        }
        Ok([row_major(source.dtype, &[self.bins])?])
    }

    fn compute(&self, queue: &mut Queue, [result]: &[Tensor; 1]) -> Result<()> {
        if self.source.layout.is_empty() {
            return queue.zero(result);
        }
        let (elements, dtype) = (queue.contiguous(self.source)?, self.source.layout.dtype);
        let counts = queue.scratch(DType::Int64, &[self.bins + 2])?;
        queue.zero(&counts)?;
        let [least, greatest] = self.range.map(|end| if is_float(dtype) { end } else { end.trunc() });
        let job = Bins {
            elements: elements.reads(),
            counts: counts.writes(),
            element: dtype.into(),
            length: elements.layout.elements() as u64,
            bins: self.bins as u64,
            least,
            greatest,
            guard: Guard::default(),
        };
        let threads = elements.layout.elements().div_ceil(ELEMENTS_FOR_A_THREAD);
        if least == greatest {
            queue.launch_checking(FIND_RANGE, threads, &job, &["a histogram's range is finite".into()])?;
        }
        queue.launch(COUNT, spread_over(queue.gpu, threads), &job)?;
        queue.copy(result, &counts.cut_to(&[self.bins])?)
    }
}
