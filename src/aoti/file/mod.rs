//! Finds the parts of one method in a `.pte` with its `.ptd`, in a `.pt2`, or in an ExecuTorch delegate's payload.

mod checks;
mod mapping;
mod notes;
pub mod obstacles;
mod origin;
mod package;
mod program_data;

use std::os::unix::fs::MetadataExt;

pub use self::checks::{Check, check_all, check_beside, explain};
pub use self::mapping::{Files, cannot_read, with_whole_file};
pub use self::notes::{NESTING_KEYS, Notes};
use self::obstacles::off_graph_cache;
use self::origin::choose;
pub use self::origin::{Data, FileDigests, NamedData, Origin};
pub use self::package::Package;
use self::package::with_package;
use self::program_data::ProgramData;
use crate::device::Gpu;
use crate::error::{Result, error, fail};
use crate::format::digest::Digest;
use crate::format::payload::{self, Payload, Variant, Weights};
use crate::format::pt2::is_pt2;
use crate::format::pte::{self, Method, Pte, is_pte};

pub enum WeightSource<'a> {
    InLibrary,
    Blob(&'a [u8]),
    Keyed(&'a Weights, &'a dyn NamedData),
}

pub struct Parts<'a> {
    pub files: &'a Files,
    pub library: &'a [u8],
    /// What an ExecuTorch payload says of the library, which is yet to be verified against it.
    pub variant: Option<&'a Variant>,
    pub kernel_files: &'a [(String, &'a [u8])],
    pub weights: WeightSource<'a>,
    pub package: Option<&'a Package<'a>>,
    /// What an ExecuTorch method puts around the library.
    pub method: Option<&'a Method<'a>>,
    /// Whether the model may have other methods, which could share this one's state.
    pub has_siblings: bool,
    pub notes: &'a Notes,
}

impl Parts<'_> {
    /// Whether the identity changes with the weights' values. Files of ExecuTorch 1.2 and 1.5 have no digests of those.
    pub fn identity_covers_weights(&self) -> bool {
        let has_digest = |key: &str| Digest::in_key(key).is_some();
        match (self.package, &self.weights) {
            (None, WeightSource::Keyed(Weights::Named(all), _)) => all.iter().all(|it| has_digest(&it.storage_key)),
            (None, WeightSource::Keyed(Weights::Blob { key }, _)) => has_digest(key),
            (package, _) => package.is_some_and(|package| package.library_check.is_some()),
        }
    }

    /// Nothing short of reading all weights would show a change to those that have no digest, so the size and the time
    /// of their file stand for them.
    pub fn fingerprint(&self) -> String {
        match self.files.last_opened().filter(|_| !self.identity_covers_weights()) {
            Some(file) => format!("{}-{}-{}.{}", self.notes.identity, file.len(), file.mtime(), file.mtime_nsec()),
            None => self.notes.identity.clone(),
        }
    }
}

/// One method as its file has it, before a GPU is known.
pub enum Contents<'a> {
    Package(&'a Package<'a>),
    Delegate {
        payload: &'a Payload,
        data: &'a dyn NamedData,
        method: Option<&'a Method<'a>>,
        has_siblings: bool,
        notes: &'a Notes,
    },
}

impl Contents<'_> {
    /// Refuses what is in the way of the method, whichever of its libraries is chosen.
    pub fn check_supported(&self) -> Result<()> {
        let Self::Delegate { payload: Payload { weights: Weights::Named(weights), .. }, .. } = self else {
            return Ok(());
        };
        weights.iter().find_map(|weight| off_graph_cache(&weight.name)).map_or(Ok(()), Err)
    }
}

/// The file's format in words, and the models of a `.pt2` or the methods that `of_program` finds in a `.pte`.
pub fn list_methods<'a>(
    files: &Files,
    bytes: &'a [u8],
    of_program: fn(&Pte<'a>) -> Vec<&'a str>,
) -> Result<(&'static str, Vec<String>)> {
    let owned = |names: Vec<&str>| names.into_iter().map(String::from).collect();
    if is_pt2(files.hold_head(bytes)?) {
        Ok(("AOTInductor package", owned(package::parse(files, bytes)?.model_names())))
    } else {
        Ok(("ExecuTorch program", owned(of_program(&parse_program(files, bytes)?))))
    }
}

fn parse_program<'a>(files: &Files, bytes: &'a [u8]) -> Result<Pte<'a>> {
    if !is_pte(bytes) {
        fail!(
            DEVBOUND_ERROR_INVALID_FILE,
            "it is neither an ExecuTorch program (.pte) nor an AOTInductor package (.pt2)"
        );
    }
    files.hold(pte::index(bytes))?;
    Ok(Pte::parse(bytes)?)
}

impl Origin<'_> {
    /// Hands the parts to `then`, since they borrow from files that end with this call.
    pub fn with_parts<T>(
        &self,
        gpu: &Gpu,
        method: Option<&str>,
        stated: FileDigests,
        then: impl FnOnce(Parts) -> Result<T>,
    ) -> Result<T> {
        Files::with(|files| {
            self.with_contents(files, method, stated, |contents| {
                contents.check_supported()?;
                match contents {
                    Contents::Package(package) => then(package_parts(files, package)),
                    Contents::Delegate { payload, data, method, has_siblings, notes } => {
                        let variant = variant_for(gpu, payload)?;
                        let library = data.get(&variant.library_key)?;
                        then(Parts {
                            files,
                            library: files.hold(&library)?,
                            variant: Some(variant),
                            kernel_files: &[],
                            weights: WeightSource::Keyed(&payload.weights, data),
                            package: None,
                            method,
                            has_siblings,
                            notes,
                        })
                    }
                }
            })
        })
    }

    pub fn with_contents<T>(
        &self,
        files: &Files,
        method: Option<&str>,
        stated: FileDigests,
        then: impl FnOnce(Contents) -> Result<T>,
    ) -> Result<T> {
        let bytes = match *self {
            Self::File { path, .. } => files.open(path)?,
            Self::Bytes { model, .. } => model,
            Self::Delegate { payload: bytes, data } => {
                let name = method.unwrap_or("forward");
                let payload = &payload::parse(bytes, name)?;
                let notes = &Notes::of_delegate(files, name, bytes, payload, data)?;
                return then(Contents::Delegate { payload, data, method: None, has_siblings: true, notes });
            }
        };
        stated.model.map_or(Ok(()), |digest| Check { subject: "the file".into(), bytes, digest }.run(files))?;
        if is_pt2(files.hold_head(bytes)?) {
            let names_weights =
                matches!(self, Self::File { weights: Some(_), .. } | Self::Bytes { weights: Some(_), .. });
            if names_weights || stated.weights.is_some() {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "a .pt2 holds its own weights, so the options must name none");
            }
            return with_package(files, bytes, method, |package| then(Contents::Package(package)));
        }
        let program = parse_program(files, bytes)?;
        let names = program.method_names();
        let name = choose(method, &names, "forward")?;
        let method = program.method(name)?;
        let payload = &payload::parse(files.hold(method.payload)?, name)?;
        let data = &ProgramData::new(files, &program, self, stated.weights)?;
        let notes = &Notes::of_program(files, &program, name, &method)?;
        then(Contents::Delegate { payload, data, method: Some(&method), has_siblings: names.len() > 1, notes })
    }

    /// The methods of a `.pte`, without those that only state a constant, or the models of a `.pt2`.
    pub fn methods(&self) -> Result<Vec<String>> {
        Files::with(|files| {
            let bytes = match *self {
                Self::File { path, .. } => files.open(path)?,
                Self::Bytes { model, .. } => model,
                Self::Delegate { .. } => return Ok(Vec::new()),
            };
            Ok(list_methods(files, bytes, Pte::computing_methods)?.1)
        })
    }
}

fn package_parts<'a>(files: &'a Files, package: &'a Package<'a>) -> Parts<'a> {
    let weights = match (package.model.weights_blob, &package.pickled) {
        (Some(blob), _) => WeightSource::Blob(blob),
        (None, Some(pickled)) => WeightSource::Keyed(&pickled.weights, pickled),
        (None, None) => WeightSource::InLibrary,
    };
    Parts {
        files,
        library: package.model.library,
        variant: None,
        kernel_files: &package.model.kernels,
        weights,
        package: Some(package),
        method: None,
        has_siblings: package.has_siblings,
        notes: &package.notes,
    }
}

fn variant_for<'p>(gpu: &Gpu, payload: &'p Payload) -> Result<&'p Variant> {
    let variant = payload.variant_for(gpu.device.properties.architecture);
    variant.ok_or_else(|| error!(DEVBOUND_ERROR_INVALID_FILE, "the CUDA delegate's payload lists no library"))
}
