//! Places the buffers in one block, so that two share bytes only if the edges keep their uses apart.

use std::cmp::Reverse;
use std::fmt;

use index_vec::{IndexVec, index_vec};
use smallvec::SmallVec;

use crate::plan::order::Order;
use crate::plan::{BufferId, GRANULE, Plan, StepId};

/// When a buffer is in use.
#[derive(Clone, Default)]
struct Lifetime {
    /// Its uses that follow no other, and those that no other follows.
    firsts: SmallVec<[StepId; 2]>,
    lasts: SmallVec<[StepId; 2]>,
    /// An input is there before the first step, and a result is taken after the last. A constant is both.
    is_input: bool,
    is_result: bool,
}

impl Lifetime {
    fn all_in(plan: &Plan, order: &Order) -> IndexVec<BufferId, Self> {
        let mut lives = index_vec![Self::default(); plan.buffers.len()];
        for (index, argument) in plan.arguments.iter().enumerate() {
            let life = &mut lives[argument.buffer];
            life.is_input = index < plan.input_count;
            life.is_result = !life.is_input;
        }
        for (step, operand) in plan.operands() {
            let Some(buffer) = operand.buffer() else { continue };
            let life = &mut lives[buffer];
            life.is_input |= step < plan.constant_steps;
            life.is_result |= life.is_input && operand.may_write();
            if !life.firsts.iter().any(|&first| first == step || order.precedes(first, step)) {
                life.firsts.push(step);
            }
            life.lasts.retain(|&mut last| last != step && !order.precedes(last, step));
            life.lasts.push(step);
        }
        lives
    }

    fn is_used(&self) -> bool {
        self.is_input || self.is_result || !self.firsts.is_empty()
    }

    fn ends_before(&self, other: &Self, order: &Order) -> bool {
        let precedes_all = |&last: &StepId| other.firsts.iter().all(|&first| order.precedes(last, first));
        !self.is_result && !other.is_input && self.lasts.iter().all(precedes_all)
    }
}

pub fn pack(mut plan: Plan) -> Plan {
    (plan.offsets, plan.scratch_bytes) = place(&plan);
    plan
}

pub(super) fn pack_unless_packed(plan: Plan) -> Plan {
    if plan.offsets.is_empty() { pack(plan) } else { plan }
}

/// Returns each buffer's offset and the size of the block. The largest go first, each into the lowest gap.
pub(super) fn place(plan: &Plan) -> (IndexVec<BufferId, usize>, usize) {
    let order = Order::of(plan);
    let lives = Lifetime::all_in(plan, &order);
    let mut used = Vec::from_iter(lives.indices().filter(|&buffer| lives[buffer].is_used()));
    used.sort_by_key(|&buffer| Reverse(plan.buffers[buffer]));

    let mut offsets = index_vec![0; lives.len()];
    // In order of their start.
    let mut placed: Vec<(usize, usize, &Lifetime)> = Vec::with_capacity(used.len());
    for buffer in used {
        let life = &lives[buffer];
        let bytes = plan.buffers[buffer].next_multiple_of(GRANULE);
        let mut offset = 0;
        let is_apart = |other: &Lifetime| life.ends_before(other, &order) || other.ends_before(life, &order);
        for &(start, end, _) in placed.iter().filter(|(.., other)| !is_apart(other)) {
            if offset + bytes <= start {
                break;
            }
            offset = offset.max(end);
        }
        offsets[buffer] = offset;
        placed.insert(placed.partition_point(|&(start, ..)| start <= offset), (offset, offset + bytes, life));
    }
    (offsets, placed.iter().map(|&(_, end, _)| end).max().unwrap_or(0))
}

/// The most bytes that are live at once when each step runs as early as it can, which no packing can beat. It is worked
/// out only if the log wants it.
pub struct Peak<'p>(pub &'p Plan);

impl fmt::Display for Peak<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plan = self.0;
        let depths = plan.depths();
        let end = plan.steps.len() + 1;
        let times = |life: &Lifetime| {
            let time = |&step: &StepId| depths[step] + 1;
            let first = if life.is_input { 0 } else { life.firsts.iter().map(time).min().unwrap_or(end) };
            first..=if life.is_result { end } else { life.lasts.iter().map(time).max().unwrap_or(0) }
        };
        let lives = Vec::from_iter(Lifetime::all_in(plan, &Order::of(plan)).iter().map(times).zip(&plan.buffers));
        let live_at = |time| lives.iter().filter(move |(times, _)| times.contains(&time));
        let bytes_at = |time| live_at(time).map(|(_, bytes)| bytes.next_multiple_of(GRANULE)).sum::<usize>();
        (0..=end).map(bytes_at).max().unwrap_or(0).fmt(out)
    }
}
