//! The names in PyTorch's `in_spec` and `out_spec`, which say how a call's values are nested in tuples, dictionaries
//! and classes.
//!
//! A value's *path* is the keys and positions that lead to it, with dots between them. One that no key leads to has
//! none.

use std::collections::HashSet;

use serde_json::Value;

use super::json;
use super::limits::MAX_ARGUMENTS;

/// With a longer one, all values are numbered.
const MOST_PATH_BYTES: usize = 1024;

type Paths = Vec<Option<String>>;

/// For each of a library's inputs, of which it has these names.
pub fn of_inputs(spec: Option<&str>, names: &[&str]) -> Vec<String> {
    let found = || {
        let (spec, mut leaves) = (parse(spec?)?, Paths::new());
        // The positional arguments and the keywords are its two halves, which are no part of a path.
        let [positional, keywords] = children(&spec)? else { return None };
        walk(positional, &[], false, &mut leaves).and_then(|()| walk(keywords, &[], false, &mut leaves))?;
        if leaves.len() == names.len() {
            return Some(leaves);
        }
        Some(among_leaves(names, leaves.len())?.into_iter().map(|leaf| leaves[leaf].clone()).collect())
    };
    or_numbered("input", found(), names.len())
}

/// For inputs whose paths the exporter states.
pub fn of_named_inputs(paths: Vec<String>) -> Vec<String> {
    let count = paths.len();
    or_numbered("input", Some(paths.into_iter().map(Some).collect()), count)
}

/// For each of `count` outputs. The first `changed_inputs` of them are not the model's own.
pub fn of_outputs(spec: Option<&str>, count: usize, changed_inputs: usize) -> Vec<String> {
    let found = || {
        let mut leaves = Paths::new();
        walk(&parse(spec?)?, &[], false, &mut leaves)?;
        let extra = count.checked_sub(leaves.len()).filter(|&extra| extra == 0 || extra == changed_inputs)?;
        Some([vec![None; extra], leaves].concat())
    };
    or_numbered("output", found(), count)
}

/// What stands for the path of a tensor that has none.
pub fn numbered(role: &str, index: usize) -> String {
    format!("{role}{index}")
}

/// The paths only if each names one tensor.
fn or_numbered(role: &str, paths: Option<Paths>, count: usize) -> Vec<String> {
    let usable = |path: &String| !path.is_empty() && !path.contains('\0');
    let complete =
        |(index, path): (usize, Option<String>)| path.filter(usable).unwrap_or_else(|| numbered(role, index));
    let paths = Vec::from_iter(paths.into_iter().flatten().enumerate().map(complete));
    if HashSet::<&String>::from_iter(&paths).len() == count {
        return paths;
    }
    (0..count).map(|index| numbered(role, index)).collect()
}

/// Python's numbers and strings are leaves too, but no inputs. An input is called `argN_1`, where N counts the weights
/// and then the leaves. So this tells which leaf each is if only one number of weights fits.
fn among_leaves(names: &[&str], leaves: usize) -> Option<Vec<usize>> {
    let number = |name: &&str| name.strip_prefix("arg")?.strip_suffix("_1")?.parse().ok();
    let numbers = names.iter().map(number).collect::<Option<Vec<usize>>>().filter(|numbers| numbers.is_sorted())?;
    let (most, least) = (*numbers.first()?, numbers.last()?.saturating_sub(leaves.checked_sub(1)?));
    (most == least).then(|| numbers.iter().map(|number| number - most).collect())
}

fn parse(text: &str) -> Option<Value> {
    const PROTOCOL: u64 = 1;
    let (protocol, root) = json::parse::<(u64, Value)>(text.as_bytes(), "the nesting").ok()?;
    (protocol == PROTOCOL).then_some(root)
}

fn children(node: &Value) -> Option<&[Value]> {
    node["children_spec"].as_array().map(Vec::as_slice)
}

fn walk(node: &Value, path: &[String], has_key: bool, leaves: &mut Paths) -> Option<()> {
    if leaves.len() >= MAX_ARGUMENTS || path.iter().map(String::len).sum::<usize>() > MOST_PATH_BYTES {
        return None;
    }
    let children = children(node)?;
    if node["type"].is_null() {
        leaves.push(has_key.then(|| path.join(".")));
        return Some(());
    }
    let keys = keys(node).filter(|keys| keys.len() == children.len());
    children.iter().enumerate().try_for_each(|(position, child)| {
        let step = keys.as_ref().map_or_else(|| position.to_string(), |keys| keys[position].clone());
        walk(child, &[path, &[step]].concat(), has_key || keys.is_some(), leaves)
    })
}

/// A dictionary lists its keys, and a data class its fields and then those that are `None`.
fn keys(node: &Value) -> Option<Vec<String>> {
    let context = match &node["context"] {
        Value::String(text) => json::parse(text.as_bytes(), "the nesting").ok()?,
        default_dictionary => default_dictionary.get("dict_context")?.clone(),
    };
    let is_dictionary = node["type"].as_str()?.to_lowercase().ends_with("dict");
    let listed = match &context.as_array()?[..] {
        [Value::Array(fields), Value::Array(_)] if !is_dictionary => fields,
        keys => keys,
    };
    let key = |key: &Value| key.as_str().map(String::from).or_else(|| key.as_i64().map(|number| number.to_string()));
    listed.iter().map(key).collect()
}
