//! From a model's parts to its compiled code and its weights: checks, the library, the weights, the signature.

use std::sync::{Arc, OnceLock, mpsc};

use super::compiled::{Compiled, Opened};
use super::constants::{SharedWeights, Supplier, upload_named};
use super::container::{Container, bind};
use super::file::{FileDigests, Origin, Parts, WeightSource};
use super::file::{check_all, check_beside};
use super::foreign::Foreign;
use super::images::Stored;
use super::imports::open_libraries;
use super::kernels::Kernels;
use super::obstacles::accept_library;
use super::own_weights::OwnWeights;
use super::upload::{Progress, Upload};
use crate::device::Gpu;
use crate::error::Result;
use crate::format::image;
use crate::format::library::Library as Elf;
use crate::host;
use crate::kernel::check_architecture;
use crate::ops::{Resources, Settings};
use crate::replay::{State, Weights};
use crate::signature::Declarations;
use crate::sync::{Mutex, with_help, with_helpers};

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
    /// Where the file does not say which weights its methods share, those of one name must have the same bytes too.
    pub shares_only_equals: bool,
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
    origin.with_parts(gpu, options.method, options.digests, |parts| from_parts(gpu, resources, name, &parts, options))
}

/// A second thread hashes the library while this one uploads the weights, and then loads the kernels while this one opens
/// the library. In that order they seldom wait for each other inside the driver.
fn from_parts(
    gpu: &Gpu,
    resources: &Arc<Resources>,
    name: &str,
    parts: &Parts,
    options: &Options,
) -> Result<(Compiled, Weights)> {
    let (variant, library, verdict) = (parts.variant, parts.library, OnceLock::<Result<()>>::new());
    let verify = || verdict.get_or_init(|| variant.map_or(Ok(()), |variant| Ok(variant.verify(library)?))).clone();
    let (send_images, sent_images) = mpsc::channel::<Vec<Stored>>();
    // What fails there is done again here when it is needed, and reported then.
    let help = move || {
        if let (Ok(()), Ok(images)) = (verify(), sent_images.recv()) {
            let (helpers, left) = ((images.len() / 16).min(2), Mutex::new(images.iter()));
            let take_turns = || {
                let mut mine = std::iter::from_fn(|| left.lock().next());
                _ = resources.device.enter().and_then(|gpu| mine.try_for_each(|image| image.load_ahead(&gpu)));
            };
            with_helpers(helpers, &take_turns, take_turns);
        }
    };
    let work = move || {
        let elf = Elf::parse(library)?;
        let foreign = accept_library(&elf, parts.package, options.may_use_libtorch)?;
        // The library's code is loaded, and its kernels are copied and parsed.
        let kernel_bytes: usize = parts.kernel_files.iter().map(|(_, bytes)| bytes.len()).sum();
        host::check_room(2 * (kernel_bytes + elf.code_ranges().map(|range| range.len()).sum::<usize>()), "the load")?;
        for bytes in elf.kernel_images(parts.kernel_files) {
            check_architecture(gpu, &image::parse(bytes)?.architectures)?;
        }
        let images = Stored::all_in(&elf);
        let files = Vec::from_iter(parts.kernel_files.iter().map(|(_, bytes)| Stored::of_file(bytes)));
        _ = send_images.send([&images[..], &files].concat());
        from_library(gpu, resources, name, parts, options, Unopened { elf, foreign, images, files, verify: &verify })
    };
    // Damage to the library explains any other failure.
    with_help(help, work).map_err(|error| verify().err().unwrap_or(error))
}

struct Unopened<'a> {
    elf: Elf<'a>,
    foreign: Foreign,
    images: Vec<Stored<'a>>,
    /// One for each of the parts' kernel files.
    files: Vec<Stored<'a>>,
    /// Must pass before any of the library's code runs.
    verify: &'a dyn Fn() -> Result<()>,
}

fn from_library(
    gpu: &Gpu,
    resources: &Arc<Resources>,
    name: &str,
    parts: &Parts,
    options: &Options,
    Unopened { elf, foreign, images, files, verify }: Unopened,
) -> Result<(Compiled, Weights)> {
    open_libraries(gpu, &elf)?;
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
        let (storages, bound) = (storages?, bind(&elf, parts.library)?);
        verify()?;
        parts.files.check_unchanged()?;

        let mut kernels = Kernels::default();
        if parts.has_siblings {
            kernels.expect_stops();
        }
        kernels
            .files
            .extend(parts.kernel_files.iter().zip(&files).map(|((name, _), file)| (name.clone(), file.copied())));
        let container =
            Container::open(&mut upload.caller(), &images, bound, kernels, foreign, options.settings.clone())?;
        let (constants, &Options { checks_weights, shares_only_equals, .. }) = (container.constants()?, options);
        let mut supplier =
            Supplier { constants, container, upload, checks_weights, shares_only_equals, named: Vec::new() };
        supplier.load_weights(&parts.weights, &storages, &shared_weights).map(|()| supplier)
    })?;
    // Folding runs kernels on the weights.
    parts.files.check_unchanged()?;
    supplier.container.fold(&mut supplier.upload.caller())?;

    let has_host_constants = own_weights.has_host_constants.get();
    let (weights, folding) = supplier.upload.finish()?;
    let opened = Opened {
        name,
        container: supplier.container,
        shared_weights,
        named_weights: supplier.named,
        folding,
        weight_count: weights.all.len(),
        has_host_constants,
    };
    Ok((Compiled::new(gpu, resources, opened, parts, &elf, options)?, weights))
}
