//! The loads of a kernel that Inductor has written in Triton, as loops with a count and a stride.
//!
//! Such a kernel has a few flat indices, and cuts each into the variables that its addresses are made of.

use std::collections::{BTreeSet, HashMap};

use super::expression::{Expression, Operator, split_list};

/// What the names of the flat indices and of their lengths start with.
const INDICES: [&str; 5] = ["x", "y", "z", "r0_", "r1_"];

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
    /// The buffers to which what is read goes, each element to the offset that it came from.
    pub mirrors: Vec<Strided>,
}

impl Walk {
    fn new(first: i64, loops: impl Iterator<Item = Loop> + Clone) -> Self {
        let ahead = |end: i64, it: Loop| end.checked_add((it.count - 1).checked_mul(it.stride.max(0))?);
        let moving = loops.clone().filter(|it| it.count > 1 && it.stride != 0);
        let loops_forwards = moving.map(|it| Loop { stride: it.stride.saturating_abs(), ..it }).collect();
        Self { loops: loops_forwards, end: { loops }.try_fold(first.saturating_add(1), ahead), mirrors: Vec::new() }
    }

    pub(super) fn over(layout: &Strided) -> Self {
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

    pub fn elements(&self) -> i64 {
        self.loops.iter().fold(1, |all, it| it.count.saturating_mul(all))
    }
}

struct Access<'s> {
    pointer: &'s str,
    address: Expression<&'s str>,
    is_conditional: bool,
    /// For a store, the loads that its value is made of.
    sources: BTreeSet<usize>,
}

#[derive(Default)]
struct Kernel<'s> {
    numbers: HashMap<&'s str, i64>,
    variables: HashMap<&'s str, Expression<&'s str>>,
    loads: Vec<Access<'s>>,
    stores: Vec<Access<'s>>,
}

/// Where each flat index is cut, from 1 to its length.
type Cuts = [BTreeSet<i64>; INDICES.len()];

fn index_of(name: &str) -> Option<usize> {
    name.strip_suffix("index").and_then(|prefix| INDICES.iter().position(|known| *known == prefix))
}

/// A walk for each load, with its pointer's name. `numbers` are the kernel's arguments, and `layout` is that of the buffer
/// behind a pointer.
pub fn walks<'s, 'l>(
    source: &'s str,
    numbers: HashMap<&'s str, i64>,
    layout: impl Fn(&str) -> Option<&'l Strided>,
) -> Vec<(&'s str, Walk)> {
    let kernel = Kernel::read(source, numbers);
    let walk = |(number, load): (usize, &Access<'s>)| {
        let stores = kernel.stores.iter().filter(|store| store.sources.contains(&number));
        let stores = Vec::from_iter(stores.filter_map(|store| Some((store, layout(store.pointer)?))));
        // A load that runs over several dimensions at once shows none of them, but its result's strides do.
        let mut cuts = kernel.cuts_of(load)?;
        for (store, layout) in &stores {
            cuts = kernel.refined(&cuts, store, layout).unwrap_or(cuts);
        }
        let (first, loops) = kernel.loops(load, &cuts)?;
        let mirrors = stores.iter().filter(|(store, _)| kernel.loops(store, &cuts) == Some((first, loops.clone())));
        let (mirrors, walk) = (mirrors.map(|&(_, it)| it.clone()).collect(), Walk::new(first, loops.iter().copied()));
        Some(Walk { end: walk.end.filter(|_| !load.is_conditional), mirrors, ..walk })
    };
    let walk_or_strides = |(number, load): (usize, &Access<'s>)| {
        (load.pointer, walk((number, load)).unwrap_or_else(|| Walk::with_strides(kernel.factors(load))))
    };
    let mut found = Vec::from_iter(kernel.loads.iter().enumerate().map(walk_or_strides));
    found.extend(kernel.template_strides());
    found
}

impl<'s> Kernel<'s> {
    fn read(source: &'s str, numbers: HashMap<&'s str, i64>) -> Self {
        let (mut kernel, mut made_of) = (Self { numbers, ..Self::default() }, HashMap::<&str, BTreeSet<usize>>::new());
        for line in source.lines().map(str::trim) {
            let words = line.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            let mut sources: BTreeSet<usize> = words.filter_map(|word| made_of.get(word)).flatten().copied().collect();
            if let Some(arguments) = line.strip_prefix("tl.store(") {
                kernel.stores.extend(Access::read(arguments, 2).map(|store| Access { sources, ..store }));
            } else if let Some((names, value)) = line.split_once(" = ") {
                if let Some(load) = value.strip_prefix("tl.load(").and_then(|arguments| Access::read(arguments, 1)) {
                    sources.insert(kernel.loads.len());
                    kernel.loads.push(load);
                }
                made_of.extend(names.split(", ").map(|name| (name, sources.clone())));
                kernel.define(names, value);
            }
        }
        kernel
    }

    fn define(&mut self, name: &'s str, value: &'s str) {
        let Some(value) = Expression::parse(value).filter(|_| index_of(name).is_none()) else { return };
        if let Some(number) = value.value(&|name| self.numbers.get(name).copied()) {
            self.numbers.insert(name, number);
        } else if value.leaves().into_iter().any(|leaf| index_of(leaf).is_some()) {
            self.variables.insert(name, value);
        }
    }

    /// The hand-written kernels for products and convolutions only name their operands' strides.
    fn template_strides(&self) -> impl Iterator<Item = (&'s str, Walk)> {
        [("arg_A", "stride_a"), ("arg_B", "stride_b"), ("arg_X", "stride_x")].into_iter().map(|(pointer, prefix)| {
            let strides = self.numbers.iter().filter(|(name, _)| name.starts_with(prefix));
            (pointer, Walk::with_strides(strides.map(|(_, &stride)| stride)))
        })
    }

    /// What each varying part of an address is multiplied by, for one that wraps, clamps or is looked up.
    fn factors(&self, access: &Access<'s>) -> Vec<i64> {
        let mut terms = Vec::new();
        self.add_terms(&access.address, 1, &mut terms);
        terms.into_iter().map(|(_, factor)| factor.saturating_abs()).collect()
    }

    fn add_terms<'e>(
        &self,
        sum: &'e Expression<&'s str>,
        factor: i64,
        terms: &mut Vec<(&'e Expression<&'s str>, i64)>,
    ) {
        let number = |part: &Expression<&str>| part.value(&|name| self.numbers.get(name).copied());
        let mut add = |part, by: i64| self.add_terms(part, factor.saturating_mul(by), terms);
        match sum {
            _ if number(sum).is_some() => return,
            Expression::Apply(operator @ (Operator::Add | Operator::Subtract), parts) => {
                add(&parts[0], 1);
                return add(&parts[1], if *operator == Operator::Add { 1 } else { -1 });
            }
            Expression::Apply(Operator::Multiply, parts) => match parts.each_ref().map(number) {
                [Some(by), _] => return add(&parts[1], by),
                [_, Some(by)] => return add(&parts[0], by),
                _ => {}
            },
            _ => {}
        }
        match terms.iter_mut().find(|(known, _)| *known == sum) {
            Some((_, total)) => *total = total.saturating_add(factor),
            None => terms.push((sum, factor)),
        }
    }

    fn address(&self, access: &Access, at: [i64; INDICES.len()]) -> Option<i64> {
        let plain = |name: &&str| index_of(name).map(|index| at[index]).or_else(|| self.numbers.get(name).copied());
        access.address.value(&|name| match self.variables.get(name) {
            _ if *name == access.pointer => Some(0),
            Some(variable) => variable.value(&plain),
            None => plain(name),
        })
    }

    /// Reads `index // lower % count` and its shorter forms, adds its cuts, and returns its index and `lower`.
    fn cut_by(&self, variable: &Expression<&str>, cuts: &mut Cuts) -> Option<(usize, i64)> {
        let Expression::Apply(operator @ (Operator::DivideDown | Operator::Remainder), parts) = variable else {
            let Expression::Leaf(name) = variable else { return None };
            return Some((index_of(name)?, 1));
        };
        let (index, lower) = self.cut_by(&parts[0], cuts)?;
        let cut = lower.checked_mul(parts[1].value(&|name| self.numbers.get(name).copied())?)?;
        cuts[index].insert(cut);
        Some((index, if *operator == Operator::DivideDown { cut } else { lower }))
    }

    fn cuts_of(&self, access: &Access) -> Option<Cuts> {
        let length = |prefix: &str| self.numbers.get(&*format!("{prefix}numel")).copied().unwrap_or(1);
        let mut cuts = INDICES.map(|prefix| BTreeSet::from([1, length(prefix)]));
        for variable in access.address.leaves().into_iter().filter_map(|name| self.variables.get(name)) {
            self.cut_by(variable, &mut cuts)?;
        }
        Some(cuts)
    }

    /// `cuts`, with those that the dimensions of a store's buffer add. `None` if the two do not fit together.
    fn refined(&self, cuts: &Cuts, store: &Access, layout: &Strided) -> Option<Cuts> {
        let mut finer = self.cuts_of(store)?;
        let (_, loops) = self.loops(store, &finer)?;
        for ((index, lower, _), it) in Vec::from_iter(pieces(&finer)).into_iter().zip(loops) {
            let inside = |&&stride: &&i64| it.stride > 0 && stride % it.stride == 0 && stride / it.stride < it.count;
            let strides = layout.strides.iter().filter(|&&stride| stride > 0).filter(inside);
            finer[index].extend(strides.map(|stride| lower * (stride / it.stride)));
        }
        finer.iter_mut().zip(cuts).for_each(|(finer, cuts)| finer.extend(cuts));
        is_nested(&finer).then_some(finer)
    }

    /// The first address, and a loop between each two cuts. `None` if the address is not linear in those.
    fn loops(&self, access: &Access, cuts: &Cuts) -> Option<(i64, Vec<Loop>)> {
        let first = self.address(access, [0; _]).filter(|_| is_nested(cuts))?;
        let loops = pieces(cuts).map(|(index, lower, upper)| {
            let at = std::array::from_fn(|other| if other == index { lower } else { 0 });
            Some(Loop { count: upper / lower, stride: self.address(access, at)?.checked_sub(first)? })
        });
        let loops = loops.collect::<Option<Vec<_>>>()?;
        let last = loops.iter().try_fold(first, |at, it| at.checked_add((it.count - 1).checked_mul(it.stride)?))?;
        let at_the_end = cuts.each_ref().map(|cuts| cuts.last().map_or(0, |length| length - 1));
        (self.address(access, at_the_end) == Some(last)).then_some((first, loops))
    }
}

/// Each index with two neighbouring cuts.
fn pieces(cuts: &Cuts) -> impl Iterator<Item = (usize, i64, i64)> {
    let pairs = |(index, cuts): (usize, &BTreeSet<i64>)| {
        Vec::from_iter(cuts.iter().zip(cuts.iter().skip(1)).map(|(&lower, &upper)| (index, lower, upper)))
    };
    cuts.iter().enumerate().flat_map(pairs)
}

fn is_nested(cuts: &Cuts) -> bool {
    pieces(cuts).all(|(_, lower, upper)| lower > 0 && upper % lower == 0)
}

impl<'s> Access<'s> {
    /// `mask` is the place of the mask among the call's arguments.
    fn read(arguments: &'s str, mask: usize) -> Option<Self> {
        let arguments = split_list(arguments);
        let (pointer, offset) = arguments.first()?.split_once(" + ")?;
        let offset =
            offset.strip_prefix("(tl.broadcast_to(").map_or(Some(offset), |rest| split_list(rest).first().copied());
        let is_conditional = arguments.get(mask).is_some_and(|mask| mask.contains("tmp"));
        Some(Self { pointer, address: Expression::parse(offset?)?, is_conditional, sources: BTreeSet::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_wraps_still_shows_its_strides() {
        let source = "x0 = (xindex % ks0)\nx1 = xindex // ks0\n\
                      tmp0 = tl.load(in_ptr0 + (5 + ks1*x0 + x0 + ((x1 + 3) % ks1)), xmask)";
        let numbers = HashMap::from([("ks0", 7), ("ks1", 11), ("xnumel", 77)]);
        let (pointer, walk) = &walks(source, numbers, |_| None)[0];
        assert_eq!((*pointer, Vec::from_iter(walk.loops.iter().map(|it| it.stride))), ("in_ptr0", vec![12, 1]));
    }
}
