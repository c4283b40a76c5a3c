//! The named data of a `.pte`: its own, and then that of its `.ptd`, which is looked for only if something is in it.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::checks::Check;
use super::mapping::{Files, cannot_read};
use super::origin::{Data, NamedData, Origin};
use crate::error::{Error, Result, error, fail};
use crate::format::archive::is_mac_companion;
use crate::format::digest::Digest;
use crate::format::ptd::{self, Ptd};
use crate::format::pte::Pte;

const EXPORTERS_NAME: &str = "aoti_cuda_blob.ptd";

pub struct ProgramData<'a> {
    files: &'a Files,
    program: &'a Pte<'a>,
    source: &'a Origin<'a>,
    weights: OnceCell<(Ptd<'a>, String)>,
}

impl<'a> ProgramData<'a> {
    /// If the caller has `stated` the digest of the `.ptd`, it is opened and checked now.
    pub fn new(files: &'a Files, program: &'a Pte<'a>, source: &'a Origin<'a>, stated: Option<Digest>) -> Result<Self> {
        let data = Self { files, program, source, weights: OnceCell::new() };
        if stated.is_some() {
            _ = data.weights.set(data.open_weights(stated)?);
        }
        Ok(data)
    }

    fn open_weights(&self, stated: Option<Digest>) -> Result<(Ptd<'a>, String)> {
        let (bytes, name) = match *self.source {
            Origin::File { path, weights } => {
                let path = weights.map_or_else(|| weights_beside(path), |named| Ok(named.into()))?;
                (self.files.open(&path)?, path.display().to_string())
            }
            Origin::Bytes { weights: Some(bytes), .. } => (bytes, "the .ptd".into()),
            _ => fail!(DEVBOUND_ERROR_NOT_FOUND, "its weights are in a .ptd, and none was passed"),
        };
        stated.map_or(Ok(()), |digest| Check { subject: name.clone(), bytes, digest }.run(self.files))?;
        self.files.hold_head(bytes)?;
        self.files.hold(ptd::index(bytes))?;
        Ok((Ptd::parse(bytes).map_err(|error| Error::from(error).about(&name))?, name))
    }
}

impl NamedData for ProgramData<'_> {
    fn get(&self, key: &str) -> Result<Data<'_>> {
        if let Some(bytes) = self.program.named_data(key) {
            return Ok(Box::new(bytes));
        }
        let (weights, name) = match self.weights.get() {
            Some(opened) => opened,
            None => self.open_weights(None).map(|opened| self.weights.get_or_init(|| opened))?,
        };
        let lacks =
            || error!(DEVBOUND_ERROR_INVALID_FILE, "{name} lacks {key:?}, so it holds another program's weights");
        Ok(Box::new(weights.get(key).ok_or_else(lacks)?))
    }
}

/// The `.ptd` with the program's name, or with the exporter's, or else the only one. For a symbolic link, each is looked
/// for beside the link and then beside its target.
fn weights_beside(program: &Path) -> Result<PathBuf> {
    let places = Vec::from_iter([Some(program.into()), program.canonicalize().ok()].into_iter().flatten());
    let mut usual = places.iter().flat_map(|place| [place.with_extension("ptd"), place.with_file_name(EXPORTERS_NAME)]);
    if let Some(path) = usual.find(|path| path.is_file()) {
        return Ok(path);
    }
    for folder in places.iter().map(|place| place.with_file_name(".")) {
        let entries = std::fs::read_dir(&folder).map_err(|cause| cannot_read(&folder, &cause))?.flatten();
        let paths = entries.filter(|it| !is_mac_companion(&it.file_name().to_string_lossy())).map(|it| it.path());
        match &Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "ptd")))[..] {
            [] => {}
            [only] => return Ok(only.clone()),
            _ => {
                fail!(DEVBOUND_ERROR_NOT_FOUND, "its folder has several .ptd files; name the right one in the options")
            }
        }
    }
    fail!(
        DEVBOUND_ERROR_NOT_FOUND,
        "its weights are in a .ptd, and its folder has none; put {} there, or name the file in the options",
        program.with_file_name(EXPORTERS_NAME).display()
    )
}
