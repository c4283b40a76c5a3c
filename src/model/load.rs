//! From a model's parts to a program: checks, the library, the weights, the signature.

use std::sync::Arc;
use std::thread;

use super::compiled::Compiled;
use super::imports::{missing_imports, open_libraries};
use super::kernels::{Kernels, LinkedImage};
use super::library::{Bound, Caller, Library, bind};
use super::loader::Loader;
use super::source::{Parts, Source, WeightSource};
use super::upload::{Progress, Upload};
use super::{Program, Tie};
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::format::image;
use crate::format::library::Library as Elf;
use crate::kernel::check_architecture;
use crate::plan::{Limits, Resources, State};

pub struct Options<'a> {
    pub method: Option<&'a str>,
    pub replay: bool,
    pub allows_sizes_below_2: bool,
    pub limits: Limits,
    pub ties: Vec<Tie>,
    /// Another method of the same model, whose weights and state this one shares.
    pub share_with: Option<Arc<Program>>,
    pub progress: Progress<'a>,
}

pub fn load(gpu: &Gpu, resources: &Arc<Resources>, source: &Source, options: &Options) -> Result<Program> {
    gpu.reap();
    let name = source.name(options.method);
    let _range = crate::nvtx::range("load", &name);
    let loaded = source.with_parts(gpu, options.method, |parts| from_parts(gpu, resources, &name, &parts, options));
    loaded.map_err(|error| error.about(format_args!("program {name}")))
}

/// A library that has passed every check, and none of whose code has run.
struct Checked<'a> {
    elf: Elf<'a>,
    images: &'a [LinkedImage<'a>],
    bound: Bound,
}

fn from_parts(gpu: &Gpu, resources: &Arc<Resources>, name: &str, parts: &Parts, options: &Options) -> Result<Program> {
    let (images, bound, elf) = while_verifying(parts, || {
        let elf = Elf::parse(parts.library)?;
        refuse_what_cannot_run(gpu, &elf, parts)?;
        Ok((LinkedImage::all_in(&elf), bind(&elf, parts.library)?, elf))
    })?;
    open_libraries(gpu, &elf)?;
    let checked = Checked { elf, images: &images, bound };
    while_reading_ptx(&images, || from_library(gpu, resources, name, parts, options, checked))
}

fn from_library(
    gpu: &Gpu,
    resources: &Arc<Resources>,
    name: &str,
    parts: &Parts,
    options: &Options,
    Checked { elf, images, bound }: Checked,
) -> Result<Program> {
    let (family, state) = match &options.share_with {
        Some(other) => (other.compiled.family.clone(), other.weights.state.clone()),
        None => (Arc::default(), State::new(resources.clone())),
    };
    let mut upload = Upload::new(gpu, resources, state, parts.library, options.progress);
    if let WeightSource::InLibrary = parts.weights {
        upload.total_bytes = elf.constants_range().unwrap_or_default().len().max(elf.appended_bytes());
    }
    let mut kernels = Kernels::default();
    kernels.files.extend(parts.kernel_files.iter().map(|(name, bytes)| (name.clone(), Arc::from(*bytes))));
    let library = Library::open(&mut Caller { gpu, resources, executor: &mut upload }, images, bound, kernels)?;

    let mut loader = Loader { gpu, resources, constants: library.constants()?, library, upload };
    let weights = {
        // Held until the uploads are done, so that another method never sees half a weight.
        let mut family = family.lock();
        loader.load_weights(&parts.weights, &mut family)?;
        loader.library.fold(&mut Caller { gpu, resources, executor: &mut loader.upload })?;
        loader.upload.wait()?;
        loader.upload
    };
    let has_host_constants = weights.has_host_constants;
    let weights = Arc::new(weights.finish()?);
    let compiled =
        Compiled::new(gpu, resources, name, loader.library, parts, family, weights.all.len(), has_host_constants)?;
    Program::new(gpu, compiled, weights, options)
}

/// Hashing the library takes about as long as readying it, so a second thread does that. `work` must run none of its code.
fn while_verifying<T>(parts: &Parts, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(variant) = parts.variant.filter(|variant| variant.digest().is_some()) else { return work() };
    let library = parts.library;
    let verify = || variant.verify(library);
    thread::scope(|scope| {
        let hashing = thread::Builder::new().spawn_scoped(scope, verify);
        let outcome = work();
        hashing.ok().and_then(|hashing| hashing.join().ok()).unwrap_or_else(verify)?;
        outcome
    })
}

/// What the kernels write is not needed until the weights are in place, so a second thread finds it out meanwhile.
fn while_reading_ptx<T>(images: &[LinkedImage], work: impl FnOnce() -> T) -> T {
    let read = || images.iter().for_each(LinkedImage::read_ahead);
    thread::scope(|scope| {
        let reading = (!images.is_empty()).then(|| thread::Builder::new().spawn_scoped(scope, read).ok()).flatten();
        let outcome = work();
        // Whatever it failed to read was read when it was needed.
        _ = reading.map(|reading| reading.join());
        outcome
    })
}

/// Everything that can be known before any of the file's code runs.
fn refuse_what_cannot_run(gpu: &Gpu, elf: &Elf, parts: &Parts) -> Result<()> {
    let missing = missing_imports(elf);
    if !missing.is_empty() {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the model imports functions that devbound lacks: {}. Export it so that Inductor generates those kernels: \
             use the math backend for attention (torch.nn.attention.sdpa_kernel), decompose other operators \
             (run_decompositions), and set max_autotune with TRITON as the only gemm and conv backend",
            missing.join(", ")
        );
    }
    let mut images = elf.kernel_images(parts.kernel_files);
    images.try_for_each(|bytes| check_architecture(gpu, &image::parse(bytes)?.architectures))
}
