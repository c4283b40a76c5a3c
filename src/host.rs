//! What the process has: its memory, descriptors and room for files, which can run out, its CPU and its libraries.

use std::ffi::CString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustix::process::{Resource, getrlimit};

use crate::error::{Error, Result, cause_of, error};
use crate::new_file::{NewFile, Readers};

pub fn out_of_memory(wanted: impl Display) -> Error {
    error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "out of CPU memory for {wanted}")
}

/// Refuses work that makes many small allocations of about that sum, if there is no room for them.
pub fn check_room(bytes: usize, wanted: &str) -> Result<()> {
    Ok(crate::format::check_room(bytes, wanted)?)
}

pub fn zeroed(bytes: usize) -> Result<Vec<u8>> {
    bytemuck::try_zeroed_vec(bytes).map_err(|()| out_of_memory(format_args!("{bytes} bytes")))
}

/// Whether every AVX-512 instruction raises `SIGILL`. A hypervisor may hide the feature and still run them, so this
/// asks whether their registers are turned on.
pub fn lacks_avx512() -> bool {
    const REGISTERS: u64 = 0b111 << 5;
    // SAFETY: the instruction is part of that feature.
    !is_x86_feature_detected!("xsave") || unsafe { std::arch::x86_64::_xgetbv(0) } & REGISTERS != REGISTERS
}

/// C cannot be given a NUL, so that is spelled out.
pub fn c_string(text: impl AsRef<[u8]>) -> CString {
    let parts = Vec::from_iter(text.as_ref().split(|&byte| byte == 0));
    CString::new(parts.join(&b"\\0"[..])).unwrap_or_default()
}

/// Writing beyond it raises `SIGXFSZ`.
pub fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Replaces `path` at one stroke with a file that only its owner can read.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        if bytes.len() as u64 > file_size_limit() {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        let mut file = NewFile::create(path, Readers::Owner)?;
        file.fill(|file| file.write_all(bytes))?;
        file.commit()
    };
    write().map_err(|cause| {
        let error = error!(DEVBOUND_ERROR_NOT_FOUND, "cannot write {}: {cause}", path.display());
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                error!(DEVBOUND_ERROR_OUT_OF_RESOURCES, "{error}")
            }
            _ => blame(error, &cause),
        }
    })
}

/// `error`, which tells of `cause`, with the status that fits if that is a shortage.
pub fn blame(error: Error, cause: &io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::EFBIG) => error!(DEVBOUND_ERROR_OUT_OF_RESOURCES, "{error}"),
        Some(libc::ENOMEM | libc::ENOSPC) => error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "out of CPU memory: {error}"),
        _ => error,
    }
}

/// The same for the dynamic loader and the driver's start, which keep their error numbers to themselves.
pub fn blame_loading(error: Error) -> Error {
    let said = error.to_string().to_lowercase();
    let is_unmapped = ["failed to map segment", "cannot map zero-fill", "cannot allocate"].map(|it| said.contains(it));
    match std::fs::File::open("/") {
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            error!(DEVBOUND_ERROR_OUT_OF_RESOURCES, "the process is out of file descriptors: {error}")
        }
        _ if is_unmapped.contains(&true) => error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "out of CPU memory: {error}"),
        _ => error,
    }
}

/// Opens for good the first of these libraries in which `find` succeeds, preferring one that is already in the process. The
/// error has what the loader said of each.
pub fn open_first<'f, T>(
    files: impl Iterator<Item = &'f str> + Clone,
    find: impl Fn(&Library) -> std::result::Result<T, libloading::Error>,
) -> std::result::Result<(&'f str, T), String> {
    let mut causes = Vec::new();
    for already_loaded in [libc::RTLD_NOLOAD, 0] {
        causes.clear();
        for file in files.clone() {
            // SAFETY: the callers name only NVIDIA's libraries and libtorch, which do nothing unsound when they load.
            let loaded = unsafe { Library::open(Some(file), RTLD_NOW | RTLD_LOCAL | already_loaded) };
            match loaded.and_then(|loaded| find(&loaded).inspect(|_| _ = loaded.into_raw())) {
                Ok(found) => return Ok((file, found)),
                Err(cause) => causes.push(cause_of(&cause)),
            }
        }
    }
    Err(causes.join("; "))
}
