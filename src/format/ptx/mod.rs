//! Reading and rewriting the PTX of a kernel.

mod body;
pub(super) mod flow;
pub mod following;
pub mod guarding;
pub mod waiting;

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;
use memchr::memmem;
use object::{Object, ObjectSection};

use super::image::{self, Kind};

/// The PTX that the image was made from, if it holds that uncompressed and in a form for that architecture.
pub fn text_of(bytes: &[u8], architecture: u32) -> Option<String> {
    let text = match image::parse(bytes).ok()?.kind {
        // Triton's cubins hold it for a debugger, with NULs for line ends and with the debugging sections emptied.
        Kind::Cubin => {
            let section = object::File::parse(bytes).ok()?.section_by_name(".nv_debug_ptx_txt")?.data().ok()?;
            let code = &section[..memmem::find(section, b"\0.section").unwrap_or(section.len())];
            String::from_utf8(code.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect()).ok()?
        }
        Kind::Fatbin => {
            let entries = image::fatbin_entries(bytes).ok()?.into_iter();
            let best_first = entries.sorted_by_key(|(it, _)| Reverse((it.runs_on(architecture), !it.is_ptx, it.sm)));
            return best_first.filter_map(|(_, bytes)| bytes).find_map(|bytes| text_of(bytes, architecture));
        }
        Kind::Ptx => {
            let text = &str::from_utf8(bytes).ok()?[memmem::find(bytes, b"\n.version ").unwrap_or(0)..];
            text.trim_end_matches('\0').to_owned()
        }
    };
    image::parse(text.as_bytes()).ok()?.architectures.first()?.runs_on(architecture).then_some(text)
}

type Edit = (Range<usize>, String);

/// Edits at one place keep their order.
fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut result, mut done) = (String::new(), 0);
    for (range, replacement) in &edits {
        result.extend([&text[done..range.start], replacement]);
        done = range.end;
    }
    result + &text[done..]
}
