//! A program's saved state: safetensors, whose metadata says what it is of. `docs/serving.md` describes the format.

use std::collections::BTreeMap;

use super::safetensors::{self, Entry};
use super::{Result, json};

const FORMAT: &str = "devbound-state";
/// Raised by any change that an older reader would get wrong.
const VERSION: &str = "1";

/// What a state was saved from.
pub struct Origin {
    /// The identity of the model's file.
    pub model: String,
    /// The CRC-32 of each weight that the identity does not cover.
    pub weights: BTreeMap<String, u32>,
}

pub struct SavedState<'a> {
    pub origin: Origin,
    pub seed: u64,
    pub buffers: Vec<(Entry, &'a [u8])>,
}

/// Its length depends on neither `seed` nor `data`, so room can be left for it before they are known.
pub fn header(origin: &Origin, seed: u64, entries: &[Entry], data: &[u8]) -> Vec<u8> {
    let mut metadata = BTreeMap::from([
        ("format", FORMAT.into()),
        ("version", VERSION.into()),
        ("model", origin.model.clone()),
        ("seed", format!("{seed:016x}")),
        ("crc32", checksum(seed, entries.iter(), data)),
    ]);
    if !origin.weights.is_empty() {
        metadata.insert("weights", serde_json::json!(origin.weights).to_string());
    }
    safetensors::header(entries, &metadata)
}

/// Of all that a reader could not tell to be wrong from the model.
fn checksum<'e>(seed: u64, entries: impl Iterator<Item = &'e Entry>, data: &[u8]) -> String {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&seed.to_le_bytes());
    entries.for_each(|entry| hasher.update(entry.name.as_bytes()));
    hasher.update(data);
    format!("{:08x}", hasher.finalize())
}

pub fn parse(bytes: &[u8]) -> Result<SavedState<'_>> {
    let safetensors::Contents { metadata, tensors } = safetensors::parse(bytes)?;
    if metadata.get("format").is_none_or(|format| format != FORMAT) {
        return Err(malformed!("it is a safetensors file, but not a state that devbound saved"));
    }
    let field = |key| metadata.get(key).ok_or_else(|| malformed!("it is corrupt: its metadata lacks {key:?}"));
    let version = field("version")?;
    if version != VERSION {
        return Err(unsupported!("it has version {version:?} of the format, and this devbound reads only {VERSION}"));
    }
    let seed =
        u64::from_str_radix(field("seed")?, 16).map_err(|_| malformed!("it is corrupt: its seed is no number"))?;
    let actual = checksum(seed, tensors.iter().map(|(entry, _)| entry), &bytes[safetensors::index(bytes)?.len()..]);
    let stated = field("crc32")?;
    if actual != *stated {
        return Err(malformed!("it is corrupt: its CRC-32 is {actual}, not {}", stated.escape_debug()));
    }
    let weights =
        metadata.get("weights").map(|text| json::parse(text.as_bytes(), "its list of weights")).transpose()?;
    let origin = Origin { model: field("model")?.clone(), weights: weights.unwrap_or_default() };
    Ok(SavedState { origin, seed, buffers: tensors })
}
