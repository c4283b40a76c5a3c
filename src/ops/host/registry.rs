//! The host's operators by name, for the loads to come.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use super::HostOperator;
use crate::error::{Result, error, fail};
use crate::sync::Mutex;

static OPERATORS: Mutex<BTreeMap<String, Arc<HostOperator>>> = Mutex::new(BTreeMap::new());

/// A model's file leaves that overload's name out, and Python shows it.
fn key(name: &str) -> &str {
    name.strip_suffix(".default").unwrap_or(name)
}

pub fn register(operator: HostOperator) -> Result<()> {
    let name = &operator.name;
    if name.split_once("::").is_none_or(|(space, rest)| space.is_empty() || rest.is_empty()) {
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the operator's name is {name:?}, but must be like \"aten::cummax\"");
    }
    if operator.is_replayable && operator.describe.is_none() {
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "operator {name} can be replayed only if it describes its results");
    }
    match OPERATORS.lock().entry(key(name).into()) {
        Entry::Vacant(place) => _ = place.insert(Arc::new(operator)),
        Entry::Occupied(_) => {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "operator {name} is already registered; unregister it first")
        }
    }
    Ok(())
}

pub fn unregister(name: &str) -> Result<()> {
    let removed = OPERATORS.lock().remove(key(name));
    removed.map(drop).ok_or_else(|| error!(DEVBOUND_ERROR_NOT_FOUND, "no operator {name} is registered"))
}

pub fn find(name: &str) -> Option<Arc<HostOperator>> {
    OPERATORS.lock().get(key(name)).cloned()
}
