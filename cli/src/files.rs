//! The files that a command writes. No older one is replaced until all the new ones are complete.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use devbound::new_file::{NewFile, Readers, destination_of};
use same_file::{Handle, is_same_file};

/// A file to write, and the flag that names it.
pub type Flagged<'a> = (&'a Path, &'static str);

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// What writes to `path`, if that is a pipe, a device or the command's own output, which cannot be replaced.
fn stream_at(path: &Path) -> io::Result<Option<Box<dyn Write>>> {
    if !is_stream(path) {
        return Ok(None);
    }
    Ok(Some(match () {
        () if is_open_as(path, Handle::stdout()) => Box::new(io::stdout()),
        () if is_open_as(path, Handle::stderr()) => Box::new(io::stderr()),
        () => Box::new(OpenOptions::new().write(true).open(path)?),
    }))
}

fn is_stream(path: &Path) -> bool {
    let is_special = path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
    is_special || is_open_as(path, Handle::stdout()) || is_open_as(path, Handle::stderr())
}

fn is_open_as(path: &Path, handle: io::Result<Handle>) -> bool {
    path.is_file() && Handle::from_path(path).ok().is_some_and(|named| handle.is_ok_and(|open| open == named))
}

/// No file may be written twice, under any names. Nor may one be written that is `read`.
pub fn refuse_overwriting(read: &[PathBuf], written: &[Flagged]) -> Result<()> {
    // Opening a pipe to compare it would wait for its other end.
    let is_same =
        |one: &Path, other: &Path| one.is_file() && other.is_file() && is_same_file(one, other).unwrap_or(false);
    let mut earlier = Vec::<(PathBuf, &str)>::new();
    for &(path, flag) in written {
        if let Some(source) = read.iter().find(|source| is_same(path, source)) {
            bail!("{} would overwrite the input {}; choose another {flag}", path.display(), source.display());
        }
        ensure!(path.extension().is_none_or(|it| it != "ptd"), "no .ptd is ever written; choose another {flag}");
        if is_stream(path) {
            continue;
        }
        let destination = destination_of(path).with_context(|| cannot_write(path))?;
        if let Some((_, other_flag)) = earlier.iter().find(|(other, _)| *other == destination || is_same(other, path)) {
            bail!("{other_flag} and {flag} name one file, {}; give each its own", path.display());
        }
        earlier.push((destination, flag));
    }
    Ok(())
}

enum Pending {
    File(NewFile),
    /// What is to be sent, and where.
    Stream(File, Box<dyn Write>),
}

impl Pending {
    fn new(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<Self> {
        let Some(stream) = stream_at(path)? else {
            let mut file = NewFile::create(path, Readers::Usual)?;
            file.fill(write)?;
            return Ok(Self::File(file));
        };
        let mut contents = tempfile::tempfile()?;
        write(&mut contents)?;
        Ok(Self::Stream(contents, stream))
    }

    fn commit(self) -> io::Result<()> {
        match self {
            Self::File(file) => file.commit(),
            Self::Stream(mut contents, mut stream) => {
                contents.rewind()?;
                io::copy(&mut contents, &mut stream)?;
                stream.flush()
            }
        }
    }
}

#[derive(Default)]
pub struct NewFiles(Vec<(PathBuf, Pending)>);

impl NewFiles {
    pub fn add(&mut self, path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        self.0.push((path.into(), Pending::new(path, write).with_context(|| cannot_write(path))?));
        Ok(())
    }

    pub fn add_text(&mut self, path: &Path, text: &str) -> Result<()> {
        self.add(path, |file| Ok(file.write_all(text.as_bytes())?))
    }

    pub fn commit(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(path, pending)| pending.commit().with_context(|| cannot_write(&path)))
    }
}
