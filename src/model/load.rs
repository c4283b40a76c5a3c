//! From a model's parts to a program: checks, the library, the weights, the signature.

use std::sync::{Arc, OnceLock, mpsc};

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
use crate::sync::with_help;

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

/// A library that is ready to open. None of its code has run.
struct Checked<'a> {
    elf: Elf<'a>,
    images: Vec<LinkedImage<'a>>,
    bound: Bound,
}

/// A second thread hashes the library while this one readies it, and then loads the kernels while this one loads the weights.
fn from_parts(gpu: &Gpu, resources: &Arc<Resources>, name: &str, parts: &Parts, options: &Options) -> Result<Program> {
    let (variant, library, verdict) = (parts.variant, parts.library, OnceLock::new());
    let verify = || verdict.get_or_init(|| variant.map_or(Ok(()), |variant| variant.verify(library))).clone();
    let (send_images, sent_images) = mpsc::channel::<Vec<LinkedImage>>();
    // What fails there is done again here when it is needed, and reported then.
    let help = move || {
        if let (Ok(()), Ok(images)) = (verify(), sent_images.recv()) {
            _ = resources.device.enter().and_then(|gpu| images.iter().try_for_each(|image| image.load_ahead(&gpu)));
        }
    };
    with_help(help, move || {
        let checked = check(gpu, parts, send_images);
        verify()?;
        from_library(gpu, resources, name, parts, options, checked?)
    })
}

fn check<'a>(gpu: &Gpu, parts: &Parts<'a>, send_images: mpsc::Sender<Vec<LinkedImage<'a>>>) -> Result<Checked<'a>> {
    let elf = Elf::parse(parts.library)?;
    refuse_what_cannot_run(gpu, &elf, parts)?;
    let images = LinkedImage::all_in(&elf);
    _ = send_images.send(images.clone());
    Ok(Checked { bound: bind(&elf, parts.library)?, elf, images })
}

fn from_library(
    gpu: &Gpu,
    resources: &Arc<Resources>,
    name: &str,
    parts: &Parts,
    options: &Options,
    Checked { elf, images, bound }: Checked,
) -> Result<Program> {
    open_libraries(gpu, &elf)?;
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
    let library = Library::open(&mut Caller { gpu, resources, executor: &mut upload }, &images, bound, kernels)?;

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
