//! Reading and rewriting the PTX of a kernel.

#[allow(dead_code)]
mod body;
#[allow(dead_code)]
pub mod following;
pub mod waiting;

use memchr::memmem;
use object::{Object, ObjectSection};

use super::image::{self, Kind};

/// The PTX that the image's machine code for that architecture was made from, if the image holds it.
pub fn text_of(bytes: &[u8], architecture: u32) -> Option<String> {
    let text = match image::parse(bytes).ok()?.kind {
        // Triton's cubins hold it for a debugger, with NULs for line ends and with the debugging sections emptied.
        Kind::Cubin => {
            let section = object::File::parse(bytes).ok()?.section_by_name(".nv_debug_ptx_txt")?.data().ok()?;
            let text = str::from_utf8(section).ok()?.replace('\0', "\n");
            text.split("\n.section").next()?.to_owned()
        }
        Kind::Fatbin => {
            let entries = image::fatbin_entries(bytes).ok()?.into_iter().filter(|(it, _)| it.runs_on(architecture));
            let (_, best) = entries.max_by_key(|(it, _)| (!it.is_ptx, it.sm))?;
            return text_of(best?, architecture);
        }
        Kind::Ptx => {
            let text = &str::from_utf8(bytes).ok()?[memmem::find(bytes, b"\n.version ")?..];
            text.trim_end_matches('\0').to_owned()
        }
    };
    image::parse(text.as_bytes()).ok()?.architectures.first()?.runs_on(architecture).then_some(text)
}
