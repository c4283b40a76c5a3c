//! Chooses which independent steps run side by side.

use itertools::Itertools;

use super::packing::{pack, place};
use crate::plan::order::Order;
use crate::plan::{Edge, Optimization, Plan, Reason, Step};

/// Puts each step after the one before, as on the one stream that the model was compiled for. Buffers share the most
/// memory so.
pub fn in_a_row(mut plan: Plan) -> Plan {
    let neighbours = plan.steps.indices().tuple_windows();
    plan.add_edges(neighbours.map(|(from, to)| Edge { to, from, reason: Reason::Schedule }));
    plan
}

/// Deals the steps to a few rows in place of one, if that shortens the longest chain by enough and costs little memory.
/// It leaves the plan packed if it had to find that out.
pub fn side_by_side(mut plan: Plan) -> Plan {
    /// A graph with branches takes longer to launch than a chain.
    const LEAST_STEPS_SAVED: usize = 4;
    const SPARE_BYTES: usize = 16 << 20;
    let count = plan.steps.len() - plan.constant_steps;
    if count <= LEAST_STEPS_SAVED {
        return plan;
    }
    let before = plan.edges.clone();
    let written = plan.written_weights();
    // A step that only rearranges weights stays just before their use, which then finds them in the cache.
    let stays = |step: &Step| {
        let mut read = step.operands.iter().filter(|operand| !operand.may_write()).peekable();
        read.peek().is_some()
            && read.all(|operand| operand.weight().is_some_and(|weight| !written.contains_key(&weight)))
    };
    plan.edges.retain(|edge| {
        (edge.reason == Reason::Memory || stays(&plan.steps[edge.to])) && edge.from >= plan.constant_steps
    });
    plan.add_edges(deal(&plan));
    let saved = count - 1 - plan.depths().into_iter().max().unwrap_or(0);
    plan.add_edges(before.iter().copied().filter(|edge| edge.reason == Reason::Memory));
    if saved < LEAST_STEPS_SAVED {
        return Plan { edges: before, ..plan };
    }
    plan = pack(plan);
    let branched = std::mem::replace(&mut plan.edges, before);
    if plan.scratch_bytes > SPARE_BYTES {
        let (offsets, scratch_bytes) = place(&plan);
        if plan.scratch_bytes > scratch_bytes + SPARE_BYTES.max(scratch_bytes / 4) {
            return Plan { offsets, scratch_bytes, ..plan };
        }
    }
    plan.edges = branched;
    plan.record_change(Optimization::Branches, saved, "steps that leave the longest chain");
    plan
}

/// A step goes to the latest row that it has to wait for anyway, or else to the one that has rested longest.
fn deal(plan: &Plan) -> Vec<Edge> {
    const ROWS: usize = 8;
    let order = Order::of(plan);
    // The last step of each row, oldest first.
    let mut lasts = Vec::with_capacity(ROWS);
    let mut edges = Vec::new();
    for to in plan.varying_steps() {
        match lasts.iter().rposition(|&last| order.precedes(last, to)) {
            Some(row) => _ = lasts.remove(row),
            None if lasts.len() == ROWS => edges.push(Edge { to, from: lasts.remove(0), reason: Reason::Schedule }),
            None => {}
        }
        lasts.push(to);
    }
    edges
}
