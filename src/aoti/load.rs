//! From a model's parts to its compiled code and its weights: checks, the library, the weights, the signature.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use super::ahead::load_ahead;
use super::compiled::{Compiled, Opened};
use super::constants::{SharedWeights, Supplier, upload_named};
use super::discovery;
use super::file::obstacles::is_for_cpu;
use super::file::{FileDigests, Origin, Parts, WeightSource, check_all, check_beside, explain};
use super::foreign::Foreign;
use super::imports::libraries_to_open;
use super::link::{Container, accept_library, bind};
use super::session::images::Stored;
use super::session::kernels::Kernels;
use super::session::own_weights::OwnWeights;
use super::session::proofs::Generation;
use super::upload::{Progress, Upload};
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::format::library::Library as Elf;
use crate::host;
use crate::kernel::portability::check_portable;
use crate::logging::{Phases, log_time};
use crate::ops::{Resources, Settings, open_libraries};
use crate::replay::{State, Weights};
use crate::signature::Declarations;
use crate::sync::{Mutex, with_help};

pub struct Options<'a> {
    pub method: Option<&'a str>,
    pub allows_sizes_below_2: bool,
    pub checks_weights: bool,
    pub may_use_libtorch: bool,
    pub digests: FileDigests,
    pub settings: Arc<Settings>,
    pub declarations: &'a Declarations,
    /// Another method of the same model, whose weights and state this one shares.
    pub share_with: Option<(&'a Compiled, &'a Weights)>,
    pub progress: Progress<'a>,
}

/// `name` is how reports refer to the program.
pub fn load(
    gpu: &Gpu,
    resources: &Arc<Resources>,
    name: &str,
    origin: &Origin,
    options: &Options,
) -> Result<(Compiled, Weights)> {
    host::check_room(0, "the load")?;
    let mut phases = Phases::of(name);
    origin.with_parts(gpu, options.method, options.digests, |parts| {
        phases.end("reading and checking the file");
        from_parts(gpu, resources, name, &parts, options)
    })
}

/// A second thread loads a package's kernel files while this one checks its library, which comes before the weights in it.
/// A delegate's library is hashed there first, while this thread uploads the weights. So they seldom wait for each other
/// inside the driver.
fn from_parts(
    gpu: &Gpu,
    resources: &Arc<Resources>,
    name: &str,
    parts: &Parts,
    options: &Options,
) -> Result<(Compiled, Weights)> {
    let &Parts { variant, library, .. } = parts;
    let verdict = OnceLock::<Result<()>>::new();
    let verify = || verdict.get_or_init(|| variant.map_or(Ok(()), |variant| Ok(variant.verify(library)?))).clone();
    let library_check = parts.package.map_or(&[][..], |it| it.library_check.as_slice());
    let (send_images, sent_images) = mpsc::channel::<(Vec<Stored>, Arc<Generation>, bool)>();
    let settings = &*options.settings;
    let time_ahead = &OnceLock::new();
    let help = move || {
        if let (Ok(()), Ok((images, generation, may_stop))) = (verify(), sent_images.recv()) {
            let start = Instant::now();
            _ = load_ahead(&resources.device, &images, &generation.sources, may_stop && settings.is_guarded());
            _ = time_ahead.set(start.elapsed());
        }
    };
    let work = move || {
        let mut phases = Phases::of(name);
        let elf = match parts.package {
            Some(package) => &package.elf,
            None => &Elf::parse(library)?,
        };
        let foreign = accept_library(elf, parts.package, options.may_use_libtorch)?;
        check_cpu(elf)?;
        // The library's code is loaded, and its kernels are copied and parsed.
        let kernel_bytes: usize = parts.kernel_files.iter().map(|(_, bytes)| bytes.len()).sum();
        host::check_room(2 * (kernel_bytes + elf.code_ranges().map(|range| range.len()).sum::<usize>()), "the load")?;
        let images = Stored::all_in(elf);
        let files = Vec::from_iter(parts.kernel_files.iter().map(|(_, bytes)| Stored::of_file(bytes)));
        images.iter().chain(&files).try_for_each(|image| check_portable(gpu, image.name(), image.bytes))?;
        // Another method's stopped call may leave the state half written.
        let may_stop = parts.has_siblings || images.iter().chain(&files).any(Stored::may_assert);
        // No image goes to the driver unchecked.
        if !images.is_empty() {
            check_all(parts.files, library_check)?;
        }
        let all_images = [&images[..], &files].concat();
        let source = parts.package.and_then(|package| package.source);
        let generation = Arc::new(Generation::new(source, all_images.iter().map(Stored::name)));
        _ = send_images.send((all_images, generation.clone(), may_stop));
        phases.end("checking the kernels");
        if images.is_empty() {
            check_all(parts.files, library_check)?;
        }
        phases.end("checking the library");
        let unopened = Unopened { elf, foreign, images, files, generation, may_stop, verify: &verify };
        from_library(gpu, resources, name, parts, options, unopened)
    };
    let loaded =
        with_help(help, work).map_err(|error| explain(parts.files, library_check, verify().err().unwrap_or(error)));
    if let Some(&time) = time_ahead.get() {
        log_time(name, "loading the kernels, beside the other phases,", time);
    }
    loaded
}

fn check_cpu(elf: &Elf) -> Result<()> {
    if host::lacks_avx512() && elf.surely_needs_avx512() {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the model's wrapper has AVX-512 instructions, which this machine's CPU lacks; export it on a CPU like \
             this one, or set torch._inductor.config.cpp.cxx to a compiler that turns -march=native into \
             -march=x86-64-v2"
        );
    }
    Ok(())
}

struct Unopened<'a> {
    elf: &'a Elf<'a>,
    foreign: Foreign,
    images: Vec<Stored<'a>>,
    /// One for each of the parts' kernel files.
    files: Vec<Stored<'a>>,
    generation: Arc<Generation>,
    /// Whether a bad index may stop a kernel, and leave its results unwritten.
    may_stop: bool,
    /// Must pass before any of the library's code runs.
    verify: &'a dyn Fn() -> Result<()>,
}

fn from_library(
    gpu: &Gpu,
    resources: &Arc<Resources>,
    name: &str,
    parts: &Parts,
    options: &Options,
    Unopened { elf, foreign, images, files, generation, may_stop, verify }: Unopened,
) -> Result<(Compiled, Weights)> {
    let mut phases = Phases::of(name);
    open_libraries(gpu, &options.settings, name, &libraries_to_open(elf, &options.settings))?;
    phases.end("opening NVIDIA's libraries");
    let (shared_weights, state) = match &options.share_with {
        Some((compiled, weights)) => (compiled.shared_weights.clone(), weights.state.clone()),
        None => (Arc::<Mutex<SharedWeights>>::default(), State::new(resources.clone())),
    };
    let own_weights = OwnWeights::new(parts.files, parts.library);
    let mut upload = Upload::new(gpu, resources, state, &own_weights, options.progress);
    if let WeightSource::InLibrary = parts.weights {
        upload.total_bytes = elf.constants_range().unwrap_or_default().len().max(elf.appended_bytes());
    }
    let mut checks = parts.package.filter(|_| options.checks_weights).map_or(&[][..], |package| &package.weight_checks);
    if options.share_with.is_some() {
        // Another method may take a weight as soon as it is uploaded.
        check_all(parts.files, std::mem::take(&mut checks))?;
    }
    let mut supplier = check_beside(parts.files, checks, || {
        // Not held while the library opens: the dynamic loader's lock may be with a constructor that loads a sibling.
        let mut shared = shared_weights.lock();
        let storages = upload_named(&mut upload, &parts.weights, &mut shared, options.checks_weights);
        if options.share_with.is_some() {
            // Also after a failure, so that another method never sees half a weight.
            upload.wait()?;
        }
        drop(shared);
        phases.end("uploading the weights that the file lists");
        let storages = storages?;
        let bound = bind(elf, parts.library)?;
        verify()?;
        parts.files.check_unchanged()?;
        phases.end("copying the library");

        let mut kernels = Kernels::default();
        kernels.may_follow_a_stop = may_stop;
        kernels.generation = generation;
        kernels
            .files
            .extend(parts.kernel_files.iter().zip(&files).map(|((name, _), file)| (name.clone(), file.copied())));
        let container =
            Container::open(&mut upload.caller(), &images, bound, kernels, foreign, options.settings.clone())?;
        phases.end("opening the library");
        let mut supplier = Supplier {
            constants: container.constants()?,
            container,
            upload,
            checks_weights: options.checks_weights,
            named: Vec::new(),
            cpu_buffers: Vec::new(),
        };
        supplier.load_weights(&parts.weights, &storages, &shared_weights).map(|()| supplier)
    })?;
    // Folding runs kernels on the weights.
    parts.files.check_unchanged()?;
    supplier.container.fold(&mut supplier.upload.caller())?;

    let has_cpu_constants = own_weights.has_cpu_constants.get();
    let (weights, folding) = supplier.upload.finish()?;
    phases.end("uploading the library's own weights, checking and folding");
    let signature = discovery::outline(gpu, resources, &mut supplier.container, elf, parts.method)?;
    let opened = Opened {
        name,
        container: supplier.container,
        shared_weights,
        named_weights: supplier.named,
        cpu_buffers: supplier.cpu_buffers,
        folding,
        weight_sizes: weights.all.iter().map(|weight| weight.bytes).collect(),
        has_cpu_constants,
        runs_on_cpu: is_for_cpu(elf),
    };
    let mut compiled = Compiled::new(resources, opened, parts, signature);
    compiled.complete_signature(gpu, parts, options.declarations, options.allows_sizes_below_2)?;
    phases.end("trying the model out");
    Ok((compiled, weights))
}
