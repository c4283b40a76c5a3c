//! The imports that stand for operators. Each only parses its arguments into a description from `ops`.

#[macro_use]
mod arguments;
mod arithmetic;
mod attention;
mod bags;
mod convolution;
mod fourier;
mod given;
mod indexing;
mod named;
mod product;
mod quantized;
mod random;
#[cfg(test)]
mod signatures;
mod sort;
mod statistics;
mod views;
mod vision;

use self::arguments::Import;
pub(super) use self::given::Given;
pub use self::named::find as find_named;
use super::common::Named;
use crate::format::library::Library as Elf;
use crate::ops::{Float32Work, Library, Settings};

const FAMILIES: &[&[Import]] = &[
    arithmetic::IMPORTS,
    attention::IMPORTS,
    bags::IMPORTS,
    convolution::IMPORTS,
    fourier::IMPORTS,
    indexing::IMPORTS,
    product::IMPORTS,
    quantized::IMPORTS,
    random::IMPORTS,
    sort::IMPORTS,
    statistics::IMPORTS,
    views::IMPORTS,
    vision::IMPORTS,
];

pub(super) fn all() -> impl Iterator<Item = Named> {
    FAMILIES.iter().copied().flatten().flat_map(|import| import.names.iter().map(|&name| (name, import.address)))
}

/// Whether the model imports the operators that do such work, in any type.
pub fn may_do(model: &Elf, work: Float32Work) -> bool {
    let family = match work {
        Float32Work::Convolutions => convolution::IMPORTS,
        Float32Work::Products => product::IMPORTS,
    };
    imports_any(model, family)
}

fn imports_any(model: &Elf, family: &[Import]) -> bool {
    model.imports().iter().any(|wanted| family.iter().any(|import| import.names.contains(&wanted.name)))
}

/// Those of NVIDIA's libraries without which the model may be slow, or not run.
pub fn libraries_for<'n>(model: &Elf) -> impl Iterator<Item = &'n str> {
    let transforms = model.imports().iter().any(|import| import.name.contains("_fft_"));
    let used = [imports_any(model, product::IMPORTS), imports_any(model, convolution::IMPORTS), transforms];
    ["cuBLASLt", "cuDNN", "cuFFT"].into_iter().zip(used).filter_map(|(name, is_used)| is_used.then_some(name))
}

/// Those that would do the model's products and convolutions.
pub fn libraries_to_open(model: &Elf, settings: &Settings) -> Vec<Library> {
    let is_of_8_bits = |name: &str| name.contains("cuda__int_mm") || name.contains("cuda__scaled_mm");
    let multiplies_8_bits = settings.wants_library(true) && model.imports().iter().any(|it| is_of_8_bits(it.name));
    let multiplies = multiplies_8_bits || may_do(model, Float32Work::Products);
    let convolves = may_do(model, Float32Work::Convolutions);
    multiplies.then_some(Library::Cublas).into_iter().chain(convolves.then_some(Library::Cudnn)).collect()
}
