//! The methods of a `.pte` that only state a constant, such as `get_max_seq_len`. They are the exporter's metadata.

use serde_json::Value;

use super::flatbuffer::{Table, item};
use super::limits::MAX_ENTRIES;
use super::method::{CHAIN_INSTRUCTIONS, PLAN_CHAINS, PLAN_INPUTS, PLAN_OUTPUTS, PLAN_VALUES, UNION_TYPE, UNION_VALUE};

const NONE: u8 = 1;
const INTEGER: u8 = 2;
const BOOLEAN: u8 = 3;
const DOUBLE: u8 = 4;
const STRING: u8 = 6;
/// The one field of each of those.
const CONTENTS: usize = 0;

pub(super) fn is_constant(plan: Table) -> bool {
    let is_empty = |chain: &Table| chain.length(CHAIN_INSTRUCTIONS) == Ok(0);
    plan.length(PLAN_INPUTS) == Ok(0)
        && plan.tables(PLAN_CHAINS, "chains").is_ok_and(|chains| chains.iter().all(is_empty))
}

fn outputs(plan: Table<'_>) -> Option<impl Iterator<Item = Option<Value>>> {
    let values = plan.tables(PLAN_VALUES, "values").ok()?;
    let outputs = plan.scalars::<i32>(PLAN_OUTPUTS, MAX_ENTRIES, "outputs").ok()?;
    Some(outputs.into_iter().map(move |id| value(item(&values, id, "value").ok()?)))
}

/// About how much memory [`text`] takes.
pub(super) fn text_bytes(plan: Table) -> usize {
    let bytes = |value: Value| size_of::<Value>() + value.as_str().map_or(0, str::len);
    outputs(plan).into_iter().flatten().flatten().map(bytes).sum()
}

/// A string as it is, and anything else as JSON. `None` if it has a tensor, or cannot be read.
pub(super) fn text(plan: Table) -> Option<String> {
    let outputs = outputs(plan)?.collect::<Option<Vec<_>>>()?;
    Some(match &outputs[..] {
        [Value::String(text)] => text.clone(),
        [only] => only.to_string(),
        _ => Value::Array(outputs).to_string(),
    })
}

fn value(union: Table) -> Option<Value> {
    let held = || union.table(UNION_VALUE, "a constant").ok();
    Some(match union.scalar(UNION_TYPE).ok()? {
        NONE => Value::Null,
        INTEGER => held()?.scalar::<i64>(CONTENTS).ok()?.into(),
        BOOLEAN => (held()?.scalar::<u8>(CONTENTS).ok()? != 0).into(),
        DOUBLE => f64::from_bits(held()?.scalar(CONTENTS).ok()?).into(),
        STRING => held()?.string(CONTENTS).ok()?.into(),
        _ => return None,
    })
}
