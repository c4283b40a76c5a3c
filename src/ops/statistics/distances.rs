//! Distances between all pairs of points.

use crate::error::{Result, fail};
use crate::kernel::{Builtin, builtin, parameters};
use crate::ops::numbers::{Type, Walk, is_float};
use crate::ops::shapes::{common_shape, row_major};
use crate::ops::{Operator, Queue, Tensor};
use crate::plan::Layout;

const DISTANCES: Builtin = builtin!("distances.ptx", c"devbound_distances");
/// Of the square of pairs that a block has.
const SIDE: usize = 16;

parameters! { "distances.cu":
    struct Pairs { element: Type, power: f64, counts: [i64; 2], width: i64, walk: Walk }
}

/// Each set is `[..., points, width]`, and their batches are broadcast.
pub struct Distances<'t> {
    pub sets: [&'t Tensor; 2],
    /// Of the norm.
    pub power: f64,
}

/// The first element of each matrix.
fn batch_of(tensor: &Tensor) -> Tensor {
    tensor.permute(0..tensor.layout.shape.len() - 2)
}

impl Operator for Distances<'_> {
    fn outputs(&self) -> Result<[Layout; 1]> {
        let [first, second] = self.sets.map(|set| &set.layout);
        match (&*first.shape, &*second.shape) {
            (&[.., rows, width], &[.., columns, same])
                if width == same && is_float(first.dtype) && first.dtype == second.dtype && self.power >= 0.0 =>
            {
                let mut shape = common_shape(self.sets.map(|set| batch_of(set).layout).iter());
                shape.extend([rows, columns]);
                Ok([row_major(first.dtype, &shape)?])
            }
            _ => {
                fail!(DEVBOUND_ERROR_MODEL, "the model asks for the {}-norms between {first} and {second}", self.power)
            }
        }
    }

    fn compute(&self, queue: &mut Queue, [distances]: &[Tensor; 1]) -> Result<()> {
        let ([.., rows, columns], [.., width]) = (&*distances.layout.shape, &*self.sets[0].layout.shape) else {
            unreachable!("both have matrices")
        };
        if *width == 0 {
            return queue.zero(distances);
        }
        let results = batch_of(distances);
        let mut spread = |set| batch_of(&queue.contiguous(set)?).expand(&results.layout.shape);
        let (first, second) = (spread(self.sets[0])?, spread(self.sets[1])?);
        let job = Pairs {
            element: distances.layout.dtype.into(),
            power: self.power,
            counts: [*rows, *columns],
            width: *width,
            walk: Walk::new(&results, [Some(&first), Some(&second)]),
        };
        let pairs: usize = job.counts.iter().map(|&count| (count as usize).next_multiple_of(SIDE)).product();
        queue.launch_over(DISTANCES, results.layout.elements() * pairs, &job)
    }
}
