//! ExecuTorch's `.ptd` file: weights by key, as `flat_tensor.fbs` describes them.

use std::collections::HashMap;

use super::digest::Digest;
use super::flatbuffer::{Table, identifier};
use super::reader::Reader;
use super::{Result, segments};

const IDENTIFIER: &[u8] = b"FT01";
const HEADER_OFFSET: u64 = 8;
const SEGMENT_BASE_OFFSET: u64 = 32;
const SEGMENTS: usize = 1;
const NAMED_DATA: usize = 2;

/// The part of a file that [`Ptd::parse`] reads. Only its header is read here.
pub(crate) fn index(bytes: &[u8]) -> &[u8] {
    let base = || Reader::new(bytes, "the .ptd header").at(SEGMENT_BASE_OFFSET).read();
    if is_ptd(bytes) { segments::before(bytes, base()) } else { &[] }
}

pub struct Ptd<'a> {
    data: HashMap<&'a str, &'a [u8]>,
}

impl<'a> Ptd<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = Reader::new(bytes, "the .ptd header");
        if identifier(bytes) != Some(IDENTIFIER) || header.at(HEADER_OFFSET).take(4)? != b"FH01" {
            return Err(malformed!("this is not an ExecuTorch .ptd weights file: it lacks the FT01 and FH01 marks"));
        }
        let base = header.at(SEGMENT_BASE_OFFSET).read()?;
        let root = Table::root(bytes, "the .ptd index")?;
        let segments = segments::locate(bytes, base, &root.tables(SEGMENTS, "segments")?)?;
        Ok(Self { data: segments::by_key(&segments, &root.tables(NAMED_DATA, "weights")?)? })
    }

    pub fn get(&self, key: &str) -> Option<&'a [u8]> {
        self.data.get(key).copied()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.data.iter().map(|(&key, &bytes)| (key, bytes))
    }
}

pub(crate) fn is_ptd(bytes: &[u8]) -> bool {
    identifier(bytes) == Some(IDENTIFIER)
}

/// The name in `cuda_fqn_weight:DEVICE:NAME`, which from ExecuTorch 1.6 on has `:SHA256` after it.
pub(crate) fn weight_name(key: &str) -> Option<&str> {
    let (_device, rest) = key.strip_prefix("cuda_fqn_weight:")?.split_once(':')?;
    Some(rest.rsplit_once(':').filter(|_| Digest::in_key(key).is_some()).map_or(rest, |(name, _)| name))
}
