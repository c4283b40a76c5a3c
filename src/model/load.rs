//! From a model's parts to a program: checks, the library, the weights, the signature.

use std::sync::{Arc, OnceLock, mpsc};

use super::compiled::Compiled;
use super::imports::{advice, missing_imports, open_libraries};
use super::kernels::{Kernels, LinkedImage, load_ahead};
use super::library::{Caller, Library, bind};
use super::loader::{Family, Loader, upload_named};
use super::source::{Parts, Source, WeightSource};
use super::upload::{Progress, Upload};
use super::{Program, Tie};
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::format::image;
use crate::format::library::Library as Elf;
use crate::kernel::check_architecture;
use crate::ops::Settings;
use crate::plan::{Limits, Resources, State};
use crate::sync::{Mutex, with_help};

pub struct Options<'a> {
    pub method: Option<&'a str>,
    pub replay: bool,
    pub allows_sizes_below_2: bool,
    pub settings: Arc<Settings>,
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

/// A second thread hashes the library while this one uploads the weights, and then loads the kernels while this one opens
/// the library. In that order they seldom wait for each other inside the driver.
fn from_parts(gpu: &Gpu, resources: &Arc<Resources>, name: &str, parts: &Parts, options: &Options) -> Result<Program> {
    let (variant, library, verdict) = (parts.variant, parts.library, OnceLock::<Result<()>>::new());
    let verify = || verdict.get_or_init(|| variant.map_or(Ok(()), |variant| Ok(variant.verify(library)?))).clone();
    let (send_images, sent_images) = mpsc::channel::<Vec<LinkedImage>>();
    // What fails there is done again here when it is needed, and reported then.
    let help = move || {
        if let (Ok(()), Ok(images)) = (verify(), sent_images.recv()) {
            _ = resources.device.enter().and_then(|gpu| load_ahead(&gpu, &images));
        }
    };
    let work = move || {
        let elf = Elf::parse(library)?;
        refuse_what_cannot_run(gpu, &elf, parts)?;
        let images = LinkedImage::all_in(&elf);
        _ = send_images.send(images.clone());
        from_library(gpu, resources, name, parts, options, Unopened { elf, images, verify: &verify })
    };
    // Damage to the library explains any other failure.
    with_help(help, work).map_err(|error| verify().err().unwrap_or(error))
}

struct Unopened<'a> {
    elf: Elf<'a>,
    images: Vec<LinkedImage<'a>>,
    /// Must pass before any of the library's code runs.
    verify: &'a dyn Fn() -> Result<()>,
}

fn from_library(
    gpu: &Gpu,
    resources: &Arc<Resources>,
    name: &str,
    parts: &Parts,
    options: &Options,
    Unopened { elf, images, verify }: Unopened,
) -> Result<Program> {
    open_libraries(gpu, &elf)?;
    let (family, state) = match &options.share_with {
        Some(other) => (other.compiled.family.clone(), other.weights.state.clone()),
        None => (Arc::<Mutex<Family>>::default(), State::new(resources.clone())),
    };
    let mut upload = Upload::new(gpu, resources, state, parts.library, options.progress);
    if let WeightSource::InLibrary = parts.weights {
        upload.total_bytes = elf.constants_range().unwrap_or_default().len().max(elf.appended_bytes());
    }
    // Not held while the library opens: the dynamic loader's lock may be with a constructor that loads a sibling.
    let mut members = family.lock();
    let storages = upload_named(&mut upload, &parts.weights, &mut members);
    if options.share_with.is_some() {
        // Also after a failure, so that another method never sees half a weight.
        upload.wait()?;
    }
    drop(members);
    let storages = storages?;
    let bound = bind(&elf, parts.library)?;
    verify()?;

    let mut kernels = Kernels::default();
    kernels.files.extend(parts.kernel_files.iter().map(|(name, bytes)| (name.clone(), Arc::from(*bytes))));
    let mut caller = Caller { gpu, resources, executor: &mut upload };
    let library = Library::open(&mut caller, &images, bound, kernels, options.settings.clone())?;
    let mut loader = Loader { gpu, resources, constants: library.constants()?, library, upload };
    loader.load_weights(&parts.weights, &storages, &family)?;
    loader.library.fold(&mut Caller { gpu, resources, executor: &mut loader.upload })?;

    let has_host_constants = loader.upload.has_host_constants;
    let weights = Arc::new(loader.upload.finish()?);
    let compiled =
        Compiled::new(gpu, resources, name, loader.library, parts, family, weights.all.len(), has_host_constants)?;
    Program::new(gpu, compiled, weights, options)
}

/// Everything that can be known before any of the file's code runs.
fn refuse_what_cannot_run(gpu: &Gpu, elf: &Elf, parts: &Parts) -> Result<()> {
    let missing = missing_imports(elf);
    if !missing.is_empty() {
        let advice = advice(missing).join(" ");
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model imports functions that devbound lacks. {advice}");
    }
    let mut images = elf.kernel_images(parts.kernel_files);
    images.try_for_each(|bytes| check_architecture(gpu, &image::parse(bytes)?.architectures))
}
