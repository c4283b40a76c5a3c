//! What a fused product may do early. The simulator runs kernels one after another, so it would not notice.

use super::*;
use crate::plan::passes::fuse_products;

const COMPILING: Imagined = Imagined { may_compile: true, ..TARGET };

/// A linear layer of 2 rows of 64 in `float16`, so that its input and its result have 256 bytes.
fn thin(out: usize, left: usize, weights: Base) -> Step {
    let layouts = [2, 2, 64].map(|lines| Layout::row_major(DType::Float16, &[1, lines, 64]));
    let [rows, _, square] = layouts.each_ref().map(|layout| Matrix::new(layout, 0).unwrap());
    let problem = ProductProblem::new(rows, rows, Matrix { transposed: true, ..square }, true);
    let places = [(buffer(out), Access::Write), (buffer(left), Access::Read), (weights, Access::Read)];
    let operands = places.into_iter().zip(&layouts).map(|((base, access), layout)| {
        Operand::of_tensor(Address { base, offset: 0 }, layout, access, Role::Argument)
    });
    library(LibraryCall::Product { problem, alpha_and_beta: [1.0, 0.0].map(f64::to_bits) }, operands)
}

/// The PTX of each fused launch.
fn fused(steps: impl IntoIterator<Item = Step>) -> Vec<std::sync::Arc<str>> {
    let plan = fuse_products(plan(&[256, 8192, 256, 256], steps), &COMPILING);
    let ptx = |step: Step| if let Work::Kernel(call) = step.work { call.ptx } else { None };
    plan.steps.into_iter().filter_map(ptx).collect()
}

fn changing(base: Base) -> Step {
    kernel("change", [operand(base, Access::Write, Operand::WHOLE)])
}

#[test]
fn only_weights_that_no_step_writes_are_loaded_before_the_wait() {
    let loads_early = |other: Step, weights| {
        let launches = fused([other, thin(3, 0, weights)]);
        launches[0].split_once("griddepcontrol.wait").unwrap().0.contains("ld.global")
    };
    assert!(loads_early(changing(weight_at(1)), weight_at(0)));
    assert!(!loads_early(changing(weight_at(0)), weight_at(0)));
    assert!(!loads_early(changing(buffer(1)), buffer(1)));
}

#[test]
fn a_product_joins_an_earlier_one_unless_a_step_between_them_would_notice() {
    let launches = |between: Step| fused([thin(2, 0, weight_at(0)), between, thin(3, 0, weight_at(1))]).len();
    assert_eq!(launches(changing(weight_at(0))), 1);
    assert_eq!([buffer(0), buffer(3), weight_at(1)].map(changing).map(launches), [2; 3]);
    assert_eq!(launches(kernel("use", [reads(3), writes(1)])), 2);
}
