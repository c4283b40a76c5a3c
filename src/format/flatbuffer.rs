//! A reader of FlatBuffers tables. The `flatbuffers` crate's field accessors are all `unsafe`.
//!
//! A field is named by its slot: its position in the schema, where a union takes two (its type, then its value).

use bytemuck::{Pod, pod_read_unaligned};

use super::Result;
use super::limits::entries;
use super::reader::Reader;

/// The four letters that say which schema a buffer follows.
pub(super) fn identifier(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(4..8)
}

/// Follows the relative offset stored at `pointer`.
fn follow(mut pointer: Reader<'_>) -> Result<Reader<'_>> {
    let base = pointer.position();
    let offset = pointer.read::<u32>()?;
    Ok(pointer.at(base + u64::from(offset)))
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    start: Reader<'a>,
    /// Each slot's offset from `start`, as 16 bits; zero if the field is absent.
    slots: &'a [u8],
}

impl<'a> Table<'a> {
    pub fn root(bytes: &'a [u8], what: &'static str) -> Result<Self> {
        Self::behind(Reader::new(bytes, what))
    }

    fn behind(pointer: Reader<'a>) -> Result<Self> {
        const VTABLE_HEADER: usize = 4;
        let start = follow(pointer)?;
        let corrupt = || malformed!("{} is corrupt: no table at offset {}", start.what(), start.position());
        let distance = { start }.read::<i32>()?;
        let mut vtable = start.at(start.position().checked_add_signed(-i64::from(distance)).ok_or_else(corrupt)?);
        let length = { vtable }.read::<u16>()?;
        let slots = vtable.take(length.into())?.get(VTABLE_HEADER..).ok_or_else(corrupt)?;
        Ok(Self { start, slots })
    }

    fn field(self, slot: usize) -> Option<Reader<'a>> {
        let offset: u16 = pod_read_unaligned(self.slots.get(2 * slot..2 * slot + 2)?);
        (offset != 0).then(|| self.start.at(self.start.position() + u64::from(offset)))
    }

    /// Reads what the field points to; an absent field gives the default.
    fn indirect<T: Default>(self, slot: usize, read: impl FnOnce(Reader<'a>) -> Result<T>) -> Result<T> {
        self.field(slot).map_or_else(|| Ok(T::default()), |pointer| read(follow(pointer)?))
    }

    pub fn scalar<T: Pod + Default>(self, slot: usize) -> Result<T> {
        self.field(slot).map_or(Ok(T::default()), |mut field| field.read())
    }

    pub fn string(self, slot: usize) -> Result<&'a str> {
        self.indirect(slot, |mut text| text.string())
    }

    pub fn bytes(self, slot: usize) -> Result<&'a [u8]> {
        self.indirect(slot, |mut vector| {
            let length = vector.read::<u32>()?;
            vector.take(length.into())
        })
    }

    pub fn scalars<T: Pod>(self, slot: usize, limit: usize, what: &str) -> Result<Vec<T>> {
        self.indirect(slot, |mut vector| {
            let count = vector.count(limit, what)?;
            vector.array(count)
        })
    }

    /// Of a vector or a string, without reading it.
    pub fn length(self, slot: usize) -> Result<usize> {
        self.indirect(slot, |mut vector| Ok(vector.read::<u32>()? as usize))
    }

    /// A table that the format requires.
    pub fn table(self, slot: usize, what: &str) -> Result<Self> {
        Self::behind(self.field(slot).ok_or_else(|| malformed!("{} is corrupt: it lacks {what}", self.start.what()))?)
    }

    pub fn tables(self, slot: usize, what: &str) -> Result<Vec<Self>> {
        self.indirect(slot, |mut vector| {
            let count = entries(vector.read::<u32>()? as usize, what)? as u64;
            (0..count).map(|index| Self::behind(vector.at(vector.position() + 4 * index))).collect()
        })
    }
}

/// The item that an index read from the file refers to.
pub(super) fn item<T: Copy>(items: &[T], index: impl Into<i64>, what: &str) -> Result<T> {
    let index = index.into();
    let found = usize::try_from(index).ok().and_then(|index| items.get(index));
    found.copied().ok_or_else(|| malformed!("the file is corrupt: it refers to {what} {index} of {}", items.len()))
}
