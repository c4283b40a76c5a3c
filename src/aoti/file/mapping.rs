//! The files of a load, which another process may overwrite or cut short at any moment.
//!
//! Touching a mapped page that its file no longer has raises SIGBUS. So a file's mapping only gives its parts addresses.
//! What is parsed or run is first *held*, which puts a private copy in its place, and weights pass through a buffer.
//! Bytes that are in no file, such as the caller's, are used where they are, and so are those of a small file, which is
//! read whole.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use itertools::Itertools;
use memmap2::{Mmap, MmapOptions};

use crate::error::{Error, Result, error};
use crate::host;
use crate::sync::Mutex;

const PAGE: usize = 4096;
/// Small enough to stay in the CPU's cache between the read and the use.
const CHUNK: usize = 512 << 10;

/// Holding the parts of a file up to this size takes longer than reading all of it.
const SMALL_FILE: u64 = 1 << 20;

struct Mapped {
    path: PathBuf,
    file: File,
    opened: Metadata,
    /// A mapping, unless the file is small.
    map: Box<dyn Deref<Target = [u8]> + Send + Sync>,
    /// The start and the end of each run of pages that has been replaced.
    held: Mutex<BTreeMap<usize, usize>>,
}

/// A model and its weights.
#[derive(Default)]
pub struct Files([OnceLock<Mapped>; 2]);

pub fn cannot_read(path: &Path, cause: &io::Error) -> Error {
    host::blame(error!(DEVBOUND_ERROR_NOT_FOUND, "cannot read {}: {cause}", path.display()), cause)
}

impl Mapped {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let opened = file.metadata()?;
        if opened.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let map: Box<dyn Deref<Target = [u8]> + Send + Sync> = if opened.len() <= SMALL_FILE {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(opened.len() as usize).map_err(|_| io::Error::from_raw_os_error(libc::ENOMEM))?;
            (&file).take(opened.len()).read_to_end(&mut bytes)?;
            Box::new(bytes)
        } else {
            // SAFETY: only the parts that `hold` has replaced are read.
            Box::new(unsafe { Mmap::map(&file) }?)
        };
        Ok(Self { map, path: path.into(), file, opened, held: Mutex::default() })
    }

    fn changed(&self) -> Error {
        error!(
            DEVBOUND_ERROR_INVALID_FILE,
            "{} changed while it was read; replace a file by renaming another over it",
            self.path.display()
        )
    }

    fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(into, offset as u64).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.changed(),
            _ => cannot_read(&self.path, &cause),
        })
    }

    fn hold(&self, offset: usize, bytes: usize) -> Result<()> {
        let mut start = offset / PAGE * PAGE;
        let end = (offset + bytes).next_multiple_of(PAGE).min(self.map.len());
        let mut held = self.held.lock();
        while start < end {
            match held.range(..=start).next_back() {
                Some((_, &held_end)) if held_end > start => start = held_end,
                _ => {
                    let gap_end = held.range(start..end).next().map_or(end, |(&next, _)| next);
                    self.replace(start..gap_end)?;
                    held.insert(start, gap_end);
                }
            }
        }
        Ok(())
    }

    fn replace(&self, pages: Range<usize>) -> Result<()> {
        let start = pages.start;
        let copy = MmapOptions::new().len(pages.len()).populate().map_anon();
        let mut copy = copy.map_err(|cause| cannot_read(&self.path, &cause))?;
        self.read(start, &mut copy)?;
        let place = self.map[start..].as_ptr();
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: whole pages of our own mapping are replaced, at one stroke, by pages with the same bytes.
        if unsafe { libc::mremap(copy.as_mut_ptr().cast(), copy.len(), copy.len(), flags, place) } == libc::MAP_FAILED {
            return Err(cannot_read(&self.path, &io::Error::last_os_error()));
        }
        // Its pages go with the file's mapping now.
        std::mem::forget(copy);
        Ok(())
    }
}

impl Files {
    /// Returns the file's bytes, none of which may be read before it is held.
    pub fn open(&self, path: &Path) -> Result<&[u8]> {
        let mapped = Mapped::open(path).map_err(|cause| cannot_read(path, &cause))?;
        let free = self.0.iter().find(|slot| slot.get().is_none()).expect("a load has at most two files");
        Ok(&free.get_or_init(|| mapped).map)
    }

    pub fn last_opened(&self) -> Option<&Metadata> {
        self.0.iter().rev().find_map(OnceLock::get).map(|mapped| &mapped.opened)
    }

    fn find(&self, part: &[u8]) -> Option<(&Mapped, usize)> {
        self.0.iter().filter_map(OnceLock::get).filter(|mapped| mapped.opened.len() > SMALL_FILE).find_map(|mapped| {
            let offset = part.as_ptr().addr().checked_sub(mapped.map.as_ptr().addr())?;
            (!part.is_empty() && offset + part.len() <= mapped.map.len()).then_some((mapped, offset))
        })
    }

    pub fn hold<'p>(&self, part: &'p [u8]) -> Result<&'p [u8]> {
        self.find(part).map_or(Ok(()), |(mapped, offset)| mapped.hold(offset, part.len())).map(|()| part)
    }

    /// Holds neighbouring parts of one file at one stroke.
    pub fn hold_all<'p>(&self, parts: impl Iterator<Item = &'p [u8]>) -> Result<()> {
        let found = parts.filter_map(|part| self.find(part).map(|(mapped, at)| (mapped, at..at + part.len())));
        let mut runs = found.sorted_by_key(|(_, range)| range.start).coalesce(|one, next| {
            let is_near = std::ptr::eq(one.0, next.0) && next.1.start <= one.1.end + PAGE;
            if is_near { Ok((one.0, one.1.start..one.1.end.max(next.1.end))) } else { Err((one, next)) }
        });
        runs.try_for_each(|(mapped, run)| mapped.hold(run.start, run.len()))
    }

    /// Holds the first page.
    pub fn hold_head<'p>(&self, bytes: &'p [u8]) -> Result<&'p [u8]> {
        self.hold(&bytes[..bytes.len().min(PAGE)])
    }

    /// Gives `take` all of `part`, piece by piece, without holding it.
    pub fn stream(&self, part: &[u8], mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        const CHUNK_IN_MEMORY: usize = 64 << 20;
        let Some((mapped, offset)) = self.find(part) else { return part.chunks(CHUNK_IN_MEMORY).try_for_each(take) };
        let mut buffer = host::zeroed(part.len().min(CHUNK))?;
        (0..part.len()).step_by(CHUNK).try_for_each(|done| {
            let chunk = &mut buffer[..CHUNK.min(part.len() - done)];
            mapped.read(offset + done, chunk).and_then(|()| take(chunk))
        })
    }

    pub fn reader<'f>(&'f self, part: &'f [u8]) -> Reader<'f> {
        Reader { files: self, cursor: io::Cursor::new(part) }
    }

    /// What has been read so far is of one version of each file only if this passes.
    pub fn check_unchanged(&self) -> Result<()> {
        let stamp = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        self.0.iter().filter_map(OnceLock::get).try_for_each(|mapped| {
            let now = mapped.file.metadata().map_err(|cause| cannot_read(&mapped.path, &cause))?;
            if stamp(&now) == stamp(&mapped.opened) { Ok(()) } else { Err(mapped.changed()) }
        })
    }

    /// Runs `work` on some files. That one of them has changed explains any failure.
    pub fn with<T>(work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let files = Self::default();
        let outcome = work(&files);
        files.check_unchanged().and(outcome)
    }
}

/// Reads some bytes without holding them.
pub struct Reader<'f> {
    files: &'f Files,
    cursor: io::Cursor<&'f [u8]>,
}

impl Read for Reader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let rest = self.cursor.get_ref().get(self.cursor.position() as usize..).unwrap_or_default();
        let Some((mapped, offset)) = self.files.find(rest) else { return self.cursor.read(into) };
        let wanted = into.len().min(rest.len());
        let count = mapped.file.read_at(&mut into[..wanted], offset as u64)?;
        self.cursor.seek_relative(count as i64).map(|()| count)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.cursor.seek(position)
    }
}

/// Gives `work` all of a file.
pub fn with_whole_file<T>(path: &Path, work: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    Files::with(|files| work(files.hold(files.open(path)?)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is large enough to be mapped.
    fn file_of(pages: usize) -> (tempfile::NamedTempFile, Vec<u8>) {
        let bytes = Vec::from_iter((0..SMALL_FILE as usize + pages * PAGE + 9).map(|index| (index % 251) as u8));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        (file, bytes)
    }

    #[test]
    fn parts_that_overlap_what_is_held_are_whole_after_the_file_is_cut() {
        let ((file, expected), files) = (file_of(12), Files::default());
        let bytes = files.open(file.path()).unwrap();
        let apart =
            [2 * PAGE + 1..3 * PAGE + 1, 9 * PAGE..9 * PAGE + 1, 4 * PAGE..4 * PAGE + 1, 11 * PAGE..bytes.len()];
        let around = PAGE - 1..10 * PAGE + 1;
        files.hold_all(apart.iter().map(|part| &bytes[part.clone()])).unwrap();
        files.hold(&bytes[around]).unwrap();
        file.as_file().set_len(0).unwrap();
        assert!(files.hold(bytes).unwrap() == expected);
    }

    #[test]
    fn a_reader_gives_the_same_bytes_for_reads_of_any_size_from_anywhere() {
        let ((file, expected), files) = (file_of(3), Files::default());
        let (part, expected) = (&files.open(file.path()).unwrap()[5..], &expected[5..]);
        let mut reader = files.reader(part);
        for (start, length) in
            [(10, 30), (40, 7), (PAGE, 30), (3, 2), (1, 2 * PAGE), (part.len() - 4, 4), (20, PAGE - 1)]
        {
            let mut read = vec![0; length];
            reader.seek(SeekFrom::Start(start as u64)).and_then(|_| reader.read_exact(&mut read)).unwrap();
            assert!(read == expected[start..][..length], "{start}");
        }
        assert_eq!(reader.seek(SeekFrom::End(0)).and_then(|_| reader.read(&mut [0])).unwrap(), 0);
    }
}
