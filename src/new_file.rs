//! Writing a file that takes an older one's place whole, or not at all.
//!
//! It is written without a name, so a process that is killed leaves nothing behind. It gets a temporary name just before
//! it is renamed into place, or from the start on a file system that has no unnamed files. Its writer locks it, so the
//! next writer of that destination can tell an abandoned one, and removes it.
#![forbid(unsafe_code)]

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD};
use sha2::{Digest, Sha256};

/// Who may read a new file.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    Owner,
    /// Those who could read the older file, or else those whom the umask allows.
    Usual,
}

/// Dropping it without [`NewFile::commit`] leaves the destination as it was.
pub struct NewFile {
    file: File,
    destination: PathBuf,
    temporary: Option<PathBuf>,
}

/// The file that writing to `path` makes or replaces, through all symbolic links. Only its folder must exist.
pub fn destination_of(path: &Path) -> io::Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let text = path.as_os_str().as_encoded_bytes();
        let name = path.file_name().filter(|name| text.ends_with(name.as_encoded_bytes()));
        let name = name.ok_or(ErrorKind::IsADirectory)?;
        let folder = path.with_file_name(".").canonicalize()?;
        match fs::read_link(&path) {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

/// Whether `path` is still a name of `file`.
fn names(path: &Path, file: &File) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    let (Ok(named), Ok(opened)) = (path.symlink_metadata(), file.metadata()) else { return false };
    identity(named) == identity(opened)
}

/// One for each writer that a destination may have at a time.
fn temporary_names(destination: &Path) -> impl Iterator<Item = PathBuf> {
    const MOST_WRITERS: usize = 1024;
    let digest = Sha256::digest(destination.file_name().unwrap_or_default().as_encoded_bytes());
    let prefix = format!(".devbound-{}", hex::encode(&digest[..8]));
    (0..MOST_WRITERS).map(move |number| destination.with_file_name(format!("{prefix}-{number}")))
}

fn remove_abandoned(destination: &Path) {
    // Writers take the lowest free names, so a few free ones mean that there are no more.
    const GAP: usize = 8;
    let mut options = OpenOptions::new();
    options.write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let mut free = 0;
    for path in temporary_names(destination) {
        match options.open(&path) {
            Ok(file) if file.try_lock().is_ok() && names(&path, &file) => _ = fs::remove_file(&path),
            Ok(_) => {}
            Err(_) if free == GAP => break,
            Err(_) => free += 1,
        }
    }
}

/// Tries `take` on each temporary name until one is not in use.
fn take_a_name<T>(destination: &Path, take: impl Fn(&Path) -> io::Result<T>) -> io::Result<(T, PathBuf)> {
    for path in temporary_names(destination) {
        match take(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            taken => return Ok((taken?, path)),
        }
    }
    Err(io::Error::other("too many others are writing it"))
}

/// Only through this can a file with no name be given one.
fn path_in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl NewFile {
    pub fn create(path: &Path, readers: Readers) -> io::Result<Self> {
        let destination = destination_of(path)?;
        let older = destination.metadata().ok();
        if let Some(older) = &older {
            if !older.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            // A rename would ignore that it is write-protected.
            rustix::fs::access(&destination, Access::WRITE_OK)?;
        }
        remove_abandoned(&destination);
        let mode = if readers == Readers::Usual && older.is_none() { 0o666 } else { 0o600 };
        let new = Self::unnamed(&destination, mode).map_or_else(|| Self::named(&destination, mode), Ok)?;
        if let Some(older) = older.filter(|_| readers == Readers::Usual) {
            // Some file systems have no permissions.
            _ = new.file.set_permissions(Permissions::from_mode(older.mode() & 0o777));
        }
        Ok(new)
    }

    fn unnamed(destination: &Path, mode: u32) -> Option<Self> {
        let folder = destination.parent()?;
        let file = OpenOptions::new().write(true).mode(mode).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
        _ = file.lock();
        path_in_proc(&file).exists().then(|| Self { file, destination: destination.into(), temporary: None })
    }

    fn named(destination: &Path, mode: u32) -> io::Result<Self> {
        let (file, temporary) = take_a_name(destination, |path| {
            let file = OpenOptions::new().write(true).mode(mode).create_new(true).open(path)?;
            // Where there are no locks, nobody takes it for abandoned either.
            _ = file.lock();
            // Another writer may have done so before it was locked.
            if names(path, &file) { Ok(file) } else { Err(ErrorKind::AlreadyExists.into()) }
        })?;
        Ok(Self { file, destination: destination.into(), temporary: Some(temporary) })
    }

    /// Lets `write` fill it, and puts that on the disk, which is when some file systems find that they are full.
    pub fn fill<E: From<io::Error>>(&mut self, write: impl FnOnce(&mut File) -> Result<(), E>) -> Result<(), E> {
        write(&mut self.file)?;
        Ok(self.file.sync_all()?)
    }

    /// Puts it in place, so that it stays there through a loss of power.
    pub fn commit(mut self) -> io::Result<()> {
        let link =
            |path: &Path| Ok(rustix::fs::linkat(CWD, path_in_proc(&self.file), CWD, path, AtFlags::SYMLINK_FOLLOW)?);
        let temporary = match &self.temporary {
            Some(temporary) => temporary,
            None => self.temporary.insert(take_a_name(&self.destination, link)?.1),
        };
        // Locks may not reach another machine.
        if !names(temporary, &self.file) {
            return Err(io::Error::other("another writer has removed its temporary file"));
        }
        fs::rename(temporary, &self.destination)?;
        match File::open(self.destination.with_file_name(".")).and_then(|folder| folder.sync_all()) {
            // The folder may be unreadable, or its file system may not sync folders.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EINVAL | libc::ENOTSUP)) => Ok(()),
            synced => synced,
        }
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if let Some(temporary) = self.temporary.as_ref().filter(|path| names(path, &self.file)) {
            _ = fs::remove_file(temporary);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn where_files_need_names_an_abandoned_one_is_removed_and_a_live_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        let count = || fs::read_dir(&folder).unwrap().count();
        let [mut live, mut killed, failed] = [(); 3].map(|()| NewFile::named(&path, 0o600).unwrap());
        killed.temporary = None;
        // A child that another test is starting may hold the descriptor for a moment.
        killed.file.unlock().unwrap();
        drop((killed, failed));
        assert_eq!(count(), 2);

        NewFile::create(&path, Readers::Owner).unwrap().commit().unwrap();
        live.fill(|file| file.write_all(b"last")).and_then(|()| live.commit()).unwrap();
        assert_eq!((fs::read(&path).unwrap(), count()), (b"last".into(), 1));
    }
}
