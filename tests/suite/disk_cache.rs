//! The size of the cache on disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use testkit::stage;

use crate::support::*;

const BLOCK: u64 = 4096;

/// Prepares a fixture in another process, which keeps its recompiled kernels.
fn prepare(name: &str, cache: &Path, size: &str) -> String {
    let mut bench = Command::new(stage::bin("devbound"));
    bench.arg("bench").arg(Fixture::load(name).model).args(["-d", "0", "--calls", "1", "--warmup", "0"]);
    bench.env("DEVBOUND_CACHE", cache).env("DEVBOUND_CACHE_SIZE", size).env("DEVBOUND_LOG", "warn");
    child::succeed(&mut bench).stderr
}

fn kernels_in(cache: &Path) -> Vec<PathBuf> {
    fs::read_dir(cache.join("kernels")).map_or(Vec::new(), |all| all.map(|entry| entry.unwrap().path()).collect())
}

fn bytes_of(files: &[PathBuf]) -> u64 {
    files.iter().map(|file| file.metadata().unwrap().len().next_multiple_of(BLOCK)).sum()
}

fn date(file: &Path, seconds: u64) {
    let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
    File::open(file).unwrap().set_modified(time).unwrap();
}

cases!(
    #[needs(Sm90)]
    fn a_full_cache_loses_what_was_used_least_recently_and_nothing_of_anothers() {
        let folder = tempfile::tempdir().unwrap();
        let cache = folder.path();
        prepare("et16-mlp", cache, "");
        let used = kernels_in(cache);
        used.iter().for_each(|file| date(file, 1));
        // Ours by its name, and newer than those until they are used again.
        let stale = used[0].with_file_name("0".repeat(64)).with_extension(used[0].extension().unwrap_or_default());
        fs::write(&stale, vec![0; 4 << 20]).unwrap();
        date(&stale, 2);
        let others = ["notes.txt".into(), format!("kernels/{}", "1".repeat(64)), "kernels/mine.devbound".into()];
        let others = others.map(|name| cache.join(name));
        for file in &others {
            fs::write(file, vec![0; 4 << 20]).unwrap();
            date(file, 0);
        }
        prepare("et16-mlp", cache, "");
        prepare("et16-dynamic", cache, "4MiB");
        assert!(!stale.exists() && used.iter().chain(&others).all(|file| file.exists()), "{:?}", kernels_in(cache));
    }

    #[needs(Sm90)]
    fn processes_that_fill_one_cache_at_once_keep_it_within_its_size() {
        let [roomy, tight] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let fill = |cache: &Path, size: &str| {
            std::thread::scope(|scope| {
                for name in ["et16-mlp", "et16-device-io", "et16-dynamic", "pt2-stateful"] {
                    scope.spawn(move || assert_eq!(prepare(name, cache, size), ""));
                }
            });
            bytes_of(&kernels_in(cache))
        };
        let half = fill(roomy.path(), "") / 2;
        assert!((1..=half).contains(&fill(tight.path(), &half.to_string())));
    }

    #[needs(Sm90)]
    fn a_size_of_0_keeps_nothing_and_one_that_is_no_size_is_named() {
        let cache = tempfile::tempdir().unwrap();
        prepare("et16-mlp", cache.path(), "0");
        assert_eq!(kernels_in(cache.path()).len(), 0);
        let warning = prepare("et16-mlp", cache.path(), "plenty");
        assert!(warning.contains("DEVBOUND_CACHE_SIZE is \"plenty\""), "{warning}");
        assert!(!kernels_in(cache.path()).is_empty());
    }
);
