//! The loads of a generated kernel, as loops with a count and a stride.

use index_vec::index_vec;

use crate::format::expression::Expression;
use crate::loops::{Access, Kernel, Linear, Numbers, Op, ParameterId, Sized, ValueId};

#[derive(Clone)]
pub struct Strided {
    pub sizes: Vec<i64>,
    pub strides: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Loop {
    pub count: i64,
    pub stride: i64,
}

#[derive(Default)]
pub struct Walk {
    /// Those that move, each forwards.
    pub loops: Vec<Loop>,
    /// One past the last element that is read. `None` if a condition may keep the walk from getting there.
    pub end: Option<i64>,
    /// The outermost loop's count times its stride. `None` if a condition may cut that loop short.
    pub span: Option<i64>,
    /// The shapes of the buffers to which what is read goes.
    pub results: Vec<Vec<i64>>,
    /// Those buffers that get each element at the offset that it came from.
    pub mirrors: Vec<Strided>,
}

impl Walk {
    fn new(first: i64, loops: impl Iterator<Item = Loop> + Clone) -> Self {
        let ahead = |end: i64, it: Loop| end.checked_add((it.count - 1).checked_mul(it.stride.max(0))?);
        let moving = loops.clone().filter(|it| it.count > 1 && it.stride != 0);
        let loops_forwards = moving.map(|it| Loop { stride: it.stride.saturating_abs(), ..it }).collect();
        Self { loops: loops_forwards, end: { loops }.try_fold(first.saturating_add(1), ahead), ..Self::default() }
    }

    pub fn over(layout: &Strided) -> Self {
        Self::new(
            0,
            layout.sizes.iter().zip(&layout.strides).map(|(&count, &stride)| Loop { count: count.max(1), stride }),
        )
    }

    /// One of which nothing else is known.
    fn with_strides(strides: impl IntoIterator<Item = i64>) -> Self {
        let loops = strides.into_iter().filter(|&stride| stride > 0).map(|stride| Loop { count: 1, stride });
        Self { loops: loops.collect(), ..Self::default() }
    }

    /// Of a kernel that cannot be read. Inductor's templates at least name their operands' strides, as in `stride_am = ks0`.
    pub fn in_opaque(source: &str, pointer: &str, number: impl Fn(&str) -> Option<i64>) -> Self {
        let Some(operand) = pointer.strip_prefix("arg_") else { return Self::default() };
        let prefix = format!("stride_{}", operand.to_lowercase());
        let stride = |line: &str| {
            let (_, value) = line.trim().strip_prefix(&prefix)?.split_once(" = ")?;
            Expression::parse(value)?.value(&|name| number(name))
        };
        Self::with_strides(source.lines().filter_map(stride))
    }

    pub fn elements(&self) -> i64 {
        self.loops.iter().fold(1, |all, it| it.count.saturating_mul(all))
    }
}

/// A store of what a load gave, and the buffer that it goes to.
type Destination<'d> = (&'d Linear, &'d Strided);

/// A walk for each load through a pointer that is `wanted`. `layout` is that of the buffer behind a pointer.
pub fn walks<'l>(
    kernel: &Kernel,
    numbers: &Numbers,
    wanted: impl Fn(ParameterId) -> bool,
    layout: impl Fn(ParameterId) -> Option<&'l Strided>,
) -> Vec<(ParameterId, Walk)> {
    let sized = Sized::addressing(kernel, numbers);
    let walk = |(load, access): (ValueId, &Access)| {
        let sum = &sized.sums[access.offset];
        if !sized.is_strided(sum) {
            // An address that wraps, clamps or is looked up still shows its strides.
            return (access.tensor, Walk::with_strides(sum.terms.iter().map(|it| it.1.saturating_abs())));
        }
        let stores = stores_of(kernel, load).into_iter().map(|store| (&sized.sums[store.offset], layout(store.tensor)));
        let known = stores.filter_map(|(sum, layout)| Some((sum, layout?)).filter(|_| sized.is_strided(sum)));
        let destinations = Vec::from_iter(known);
        let walk = Walk::new(sum.constant, loops(&sized, sum, &destinations).into_iter());
        let mirrors = destinations.iter().filter(|it| it.0 == sum).map(|it| it.1.clone()).collect();
        let results = destinations.iter().map(|it| it.1.sizes.clone()).collect();
        let end = walk.end.filter(|_| access.mask.is_none());
        (access.tensor, Walk { end, span: span_of(&sized, access), results, mirrors, ..walk })
    };
    kernel
        .accesses()
        .filter(|&(id, access)| !kernel.values[id].op.writes() && wanted(access.tensor))
        .map(walk)
        .collect()
}

fn span_of(sized: &Sized, load: &Access) -> Option<i64> {
    let &(outermost, stride) = sized.sums[load.offset].terms.iter().max_by_key(|it| it.1.saturating_abs())?;
    let is_in_mask = sized.needed_for(sized.terms_of(load.mask), |_| false)[outermost];
    sized.digit(outermost).filter(|_| !is_in_mask)?.count.checked_mul(stride.saturating_abs())
}

/// Those whose values are made of the load's.
fn stores_of(kernel: &Kernel, load: ValueId) -> Vec<&Access> {
    let mut follows = index_vec![false; kernel.values.len()];
    let mut stores = Vec::new();
    for (id, value) in kernel.values.iter_enumerated() {
        follows[id] = id == load || value.op.operands().iter().any(|&operand| follows[operand]);
        if let (Op::Store(access, _), true) = (&value.op, follows[id]) {
            stores.push(access);
        }
    }
    stores
}

/// A load that runs over several dimensions at once shows none of them, but the strides of where it goes do.
fn loops(sized: &Sized, load: &Linear, destinations: &[Destination]) -> Vec<Loop> {
    let sums = Vec::from_iter([load].into_iter().chain(destinations.iter().map(|it| it.0)));
    let mut loops = Vec::new();
    for run in sized.runs(&sums) {
        let mut cuts = vec![1, run.count];
        for (&step, (_, layout)) in run.strides[1..].iter().zip(destinations).filter(|&(&step, _)| step > 0) {
            let inside = layout.strides.iter().filter(|&&it| it > 0 && it % step == 0).map(|stride| stride / step);
            let mut finer = Vec::from_iter(cuts.iter().copied().chain(inside.filter(|&cut| cut < run.count)));
            finer.sort_unstable();
            if finer.windows(2).all(|pair| pair[1] % pair[0] == 0) {
                cuts = finer;
            }
        }
        let piece = |pair: &[i64]| Loop { count: pair[1] / pair[0], stride: run.strides[0].saturating_mul(pair[0]) };
        loops.extend(cuts.windows(2).map(piece));
    }
    loops
}
