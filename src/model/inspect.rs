//! What a model file says about itself. It needs no GPU, and none of the file's code runs.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::imports::{self, may_do, missing_imports};
use super::source::{Contents, NamedData, Source, map_file, not_a_model, refuse_proxied_operators};
pub use crate::error::Error;
use crate::error::Result;
use crate::format::library::Library;
use crate::format::payload::{Weight, Weights};
use crate::format::pt2::{Pt2, is_pt2};
use crate::format::pte::{Pte, is_pte};
use crate::format::{Architecture, TensorSpec, image};
use crate::ops::Float32Work;
use crate::status::{DEVBOUND_ERROR_NOT_FOUND, DEVBOUND_ERROR_UNSUPPORTED};

pub struct Report {
    pub format: &'static str,
    pub methods: Vec<Method>,
}

/// `None` stands for what the file does not state.
#[derive(Default)]
pub struct Method {
    pub name: String,
    pub inputs: Option<Vec<TensorSpec>>,
    pub outputs: Option<Vec<TensorSpec>>,
    pub weights: Option<Vec<Weight>>,
    pub weight_bytes: Option<usize>,
    pub architectures: BTreeSet<Architecture>,
    pub missing_imports: BTreeSet<String>,
    /// Why a load would be refused, beside missing imports. What lies behind the obstacle was not read.
    pub obstacle: Option<String>,
}

/// What a method leaves to cuDNN and cuBLASLt, if it has `float32` tensors at all. The precision setting matters if that
/// work is in `float32`, which only loading it tells.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct LibraryWork {
    pub convolutions: bool,
    pub products: bool,
}

/// Describes each method of a `.pte` or a `.pt2`. `weights` names the `.ptd`, as in a load. A damaged file is an error.
pub fn describe(path: &Path, weights: Option<&Path>) -> Result<Report> {
    describe_with_library_work(path, weights).map(|(report, _)| report)
}

/// As [`describe`], with an entry for each of the report's methods.
pub fn describe_with_library_work(path: &Path, weights: Option<&Path>) -> Result<(Report, Vec<LibraryWork>)> {
    let bytes = map_file(path)?;
    let describe_all = || {
        let (format, names) = list_methods(&bytes)?;
        let methods = names.into_iter().map(|name| describe_method(&Source::File { path, weights }, name));
        let (methods, work) = methods.collect::<Result<_>>()?;
        Ok((Report { format, methods }, work))
    };
    describe_all().map_err(|error: Error| error.about(path.display()))
}

fn list_methods(bytes: &[u8]) -> Result<(&'static str, Vec<String>)> {
    let owned = |names: Vec<&str>| names.into_iter().map(String::from).collect();
    if is_pt2(bytes) {
        Ok(("AOTInductor package", owned(Pt2::parse(bytes)?.model_names())))
    } else if is_pte(bytes) {
        Ok(("ExecuTorch program", owned(Pte::parse(bytes)?.method_names())))
    } else {
        Err(not_a_model())
    }
}

fn describe_method(source: &Source, name: String) -> Result<(Method, LibraryWork)> {
    let (mut method, mut work) = <(Method, LibraryWork)>::default();
    match source.with_contents(Some(&name), |contents, _| method.read(contents, &mut work)) {
        Err(error) if matches!(error.status(), DEVBOUND_ERROR_UNSUPPORTED | DEVBOUND_ERROR_NOT_FOUND) => {
            method.obstacle = Some(error.to_string());
        }
        result => result?,
    }
    Ok((Method { name, ..method }, work))
}

impl Method {
    /// A sentence for each way around some of the missing imports.
    pub fn advice(&self) -> Vec<String> {
        imports::advice(self.missing_imports.iter().map(String::as_str))
    }

    fn read(&mut self, contents: Contents, work: &mut LibraryWork) -> Result<()> {
        match contents {
            Contents::Package(model) => {
                self.inputs = model.inputs.clone();
                let library = Library::parse(model.library)?;
                self.add_code(&library, &model.kernels, work)?;
                // A library whose weights are appended to it links in only a note of where they are.
                let linked = library.constants_range().filter(|_| !library.maps_itself()).map(|range| range.len());
                // One with no weights has a byte in their place.
                let linked = linked.map(|bytes| if bytes == 1 { 0 } else { bytes });
                self.weight_bytes = model.weights_blob.map(<[u8]>::len).or(linked);
                refuse_proxied_operators(model)
            }
            Contents::Delegate { payload, data, method } => {
                (self.inputs, self.outputs) = method.map(|it| (it.inputs.clone(), it.outputs.clone())).unzip();
                for variant in &payload.variants {
                    let library = data.get(&variant.library_key)?;
                    variant.verify(&library)?;
                    self.add_code(&Library::parse(&library)?, &[], work)?;
                }
                self.add_weights(&payload.weights, data)
            }
        }
    }

    fn add_code(&mut self, library: &Library, kernel_files: &[(String, &[u8])], work: &mut LibraryWork) -> Result<()> {
        if library.imports().iter().any(|import| import.name == "aoti_torch_dtype_float32") {
            work.convolutions |= may_do(library, Float32Work::Convolutions);
            work.products |= may_do(library, Float32Work::Products);
        }
        self.missing_imports.extend(missing_imports(library).into_iter().map(String::from));
        for bytes in library.kernel_images(kernel_files) {
            self.architectures.extend(image::parse(bytes)?.architectures);
        }
        Ok(())
    }

    fn add_weights(&mut self, weights: &Weights, data: &dyn NamedData) -> Result<()> {
        match weights {
            Weights::Blob { key } => self.weight_bytes = Some(data.get(key)?.len()),
            Weights::Named(named) => {
                let sizes: HashMap<_, _> = named.iter().map(|it| (&it.storage_key, it.storage_bytes)).collect();
                self.weight_bytes = Some(sizes.values().fold(0, |total, &bytes| bytes.saturating_add(total)));
                self.weights = Some(named.clone());
                named.iter().try_for_each(|weight| data.get(&weight.storage_key).map(drop))?;
            }
        }
        Ok(())
    }
}
