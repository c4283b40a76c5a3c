//! Zip archives, whose members are borrowed in place.

use std::cell::Cell;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::rc::Rc;

use zip::result::ZipResult;
use zip::write::{SimpleFileOptions, ZipWriter};
use zip::{CompressionMethod, ZipArchive};

use super::digest::Digest;
use super::limits::{MAX_DIRECTORY_BYTES, entries};
use super::reader::slice;
use super::{Error, Result, check_room};

/// More than a member's headers take, beside its name.
const HEADER_BYTES: usize = 256;

pub struct Member<'a> {
    pub path: String,
    pub stored: &'a [u8],
    pub is_plain: bool,
    /// PyTorch writes none when told not to compute them.
    pub digest: Option<Digest>,
    index: usize,
    pub unpacked_bytes: u64,
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    malformed!("the package is cut short or corrupt: {cause}")
}

impl<'a> Member<'a> {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Its bytes, unchecked.
    pub fn contents(&self) -> Result<&'a [u8]> {
        if !self.is_plain {
            let name = self.name();
            return Err(unsupported!("{name} is compressed or encrypted in the package; repack it with zip -0"));
        }
        Ok(self.stored)
    }

    pub fn verify(&self) -> Result<()> {
        let contents = self.contents()?;
        self.digest.map_or(Ok(()), |digest| digest.verify(contents, self.name()))
    }
}

/// Whether a Mac has made this file to hold another's attributes.
pub fn is_mac_companion(path: &str) -> bool {
    path.split('/').any(|part| part == "__MACOSX" || part.starts_with("._"))
}

/// Lets only so much be read until the archive is open, since all of its directory is then in memory.
pub struct Rationed<R> {
    reader: R,
    /// How much has been read. `None` once there is no limit.
    spent: Rc<Cell<Option<usize>>>,
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        const STEP: usize = 1 << 17;
        /// For each byte of the directory.
        const BYTES_IN_MEMORY: usize = 16;
        let count = self.reader.read(into)?;
        if let Some(before) = self.spent.get() {
            let spent = before + count;
            if spent > MAX_DIRECTORY_BYTES {
                return Err(io::Error::other(format!("no whole directory is within {MAX_DIRECTORY_BYTES} bytes")));
            }
            if spent / STEP > before / STEP {
                check_room(BYTES_IN_MEMORY * spent, "an archive's directory").map_err(io::Error::other)?;
            }
            self.spent.set(Some(spent));
        }
        Ok(count)
    }
}

impl<R: Seek> Seek for Rationed<R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.reader.seek(position)
    }
}

/// Reads an archive's directory, within the limits.
pub fn open<R: Read + Seek>(reader: R) -> ZipResult<ZipArchive<Rationed<R>>> {
    let spent = Rc::new(Cell::new(Some(0)));
    let archive = ZipArchive::new(Rationed { reader, spent: spent.clone() })?;
    spent.set(None);
    Ok(archive)
}

/// The files of the archive in `bytes`. Only `reader`, which has the same bytes, is read.
pub fn members(bytes: &[u8], reader: impl Read + Seek) -> Result<Vec<Member<'_>>> {
    let (mut archive, mut members) = (open(reader).map_err(corrupt)?, Vec::new());
    for index in 0..entries(archive.len(), "archive members")? {
        let file = archive.by_index_raw(index).map_err(corrupt)?;
        let path = String::from_utf8_lossy(file.name_raw()).into_owned();
        if !path.ends_with('/') && !is_mac_companion(&path) {
            members.push(Member {
                stored: slice(bytes, file.data_start().unwrap_or(u64::MAX), file.compressed_size(), &path)?,
                is_plain: file.compression() == CompressionMethod::Stored && !file.encrypted(),
                digest: (file.crc32() != 0).then(|| Digest::Crc32(file.crc32())),
                index,
                unpacked_bytes: file.size(),
                path,
            });
        }
    }
    if members.iter().map(|member| member.stored.len()).sum::<usize>() > bytes.len() {
        return Err(corrupt("its members overlap"));
    }
    Ok(members)
}

/// How much room [`unpack`] needs.
pub fn unpacked_bytes(members: &[&Member]) -> Result<usize> {
    // Deflate, the one method of compression that is read, gets no further.
    const MOST_EXPANSION: u64 = 1032;
    members.iter().try_fold(HEADER_BYTES, |total, member| {
        if member.unpacked_bytes / MOST_EXPANSION > member.stored.len() as u64 {
            return Err(corrupt(format_args!("{} claims to have {} bytes", member.name(), member.unpacked_bytes)));
        }
        Ok(total.saturating_add(member.unpacked_bytes as usize + HEADER_BYTES + 2 * member.path.len()))
    })
}

/// Writes an archive of `members` without compression, and checks their CRCs on the way.
pub fn unpack(members: &[&Member], reader: impl Read + Seek, into: &mut Vec<u8>) -> Result<()> {
    let (mut archive, mut writer) = (open(reader).map_err(corrupt)?, ZipWriter::new(Cursor::new(into)));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for member in members {
        let name = member.name();
        let file = archive.by_index(member.index).map_err(|cause| {
            unsupported!("{name} cannot be unpacked ({cause}); zip the package with deflate or with no compression")
        })?;
        writer.start_file(&member.path, options).map_err(corrupt)?;
        let copied = io::copy(&mut file.take(member.unpacked_bytes + 1), &mut writer);
        if copied.map_err(|cause| corrupt(format_args!("{name}: {cause}")))? != member.unpacked_bytes {
            return Err(corrupt(format_args!("{name} does not have the size that it claims")));
        }
    }
    writer.finish().map(drop).map_err(corrupt)
}
