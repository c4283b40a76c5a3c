//! The choices that timing has made, on disk: a file for each, which holds a number, such as a suggestion's rank.
//!
//! Any number gives a right answer, so a file that is damaged, stale, half-written or not writable costs only time.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::device::Gpu;

/// A choice's file. There is none if the cache is off.
pub struct Memo(Option<PathBuf>);

const USUAL: &str = "usual";

fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    match variable("DEVBOUND_CACHE") {
        Some(chosen) => Some(chosen).filter(|chosen| chosen.as_os_str() != "off"),
        None => Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("devbound")),
    }
}

impl Memo {
    pub fn new(gpu: &Gpu, kind: &str, problem: &str) -> Self {
        let (properties, driver) = (&gpu.device.properties, gpu.driver().version);
        let key = format!(
            "{} {} {} {driver} {problem}",
            env!("CARGO_PKG_VERSION"),
            properties.name,
            properties.multiprocessors
        );
        Self(folder().map(|folder| folder.join(kind).join(hex::encode(Sha256::digest(key)))))
    }

    /// The inner `None` says that no suggestion beat the usual one.
    pub fn read(&self, ranks: usize) -> Option<Option<usize>> {
        match std::fs::read_to_string(self.0.as_ref()?).ok()?.strip_suffix('\n')? {
            USUAL => Some(None),
            rank => rank.parse().ok().filter(|&rank| rank < ranks).map(Some),
        }
    }

    pub fn write(&self, rank: Option<usize>) {
        if let Some((file, folder)) = self.0.as_ref().and_then(|file| Some((file, file.parent()?))) {
            let text = rank.map_or(USUAL.into(), |rank| rank.to_string()) + "\n";
            _ = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(file, text));
        }
    }
}
