//! The refusals that need no GPU and none of a file's code. A load and `inspect` both make them.

use memchr::memmem;

use super::package::Package;
use crate::error::{Error, Result, error, fail};
use crate::format::library::Library as Elf;

const OFF_GRAPH_CACHE: &str = "__et_offgraph_kv_";
/// What the last of a library's checks of an input says when it fails.
pub const LAST_CHECK: &str = "unmatched device type";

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
