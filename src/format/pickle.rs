//! The weights that a package keeps beside its library, each as `torch.save` writes a tensor.
//!
//! A pickle is a program. This only lists the texts in one, which say what its tensor's storage is, and runs nothing.

use super::limits::{MAX_PICKLE_BYTES, at_most};
use super::payload::Weight;
use super::reader::Reader;
use super::{DType, Result, json};

/// What the names of PyTorch's typed storages start with.
const STORAGES: [(&str, DType); 12] = [
    ("Bool", DType::Bool),
    ("Byte", DType::Uint8),
    ("Char", DType::Int8),
    ("Short", DType::Int16),
    ("Int", DType::Int32),
    ("Long", DType::Int64),
    ("Half", DType::Float16),
    ("BFloat16", DType::Bfloat16),
    ("Float", DType::Float32),
    ("Double", DType::Float64),
    ("ComplexFloat", DType::Complex64),
    ("ComplexDouble", DType::Complex128),
];

pub struct Storage {
    /// Its bytes are in the member `data/KEY` of the pickle's archive.
    pub key: String,
    dtype: DType,
    on_host: bool,
}

/// One entry of `weights_config.json`: a weight's file, and its view of that file's storage.
pub struct View {
    pub name: String,
    pub file: String,
    sizes: Vec<i64>,
    strides: Vec<i64>,
    offset: i64,
}

pub fn views(config: &[u8]) -> Result<Vec<View>> {
    let listed: std::collections::BTreeMap<String, (String, Vec<i64>, Vec<i64>, i64)> =
        json::parse(config, "the package's list of weights")?;
    let view = |(name, (file, sizes, strides, offset))| View { name, file, sizes, strides, offset };
    Ok(listed.into_iter().map(view).collect())
}

impl View {
    pub fn of(self, storage: &Storage, storage_bytes: usize) -> Result<Weight> {
        let (Self { name, file, sizes, strides, offset }, &Storage { dtype, on_host, .. }) = (self, storage);
        Weight { name, storage_key: file, storage_bytes, dtype, on_host, offset, sizes, strides }.checked()
    }
}

/// The names and strings of a pickle of protocol 2 or later, in order.
fn texts(pickle: &[u8]) -> Result<Vec<&[u8]>> {
    let (mut reader, mut texts) = (Reader::new(pickle, "a weight's pickle"), Vec::new());
    loop {
        let skipped = match reader.read::<u8>()? {
            b'.' => return Ok(texts),
            b'c' => {
                for line in pickle[reader.position() as usize..].splitn(3, |&byte| byte == b'\n').take(2) {
                    texts.push(reader.take(line.len() as u64 + 1).map(|_| line)?);
                }
                0
            }
            opcode @ (b'X' | 0x8c) => {
                let length = if opcode == b'X' { reader.read::<u32>()?.into() } else { reader.read::<u8>()?.into() };
                texts.push(reader.take(length)?);
                0
            }
            // Marks, tuples, lists, dictionaries, constants and calls, which have no argument.
            b'(' | b')' | b't' | b']' | b'a' | b'e' | b'}' | b's' | b'u' | b'N' | b'Q' | b'R' | b'b' => 0,
            0x81 | 0x85..=0x89 | 0x93 | 0x94 => 0,
            // Numbers, places in the memo, and frames.
            0x80 | b'K' | b'q' | b'h' => 1,
            b'M' => 2,
            b'J' | b'r' | b'j' => 4,
            b'G' | 0x95 => 8,
            0x8a => reader.read::<u8>()?.into(),
            other => return Err(unsupported!("its pickle has the opcode {other:#x}, which no plain tensor's has")),
        };
        reader.take(skipped)?;
    }
}

pub fn storage(pickle: &[u8]) -> Result<Storage> {
    at_most(MAX_PICKLE_BYTES, pickle.len(), "bytes in a weight's pickle")?;
    let texts: Vec<_> = texts(pickle)?.into_iter().map(String::from_utf8_lossy).collect();
    let has = |wanted: &[&str]| texts.iter().any(|text| wanted.contains(&&**text));
    let is_plain = has(&["_rebuild_tensor_v2", "_rebuild_tensor_v3"])
        && !has(&["_rebuild_wrapper_subclass", "_rebuild_sparse_tensor", "conj", "neg"]);
    let mut storages = texts.windows(3).filter(|texts| texts[0].ends_with("Storage"));
    let (Some([class, key, location]), None, true) = (storages.next(), storages.next(), is_plain) else {
        return Err(unsupported!("its pickle is not that of one plain tensor"));
    };
    let dtype = match class.trim_end_matches("Storage") {
        "Untyped" => texts.iter().find_map(|text| DType::from_name(text)),
        kind => STORAGES.iter().find(|(name, _)| *name == kind).map(|&(_, dtype)| dtype),
    };
    match (dtype, location.split(':').next()) {
        (Some(dtype), Some(device @ ("cpu" | "cuda"))) => {
            Ok(Storage { key: key.to_string(), dtype, on_host: device == "cpu" })
        }
        _ => Err(unsupported!("it is a {class} on {location}, of a type or a device that is not supported")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pickle(rebuild: &str, class: &str, rest: &str) -> Vec<u8> {
        let text = |text: &str| format!("X{}\0\0\0{text}", char::from(text.len() as u8));
        let id = [text("storage"), format!("ctorch\n{class}\n"), text("7"), text("cpu")].concat();
        format!("ctorch._utils\n{rebuild}\n(({id}K\x02tQ{rest}tR.").into_bytes()
    }

    #[test]
    fn a_storage_has_the_type_of_its_class_or_else_the_one_that_is_named() {
        let typed = storage(&pickle("_rebuild_tensor_v2", "LongStorage", "")).unwrap();
        assert_eq!((&*typed.key, typed.dtype, typed.on_host), ("7", DType::Int64, true));
        let untyped = storage(&pickle("_rebuild_tensor_v3", "UntypedStorage", "ctorch\nfloat8_e5m2\n")).unwrap();
        assert_eq!(untyped.dtype, DType::Float8E5m2);
    }

    #[test]
    fn anything_but_one_plain_tensor_is_refused() {
        let sound = pickle("_rebuild_tensor_v2", "FloatStorage", "");
        assert!((0..sound.len()).all(|length| storage(&sound[..length]).is_err()));
        let refusal = |pickle: &[u8]| storage(pickle).err().unwrap().to_string();
        assert!(refusal(b"cbuiltins\nprint\n)R.").contains("not that of one plain tensor"));
        assert!(refusal(&pickle("_rebuild_tensor_v2", "QInt8Storage", "")).contains("QInt8Storage"));
    }
}
