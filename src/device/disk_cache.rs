//! Files that keep what took long to find out or to compile. One that is missing or cannot be written costs only time.
//!
//! So processes share the folder without a lock: any of them may remove any of our files at any moment.

use std::fs::{self, DirEntry, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::Gpu;
use crate::host;
use crate::logging::log_line;
use crate::sync::Mutex;

/// With the digest before it, this tells our files from any that the user has in the folder.
const EXTENSION: &str = "devbound";
/// What even the smallest file takes on a disk.
const BLOCK: u64 = 4096;

static MOST_BYTES: LazyLock<u64> = LazyLock::new(|| {
    const USUAL: u64 = 1 << 30;
    let Some(text) = variable("DEVBOUND_CACHE_SIZE") else { return USUAL };
    parse_size::parse_size(text.as_os_str().as_encoded_bytes().trim_ascii()).unwrap_or_else(|_| {
        log_line!(Warn, "DEVBOUND_CACHE_SIZE is {text:?}, which is no size like 500MB or 2GiB; the cache takes 1GiB");
        USUAL
    })
});

/// How much this process may write before it looks at the folder again.
static ALLOWANCE: Mutex<u64> = Mutex::new(0);

pub struct CacheFile {
    folder: PathBuf,
    path: PathBuf,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn folder() -> Option<PathBuf> {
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
        let (version, architecture) = (env!("CARGO_PKG_VERSION"), properties.architecture);
        let digest = Sha256::new_with_prefix(format!("{version} {name} {architecture} {size} {driver} "));
        let path = folder.join(kind).join(hex::encode(digest.chain_update(key).finalize())).with_extension(EXTENSION);
        Some(CacheFile { folder, path })
    }
}

impl CacheFile {
    /// It may be damaged, or half written by another process.
    pub fn read(&self) -> Option<Vec<u8>> {
        let file = File::open(&self.path).ok()?;
        // Times of access are often not kept, so the time of change stands for the last use.
        _ = file.set_modified(SystemTime::now());
        let mut bytes = Vec::new();
        file.take(*MOST_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    pub fn write(&self, bytes: &[u8]) {
        let size = bytes.len() as u64;
        if size <= host::file_size_limit().min(*MOST_BYTES) {
            _ = self.path.parent().map(fs::create_dir_all);
            _ = fs::write(&self.path, bytes);
        }
        let mut allowance = ALLOWANCE.lock();
        *allowance = allowance.checked_sub(size.next_multiple_of(BLOCK)).unwrap_or_else(|| {
            let headroom = *MOST_BYTES / 16;
            trim(&self.folder, *MOST_BYTES - headroom);
            headroom
        });
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn is_ours(path: &Path) -> bool {
    let is_digest = |stem: &[u8]| stem.len() == 2 * Sha256::output_size() && stem.iter().all(u8::is_ascii_hexdigit);
    path.extension().is_some_and(|it| it == EXTENSION)
        && path.file_stem().is_some_and(|it| is_digest(it.as_encoded_bytes()))
}

/// Keeps the most recently used of our files that fit in `room`. It follows no link.
fn trim(folder: &Path, room: u64) {
    let describe = |entry: DirEntry| {
        let path = Some(entry.path()).filter(|path| is_ours(path))?;
        let metadata = entry.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some((metadata.modified().ok()?, metadata.len().max(1).next_multiple_of(BLOCK), path))
    };
    let kinds = entries(folder).filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
    let mut files = Vec::from_iter(kinds.flat_map(|kind| entries(&kind.path())).filter_map(describe));
    files.sort_unstable();
    let mut total = 0u64;
    for (_, bytes, path) in files.into_iter().rev() {
        total = total.saturating_add(bytes);
        if total > room {
            _ = fs::remove_file(path);
        }
    }
}
