//! Orders the steps that use the same memory.

use index_vec::index_vec;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::plan::{Base, Edge, Operand, Plan, Reason, StepId};

/// The earlier uses of a buffer or weight that a later one may have to wait for.
type Pending<'p> = SmallVec<[(StepId, &'p Operand); 2]>;

/// Puts each step after the earlier ones that it conflicts with.
pub fn connect(mut plan: Plan) -> Plan {
    let mut buffers = index_vec![Pending::new(); plan.buffers.len()];
    let written = plan.written_weights().into_keys();
    let mut weights: FxHashMap<_, _> = written.map(|weight| (weight, Pending::new())).collect();
    let mut edges = Vec::with_capacity(2 * plan.steps.len());
    for (to, operand) in plan.operands() {
        let pending = match operand.address.base {
            Base::Buffer(buffer) => &mut buffers[buffer],
            Base::Weight(weight) if let Some(pending) = weights.get_mut(&weight) => pending,
            Base::Weight(_) => continue,
        };
        pending.retain(|&mut (from, earlier)| {
            if from != to && earlier.conflicts_with(operand) {
                edges.push(Edge { to, from, reason: Reason::Memory });
            }
            // Whatever conflicts with a use that this write covers will wait for the write.
            let is_covered = operand.bytes.start <= earlier.bytes.start && earlier.bytes.end <= operand.bytes.end;
            !(operand.may_write() && is_covered)
        });
        pending.push((to, operand));
    }
    drop((buffers, weights));
    let hosts = plan.steps.indices().filter(|&step| plan.steps[step].is_hosts()).tuple_windows();
    edges.extend(hosts.map(|(from, to)| Edge { to, from, reason: Reason::Memory }));
    plan.add_edges(edges);
    plan
}
