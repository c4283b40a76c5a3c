//! Running out of what the host gives a process: memory, descriptors and the size of files.

use std::fmt::Display;
use std::io;

use crate::error::{Error, Result, error};

pub fn out_of_memory(wanted: impl Display) -> Error {
    error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "out of host memory for {wanted}")
}

/// Small allocations cannot fail without ending the process, so work that makes many first asks for their sum.
pub fn check_room(bytes: usize, wanted: &str) -> Result<()> {
    const SPARE: usize = 2 << 20;
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(bytes.saturating_add(SPARE)).map_err(|_| out_of_memory(wanted))?;
    std::hint::black_box(room);
    Ok(())
}

pub fn zeroed(bytes: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(bytes).map_err(|_| out_of_memory(format_args!("{bytes} bytes")))?;
    buffer.resize(bytes, 0);
    Ok(buffer)
}

/// `error`, which tells of `cause`, with the status that fits if that is a shortage.
pub fn blame(error: Error, cause: &io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::EFBIG) => error!(DEVBOUND_ERROR_OUT_OF_RESOURCES, "{error}"),
        Some(libc::ENOMEM | libc::ENOSPC) => error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "out of host memory: {error}"),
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
        _ if is_unmapped.contains(&true) => error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "out of host memory: {error}"),
        _ => error,
    }
}
