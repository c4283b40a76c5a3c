//! Random plans, run by an interpreter in which a step's result depends on every byte that it may read.

use std::hash::{DefaultHasher, Hash, Hasher};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::plan::passes::{connect, in_a_row, pack, run_all, shield};

/// The interpreter keeps one number for this many bytes.
const CELL: usize = 64;
const WEIGHT_BYTES: usize = 4 * CELL;
/// Kernels use the first two, and may write them. Products use the others.
const WEIGHTS: usize = 6;
const KERNELS_WEIGHTS: usize = 2;
/// The one step that does not read what it writes.
const FILL: &str = "fill";

prop_compose! {
    fn any_operand(buffers: Vec<usize>)(
        index in 0..buffers.len() + KERNELS_WEIGHTS,
        access in prop_oneof![3 => Just(Access::Read), 2 => Just(Access::Write), 1 => Just(Access::Unknown)],
        part in proptest::option::of((0..8usize, 1..8usize)),
    ) -> Operand {
        let (base, cells) = match index.checked_sub(buffers.len()) {
            Some(weight) => (weight_at(weight), WEIGHT_BYTES / CELL),
            None => (buffer(index), buffers[index] / CELL),
        };
        let bytes = |(start, count)| start % cells * CELL..cells.min(start % cells + count) * CELL;
        operand(base, access, part.map_or(Operand::WHOLE, bytes))
    }
}

fn any_plan() -> impl Strategy<Value = Plan> {
    let with_steps = |buffers: Vec<usize>| {
        let step = prop_oneof![
        5 => vec(any_operand(buffers.clone()), 1..4).prop_map(|operands| kernel("mix", operands)),
        1 => vec(any_operand(buffers.clone()), 1..4).prop_map(transform),
        3 => (any::<bool>(), 2..buffers.len(), 0..2usize, KERNELS_WEIGHTS..WEIGHTS).prop_map(|(is_layer, out, left, weight)| if is_layer { layer(out, left, weight) } else { product(out, left, weight) }),
        ];
        (Just(buffers), vec(step, 0..20))
    };
    vec(prop_oneof![3 => Just(WEIGHT_BYTES), 1 => (4..9usize).prop_map(|cells| cells * CELL)], 3..12)
        .prop_flat_map(with_steps)
        .prop_map(|(buffers, drawn)| {
            // No step sees what a buffer held before, which packing is free to change.
            let (mut steps, mut is_filled) = (Vec::new(), Vec::from_iter((0..buffers.len()).map(|buffer| buffer == 0)));
            for step in drawn.into_iter().chain([kernel("mix", [writes(buffers.len() - 1)])]) {
                for operand in step.operands.iter().rev() {
                    let is_replaced = products_of(&step).is_some() && operand.may_write();
                    if let Some(buffer) = operand.buffer().map(BufferId::index)
                        && !std::mem::replace(&mut is_filled[buffer], true)
                        && !(is_replaced && buffers[buffer] == operand.bytes.len())
                    {
                        steps.push(kernel(FILL, [writes(buffer)]));
                    }
                }
                steps.push(step);
            }
            steps.iter_mut().enumerate().for_each(|(index, step)| step.code = Some(index.into()));
            plan(&buffers, steps)
        })
}

/// The result, the left factor and the right one of each product that the step makes, found as its kernel would.
fn products_of(step: &Step) -> Option<Vec<[Operand; 3]>> {
    let at = |role, part| step.operand_of_part(role, part).unwrap().clone();
    match &step.work {
        Work::Lines(products) => {
            let parts = 0..products.parts.len();
            Some(parts.map(|part| [at(Role::Out, part), at(Role::Left, 0), at(Role::Right, part)]).collect())
        }
        Work::Library(call) if let LibraryCall::Product { problem, .. } = &**call => {
            let nth = |role, matrix: Matrix, index: i32| {
                let (first, shift) = (at(role, 0), index as usize * matrix.batch_stride as usize * matrix.dtype.size());
                match first.address.base {
                    Base::Weight(weight) => {
                        operand(Base::Weight(weight + shift / WEIGHT_BYTES), first.access, first.bytes)
                    }
                    base => operand(
                        base,
                        first.access,
                        first.address.offset + shift..first.address.offset + shift + WEIGHT_BYTES,
                    ),
                }
            };
            let each = |index| {
                [
                    nth(Role::Out, problem.out, index),
                    nth(Role::Left, problem.left, index),
                    nth(Role::Right, problem.right, index),
                ]
            };
            Some((0..problem.batch).map(each).collect())
        }
        _ => None,
    }
}

impl std::fmt::Debug for Step {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.work)
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "\n{self}")
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What a caller can see after two calls, the second of which leaves out the constant steps: the weights, the output, and the input if it may have changed.
fn interpret(plan: &Plan, order: impl IntoIterator<Item = usize> + Clone) -> Vec<Vec<u64>> {
    let apart = |buffer: usize| plan.buffers.raw[..buffer].iter().sum();
    let extent = |base| match base {
        Base::Weight(weight) => (weight.index() * WEIGHT_BYTES, WEIGHT_BYTES),
        Base::Buffer(buffer) => (
            WEIGHTS * WEIGHT_BYTES + plan.offsets.get(buffer).copied().unwrap_or(apart(buffer.index())),
            plan.buffers[buffer],
        ),
    };
    let cells = |operand: &Operand| {
        let (start, bytes) = extent(operand.address.base);
        (start + operand.bytes.start) / CELL..(start + operand.bytes.end.min(bytes)) / CELL
    };
    let [input, output] = [0, 1].map(|index| plan.arguments[index].buffer.index());
    let mut memory =
        Vec::from_iter((0..(WEIGHTS * WEIGHT_BYTES + apart(plan.buffers.len()) + plan.scratch_bytes) / CELL).map(hash));
    let second = order.clone().into_iter().filter(|&step| step >= plan.constant_steps);
    for step in [None].into_iter().chain(order.into_iter().map(Some)).chain([None]).chain(second.map(Some)) {
        let Some(step) = step.map(|index| &plan.steps[index]) else {
            // A new input, which depends on the state.
            let digest = hash(memory[0]);
            cells(&reads(input)).enumerate().for_each(|(index, cell)| memory[cell] = hash((digest, index)));
            continue;
        };
        if let Some(products) = products_of(step) {
            for [out, left, right] in products {
                let digest = hash([&memory[cells(&left)], &memory[cells(&right)]]);
                cells(&out).enumerate().for_each(|(index, cell)| memory[cell] = hash((digest, index)));
            }
            continue;
        }
        if let (Work::Copy(_), [to, from]) = (&step.work, &*step.operands) {
            memory.copy_within(cells(from), cells(to).start);
            continue;
        }
        let read = step.operands.iter().filter(|_| step.work.to_string() != FILL);
        let digest = hash((step.code, Vec::from_iter(read.map(|operand| &memory[cells(operand)]))));
        for operand in step.operands.iter().filter(|operand| operand.may_write()) {
            cells(operand).enumerate().for_each(|(index, cell)| memory[cell] = hash((digest, index)));
        }
    }
    let changed = (plan.access_to(input.into()) != Access::Read).then(|| cells(&reads(input)));
    let seen = [0..WEIGHTS * WEIGHT_BYTES / CELL, cells(&reads(output))].into_iter().chain(changed);
    seen.map(|cells| memory[cells].to_vec()).collect()
}

/// An order that `edges` allow, in which `choices` pick among the steps that are ready.
fn shuffled(plan: &Plan, edges: &[Edge], choices: u64) -> Vec<usize> {
    let mut order = Vec::new();
    while order.len() < plan.steps.len() {
        let is_ready = |step: &usize| edges.iter().all(|edge| edge.to != *step || order.contains(&edge.from.index()));
        let ready = (0..plan.steps.len()).filter(|step| !order.contains(step)).filter(is_ready);
        order.extend(ready.min_by_key(|step| hash((choices, order.len(), step))));
    }
    order
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: if cfg!(miri) { 4 } else { 1000 },
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_order_that_the_edges_allow_gives_the_recorded_runs_results(recorded in any_plan(), choices: u64) {
        let expected = interpret(&recorded, 0..recorded.steps.len());
        let packed = pack(connect(shield(recorded)));
        prop_assert_eq!(packed.check(), Ok(()));
        prop_assert_eq!(interpret(&packed, shuffled(&packed, &packed.essential_edges(), choices)), expected);
    }

    #[test]
    fn the_passes_keep_the_results_whichever_are_off(
        recorded in any_plan(),
        skipped in proptest::sample::subsequence(&Optimization::ALL[..5], 0..3),
        choices: u64,
    ) {
        let expected = interpret(&recorded, 0..recorded.steps.len());
        let finished = run_all(recorded, &TARGET, &skipped.into_iter().collect(), true).unwrap();
        prop_assert_eq!(interpret(&finished, shuffled(&finished, &finished.essential_edges(), choices)), expected);
    }

    #[test]
    fn steps_in_a_row_have_one_order(recorded in any_plan(), choices: u64) {
        let chained = in_a_row(connect(recorded));
        prop_assert!(shuffled(&chained, &chained.essential_edges(), choices).is_sorted());
    }
}
