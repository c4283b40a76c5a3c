//! Checking a file's digests while its weights are uploaded.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Files;
use crate::error::Result;
use crate::format::digest::Digest;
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
        let mut hasher = self.digest.hasher();
        files.stream(self.bytes, |chunk| {
            hasher.update(chunk);
            Ok(())
        })?;
        Ok(self.digest.compare(hasher, &self.subject)?)
    }
}

pub fn check_all(files: &Files, checks: &[Check]) -> Result<()> {
    check_beside(files, checks, || Ok(()))
}

/// Runs `work` while other threads make the `checks`, and then makes those that are left. Damage explains any failure.
pub fn check_beside<T>(files: &Files, checks: &[Check], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (next, passed, failure) = (AtomicUsize::new(0), AtomicUsize::new(0), OnceLock::new());
    let take_turns = || {
        while let Some(check) = checks.get(next.fetch_add(1, Relaxed)).filter(|_| failure.get().is_none()) {
            match check.run(files) {
                Ok(()) => _ = passed.fetch_add(1, Relaxed),
                Err(error) => _ = failure.set(error),
            }
        }
    };
    let bytes: usize = checks.iter().map(|check| check.bytes.len()).sum();
    let outcome = with_helpers(HELPERS.min(checks.len()).min(bytes / BYTES_PER_HELPER), &take_turns, || {
        let outcome = work();
        take_turns();
        outcome
    });
    if let Some(error) = failure.into_inner() {
        return Err(error);
    }
    assert_eq!(passed.into_inner(), checks.len(), "a thread did not finish its check");
    outcome
}
