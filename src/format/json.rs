//! JSON from a file, within limits.

use serde::de::DeserializeOwned;

use super::Result;
use super::limits::{MAX_JSON_BYTES, MAX_JSON_VALUES, at_most};

/// Without the byte-order mark that some editors write.
pub fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Refuses text that is too long to read. It is not touched.
pub fn check_length(text: &[u8], what: &str) -> Result<()> {
    at_most(MAX_JSON_BYTES, text.len(), &format!("bytes in {what}")).map(drop)
}

/// Refuses text that is beyond the limits, or whose values there is no memory for.
pub fn check(text: &[u8], what: &str) -> Result<()> {
    /// The tree of an object takes this much even for one member.
    const OBJECT_BYTES: usize = 1024;
    const VALUE_BYTES: usize = 160;
    /// Asking takes longer than reading so little.
    const LITTLE: usize = 1 << 18;
    check_length(text, what)?;
    // Each value but the first follows one of these. Those in strings only make the count too high.
    let values = memchr::memchr3_iter(b',', b'[', b':', text).count();
    at_most(MAX_JSON_VALUES, values, &format!("values in {what}"))?;
    let objects = memchr::memchr_iter(b'{', text).count().min(values + 1);
    match 4 * text.len() + VALUE_BYTES * values + OBJECT_BYTES * objects {
        ..LITTLE => Ok(()),
        bytes => super::check_room(bytes, what),
    }
}

/// The parser itself refuses more than 128 levels of nesting.
pub fn parse<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T> {
    check(text, what)?;
    serde_json::from_slice(without_mark(text)).map_err(|cause| malformed!("{what} is corrupt: {cause}"))
}
