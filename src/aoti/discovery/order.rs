//! Finds the order in memory of the dimensions whose strides are dynamic, from how the code walks over an input.
//!
//! The sizes are large primes here, so a stride's factors tell which dimensions lie inside it.

use itertools::{Itertools, izip};

use super::reads::Read;
use crate::plan::Dims;
use crate::signature::Input;

/// With more open dimensions there are too many orders to try.
const MOST_OPEN: usize = 6;

/// One way that the input might lie.
struct Candidate {
    order: Vec<usize>,
    shape: Dims,
    strides: Dims,
    /// The strides, and the span of the whole.
    boundaries: Vec<i64>,
    span: i64,
    is_usual: bool,
}

impl Candidate {
    /// Whether a loop can start or end at this stride: at a dimension's boundary, or at an even split of one.
    fn allows(&self, cut: i64) -> bool {
        self.boundaries.iter().all(|&it| cut % it == 0 && cut <= self.span || it % cut == 0)
    }

    fn is_covered_by(&self, Read { walk, .. }: &Read) -> bool {
        walk.end == Some(self.span) && walk.elements() == self.shape.iter().product::<i64>()
    }

    fn explains(&self, read: &Read) -> bool {
        let (is_whole, mut loops) = (self.is_covered_by(read), read.walk.loops.iter());
        loops.all(|it| self.allows(it.stride) && (!is_whole || self.allows(it.stride.saturating_mul(it.count))))
    }

    /// Whether the read fits wherever it fits `usual`, and has one of our strides where it does not. A stride that fits
    /// neither is no evidence: a slice may take steps, and a long sum is cut into even parts wherever they fall.
    fn explains_better(&self, usual: &Self, read: &Read) -> bool {
        let (fitting, others): (Vec<_>, Vec<_>) =
            read.walk.loops.iter().map(|it| it.stride).partition(|&stride| usual.allows(stride));
        fitting.into_iter().all(|stride| self.allows(stride)) && others.iter().any(|it| self.boundaries.contains(it))
    }

    /// Whether a result of the input's shape gets each element at its own offset, yet has other strides.
    fn is_mirrored_otherwise(&self, read: &Read) -> bool {
        let mut mirrors = read.walk.mirrors.iter().filter(|it| !read.may_permute && it.sizes[..] == self.shape[..]);
        mirrors
            .any(|it| izip!(&self.shape, &self.strides, &it.strides).any(|(&size, ours, its)| size > 1 && ours != its))
    }

    fn has_strides_of(&self, reads: &[&Read]) -> bool {
        reads.iter().flat_map(|read| &read.walk.loops).all(|it| self.strides.contains(&it.stride))
    }

    /// Whether it is a read of the whole input that splits no dimension.
    fn matches(&self, read: &Read) -> bool {
        self.is_covered_by(read)
            && read.walk.loops.iter().all(|it| self.boundaries.contains(&it.stride))
            && !self.is_mirrored_otherwise(read)
    }
}

fn candidates(input: &Input, shapes: &[Dims]) -> Vec<Candidate> {
    let open = input.open_dims();
    let orders = open.iter().copied().permutations(open.len()).map(|dims| input.order_with(&dims));
    let candidate = |(order, shape): (Vec<usize>, &Dims)| {
        let layout = Input { order: order.clone(), ..input.clone() }.layout(shape).ok().filter(|it| !it.is_empty())?;
        let span = (layout.span_bytes() / layout.dtype.size()) as i64;
        let strides = layout.strides.iter().zip(shape).filter(|&(&stride, &size)| size > 1 && stride > 0);
        let boundaries = strides.map(|(&stride, _)| stride).chain([span]).collect();
        Some(Candidate {
            is_usual: order == input.order,
            order,
            shape: layout.shape,
            strides: layout.strides,
            boundaries,
            span,
        })
    };
    orders.cartesian_product(shapes).filter_map(candidate).collect()
}

/// Whether the input, at this shape and in some order, has the dimensions that each read of all of it walks along.
pub fn fits_walks(input: &Input, shape: &Dims, reads: &[&Read]) -> bool {
    any_at(input, shape, |it| reads.iter().all(|read| !it.is_covered_by(read) || it.matches(read)))
}

/// Whether the input, at this shape and in some order, has each stride by which a read steps.
pub fn fits_strides(input: &Input, shape: &Dims, reads: &[&Read]) -> bool {
    any_at(input, shape, |it| it.has_strides_of(reads))
}

/// The same in the usual order, which is row-major as far as the file leaves it open.
pub fn fits_usual_strides(input: &Input, shape: &Dims, reads: &[&Read]) -> bool {
    any_at(input, shape, |it| it.is_usual && it.has_strides_of(reads))
}

fn any_at(input: &Input, shape: &Dims, fits: impl Fn(&Candidate) -> bool) -> bool {
    input.open_dims().len() <= MOST_OPEN && candidates(input, std::slice::from_ref(shape)).iter().any(fits)
}

/// The order of an input that may have any of `shapes`, or why it is in doubt. `input.order` has the open dimensions in
/// row-major order, which stands unless the code says otherwise.
pub fn find(input: &Input, shapes: &[Dims], reads: &[&Read]) -> Result<Vec<usize>, &'static str> {
    if input.open_dims().len() > MOST_OPEN {
        return Err("too many of its strides are dynamic");
    }
    let mut left = candidates(input, shapes);
    let has_gaps = |it: &Candidate| {
        let elements = it.shape.iter().product::<i64>();
        reads.iter().any(|Read { walk, .. }| walk.elements() == elements && walk.end > Some(it.span))
    };
    if left.is_empty() {
        return Ok(input.order.clone());
    } else if left.iter().all(has_gaps) {
        return Err("the example had gaps between its elements, which no order describes");
    }
    // Two sizes that swap places read as two strides that do. A call in which they are equal would not show the mistake.
    if shapes.len() > 1 && !shapes.chunks(1).map(|shape| find(input, shape, reads)).all_equal() {
        return Err("it depends on a relation of sizes that is not declared either");
    }

    // A read of all of the input, with no change of shape on the way, proves something. Any other only raises doubt.
    let proves = |read: &&Read| !read.may_reshape && left.iter().any(|it| it.matches(read));
    let (proofs, hints): (Vec<&Read>, Vec<_>) = reads.iter().copied().partition(proves);
    // A split of a fixed size can pass for a boundary, so it takes more than a mismatch to rule the usual order out.
    let is_ruled_out = |it: &Candidate| proofs.iter().any(|read| !it.explains(read) || it.is_mirrored_otherwise(read));
    let is_usual_ruled_out = left.iter().filter(|it| it.is_usual).all(is_ruled_out);
    left.retain(|it| proofs.iter().all(|read| it.matches(read)));

    let (usual, others): (Vec<_>, Vec<_>) = left.iter().partition(|it| it.is_usual);
    let raises_doubt =
        |read: &&Read| usual.iter().all(|usual| others.iter().any(|other| other.explains_better(usual, read)));
    if !usual.is_empty() && !hints.iter().any(raises_doubt) {
        return Ok(input.order.clone());
    }
    match others.iter().map(|it| &it.order).all_equal_value() {
        Ok(order) if is_usual_ruled_out => Ok(order.clone()),
        _ => Err("the code does not walk over it as over a row-major tensor, and shows no one other order"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aoti::discovery::walks::{Loop, Walk};
    use crate::format::DType;
    use crate::signature::Spec;

    /// For an input of `[2, 211, 223]` that is read in part, or through a view.
    fn order_by_hint(loops: &[(i64, i64)]) -> Option<Vec<usize>> {
        let shape = Dims::from_slice(&[2, 211, 223]);
        let spec = Spec { name: c"x".into(), dtype: DType::Float32, min: shape.clone(), max: shape.clone() };
        let strides = [None, None, Some(1)][..].into();
        let input = Input::new(spec, vec![0, 1, 2], strides, false);
        let walk =
            Walk { loops: loops.iter().map(|&(count, stride)| Loop { count, stride }).collect(), ..Walk::default() };
        find(&input, &[shape], &[&Read { input: 0, walk, may_reshape: true, may_permute: false }]).ok()
    }

    #[test]
    fn steps_in_a_row_major_input_raise_no_doubt() {
        assert_eq!(order_by_hint(&[(223, 1), (106, 2 * 223), (2, 211 * 223)]), Some(vec![0, 1, 2]));
    }

    #[test]
    fn a_cut_that_is_no_orders_stride_raises_no_doubt() {
        assert_eq!(order_by_hint(&[(2 * 211, 1), (223, 2 * 211)]), Some(vec![0, 1, 2]));
    }

    #[test]
    fn another_orders_stride_raises_doubt_even_beside_a_step() {
        assert_eq!(order_by_hint(&[(112, 2), (2, 223), (211, 2 * 223)]), None);
    }
}
