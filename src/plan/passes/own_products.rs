//! Gives our kernel the products at which cuBLASLt is slow. The bounds were measured on an H200.

use smallvec::smallvec;

use super::siblings::{groups, keep_firsts, merged_operands};
use crate::format::DType;
use crate::plan::operators::{ALIGNMENT, LibraryCall, LinePart, LineProducts, Matrix, ProductProblem};
use crate::plan::{Optimization, Plan, Role, Step, Work};

fn is_faster(problem: &ProductProblem, words: i64) -> bool {
    let rows = problem.out.lines;
    let elements = rows.saturating_mul(problem.out.line);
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
    let left_step = step(left)?;
    let words = words(left.line)?;
    let products = LineProducts { dtype, rows: out.lines as u32, words, left_step, parts: smallvec![part] };
    (is_plain && is_small && is_faster(problem, words.into())).then_some(products)
}

pub fn own_products(mut plan: Plan) -> Plan {
    let mut count = 0;
    for step in &mut plan.steps {
        if let Work::Library(call) = &step.work
            && let LibraryCall::Product { problem, alpha_and_beta } = &**call
            && alpha_and_beta.map(f64::from_bits) == [1.0, 0.0]
            && let Some(products) = describe(problem)
        {
            let operands = [Role::Left, Role::Out, Role::Right, Role::Bias].map(|role| step.operand(role).cloned());
            *step = Step::new(Work::Lines(products.into()), operands.into_iter().flatten());
            count += 1;
        }
    }
    plan.record_change(Optimization::OwnProducts, count, "products that go to a kernel of ours");
    plan
}

fn line_products(step: &Step) -> Option<&LineProducts> {
    if let Work::Lines(products) = &step.work { Some(products) } else { None }
}

/// Products of ours that share their left factor become one launch.
pub fn merge_own_products(mut plan: Plan) -> Plan {
    let groups = groups(&plan, LineProducts::MOST_PARTS, |first, later| {
        let [first, later] = [first, later].map(|step| &plan.steps[step]);
        let key = |step| line_products(step).map(|it| (it.dtype, it.rows, it.words, it.left_step));
        key(first).is_some() && key(first) == key(later)
    });
    for group in &groups {
        let mut products = group.iter().filter_map(|&step| line_products(&plan.steps[step])).cloned();
        let mut merged = products.next().expect("a group has steps");
        merged.parts.extend(products.flat_map(|later| later.parts));
        plan.steps[group[0]] = Step::new(Work::Lines(merged.into()), merged_operands(&plan, group));
    }
    keep_firsts(&mut plan, &groups);
    plan
}
