//! Completes a signature from a package's generated source: how sizes are related, and the order of dynamic strides.

use std::cmp::Reverse;

use itertools::Itertools;

use super::bounds::{Bounds, Free, formulas_for};
use super::narrowing::Evidence;
use super::order;
use super::reads::reads;
use crate::format::TensorSpec;
use crate::format::wrapper_sizes::{Asserted, StatedSizes, stated_sizes};
use crate::loops::Sources;
use crate::plan::Dims;
use crate::signature::{Axis, Formula, OPEN, Relation, size_in};
use crate::signature::{Declarations, Doubt, Signature};

/// Above the fixed sizes that are common, so that a dynamic size is seldom a factor of one.
const LEAST_LABEL: i64 = 211;

pub struct Wrapper<'s> {
    text: &'s str,
    names: Vec<&'s str>,
    sizes: StatedSizes,
}

fn is_prime(number: i64) -> bool {
    (2..=number.isqrt().min(1 << 16)).all(|factor| number % factor != 0)
}

/// By how much a dimension grows when the symbol that is read from it grows by one.
fn step_of(symbol: &Formula) -> Option<i64> {
    let [first, second] = [0, 1].map(|size| symbol.exactly(&|_| Some(size)));
    (*(second? - first?).denom()).try_into().ok()
}

impl<'s> Wrapper<'s> {
    /// `None` if the source is of an unknown form, or is not that of a library with this signature.
    pub fn read(text: &'s str, stated: &'s [TensorSpec], signature: &Signature) -> Option<Self> {
        let names = Vec::from_iter(stated.iter().map(|spec| &*spec.name));
        let (mut sizes, ranks) = (stated_sizes(text, &names)?, signature.inputs.iter().map(|input| input.order.len()));
        for (asserted, spec) in sizes.asserted.iter_mut().zip(stated) {
            asserted.take_if(|it| [it.sizes.len(), it.strides.len()] != [spec.dims.len(); 2]);
        }
        let fits = stated.iter().map(|spec| spec.dims.len()).eq(ranks)
            && sizes.symbols.iter().flat_map(Formula::leaves).all(|&axis| signature.has(axis));
        fits.then_some(Self { text, names, sizes })
    }

    /// An input's order is found for its shape, so the `declared` relations count here already. The first ones win.
    pub fn complete(
        &self,
        signature: &mut Signature,
        kernels: &Sources,
        runs_on_cpu: bool,
        declared: &[&Declarations],
    ) {
        let symbols = &self.sizes.symbols;
        signature.relations.wholes = symbols.iter().filter(|it| step_of(it) > Some(1)).cloned().collect();
        signature.relations.divisors.clone_from(&self.sizes.divisors);
        signature.relations.counts.clone_from(&self.sizes.counts);
        let free = Vec::from_iter(symbols.iter().flat_map(|symbol| {
            let free = |&axis| Free { axis, bounds: Bounds::of(signature, axis), step: step_of(symbol) };
            symbol.leaves().into_iter().map(free).collect_vec()
        }));
        let labels = self.labels(signature);
        let reads = reads(self.text, kernels, &self.names, |axis| size_in(&labels)(&axis));
        let mut settled = labels.clone();
        declared.iter().for_each(|declarations| declarations.settle(signature, &mut settled));
        for input in 0..signature.inputs.len() {
            let (reads, asserted) =
                (reads.iter().filter(|it| it.input == input).collect_vec(), &self.sizes.asserted[input]);
            let unread = (0..labels[input].len()).filter(|&dim| labels[input][dim] == OPEN).map(|dim| Axis(input, dim));
            let formulas = |axis: Axis| match asserted {
                Some(asserted) => vec![asserted.sizes[axis.1].clone()],
                None => formulas_for(Bounds::of(signature, axis), &free),
            };
            let possible = unread.map(|axis| Relation { axis, formulas: formulas(axis) }).collect_vec();
            let evidence = Evidence { labels: &labels, index: input, input: &signature.inputs[input], reads: &reads };
            let relations = evidence.narrow(&possible);

            let shapes = evidence.shapes_with(&relations, &settled[input]);
            let input = &mut signature.inputs[input];
            // Only Triton's kernels are read.
            let is_read_unseen = runs_on_cpu || input.on_cpu;
            match asserted.as_ref().and_then(|asserted| asserted_order(asserted, &input.open_dims(), &labels)) {
                Some(open) => input.order = input.order_with(&open),
                None if input.open_dims().is_empty() => {}
                None if is_read_unseen && input.open_dims().len() > 1 => {
                    input.doubt = Some(Doubt::Unknown("code for the CPU reads it, and devbound cannot tell how"));
                }
                None => match shapes.map(|shapes| order::find(input, &shapes, &reads)) {
                    Some(Ok(order)) => input.order = order,
                    Some(Err(reason)) => input.doubt = Some(Doubt::Unknown(reason)),
                    None if reads.is_empty() => {}
                    None => input.doubt = Some(Doubt::Unknown("too many relations of its sizes are not declared")),
                },
            }
            // An operator checks the sizes of its own arguments.
            let must_be_known = is_read_unseen || !reads.is_empty();
            relations.into_iter().for_each(|relation| signature.relate(relation, must_be_known));
        }
    }

    /// Shapes in which each free size is a prime of its own, and each size that the code does not read is open.
    fn labels(&self, signature: &Signature) -> Vec<Dims> {
        let (mut labels, mut last) = (signature.open_shapes(), LEAST_LABEL - 1);
        for symbol in &self.sizes.symbols {
            for &Axis(input, dim) in symbol.leaves() {
                const TRIED: i64 = 1 << 16;
                let value = |size: i64| symbol.value(&|_| Some(size));
                let step = step_of(symbol).unwrap_or(1);
                let least = signature.inputs[input].spec.min[dim].max(last.saturating_mul(step));
                let is_label = |&size: &i64| value(size).is_some_and(|it| it > last && is_prime(it));
                if labels[input][dim] == OPEN {
                    labels[input][dim] = (least..least.saturating_add(TRIED)).find(is_label).unwrap_or(least);
                    last = value(labels[input][dim]).unwrap_or(last);
                }
            }
        }
        labels
    }
}

fn asserted_order(asserted: &Asserted, open: &[usize], labels: &[Dims]) -> Option<Vec<usize>> {
    let strides = open.iter().map(|&dim| Some((Reverse(asserted.strides[dim].value(&size_in(labels))?), dim)));
    Some(strides.collect::<Option<Vec<_>>>()?.into_iter().sorted().map(|(_, dim)| dim).collect())
}
