//! What other threads do with a model's kernel images while its load goes on. What fails here is done again when it is
//! needed, and reported then.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::iter::from_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use itertools::Itertools;

use super::images::Stored;
use crate::device::{Device, Gpu};
use crate::error::Result;
use crate::kernel::WaitingCode;
use crate::ops::{EARLY_LAUNCH, Settings};
use crate::sync::{Mutex, with_helpers};

pub struct Ahead<'a> {
    pub images: &'a [Stored<'a>],
    pub settings: &'a Settings,
    /// Whether a bad index may stop a kernel.
    pub may_stop: bool,
    pub load_has_ended: &'a AtomicBool,
}

impl Ahead<'_> {
    /// Does what the library's first use of each image would. Up to two more threads read the PTX, but this one loads the
    /// modules, since threads would queue up inside the driver.
    ///
    /// Time that is left goes to the early forms that are in the cache, since a `prepare` will likely want them again.
    pub fn run(&self, device: &Arc<Device>) -> Result<()> {
        const BYTES_PER_HELPER: usize = 32 << 10;
        let largest_first = self.images.iter().sorted_by_key(|image| Reverse(image.bytes.len()));
        let [unguarded, unread] = [(); 2].map(|()| Mutex::new(largest_first.clone()));
        let (unsought, found) = (Mutex::new(VecDeque::new()), Mutex::new(Vec::new()));
        let read = |gpu: &Gpu| {
            for image in from_fn(|| unguarded.lock().next()) {
                let guarded = (self.may_stop && self.settings.is_guarded()).then(|| image.guarded(gpu)).flatten();
                unsought.lock().push_back((image, guarded));
            }
            from_fn(|| unread.lock().next()).for_each(Stored::find_what_it_writes);
            for (image, guarded) in from_fn(|| unsought.lock().pop_front()).take_while(|_| self.has_time_to_spare()) {
                let kept = WaitingCode::kept(gpu, guarded.as_ref().map_or(image.bytes, |it| it.text.as_bytes()));
                found.lock().extend(kept.map(|code| (image, guarded, code)));
            }
        };
        // Guarding is a second reading.
        let bytes = self.images.iter().map(|image| image.bytes.len()).sum::<usize>() << u32::from(self.may_stop);
        let gpu = &device.enter()?;
        with_helpers((bytes / BYTES_PER_HELPER).min(2), &|| _ = device.enter().map(|gpu| read(&gpu)), || {
            self.images.iter().try_for_each(|image| image.kernel(gpu).map(drop)).map(|()| read(gpu))
        })?;
        for (image, guarded, code) in found.lock().iter().take_while(|_| self.has_time_to_spare()) {
            code.load_for(gpu, &guarded.as_ref().map_or_else(|| image.kernel(gpu), |it| Ok(it.kernel.clone()))?)?;
        }
        Ok(())
    }

    fn has_time_to_spare(&self) -> bool {
        !self.load_has_ended.load(Relaxed) && !self.settings.skipped_passes.contains(&EARLY_LAUNCH)
    }
}
