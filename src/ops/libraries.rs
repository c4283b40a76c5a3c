//! Whether a program's products and convolutions go to NVIDIA's libraries. Its load decides that, once.

use itertools::Itertools;

use super::settings::{Library, Preference, Settings};
use crate::device::Gpu;
use crate::error::Result;
use crate::logging::log_line;
use crate::nvidia::{cublas, cudnn};
use crate::status::{DEVBOUND_ERROR_DRIVER, DEVBOUND_ERROR_UNSUPPORTED};

/// The program does without each library that is absent, or that cannot start on this driver.
pub fn open_libraries(gpu: &Gpu, settings: &Settings, program: &str, wanted: &[Library]) -> Result<()> {
    let mut reasons = Vec::new();
    for &library in wanted.iter().filter(|&&library| settings.uses(library)) {
        if settings.preference == Preference::Reference {
            settings.do_without(library);
            continue;
        }
        // Then a failure below is the library's own.
        gpu.bind_for_library()?;
        let opened = match library {
            Library::Cublas => cublas::open(gpu),
            Library::Cudnn => cudnn::open(gpu),
        };
        match opened {
            Err(error) if matches!(error.status(), DEVBOUND_ERROR_UNSUPPORTED | DEVBOUND_ERROR_DRIVER) => {
                settings.do_without(library);
                reasons.push(error);
            }
            // A shortage may pass, and should not leave the program slow for good.
            opened => opened?,
        }
    }
    if !reasons.is_empty() {
        log_line!(Warn, "program {program} runs on slow reference kernels: {}", reasons.iter().join(". "));
    }
    Ok(())
}
