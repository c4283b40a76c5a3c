//! cuBLASLt, cuDNN and cuFFT, each opened only when a model needs it. Their use is the business of `ops`.

/// Declares a library's functions, which return a status unless they say otherwise, and finds them all at once.
macro_rules! table {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        struct Table {
            $($name: unsafe extern "C" fn($($argument),*) -> table!(@result $($result)?),)*
        }

        impl Table {
            fn find(library: &libloading::os::unix::Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the types are those of the library's header, and it is never closed.
                Ok(unsafe { Self { $($name: *library.get(stringify!($name))?,)* } })
            }
        }
    };
    (@result) => { u32 };
    (@result $result:ty) => { $result };
}

/// Calls the library, and turns its status into a `Result` that names the function.
macro_rules! call {
    ($table:expr, $function:ident($($argument:expr),*)) => {
        $table.check(($table.$function)($($argument),*), stringify!($function))
    };
}

mod choices;
pub mod cublas;
pub mod cudnn;
pub mod cufft;
mod on_demand;

pub use self::choices::{Choices, Nearby, round_size};
pub use self::on_demand::in_host_capture;
