//! The refusals that need no GPU and none of a file's code. A load and `inspect` both make them.

use memchr::memmem;

use super::discovery::LAST_CHECK;
use super::file::Contents;
use super::file::Package;
use super::foreign::Foreign;
use crate::error::{Error, Result, error, fail};
use crate::format::library::Library as Elf;
use crate::format::payload::Weights;

const OFF_GRAPH_CACHE: &str = "__et_offgraph_kv_";
/// The newest of the library's functions that every load calls.
const ENTRY_POINTS: [&str; 3] =
    ["ContainerCreateWithDevice", "ContainerRunSingleThreaded", "ContainerGetConstantDataSize"];

pub fn lacks_entry_point(name: &str) -> Error {
    error!(DEVBOUND_ERROR_UNSUPPORTED, "the library lacks AOTInductorModel{name}; export with PyTorch 2.11 or later")
}

pub fn lacks_weights() -> Error {
    error!(DEVBOUND_ERROR_UNSUPPORTED, "the file lacks the model's weights; export with package_constants_in_so")
}

pub fn lacks_kernel(name: &str) -> Error {
    error!(DEVBOUND_ERROR_INVALID_FILE, "the package lacks the kernel file {name}")
}

pub fn off_graph_cache(weight: &str) -> Option<Error> {
    weight.starts_with(OFF_GRAPH_CACHE).then(|| {
        error!(DEVBOUND_ERROR_UNSUPPORTED, "its key-value cache is off-graph ({weight}); export it as buffers")
    })
}

/// For a library that has inputs.
pub fn require_input_checks(elf: &Elf) -> Result<()> {
    if !elf.code_ranges().any(|range| memmem::find(&elf.bytes()[range], LAST_CHECK.as_bytes()).is_some()) {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the library has no input checks; export with PyTorch 2.11 or later");
    }
    Ok(())
}

/// What is in the way of a method, whichever of its libraries is chosen.
pub fn refuse_contents(contents: &Contents) -> Result<()> {
    match contents {
        Contents::Delegate { payload, .. } if let Weights::Named(weights) = &payload.weights => {
            weights.iter().find_map(|weight| off_graph_cache(&weight.name)).map_or(Ok(()), Err)
        }
        _ => Ok(()),
    }
}

/// Gives those who run the operators that we lack.
pub fn accept_library(elf: &Elf, package: Option<&Package>, may_use_libtorch: bool) -> Result<Foreign> {
    let foreign = Foreign::find(elf, package.and_then(|package| package.proxy_calls), may_use_libtorch)?;
    let lacking = ENTRY_POINTS.iter().find(|name| !elf.defines(&format!("AOTInductorModel{name}")));
    lacking.map_or(Ok(foreign), |name| Err(lacks_entry_point(name)))
}

/// What a load would find out from the library's code, read from that code's source.
pub fn foresee(package: &Package, elf: &Elf) -> Result<()> {
    let (Package { model, pickled, .. }, Some(source)) = (package, package.source) else { return Ok(()) };
    if source.contains("inputs_info_[0]") {
        require_input_checks(elf)?;
    }
    let is_stored = |line: &str| line.contains("].from_folded = false");
    if source.lines().any(is_stored) && elf.weight_bytes() == 0 && model.weights_blob.is_none() && pickled.is_none() {
        return Err(lacks_weights());
    }
    let paths = source.split("= loadKernel(\"").skip(1).filter_map(|rest| rest.split('"').next()?.rsplit('/').next());
    paths
        .into_iter()
        .find(|name| model.kernels.iter().all(|(file, _)| file != name))
        .map_or(Ok(()), |name| Err(lacks_kernel(name)))
}

/// Whether the model was compiled for the CPU alone. Any other library chooses its GPU.
pub fn is_for_cpu(elf: &Elf) -> bool {
    let imports = elf.imports();
    imports.iter().any(|import| import.name == "aoti_torch_device_type_cpu")
        && !imports.iter().any(|import| import.name.starts_with("cu") || import.name.contains("_cuda_"))
}
