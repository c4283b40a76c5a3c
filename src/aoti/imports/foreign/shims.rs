//! Makes an import of each line in the table of shims.

use crate::aoti::foreign::shim::{Shim, Word};
use crate::aoti::session::in_session;
use crate::ops::Tensor;

pub const FAMILIES: [&str; 3] = ["aoti_torch_cuda_", "aoti_torch_cpu_", "aoti_torch_aten_"];

pub mod family {
    pub const CUDA: usize = 0;
    pub const CPU: usize = 1;
    pub const ATEN: usize = 2;
}

macro_rules! shims {
    (@is written) => { true };
    (@is) => { false };
    ($($operator:literal $function:ident [$($family:ident)*] ($($name:ident: $kind:ident $($written:ident)?),*))*) => {
        use $crate::aoti::foreign::shim::{FromWord, Kind, Parameter, Shim, Word, passed};
        use $crate::aoti::imports::foreign::shims::{family, serve};

        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub const SHIMS: &[Shim] = &[$({
            unsafe extern "C" fn import<const FAMILY: usize>($($name: passed::$kind),*) -> i32 {
                // SAFETY: the library passes what PyTorch's header says.
                unsafe { serve(&SHIM, FAMILY, &[$($name.to_word()),*]) }
            }
            unsafe fn call(function: usize, words: &[Word]) -> i32 {
                let &[$($name),*] = words else { unreachable!("there is a word for each parameter") };
                // SAFETY: passed on from the caller.
                unsafe {
                    let function: unsafe extern "C" fn($(passed::$kind),*) -> i32 = std::mem::transmute(function);
                    function($(FromWord::from_word($name)),*)
                }
            }
            const SHIM: Shim = Shim {
                operator: $operator,
                function: stringify!($function),
                parameters: &[$(Parameter { name: stringify!($name), kind: Kind::$kind, is_written: shims!(@is $($written)?) }),*],
                call,
                imports: &[$((family::$family, import::<{ family::$family }> as *const ())),*],
            };
            SHIM
        }),*];
    };
}

/// # Safety
/// The words must be arguments for that shim, as PyTorch's header describes them.
pub unsafe fn serve(shim: &Shim, family: usize, words: &[Word]) -> i32 {
    let places = shim.wanted_results(words).map(|at| words[at] as *mut Option<Box<Tensor>>);
    // SAFETY: passed on from the caller. The handles are null after a failure, which generated code does not always check.
    unsafe {
        places.clone().for_each(|place| place.write(None));
        in_session(|session| {
            let results = session.foreign.run(session, shim, family, words)?;
            places.zip(results).for_each(|(place, result)| place.write(Some(Box::new(result))));
            Ok(())
        })
    }
}
