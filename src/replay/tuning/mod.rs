//! The passes that take long, and so run only when a program is prepared. They change a step's code, and never its work.

mod early_launch;
mod memo;
mod timing;

use std::sync::Arc;

pub use self::early_launch::Recompiled;
use super::{Destination, Linked};
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::logging::log_line;
use crate::ops::{EARLY_LAUNCH, TIMING};

impl Linked {
    /// `image_of` gives the image that one of the model's own kernels came from.
    pub fn tuned(&self, destination: &Destination, image_of: impl Fn(&Arc<Kernel>) -> Option<Vec<u8>>) -> Result<Self> {
        let (mut tuned, runs) = (self.clone(), |name| !destination.skipped_passes.contains(&name));
        tuned.is_tuned = true;
        if runs(TIMING) {
            timing::choose_fastest(destination, &mut tuned)?;
        }
        if runs(EARLY_LAUNCH) {
            early_launch::recompile(destination, &mut tuned, image_of)?;
        }
        Ok(tuned)
    }
}

/// What cannot be tuned stays as it is, unless the GPU is lost.
fn forgive<T>(outcome: Result<Option<T>>, what: impl std::fmt::Display) -> Result<Option<T>> {
    outcome.or_else(|error: Error| {
        log_line!(Info, "{what} is not tuned: {error}");
        if error.is_terminal() { Err(error) } else { Ok(None) }
    })
}
