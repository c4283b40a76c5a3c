//! Places the buffers in one block, so that two share bytes only if the edges keep their uses apart.

use std::cmp::Reverse;
use std::fmt;

use smallvec::SmallVec;

use crate::plan::order::Order;
use crate::plan::{Base, GRANULE, Plan};

/// When a buffer is in use.
#[derive(Clone, Default)]
struct Life {
    /// Its uses that follow no other, and those that no other follows.
    firsts: SmallVec<[usize; 2]>,
    lasts: SmallVec<[usize; 2]>,
    /// An input is there before the first step, and a result is taken after the last. A constant is both.
    is_input: bool,
    is_result: bool,
}

impl Life {
    fn all_in(plan: &Plan, order: &Order) -> Vec<Self> {
        let mut lives = vec![Self::default(); plan.buffers.len()];
        for (index, argument) in plan.arguments.iter().enumerate() {
            let life = &mut lives[argument.buffer];
            (life.is_input, life.is_result) = (index < plan.input_count, index >= plan.input_count);
        }
        for (step, operand) in plan.operands() {
            let Base::Buffer(buffer) = operand.address.base else { continue };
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
        let precedes_all = |&last: &usize| other.firsts.iter().all(|&first| order.precedes(last, first));
        !self.is_result && !other.is_input && self.lasts.iter().all(precedes_all)
    }
}

pub fn pack(mut plan: Plan) -> Plan {
    (plan.offsets, plan.scratch_bytes) = place(&plan);
    plan
}

/// Returns each buffer's offset and the size of the block. The largest go first, each into the lowest gap.
pub(super) fn place(plan: &Plan) -> (Vec<usize>, usize) {
    let order = Order::of(plan);
    let lives = Life::all_in(plan, &order);
    let mut used = Vec::from_iter((0..lives.len()).filter(|&buffer| lives[buffer].is_used()));
    used.sort_by_key(|&buffer| Reverse(plan.buffers[buffer]));

    let mut offsets = vec![0; lives.len()];
    // In order of their start.
    let mut placed: Vec<(usize, usize, &Life)> = Vec::with_capacity(used.len());
    for buffer in used {
        let (life, bytes, mut offset) = (&lives[buffer], plan.buffers[buffer].next_multiple_of(GRANULE), 0);
        let is_apart = |other: &Life| life.ends_before(other, &order) || other.ends_before(life, &order);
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
        let (plan, depths, end) = (self.0, self.0.depths(), self.0.steps.len() + 1);
        let times = |life: &Life| {
            let time = |&step: &usize| depths[step] + 1;
            let first = if life.is_input { 0 } else { life.firsts.iter().map(time).min().unwrap_or(end) };
            first..=if life.is_result { end } else { life.lasts.iter().map(time).max().unwrap_or(0) }
        };
        let lives = Vec::from_iter(Life::all_in(plan, &Order::of(plan)).iter().map(times).zip(&plan.buffers));
        let live_at = |time| lives.iter().filter(move |(times, _)| times.contains(&time));
        let bytes_at = |time| live_at(time).map(|(_, bytes)| bytes.next_multiple_of(GRANULE)).sum::<usize>();
        (0..=end).map(bytes_at).max().unwrap_or(0).fmt(out)
    }
}
