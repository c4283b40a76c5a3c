//! Reading and rewriting the PTX of a kernel.

mod body;
pub(super) mod flow;
pub mod following;
pub mod guarding;
pub mod waiting;

use std::borrow::Cow;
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

/// The newest version of PTX that a driver reads, given its version of CUDA, such as 12040 for 12.4.
fn newest_version(cuda: u32) -> (u32, u32) {
    match (cuda / 1000, cuda % 1000 / 10) {
        // CUDA 12.6 brought no version of its own.
        (12, minor @ 6..) => (8, minor - 1),
        (major, minor) => (major.saturating_sub(4), minor),
    }
}

/// The version that the text states, and where.
fn version_of(text: &str) -> Option<((u32, u32), Range<usize>)> {
    const DIRECTIVE: &str = ".version ";
    let start = text.find(DIRECTIVE)? + DIRECTIVE.len();
    let stated = text[start..].split(char::is_whitespace).next()?;
    let (major, minor) = stated.split_once('.')?;
    Some(((major.parse().ok()?, minor.parse().ok()?), start..start + stated.len()))
}

/// A compiler states its own version, whatever the code uses. The driver still refuses an instruction that it lacks.
pub fn for_driver(text: &str, cuda: u32) -> Cow<'_, str> {
    let newest = newest_version(cuda);
    match version_of(text) {
        Some((stated, place)) if stated > newest => {
            apply(text, vec![(place, format!("{}.{}", newest.0, newest.1))]).into()
        }
        _ => text.into(),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_lowered_to_what_the_driver_reads_and_never_raised() {
        let lowered =
            [12040, 12050, 12060, 12080, 12090, 13000, 13020, 13050].map(|cuda| for_driver(".version 9.4\n", cuda));
        assert_eq!(
            lowered,
            ["8.4", "8.5", "8.5", "8.7", "8.8", "9.0", "9.2", "9.4"].map(|it| format!(".version {it}\n"))
        );
    }
}
