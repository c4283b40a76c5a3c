//! The signature that `devbound.export` writes into a method's metadata. docs/export.md has the format.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{DType, Result, json};

pub const KEY: &str = "devbound.signature";
const VERSION: u64 = 1;

pub struct Stated {
    pub inputs: Vec<StatedInput>,
    /// As declarations have them, such as `input1[0] = 2 * input0[0]`.
    pub relations: Vec<String>,
    /// Such as `input0[0] % 8 == 0`.
    pub guards: Vec<String>,
    /// The buffers that calls write.
    pub state: Vec<String>,
}

pub struct StatedInput {
    pub name: String,
    pub dtype: DType,
    pub min: Vec<i64>,
    /// `i64::MAX` where there is no bound.
    pub max: Vec<i64>,
    /// The dimensions from the outermost in.
    pub order: Vec<usize>,
    pub is_changed: bool,
}

fn field<T>(object: &Value, name: &str, read: impl Fn(&Value) -> Option<T>) -> Result<T> {
    object.get(name).and_then(read).ok_or_else(|| malformed!("{KEY} has no valid {name:?}"))
}

fn list<T>(object: &Value, name: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Vec<T>> {
    field(object, name, |value| value.as_array()?.iter().map(&read).collect())
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

fn size(value: &Value) -> Option<i64> {
    value.as_i64().filter(|&size| size >= 0)
}

fn input(object: &Value) -> Result<StatedInput> {
    Ok(StatedInput {
        name: field(object, "name", text)?,
        dtype: field(object, "dtype", |value| DType::from_name(value.as_str()?))?,
        min: list(object, "min", size)?,
        max: list(object, "max", |value| if value.is_null() { Some(i64::MAX) } else { size(value) })?,
        order: list(object, "order", |value| value.as_u64()?.try_into().ok())?,
        is_changed: field(object, "changed", Value::as_bool)?,
    })
}

impl Stated {
    /// `None` for a plain export.
    pub fn in_metadata(metadata: &BTreeMap<String, String>) -> Result<Option<Self>> {
        metadata.get(KEY).map(|text| Self::parse(text.as_bytes())).transpose()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let object: Value = json::parse(bytes, KEY)?;
        let version = field(&object, "version", Value::as_u64)?;
        if version != VERSION {
            return Err(unsupported!(
                "{KEY} has version {version}, but this devbound reads only version {VERSION}; use the devbound that \
                 exported the file, or a later one"
            ));
        }
        let inputs = field(&object, "inputs", |value| Some(value.as_array()?.iter().map(input).collect::<Result<_>>()));
        Ok(Self {
            inputs: inputs??,
            relations: list(&object, "relations", text)?,
            guards: list(&object, "guards", text)?,
            state: list(&object, "state", text)?,
        })
    }
}
