//! Files that keep what took long to find out or to compile. One that is missing or cannot be written costs only time.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

use super::Gpu;
use crate::host;

pub struct CacheFile(PathBuf);

fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    match variable("DEVBOUND_CACHE") {
        Some(chosen) => Some(chosen).filter(|chosen| chosen.as_os_str() != "off"),
        None => Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("devbound")),
    }
}

impl Gpu<'_> {
    /// The file for `key` on this kind of GPU with this driver. `None` if the cache is off.
    pub fn cache_file(&self, kind: &str, key: &str) -> Option<CacheFile> {
        let (folder, properties) = (folder()?, &self.device.properties);
        let (name, size, driver) = (&properties.name, properties.multiprocessors, self.driver().version);
        let digest = Sha256::new_with_prefix(format!("{} {name} {size} {driver} ", env!("CARGO_PKG_VERSION")));
        Some(CacheFile(folder.join(kind).join(hex::encode(digest.chain_update(key).finalize()))))
    }
}

impl CacheFile {
    /// It may be damaged, or half written by another process.
    pub fn read(&self) -> Option<Vec<u8>> {
        std::fs::read(&self.0).ok()
    }

    pub fn write(&self, bytes: &[u8]) {
        if bytes.len() as u64 <= host::file_size_limit() {
            _ = self.0.parent().map(std::fs::create_dir_all);
            _ = std::fs::write(&self.0, bytes);
        }
    }
}
