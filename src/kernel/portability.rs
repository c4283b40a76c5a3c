//! Loads a kernel image on a GPU that it was not built for, by compiling its PTX anew.

use super::code::retargeting::retargeted;
use super::module::wrong_architecture;
use super::{Module, machine_code};
use crate::device::Gpu;
use crate::error::Result;
use crate::format::image::{self, Image};
use crate::format::ptx_text::text_of;
use crate::status::DEVBOUND_ERROR_INVALID_FILE;

const NO_PTX: &str = "holds no PTX";

/// Whether the driver can take the image as it is.
fn is_for(gpu: &Gpu, image: &Image) -> bool {
    let properties = &gpu.device.properties;
    image.runs_on(properties.architecture) && image.runs_on(properties.true_architecture)
}

pub fn needs_compiling(gpu: &Gpu, bytes: &[u8]) -> bool {
    image::parse(bytes).is_ok_and(|image| !is_for(gpu, &image))
}

/// Why the kernel of that name cannot run on a GPU of that architecture, if its image shows a reason.
pub fn obstacle(name: &str, image: &Image, architecture: u32) -> Option<String> {
    if image.runs_on(architecture) {
        return None;
    }
    let rewrite = |text: String| match ptx::Module::parse(&text) {
        Ok(module) => retargeted(&module, architecture),
        Err(error) => Err(format!("has PTX that cannot be read ({error})")),
    };
    let why = text_of(&image.bytes, None).ok_or_else(|| NO_PTX.into()).and_then(rewrite).err()?;
    Some(format!("kernel {name} {why}"))
}

/// Refuses an image that cannot be made to run on the GPU.
pub fn check_portable(gpu: &Gpu, name: &str, bytes: &[u8]) -> Result<()> {
    let image = image::parse(bytes)?;
    let obstacle = obstacle(name, &image, gpu.device.properties.architecture);
    obstacle.map_or(Ok(()), |why| Err(wrong_architecture(gpu, &image.architectures, Some(&why))))
}

impl Module {
    /// As [`Module::load`], for an image of any architecture. `name` is that of its kernel.
    pub fn adapted(gpu: &Gpu, name: &str, bytes: &[u8]) -> Result<Self> {
        let image = image::parse(bytes)?;
        if is_for(gpu, &image) {
            return Self::load(gpu, bytes);
        }
        check_portable(gpu, name, bytes)?;
        let refusal = |why: &str| wrong_architecture(gpu, &image.architectures, Some(&format!("kernel {name} {why}")));
        let text = text_of(bytes, Some(gpu.device.properties.architecture)).ok_or_else(|| refusal(NO_PTX))?;
        match machine_code(gpu, &text) {
            Err(error) if error.status() == DEVBOUND_ERROR_INVALID_FILE => {
                Err(refusal(&format!("has PTX that the driver cannot compile for it ({error})")))
            }
            code => Self::load(gpu, &code?),
        }
    }
}
