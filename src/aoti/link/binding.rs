//! Loads a private copy of a model's library, whose imports are bound to our functions.
//!
//! The copy's symbol table is edited, so nothing is exported and a libtorch in the same process is never involved.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::aoti::imports::{self, foreign};
use crate::aoti::session::cxx::ErrorStream;
use crate::error::{Result, cause_of, error, fail};
use crate::format::library::{Edit, Library as Elf};
use crate::host;
use crate::host::{blame, blame_loading};

/// The edited copy. It must stay open while the library loads its weights, as it may look itself up by name.
pub struct Bound {
    path: String,
    _file: File,
    /// What the copy has for `std::cerr`.
    pub(super) errors: ErrorStream,
}

/// Runs none of the library's code.
pub fn bind(elf: &Elf, bytes: &[u8]) -> Result<Bound> {
    check_file_size_limit(bytes.len())?;
    let errors = ErrorStream::new()?;
    // The weights are read where they already are, so they stay out of the copy.
    let weights = elf.constants_range().unwrap_or_default();
    let maps_itself = elf.maps_itself();
    let resolve = |name: &str| match name {
        "_ZSt4cerr" => Some(errors.address()),
        "_binary_constants_bin_start" => Some(bytes[weights.clone()].as_ptr() as usize),
        "__cxa_throw" => Some(errors.throw_address()),
        "mmap" | "munmap" if !maps_itself => None,
        _ => imports::resolve(name).or_else(|| foreign::resolve(name)),
    };
    let edits = elf.binding_edits(resolve, |needed| !imports::replaces(needed))?;
    let (file, path) = copy(bytes, elf.code_ranges(), edits).map_err(|cause| {
        blame(error!(DEVBOUND_ERROR_DRIVER, "cannot make a copy of the model's library in memory: {cause}"), &cause)
    })?;
    if let Err(cause) = std::fs::metadata(&path) {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "a model's library is opened through /proc/thread-self, which cannot be read ({cause}); mount /proc"
        );
    }
    Ok(Bound { path, _file: file, errors })
}

impl Bound {
    pub(super) fn open(&self) -> Result<Library> {
        // SAFETY: none can be had. Loading a model is running it, and the documentation says so.
        unsafe { Library::open(Some(&self.path), RTLD_NOW | RTLD_LOCAL) }.map_err(|cause| {
            let cause = cause_of(&cause).replace(&self.path, "it");
            blame_loading(error!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model's library does not load on this machine: {cause}"
            ))
        })
    }
}

/// The copy is a file, though in memory.
fn check_file_size_limit(bytes: usize) -> Result<()> {
    let limit = host::file_size_limit();
    if bytes as u64 > limit {
        fail!(
            DEVBOUND_ERROR_OUT_OF_RESOURCES,
            "the model's library is copied to a file of {bytes} bytes in memory, but the process may write files of only \
             {limit}; raise its limit on file size (ulimit -f)"
        );
    }
    Ok(())
}

fn copy(bytes: &[u8], parts: impl Iterator<Item = Range<usize>>, edits: Vec<Edit>) -> io::Result<(File, String)> {
    let file = File::from(memfd_create("devbound-model", MemfdFlags::CLOEXEC)?);
    file.set_len(bytes.len() as u64)?;
    for part in parts {
        file.write_all_at(&bytes[part.clone()], part.start as u64)?;
    }
    for edit in edits {
        file.write_all_at(&edit.bytes, edit.offset as u64)?;
    }
    // The loader takes a path that it has seen for the same library, and descriptor numbers recur. So the inode
    // number is spelled into the path, in separators that lead nowhere.
    let spelling = format!("{:b}", file.metadata()?.ino()).replace('0', "/").replace('1', "./");
    // `/proc/self` would be the main thread, which may have exited.
    let path = format!("/proc/thread-self/fd/{spelling}{}", file.as_raw_fd());
    Ok((file, path))
}
