//! The imports that stand for operators. Each only parses its arguments into a description from `ops`.

/// Defines a file's `IMPORTS` from functions of a queue and of [`Argument`](arguments::Argument)s. A list is a pair, since
/// C passes its length after it. `#[also(name)]` gives a function a second name.
macro_rules! operators {
    ($(
        $(#[doc = $doc:literal])* $(#[also($alias:ident)])?
        fn $name:ident($queue:ident: &mut Queue $(, $($plain:ident)? $(($list:ident, $length:ident))?: $type:ty)* $(,)?) $body:block
    )*) => {
        pub(super) const IMPORTS: &[super::Import] = &[$({
            use super::arguments::Argument;
            #[allow(clippy::too_many_arguments)]
            unsafe extern "C" fn import($($($plain)? $($list)?: <$type as Argument>::Raw, $($length: i64,)?)*) -> i32 {
                // SAFETY: the library passes what PyTorch's header says.
                $(let $($plain)? $($list)? = unsafe { <$type>::parse($($plain)? $($list)?, 0 $(+ $length)?) };)*
                $crate::aoti::container::in_session(|session| {
                    let $queue: &mut Queue = session;
                    $(let $($plain)? $($list)? = $($plain)? $($list)??;)*
                    $body
                })
            }
            super::Import { names: &[stringify!($name) $(, stringify!($alias))?], address: import as *const (), c_types: &[$(<$type>::C_TYPE),*] }
        }),*];
    };
}

mod arguments;
mod arithmetic;
mod attention;
mod bags;
mod convolution;
mod fourier;
mod indexing;
mod product;
mod quantized;
mod random;
#[cfg(test)]
mod signatures;
mod sort;
mod views;

use crate::device::Gpu;
use crate::error::Result;
use crate::format::library::Library as Elf;
use crate::nvidia::{cublas, cudnn};
use crate::ops::Float32Work;

struct Import {
    names: &'static [&'static str],
    address: *const (),
    #[cfg_attr(not(test), expect(dead_code))]
    c_types: &'static [&'static str],
}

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
    views::IMPORTS,
];

pub(super) fn all() -> impl Iterator<Item = super::Named> {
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

/// Those of NVIDIA's libraries that the model may not run without.
pub fn libraries_for<'n>(model: &Elf) -> impl Iterator<Item = &'n str> {
    let transforms = model.imports().iter().any(|import| import.name.contains("_fft_"));
    let used = [imports_any(model, product::IMPORTS), imports_any(model, convolution::IMPORTS), transforms];
    ["cuBLASLt", "cuDNN", "cuFFT"].into_iter().zip(used).filter_map(|(name, is_used)| is_used.then_some(name))
}

/// Opens the libraries that the model cannot do without, so that a missing one fails the load.
pub fn open_libraries(gpu: &Gpu, model: &Elf) -> Result<()> {
    if may_do(model, Float32Work::Products) {
        cublas::open(gpu)?;
    }
    if may_do(model, Float32Work::Convolutions) {
        cudnn::open(gpu)?;
    }
    Ok(())
}
