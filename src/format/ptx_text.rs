//! Finds the PTX in a kernel image.

use std::cmp::Reverse;

use itertools::Itertools;
use memchr::memmem;
use object::{Object, ObjectSection};

use super::image::{self, Kind};

/// The PTX that the image was made from, if it holds that uncompressed. If the image has code for the `architecture`, it
/// must be the PTX of that code.
pub fn text_of(bytes: &[u8], architecture: Option<u32>) -> Option<String> {
    let image = image::parse(bytes).ok()?;
    text_for(bytes, architecture.filter(|&sm| image.runs_on(sm)))
}

fn text_for(bytes: &[u8], architecture: Option<u32>) -> Option<String> {
    let suits = |built_for: &super::Architecture| architecture.is_none_or(|sm| built_for.runs_on(sm));
    let text = match image::parse(bytes).ok()?.kind {
        // Triton's cubins hold it for a debugger, with NULs for line ends and with the debugging sections emptied.
        Kind::Cubin => {
            let section = object::File::parse(bytes).ok()?.section_by_name(".nv_debug_ptx_txt")?.data().ok()?;
            let code = &section[..memmem::find(section, b"\0.section").unwrap_or(section.len())];
            String::from_utf8(code.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect()).ok()?
        }
        Kind::Fatbin => {
            let entries = image::fatbin_entries(bytes).ok()?.into_iter();
            let best_first = entries.sorted_by_key(|(it, _)| Reverse((suits(it), !it.is_ptx, it.sm)));
            return best_first.filter_map(|(_, bytes)| bytes).find_map(|bytes| text_for(bytes, architecture));
        }
        Kind::Ptx => str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').trim_end_matches('\0').to_owned(),
    };
    suits(&image::target_of(&ptx::Header::parse(&text).ok()?)?).then_some(text)
}
