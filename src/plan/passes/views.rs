//! Lets attention read keys and values where they are, in place of a copy such as that for grouped heads.

use super::per_launch::PerLaunch;
use crate::loops::{Call, Strides, View};
use crate::plan::operators::{ALIGNMENT, AttentionPart, SingleQuery};
use crate::plan::{Access, Address, Operand, Optimization, Plan, Role, Step, StepId, Work};

/// Keys or values in the tensor that they were copied from.
struct Source {
    operand: Operand,
    steps: [i64; 3],
    /// How many neighbouring heads are the same.
    group: i64,
    copy: StepId,
}

/// The elements that attention reads of a kernel's result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Window {
    first: i64,
    shape: [i64; 4],
    strides: [i64; 4],
}

/// `None` unless the call only copies those elements.
fn view_of(call: &Call, Window { first, shape, strides }: Window) -> Option<View> {
    let (_, dense) = call.only_result()?;
    let last = first + shape.iter().zip(strides).map(|(length, stride)| (length - 1) * stride).sum::<i64>();
    if first < 0 || last >= dense.elements || strides.iter().any(|&stride| stride < 0) {
        return None;
    }
    call.as_function(&shape, Strides { first, steps: &strides })?.as_view()
}

type Views = PerLaunch<Window, Option<View>>;

fn source(plan: &Plan, user: StepId, single: &SingleQuery, role: Role, views: &mut Views) -> Option<Source> {
    let read = plan.steps[user].operand(role)?;
    let copy = plan.last_writer(user, read)?;
    let (step, size) = (&plan.steps[copy], single.dtype.size() as i64);
    let call = step.generated()?;
    let (result, operand) = call.tensors().find(|&(tensor, _)| call.kernel.writes(tensor))?;
    let written = step.operands[operand].address;
    if written.base != read.address.base || call.kernel.parameters[result].dtype != single.dtype {
        return None;
    }

    let steps = if role == Role::Key { single.key_steps } else { single.value_steps };
    let window = Window {
        first: (read.address.offset as i64 - written.offset as i64) / size,
        shape: [single.batch, single.heads / single.group, single.keys, single.width].map(i64::from),
        strides: [steps[0] / size, steps[1] / size, steps[2] / size, 1],
    };
    let view = views.get(call, window, || view_of(call, window))?;
    let [(1, row), (group, head), (1, key), (1, 1)] = view.dimensions[..] else { return None };
    let original = &step.operands[view.operand];
    let address = Address {
        offset: original.address.offset.checked_add_signed((view.first * size) as isize)?,
        ..original.address
    };
    let steps = [row, head, key].map(|stride| stride * size);
    let is_aligned = steps.iter().chain([&(address.offset as i64)]).all(|bytes| bytes % ALIGNMENT as i64 == 0);
    let operand = Operand { address, role, access: Access::Read, ..original.clone() };
    (is_aligned && plan.can_move(&operand, copy, user, &[])).then_some(Source { operand, steps, group, copy })
}

pub fn view_copies(mut plan: Plan) -> Plan {
    let (mut copies, mut views) = (Vec::new(), Views::default());
    for user in plan.steps.indices() {
        let Some(AttentionPart::Attend(single)) = plan.steps[user].attention() else { continue };
        let key = source(&plan, user, single, Role::Key, &mut views);
        let value = source(&plan, user, single, Role::Value, &mut views);
        let Some((key, value)) = key.zip(value).filter(|(key, value)| key.group == value.group) else { continue };
        let group = single.group * key.group as i32;
        let single = SingleQuery { group, key_steps: key.steps, value_steps: value.steps, ..single.clone() };
        let operands = plan.steps[user].operands.iter().map(|operand| match operand.role {
            Role::Key => key.operand.clone(),
            Role::Value => value.operand.clone(),
            _ => operand.clone(),
        });
        plan.steps[user] = Step::new(Work::Attention(single.into()), operands);
        copies.extend([key.copy, value.copy]);
    }
    copies.sort_unstable();
    copies.dedup();
    let (viewed, unused) = (copies.len(), Vec::from_iter(copies.iter().copied().filter(|&copy| plan.is_unused(copy))));
    plan.remove_steps(&unused);
    plan.record_change(Optimization::Views, viewed, "copies that attention reads from their source");
    plan
}
