//! What a model file says about itself. It needs no GPU, and none of the file's code runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::constants::{check_of, check_of_blob, check_size};
use super::file::obstacles::{foresee, is_for_cpu, require_input_checks};
use super::file::{Contents, FileDigests, Files, NESTING_KEYS, NamedData, Origin, Package, check_all, list_methods};
use super::imports::foreign::PROXY_IMPORT;
use super::imports::{self, find_named, libraries_for, may_do};
use super::interface::Interface;
use super::link::{accept_library, advice, missing_imports};
use super::session::guarded;
use super::session::images::Stored;
use super::session::proofs::{Generation, KernelProofs};
pub use crate::error::Error;
use crate::error::Result;
use crate::format::library::Library;
use crate::format::payload::{Weight, Weights};
use crate::format::pte::Pte;
use crate::format::wrapper_launches::most_shared_memory;
use crate::format::{Architecture, KNOWN_GPUS, TensorSpec, image, wrapper_source};
use crate::kernel::code::guarding::may_assert;
use crate::kernel::portability::obstacle;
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
    /// Why a load would be refused. What lies behind the obstacle may not have been read.
    pub obstacle: Option<String>,
}

/// What a method needs at run time, beside the driver.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Needs {
    /// NVIDIA's libraries by name, and the system's by file name.
    pub libraries: BTreeSet<String>,
    /// Whether it leaves convolutions to cuDNN and has `float32` tensors at all. The precision setting matters if that work
    /// is in `float32`, which only loading it tells.
    pub convolutions: bool,
    /// The same for products and cuBLASLt.
    pub products: bool,
    /// Whether it was compiled for the CPU, and so computes nothing on a GPU.
    pub runs_on_cpu: bool,
    /// Why a bad index would be a fatal fault, if the file alone shows that.
    pub why_unguarded: Option<String>,
    /// Those that can be proved at all. Each call's own sizes decide.
    pub kernels: KernelProofs,
    /// For each usual architecture, such as 86 for `sm_86`, what keeps the kernels from running there, if anything. Only a
    /// `.pt2` states how much shared memory they need.
    pub gpus: BTreeMap<u32, Option<String>>,
}

/// Describes each method of a `.pte` or a `.pt2`. `weights` names the `.ptd`, as in a load. A damaged file is an error.
#[crate::error::named_errors]
pub fn describe(path: &Path, weights: Option<&Path>) -> Result<Report> {
    describe_with_needs(path, weights).map(|(report, _)| report)
}

/// As [`describe`], with an entry for each of the report's methods.
#[crate::error::named_errors]
pub fn describe_with_needs(path: &Path, weights: Option<&Path>) -> Result<(Report, Vec<Needs>)> {
    describe_in_full(path, weights).map(|(report, more)| (report, more.into_iter().map(|(needs, _)| needs).collect()))
}

/// The same, with each method's names and metadata. A `.pt2` without its wrapper's source shows no paths until it is
/// loaded.
#[crate::error::named_errors]
pub fn describe_in_full(path: &Path, weights: Option<&Path>) -> Result<(Report, Vec<(Needs, Interface)>)> {
    Files::with(|files| {
        let bytes = files.open(path)?;
        let describe_all = || {
            let (format, names) = list_methods(files, bytes, Pte::method_names)?;
            let methods = names.into_iter().map(|name| describe_method(&Origin::File { path, weights }, name));
            let (methods, more) = methods.collect::<Result<_>>()?;
            Ok((Report { format, methods }, more))
        };
        describe_all().map_err(|error: Error| error.about(path.display()))
    })
}

fn interface(contents: &Contents) -> Interface {
    fn names(specs: &[TensorSpec]) -> Vec<&str> {
        specs.iter().map(|spec| &*spec.name).collect()
    }
    match *contents {
        Contents::Package(Package { model, source, notes, .. }) => {
            let source = source.unwrap_or_default();
            let mut metadata = notes.metadata.clone();
            let stated = |key: &str| Some((key.into(), wrapper_source::text_member(source, key)?.into()));
            metadata.extend(NESTING_KEYS.into_iter().filter_map(stated));
            let inputs = names(model.inputs.as_deref().unwrap_or_default());
            Interface::new(metadata, &inputs, wrapper_source::output_count(source), None)
        }
        Contents::Delegate { method, notes, .. } => {
            let (inputs, outputs) = method.map(|it| (names(&it.inputs), it.outputs.len())).unwrap_or_default();
            Interface::new(notes.metadata.clone(), &inputs, outputs, method)
        }
    }
}

fn describe_method(source: &Origin, name: String) -> Result<(Method, (Needs, Interface))> {
    let (mut method, mut needs, mut names) = <(Method, Needs, Interface)>::default();
    let outcome = Files::with(|files| {
        source.with_contents(files, Some(&name), FileDigests::default(), |contents| {
            names = interface(&contents);
            method.read(files, &contents, &mut needs)
        })
    });
    match outcome {
        Err(error) if matches!(error.status(), DEVBOUND_ERROR_UNSUPPORTED | DEVBOUND_ERROR_NOT_FOUND) => {
            method.obstacle = Some(error.to_string());
        }
        outcome => outcome?,
    }
    Ok((Method { name, ..method }, (needs, names)))
}

impl Method {
    /// A sentence for each way around some of the missing imports.
    pub fn advice(&self) -> Vec<String> {
        advice(self.missing_imports.iter().map(String::as_str))
    }

    fn read(&mut self, files: &Files, contents: &Contents, needs: &mut Needs) -> Result<()> {
        match *contents {
            Contents::Package(package @ Package { model, elf: library, pickled, library_check, weight_checks, .. }) => {
                check_all(files, library_check.as_slice())?;
                self.inputs = model.inputs.clone();
                self.add_code(library, &model.kernels, package.source, needs, |_| true)?;
                if model.proxied_operators.iter().all(|name| find_named(name).is_some()) && !needs.runs_on_cpu {
                    self.missing_imports.remove(PROXY_IMPORT);
                }
                needs
                    .libraries
                    .extend(model.proxied_operators.iter().any(|it| it.contains("_fft_")).then(|| "cuFFT".into()));
                check_all(files, weight_checks)?;
                // A library whose weights are appended to it links in only a note of where they are.
                let linked = Some(library.weight_bytes()).filter(|_| !library.maps_itself());
                self.weight_bytes = model.weights_blob.map(<[u8]>::len).or(linked);
                pickled.iter().try_for_each(|pickled| self.add_weights(files, &pickled.weights, pickled))?;
                accept_library(library, Some(package), false).and(foresee(package, library))
            }
            Contents::Delegate { payload, data, method, .. } => {
                (self.inputs, self.outputs) = method.map(|it| (it.inputs.clone(), it.outputs.clone())).unzip();
                let mut verdict = Ok(());
                for variant in &payload.variants {
                    let bytes = data.get(&variant.library_key)?;
                    variant.verify(files.hold(&bytes)?)?;
                    let library = Library::parse(&bytes)?;
                    self.add_code(&library, &[], None, needs, |sm| payload.variant_for(sm) == Some(variant))?;
                    verdict = verdict.and(accept_library(&library, None, false).map(drop));
                    if method.is_some_and(|method| !method.delegate_inputs.is_empty()) {
                        verdict = verdict.and(require_input_checks(&library));
                    }
                }
                contents.check_supported()?;
                self.add_weights(files, &payload.weights, data).and(verdict)
            }
        }
    }

    /// `is_taken` says whether a GPU of some architecture would get this library.
    fn add_code(
        &mut self,
        library: &Library,
        kernel_files: &[(String, &[u8])],
        source: Option<&str>,
        needs: &mut Needs,
        is_taken: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let files = kernel_files.iter().map(|(_, bytes)| Stored::of_file(bytes));
        let images = Vec::from_iter(Stored::all_in(library).into_iter().chain(files));
        needs.kernels = Generation::new(source, images.iter().map(Stored::name)).proofs();
        if library.imports().iter().any(|import| import.name == "aoti_torch_dtype_float32") {
            needs.convolutions |= may_do(library, Float32Work::Convolutions);
            needs.products |= may_do(library, Float32Work::Products);
        }
        let system = library.needed().into_iter().filter(|name| !imports::replaces(name));
        needs.libraries.extend(libraries_for(library).chain(system).map(String::from));
        needs.runs_on_cpu |= is_for_cpu(library);
        self.missing_imports.extend(missing_imports(library).into_iter().map(String::from));
        if needs.why_unguarded.is_none() && library.kernel_images(kernel_files).any(may_assert) {
            needs.why_unguarded = library.kernel_images(kernel_files).find_map(guarded::obstacle_in);
        }
        let parsed = images.iter().map(|it| Ok((it.name(), image::parse(it.bytes)?))).collect::<Result<Vec<_>>>()?;
        self.architectures.extend(parsed.iter().flat_map(|(_, image)| &image.architectures));
        let greediest = source.and_then(most_shared_memory);
        for (sm, room) in KNOWN_GPUS.into_iter().filter(|&(sm, _)| is_taken(sm)) {
            let too_large = greediest.filter(|&(_, bytes)| bytes > room);
            let too_large =
                too_large.map(|(name, bytes)| format!("kernel {name} needs {bytes} bytes of shared memory"));
            needs.gpus.insert(sm, parsed.iter().find_map(|(name, image)| obstacle(name, image, sm)).or(too_large));
        }
        Ok(())
    }

    fn add_weights(&mut self, files: &Files, weights: &Weights, data: &dyn NamedData) -> Result<()> {
        match weights {
            Weights::Blob { key } => {
                let blob = data.get(key)?;
                self.weight_bytes = Some(blob.len());
                check_all(files, check_of_blob(key, &blob).as_slice())
            }
            Weights::Named(named) => {
                let distinct: BTreeMap<_, _> = named.iter().map(|weight| (&weight.storage_key, weight)).collect();
                self.weight_bytes = Some(distinct.values().fold(0, |total, it| it.storage_bytes.saturating_add(total)));
                self.weights = Some(named.clone());
                let stored = distinct.iter().map(|(key, &weight)| Ok((weight, data.get(key)?)));
                let stored = stored.collect::<Result<Vec<_>>>()?;
                stored.iter().try_for_each(|(weight, bytes)| check_size(weight, bytes.len()))?;
                check_all(files, &Vec::from_iter(stored.iter().filter_map(|(weight, bytes)| check_of(weight, bytes))))
            }
        }
    }
}
