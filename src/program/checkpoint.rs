//! The files that an update from a path reads: one file, or all the shards of a checkpoint.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::aoti::{Files, cannot_read};
use crate::error::{Result, fail};
use crate::format::archive::is_mac_companion;
use crate::format::json;
use crate::format::shard_index::{self, Shards};

const INDEX_ENDING: &str = ".safetensors.index.json";

/// A file of weights.
pub struct Part {
    pub path: PathBuf,
    /// For a shard, the tensors that its index puts there.
    pub listed: Option<BTreeSet<String>>,
}

pub struct Checkpoint {
    /// The index, or else the one file.
    pub path: PathBuf,
    pub parts: Vec<Part>,
}

/// `None` if the file is no index.
fn read_index(path: &Path) -> Result<Option<Shards>> {
    Files::with(|files| {
        let bytes = files.open(path)?;
        if !shard_index::is_index(files.hold_head(bytes)?) {
            return Ok(None);
        }
        json::check_length(bytes, "the index")?;
        Ok(Some(shard_index::parse(files.hold(bytes)?)?))
    })
}

/// The names in a folder that have that ending, sorted.
fn names_in(folder: &Path, ending: &str) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).map_err(|cause| cannot_read(folder, &cause))?;
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| name.ends_with(ending) && !is_mac_companion(name)).sorted().collect())
}

/// The index in a folder, or its safetensors file. There must be one checkpoint, since nothing says which is newer.
fn only_checkpoint_in(folder: &Path) -> Result<PathBuf> {
    let mut names = names_in(folder, ".safetensors")?;
    for index in names_in(folder, INDEX_ENDING)? {
        let shards = read_index(&folder.join(&index)).map_err(|error| error.about(&index))?.unwrap_or_default();
        names.retain(|name| !shards.contains_key(name));
        names.push(index);
    }
    match &names[..] {
        [] => fail!(DEVBOUND_ERROR_NOT_FOUND, "the folder has no .safetensors file and no {INDEX_ENDING}"),
        [only] => Ok(folder.join(only)),
        _ => fail!(
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            "the folder has no single checkpoint, but {}; name an index or a file",
            names.join(", ")
        ),
    }
}

impl Checkpoint {
    /// `path` is a file of weights, an index, or the folder of either.
    pub fn find(path: &Path) -> Result<Self> {
        let kind = path.metadata().map_err(|cause| cannot_read(path, &cause))?;
        if !kind.is_file() && !kind.is_dir() {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "{} is a pipe or a device; save it to a file first", path.display());
        }
        let find = || {
            let path = if path.is_dir() { only_checkpoint_in(path)? } else { path.into() };
            let shard = |(file, listed)| Part { path: path.with_file_name(file), listed: Some(listed) };
            let parts = match read_index(&path)? {
                Some(shards) => shards.into_iter().map(shard).collect(),
                None => vec![Part { path: path.clone(), listed: None }],
            };
            Result::Ok(Self { path, parts })
        };
        find().map_err(|error| error.about(path.display()))
    }

    /// Whether it is only one of several shards, as its name or an index beside it shows.
    pub fn is_one_shard(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let lists_it = |index: &String| {
            let shards = read_index(&self.path.with_file_name(index)).ok().flatten().unwrap_or_default();
            shards.len() > 1 && shards.contains_key(&*name)
        };
        let indices = || names_in(&self.path.with_file_name("."), INDEX_ENDING).unwrap_or_default();
        self.parts[0].listed.is_none() && (shard_index::is_named_as_shard(&name) || indices().iter().any(lists_it))
    }
}
