//! Gives our kernel the products at which cuBLASLt is slow. The bounds were measured on an H200.

use super::siblings::{groups, is_same_tensor, keep_firsts};
use crate::format::DType;
use crate::plan::operators::{ALIGNMENT, LibraryCall, LinePart, LineProducts, Matrix, ProductProblem};
use crate::plan::{Operand, Plan, Step, Work};

fn is_faster(problem: &ProductProblem, words: i64) -> bool {
    let (rows, elements) = (problem.out.lines, problem.out.lines.saturating_mul(problem.out.line));
    let multiplications = elements.saturating_mul(problem.left.line);
    // The library has no tensor cores to use for these.
    let is_strict_float32 = problem.left.dtype == DType::Float32 && !problem.is_coarse;
    match rows {
        // Most of a warp would be idle.
        _ if words < 32 => rows <= 8 && elements <= 4096,
        ..=4 => true,
        _ if is_strict_float32 => rows <= 16 || (words >= 64 && multiplications <= 100_000_000),
        _ => rows <= 8 && multiplications <= 8_000_000,
    }
}

fn describe(problem: &ProductProblem) -> Option<LineProducts> {
    let ProductProblem { batch, left, right, out, bias, scaling, .. } = problem;
    let dtype = left.dtype;
    let is_plain = matches!(dtype, DType::Float32 | DType::Float16 | DType::Bfloat16)
        && [right.dtype, out.dtype, bias.unwrap_or(dtype)] == [dtype; 3]
        && (*batch, *scaling, left.transposed, right.transposed) == (1, None, false, true);
    let per_word = (ALIGNMENT / dtype.size()) as i64;
    let words = |elements: i64| u32::try_from(elements / per_word).ok().filter(|_| elements % per_word == 0);
    let step = |factor: &Matrix| words(factor.leading).filter(|_| factor.alignment as usize >= ALIGNMENT);
    // Then no count of blocks overflows.
    let is_small = out.lines.saturating_mul(out.line) < 1 << 28;
    let part = LinePart { columns: out.line as u32, right_step: step(right)?, out_step: out.leading.try_into().ok()? };
    let (rows, words, left_step) = (out.lines as u32, words(left.line)?, step(left)?);
    (is_plain && is_small && is_faster(problem, words.into())).then(|| LineProducts {
        dtype,
        rows,
        words,
        left_step,
        parts: [part].into_iter().collect(),
    })
}

pub fn own_products(mut plan: Plan) -> Plan {
    let mut count = 0;
    for step in &mut plan.steps {
        if let Work::Library(call) = &step.work
            && let LibraryCall::Product { problem, alpha_and_beta } = &**call
            && alpha_and_beta.map(f64::from_bits) == [1.0, 0.0]
            && let Some(products) = describe(problem)
        {
            let [out, right, bias] = LineProducts::slots_of(0);
            let slots = [(1, LineProducts::LEFT), (0, out), (2, right), (3, bias)];
            let operands = slots.map(|(role, slot)| step.operand(role).map(|it| Operand { slot, ..it.clone() }));
            *step = Step::new(Work::Lines(products.into()), operands.into_iter().flatten());
            count += 1;
        }
    }
    plan.note("own_products", count, "products that go to a kernel of ours");
    plan
}

/// Products of ours that share their left factor become one launch.
pub fn merge_own_products(mut plan: Plan) -> Plan {
    if !plan.steps.iter().any(|step| matches!(step.work, Work::Lines(_))) {
        return plan;
    }
    let groups = groups(&plan, LineProducts::MOST_PARTS, |first, later| {
        let (first, later) = (&plan.steps[first], &plan.steps[later]);
        let (Work::Lines(one), Work::Lines(other)) = (&first.work, &later.work) else { return false };
        let key = |it: &LineProducts| (it.dtype, it.rows, it.words, it.left_step);
        key(one) == key(other) && is_same_tensor(first.operand(LineProducts::LEFT), later.operand(LineProducts::LEFT))
    });
    for group in &groups {
        for (part, &index) in group.iter().enumerate().skip(1) {
            let [first, later] = plan.steps.get_disjoint_mut([group[0], index]).expect("a group has each step once");
            if let (Work::Lines(merged), Work::Lines(own)) = (&mut first.work, &later.work) {
                merged.parts.extend_from_slice(&own.parts);
            }
            let slots = LineProducts::slots_of(0).into_iter().zip(LineProducts::slots_of(part));
            first
                .operands
                .extend(slots.filter_map(|(old, slot)| Some(Operand { slot, ..later.operand(old)?.clone() })));
        }
    }
    keep_firsts(&mut plan, &groups);
    plan
}
