//! Where a tensor is not zero.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::elements::Term;
use crate::ops::shapes::row_major;
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::{Geometry, Layout};

const COUNT: Builtin = builtin!("mask.ptx", c"devbound_count_true");
const LIST: Builtin = Builtin { name: c"devbound_list_true", ..COUNT };
const THREADS: usize = 256;
const MOST_STRETCHES: usize = 1024;

parameters! { "mask.cu":
    struct Stretches { mask: Reads, length: u64, stretch: u64 }
    struct Count { of: Stretches, counts: Writes }
    struct List {
        of: Stretches, counts: Reads, coordinates: Writes,
        rows: u64, row_stride: u64, column_stride: u64, rank: u64, shape: [u64; 16],
    }
}

/// A mask, and on the GPU how many elements are true in each stretch of it.
pub struct MaskCount {
    mask: Tensor,
    counts: Tensor,
    stretches: Stretches,
}

impl MaskCount {
    pub fn take(queue: &mut Queue, source: &Tensor) -> Result<Self> {
        let mask = queue.arranged(source, Layout::row_major(DType::Bool, &source.layout.shape))?;
        let length = mask.layout.elements();
        let stretch = length.div_ceil(MOST_STRETCHES).next_multiple_of(THREADS).max(THREADS);
        let stretches = Stretches { mask: mask.reads(), length: length as u64, stretch: stretch as u64 };
        let counted =
            Self { counts: queue.scratch(DType::Int64, &[length.div_ceil(stretch) as i64])?, mask, stretches };
        if length > 0 {
            queue.launch(COUNT, counted.geometry(), &Count { of: stretches, counts: counted.counts.writes() })?;
        }
        Ok(counted)
    }

    fn geometry(&self) -> Geometry {
        Geometry { grid: [self.counts.layout.elements() as u32, 1, 1], block: [THREADS as u32, 1, 1], shared_bytes: 0 }
    }

    /// A row for each true element, which takes a wait for the GPU.
    pub fn all(self, queue: &mut Queue) -> Result<Nonzero> {
        let counts = queue.read_counts(&self.counts, "a size depends on the values in a mask")?;
        Ok(Nonzero { rows: counts.iter().sum(), filler: None, counted: self })
    }

    /// Always that many rows. Those that are left over hold `filler`.
    pub fn first(self, rows: i64, filler: i64) -> Result<Nonzero> {
        if rows < 0 {
            fail!(DEVBOUND_ERROR_MODEL, "the model asks for the first {rows} true elements of {}", self.mask.layout);
        }
        Ok(Nonzero { rows, filler: Some(filler), counted: self })
    }
}

/// The coordinates of the true elements, in row-major order.
pub struct Nonzero {
    counted: MaskCount,
    rows: i64,
    filler: Option<i64>,
}

impl Operator for Nonzero {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let layout = row_major(DType::Int64, &[self.rows, self.counted.mask.layout.shape.len() as i64])?;
        Ok([Layout::dense(layout.dtype, &layout.shape, [1, 0].into_iter())])
    }

    fn compute(&self, queue: &mut Queue, [coordinates]: &[Tensor; 1]) -> Result<()> {
        let MaskCount { mask, counts, stretches } = &self.counted;
        if let Some(filler) = self.filler {
            queue.fill(coordinates, Term::Integer(filler))?;
        }
        if mask.layout.is_empty() {
            return Ok(());
        }
        let job = List {
            of: *stretches,
            counts: counts.reads(),
            coordinates: coordinates.writes(),
            rows: self.rows as u64,
            row_stride: coordinates.layout.strides[0] as u64,
            column_stride: coordinates.layout.strides[1] as u64,
            rank: mask.layout.shape.len() as u64,
            shape: std::array::from_fn(|dim| mask.layout.shape.get(dim).map_or(1, |&size| size as u64)),
        };
        queue.launch(LIST, self.counted.geometry(), &job)
    }
}
