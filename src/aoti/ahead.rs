//! Loads a model's kernels on other threads while its load goes on. What fails here is done again when it is needed,
//! and reported then.

use std::cmp::Reverse;
use std::iter::from_fn;
use std::sync::Arc;

use itertools::Itertools;

use super::session::images::Stored;
use crate::device::{Device, Gpu};
use crate::error::Result;
use crate::kernel::portability::needs_compiling;
use crate::loops::Sources;
use crate::sync::{Mutex, with_helpers};

/// Does what the library's first use of each image would. Up to two more threads read the sources and the PTX, but this
/// one loads the modules, since threads would queue up inside the driver.
pub fn load_ahead(device: &Arc<Device>, images: &[Stored], sources: &Sources, adds_guards: bool) -> Result<()> {
    const BYTES_PER_HELPER: usize = 32 << 10;
    let unread = Mutex::new(images.iter().sorted_by_key(|image| Reverse(image.bytes.len())));
    let read = |gpu: &Gpu| {
        for image in from_fn(|| unread.lock().next()) {
            if needs_compiling(gpu, image.bytes) {
                _ = image.kernel(gpu);
            }
            if adds_guards {
                image.guarded(gpu);
            }
            if sources.kernel(image.name()).is_err() {
                image.find_what_it_writes();
            }
        }
    };
    // Guarding is a second reading.
    let bytes = images.iter().map(|image| image.bytes.len()).sum::<usize>() << u32::from(adds_guards);
    let gpu = &device.enter()?;
    with_helpers((bytes / BYTES_PER_HELPER).min(2), &|| _ = device.enter().map(|gpu| read(&gpu)), || {
        images.iter().try_for_each(|image| image.kernel(gpu).map(drop)).map(|()| read(gpu))
    })
}
