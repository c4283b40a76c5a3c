//! Finds the few lines of generated text that matter, without going through the others.

use std::ops::Range;

use itertools::Itertools;
use memchr::{memchr2, memmem, memrchr2};

/// The lines that have any of the `marks`, in order and without their ends. A NUL ends a line too, as in a cubin's PTX.
pub fn marked(text: &[u8], marks: &[&str]) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    marks.iter().map(|mark| memmem::find_iter(text, mark)).kmerge().filter_map(move |at| {
        if at < done {
            return None;
        }
        done = memchr2(b'\n', 0, &text[at..]).map_or(text.len(), |end| at + end);
        Some(memrchr2(b'\n', 0, &text[..at]).map_or(0, |end| end + 1)..done)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_marked_line_comes_once_and_in_order() {
        let text = "b a b\nc\n\nca\0c\0b";
        let lines = Vec::from_iter(super::marked(text.as_bytes(), &["a", "b"]).map(|line| &text[line]));
        assert_eq!(lines, ["b a b", "ca", "b"]);
    }
}
