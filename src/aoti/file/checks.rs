//! Checking a file's digests while its weights are uploaded.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;

use super::mapping::Files;
use crate::error::{Error, Result};
use crate::format::digest::{Digest, Hasher};
use crate::sync::with_helpers;

/// SHA-256 on this many threads keeps up with an upload.
const HELPERS: usize = 3;
/// Less than this is checked in the time that a thread takes to start.
const BYTES_PER_HELPER: usize = 1 << 20;

pub struct Check<'a> {
    pub subject: String,
    pub bytes: &'a [u8],
    pub digest: Digest,
}

impl Check<'_> {
    pub fn run(&self, files: &Files) -> Result<()> {
        Ok(self.digest.compare(self.hash(files, self.bytes)?, &self.subject)?)
    }

    /// What threads can hash side by side.
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.chunks(if self.digest.can_be_split() { BYTES_PER_HELPER } else { usize::MAX })
    }

    fn hash(&self, files: &Files, piece: &[u8]) -> Result<Hasher> {
        let mut hasher = self.digest.hasher();
        files.stream(piece, |chunk| {
            hasher.update(chunk);
            Ok(())
        })?;
        Ok(hasher)
    }
}

pub fn check_all(files: &Files, checks: &[Check]) -> Result<()> {
    check_beside(files, checks, || Ok(()))
}

/// Damage explains any failure, so it takes the place of `error`.
pub fn explain(files: &Files, checks: &[Check], error: Error) -> Error {
    check_all(files, checks).err().unwrap_or(error)
}

/// Runs `work` while other threads make the `checks`, and then makes those that are left. Damage explains any failure.
pub fn check_beside<T>(files: &Files, checks: &[Check], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let pieces = checks.iter().flat_map(|check| check.pieces().map(move |piece| (check, piece, OnceLock::new())));
    let pieces = Vec::from_iter(pieces);
    let next = AtomicUsize::new(0);
    let take_turns = || {
        while let Some((check, piece, hashed)) = pieces.get(next.fetch_add(1, Relaxed)) {
            _ = hashed.set(check.hash(files, piece));
        }
    };
    let bytes: usize = checks.iter().map(|check| check.bytes.len()).sum();
    let outcome = with_helpers(HELPERS.min(pieces.len()).min(bytes / BYTES_PER_HELPER), &take_turns, || {
        let outcome = work();
        take_turns();
        outcome
    });
    let mut hashed =
        pieces.into_iter().map(|(.., hashed)| hashed.into_inner().expect("each thread finishes its piece"));
    for check in checks {
        let own = hashed.by_ref().take(check.pieces().count());
        let whole = own.process_results(|hashers| hashers.reduce(Hasher::followed_by))?;
        check.digest.compare(whole.unwrap_or_else(|| check.digest.hasher()), &check.subject)?;
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_that_threads_share_pass_and_name_the_one_with_damage_in_any_piece() {
        let whole = Vec::from_iter((0..3 * BYTES_PER_HELPER + 5).map(|index| (index % 251) as u8));
        let parts =
            [("first", 0..7), ("empty", 7..7), ("large", 7..whole.len() - 1), ("last", whole.len() - 1..whole.len())];
        let check = |bytes: &[u8]| {
            let checks = parts.clone().map(|(name, part)| Check {
                subject: name.into(),
                digest: Digest::Crc32(crc32fast::hash(&whole[part.clone()])),
                bytes: &bytes[part],
            });
            check_all(&Files::default(), &checks).map_err(|error| error.to_string())
        };
        assert_eq!(check(&whole), Ok(()));
        let in_large = [7, BYTES_PER_HELPER + 7, whole.len() - 2].map(|at| (at, "large"));
        for (at, name) in [(0, "first"), (whole.len() - 1, "last")].into_iter().chain(in_large) {
            let mut damaged = whole.clone();
            damaged[at] ^= 1;
            assert!(check(&damaged).unwrap_err().starts_with(&format!("{name} is corrupt")), "{at}");
        }
    }
}
