//! The verifier names each way in which a pass can go wrong.

use super::*;
use crate::plan::passes::{batch_products, connect, pack};

fn flaw_after(damage: impl FnOnce(&mut Plan)) -> String {
    let mut plan = pack(connect(diamond()));
    assert_eq!(plan.check(), Ok(()));
    damage(&mut plan);
    plan.check().unwrap_err()
}

#[test]
fn a_missing_edge_is_a_race() {
    assert_eq!(flaw_after(|plan| _ = plan.edges.remove(0)), "steps 0 and 1 race on b1");
}

#[test]
fn an_edge_may_not_lead_back() {
    assert!(flaw_after(|plan| plan.edges[0].from = StepId::new(3)).contains("does not lead to a later step"));
}

#[test]
fn branches_may_not_share_bytes() {
    assert_eq!(flaw_after(|plan| plan.offsets[3] = plan.offsets[1]), "b1 and b3 share bytes while both are in use");
}

#[test]
fn a_buffer_stays_in_the_scratch_memory() {
    assert!(flaw_after(|plan| plan.scratch_bytes -= 1).contains("leaves the scratch memory"));
}

#[test]
fn an_operand_stays_in_its_buffer() {
    let flaw = flaw_after(|plan| plan.steps[0].operands[1].bytes = 0..1025);
    assert_eq!(flaw, "step 0 uses b1[0..1025], which does not exist");
}

#[test]
fn a_library_may_not_use_an_argument() {
    assert!(flaw_after(|plan| plan.steps[0] = product(1, 0, 0)).starts_with("step 0 cannot follow the argument"));
}

#[test]
fn a_batch_may_not_assume_a_stride_that_the_plan_does_not_state() {
    let mut batched = batch_products(plan(&[256; 4], [product(1, 0, 0), product(2, 0, 1)]), &TARGET);
    assert_eq!(batched.check_operands(), Ok(()));
    batched.spacings.clear();
    assert_eq!(
        batched.check_operands().unwrap_err(),
        "step 0 finds w1[0..256] by a stride that the plan does not state"
    );
}
