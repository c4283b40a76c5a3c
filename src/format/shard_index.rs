//! The index of a checkpoint that is split into safetensors files: JSON, whose `weight_map` has each tensor's file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use super::{Result, json};

/// The names of the tensors in each file.
pub type Shards = BTreeMap<String, BTreeSet<String>>;

/// Whether a file that starts so is a JSON object. The length at the start of safetensors may look like a brace, but it
/// has zeros.
pub fn is_index(head: &[u8]) -> bool {
    json::without_mark(head).trim_ascii_start().starts_with(b"{") && !head.iter().take(8).any(|&byte| byte == 0)
}

pub fn parse(bytes: &[u8]) -> Result<Shards> {
    let index: serde_json::Value = json::parse(bytes, "the index")?;
    let unusable = || malformed!("it is JSON, but has no \"weight_map\" that gives each tensor's file");
    let weight_map = index["weight_map"].as_object().filter(|map| !map.is_empty()).ok_or_else(unusable)?;
    let mut shards = Shards::new();
    for (tensor, file) in weight_map {
        let file = file.as_str().ok_or_else(unusable)?;
        let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if file.is_empty() || !Path::new(file).components().all(stays_inside) {
            return Err(malformed!("the index puts {tensor:?} in {file:?}, which is not a file in its folder"));
        }
        shards.entry(file.into()).or_default().insert(tensor.clone());
    }
    Ok(shards)
}

/// Whether the name is like `model-00001-of-00003.safetensors`, with a count above 1.
pub fn is_named_as_shard(name: &str) -> bool {
    let Some((start, rest)) = name.rsplit_once("-of-") else { return false };
    let count = rest.split('.').next().and_then(|count| count.parse::<u32>().ok());
    start.ends_with(|letter: char| letter.is_ascii_digit()) && count > Some(1)
}
