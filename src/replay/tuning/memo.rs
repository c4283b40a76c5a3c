//! A choice that timing has made, on disk as a number such as a suggestion's rank. Any number gives a right answer.

use crate::device::{CacheFile, Gpu};

/// There is no file if the cache is off.
pub struct Memo(Option<CacheFile>);

const USUAL: &str = "usual";

impl Memo {
    pub fn new(gpu: &Gpu, kind: &str, problem: &str) -> Self {
        Self(gpu.cache_file(kind, problem))
    }

    /// The inner `None` says that nothing beat the usual choice.
    pub fn read(&self, choices: usize) -> Option<Option<usize>> {
        match str::from_utf8(&self.0.as_ref()?.read()?).ok()?.strip_suffix('\n')? {
            USUAL => Some(None),
            choice => choice.parse().ok().filter(|&choice| choice < choices).map(Some),
        }
    }

    pub fn write(&self, choice: Option<usize>) {
        let text = choice.map_or(USUAL.into(), |choice| choice.to_string()) + "\n";
        if let Some(file) = &self.0 {
            file.write(text.as_bytes());
        }
    }
}
