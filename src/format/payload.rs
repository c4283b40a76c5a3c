//! The CUDA delegate's processed bytes: which library to run on which GPU, and where its weights are kept.

use super::digest::Digest;
use super::limits::{MAX_RANK, MAX_VARIANTS, entries};
use super::reader::Reader;
use super::{DType, Result};

const MAGIC: &[u8] = b"ETCUDAFQN0";
/// That of ExecuTorch 1.5, whose manifest has one library.
const OLDER_MAGIC: &[u8] = b"ETCUDAFQN3";
const MAGIC_FAMILY: &[u8] = b"ETCUDA";

/// A view of a storage. It has been checked to lie inside `storage_bytes`.
#[derive(Clone, Debug, PartialEq)]
pub struct Weight {
    /// The weight's fully qualified name in the original model.
    pub name: String,
    pub storage_key: String,
    pub storage_bytes: usize,
    pub dtype: DType,
    pub on_host: bool,
    /// In elements, as the strides are.
    pub offset: i64,
    pub sizes: Vec<i64>,
    pub strides: Vec<i64>,
}

/// One build of the model library.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    /// Zero if the exporter did not say.
    pub target_sm: u32,
    /// The oldest GPU that its PTX runs on; zero if it has none that runs on other GPUs.
    pub ptx_compute: u32,
    pub fallback_only: bool,
    pub library_key: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Weights {
    Named(Vec<Weight>),
    /// All weights in one blob, laid out as the library expects. Older exporters write this.
    Blob {
        key: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Payload {
    pub variants: Vec<Variant>,
    pub weights: Weights,
}

impl Weight {
    pub(super) fn checked(self) -> Result<Self> {
        let Self { name, storage_bytes, dtype, offset, sizes, strides, .. } = &self;
        let end = view_end(*offset, sizes, strides).filter(|_| sizes.len() == strides.len());
        if end.is_none_or(|end| end > storage_bytes / dtype.size()) {
            return Err(malformed!(
                "weight {name:?} is corrupt: {dtype} sizes {sizes:?} with strides {strides:?} from element {offset} do \
                 not fit its {storage_bytes} bytes"
            ));
        }
        Ok(self)
    }
}

impl Variant {
    /// The exporter puts a library's SHA-256 into its key, which lets damaged code be refused before it runs.
    pub fn verify(&self, library: &[u8]) -> Result<()> {
        Digest::in_key(&self.library_key).map_or(Ok(()), |digest| digest.verify(library, "the model library"))
    }
}

impl Payload {
    /// The library built for this very GPU, or else one whose PTX runs on it, or else the nearest, to be compiled anew.
    pub fn variant_for(&self, device_sm: u32) -> Option<&Variant> {
        let is_native = |variant: &&Variant| !variant.fallback_only && [0, device_sm].contains(&variant.target_sm);
        let has_ptx = |variant: &&Variant| (1..=device_sm).contains(&variant.ptx_compute);
        // An earlier GPU's code needs no substitutes.
        let distance = |it: &&Variant| (it.fallback_only, it.target_sm > device_sm, it.target_sm.abs_diff(device_sm));
        let all = || self.variants.iter();
        all().find(is_native).or_else(|| all().find(has_ptx)).or_else(|| all().min_by_key(distance))
    }
}

/// Reads any of the layouts: a manifest, two keys on two lines, or nothing, when the keys follow from `method`.
pub fn parse(bytes: &[u8], method: &str) -> Result<Payload> {
    if bytes.starts_with(MAGIC) || bytes.starts_with(OLDER_MAGIC) {
        let mut reader = Reader::new(&bytes[MAGIC.len()..], "the CUDA delegate's payload");
        let variants = if bytes.starts_with(MAGIC) {
            let count = reader.count(MAX_VARIANTS, "library variants")?;
            (0..count).map(|_| variant(&mut reader)).collect::<Result<_>>()?
        } else {
            vec![for_any_gpu(reader.string()?.to_owned())]
        };
        return parse_weights(variants, reader);
    }
    if bytes.starts_with(MAGIC_FAMILY) && bytes.len() >= MAGIC.len() {
        let layout = bytes[..MAGIC.len()].escape_ascii();
        return Err(unsupported!("the CUDA delegate's payload has layout {layout}; export with ExecuTorch 1.2 to 1.6"));
    }
    let (library_key, key) = match str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n')) {
        Some((library, weights)) if library.ends_with("so_blob") => (library.to_owned(), weights.to_owned()),
        _ if bytes.is_empty() => (format!("{method}_so_blob"), format!("{method}_weights_blob")),
        _ => return Err(malformed!("the CUDA delegate's payload is corrupt: it names no model library")),
    };
    Ok(Payload { variants: vec![for_any_gpu(library_key)], weights: Weights::Blob { key } })
}

fn for_any_gpu(library_key: String) -> Variant {
    Variant { target_sm: 0, ptx_compute: 0, fallback_only: false, library_key }
}

fn parse_weights(variants: Vec<Variant>, mut reader: Reader<'_>) -> Result<Payload> {
    let weight_count = entries(reader.read::<u32>()? as usize, "weights")?;
    let weights = (0..weight_count).map(|_| weight(&mut reader)).collect::<Result<_>>()?;
    if variants.is_empty() || !reader.is_at_end() {
        return Err(malformed!("the CUDA delegate's payload is corrupt: its counts do not match its contents"));
    }
    Ok(Payload { variants, weights: Weights::Named(weights) })
}

fn variant(reader: &mut Reader<'_>) -> Result<Variant> {
    let (target_sm, ptx_compute, flags) = (reader.read()?, reader.read()?, reader.read::<u32>()?);
    if flags > 1 {
        return Err(unsupported!("the library variant for sm_{target_sm} has the unknown flags {flags:#x}"));
    }
    Ok(Variant { target_sm, ptx_compute, fallback_only: flags == 1, library_key: reader.string()?.to_owned() })
}

fn weight(reader: &mut Reader<'_>) -> Result<Weight> {
    let (name, storage_key) = (reader.string()?.to_owned(), reader.string()?.to_owned());
    let storage_bytes = reader.read::<u64>()? as usize;
    let dtype = DType::declared(reader.read()?, &format!("weight {name:?}"))?;
    let on_host = match reader.read::<i32>()? {
        0 => true,
        1 => false,
        other => return Err(unsupported!("weight {name:?} is on device type {other}, neither the CPU nor CUDA")),
    };
    let offset = reader.read()?;
    let rank = reader.count(MAX_RANK, "dimensions")?;
    let (sizes, strides) = (reader.array(rank)?, reader.array(rank)?);
    Weight { name, storage_key, storage_bytes, dtype, on_host, offset, sizes, strides }.checked()
}

/// How many elements a storage needs to hold the view. `None` if a number is negative or overflows.
fn view_end(offset: i64, sizes: &[i64], strides: &[i64]) -> Option<usize> {
    if offset < 0 || sizes.iter().chain(strides).any(|&number| number < 0) {
        return None;
    }
    if sizes.iter().try_fold(1_i64, |count, &size| count.checked_mul(size))? == 0 {
        return Some(0);
    }
    let mut dims = sizes.iter().zip(strides);
    let last = dims.try_fold(offset, |last, (size, &stride)| last.checked_add((size - 1).checked_mul(stride)?))?;
    usize::try_from(last.checked_add(1)?).ok()
}
