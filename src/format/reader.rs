//! Bounds-checked reads. The files are little-endian, as the machine is.

use bytemuck::{Pod, pod_read_unaligned};

use super::Result;
use super::limits::{MAX_NAME_BYTES, at_most};

/// The `length` bytes at `offset`, or an error that names `what` they were to be.
pub(super) fn slice<'a>(bytes: &'a [u8], offset: u64, length: u64, what: &str) -> Result<&'a [u8]> {
    let range = || Some(usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(length)?).ok()?);
    range().and_then(|range| bytes.get(range)).ok_or_else(|| {
        let available = bytes.len();
        malformed!("{what} is cut short or corrupt: it needs {length} bytes at offset {offset} of {available}")
    })
}

/// A position in some bytes that moves on with each read.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    position: u64,
    what: &'static str,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { bytes, position: 0, what }
    }

    pub fn at(self, position: u64) -> Self {
        Self { position, ..self }
    }

    pub fn position(self) -> u64 {
        self.position
    }

    pub fn what(self) -> &'static str {
        self.what
    }

    pub fn is_at_end(self) -> bool {
        self.position >= self.bytes.len() as u64
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let taken = slice(self.bytes, self.position, length, self.what)?;
        self.position += length;
        Ok(taken)
    }

    pub fn read<T: Pod>(&mut self) -> Result<T> {
        self.take(size_of::<T>() as u64).map(pod_read_unaligned)
    }

    /// A 32-bit count of `what`, which may not pass `limit`.
    pub fn count(&mut self, limit: usize, what: &str) -> Result<usize> {
        at_most(limit, self.read::<u32>()? as usize, what)
    }

    pub fn array<T: Pod>(&mut self, count: usize) -> Result<Vec<T>> {
        let bytes = self.take((count as u64).saturating_mul(size_of::<T>() as u64))?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned).collect())
    }

    /// UTF-8 text after its 32-bit length.
    pub fn string(&mut self) -> Result<&'a str> {
        let length = self.count(MAX_NAME_BYTES, "bytes in a name")?;
        str::from_utf8(self.take(length as u64)?)
            .map_err(|_| malformed!("{} is corrupt: a name in it is not UTF-8", self.what))
    }
}
