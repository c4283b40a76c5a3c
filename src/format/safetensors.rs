//! The safetensors format: the length of a header, that header as JSON, and row-major tensors.

use std::collections::{BTreeMap, HashMap};

use safetensors::{Dtype, SafeTensors};
use serde_json::{Map, json};

use super::limits::{MAX_NAME_BYTES, MAX_RANK, at_most};
use super::{DType, Error, Result, json};

const LENGTH_BYTES: usize = size_of::<u64>();
const HEADER: &str = "its header";

const TYPES: [(DType, Dtype); 16] = [
    (DType::Bool, Dtype::BOOL),
    (DType::Uint8, Dtype::U8),
    (DType::Uint16, Dtype::U16),
    (DType::Uint32, Dtype::U32),
    (DType::Uint64, Dtype::U64),
    (DType::Int8, Dtype::I8),
    (DType::Int16, Dtype::I16),
    (DType::Int32, Dtype::I32),
    (DType::Int64, Dtype::I64),
    (DType::Float8E4m3fn, Dtype::F8_E4M3),
    (DType::Float8E5m2, Dtype::F8_E5M2),
    (DType::Float16, Dtype::F16),
    (DType::Bfloat16, Dtype::BF16),
    (DType::Float32, Dtype::F32),
    (DType::Float64, Dtype::F64),
    (DType::Complex64, Dtype::C64),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<i64>,
}

pub struct Contents<'a> {
    pub metadata: HashMap<String, String>,
    /// In the order of their bytes.
    pub tensors: Vec<(Entry, &'a [u8])>,
}

impl Entry {
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<i64>() as usize * self.dtype.size()
    }
}

pub fn has_type(dtype: DType) -> bool {
    TYPES.iter().any(|&(ours, _)| ours == dtype)
}

/// The part of a file that [`parse`] reads. Only its length is read here.
pub fn index(bytes: &[u8]) -> Result<&[u8]> {
    let header = bytes.split_first_chunk().and_then(|(&length, rest)| rest.get(..usize::from_le_bytes(length)));
    let header = header.ok_or_else(|| corrupt("it ends before its header does"))?;
    json::check_length(header, HEADER).map(|()| &bytes[..LENGTH_BYTES + header.len()])
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    malformed!("it is cut short, corrupt or not a safetensors file: {cause:.400}")
}

pub fn parse(bytes: &[u8]) -> Result<Contents<'_>> {
    json::check(&index(bytes)?[LENGTH_BYTES..], HEADER)?;
    let (length, header) = SafeTensors::read_metadata(bytes).map_err(|cause| corrupt(cause.to_string()))?;
    let (data, mut tensors) = (&bytes[LENGTH_BYTES + length..], Vec::new());
    let mut listed = Vec::from_iter(header.tensors());
    listed.sort_by_key(|(_, info)| info.data_offsets);
    for (name, info) in listed {
        at_most(MAX_NAME_BYTES, name.len(), "bytes in a name")?;
        at_most(MAX_RANK, info.shape.len(), "dimensions")?;
        let Some(&(dtype, _)) = TYPES.iter().find(|(_, theirs)| *theirs == info.dtype) else {
            return Err(unsupported!("the tensor {name:?} has type {}, which is not supported", info.dtype));
        };
        let shape = info.shape.iter().map(|&size| size as i64).collect();
        tensors.push((Entry { name, dtype, shape }, &data[info.data_offsets.0..info.data_offsets.1]));
    }
    Ok(Contents { metadata: header.metadata().clone().unwrap_or_default(), tensors })
}

/// All that comes before the bytes of `entries`, which follow in that order. It is the same for the same arguments.
pub fn header(entries: &[Entry], metadata: &BTreeMap<&str, String>) -> Vec<u8> {
    let (mut object, mut end) = (Map::from_iter([("__metadata__".into(), json!(metadata))]), 0);
    for entry in entries {
        let dtype = TYPES.iter().find(|(ours, _)| *ours == entry.dtype).map(|(_, theirs)| theirs);
        let offsets = [end, end + entry.bytes()];
        object.insert(entry.name.clone(), json!({ "dtype": dtype, "shape": entry.shape, "data_offsets": offsets }));
        end = offsets[1];
    }
    let mut text = json!(object).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(LENGTH_BYTES), b' ');
    [&text.len().to_le_bytes()[..], &text].concat()
}
