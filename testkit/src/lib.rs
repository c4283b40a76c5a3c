//! What devbound's tests share. It knows nothing of the library, so it can judge it.
//!
//! A test target sets `harness = false` and reads like this:
//!
//! ```ignore
//! use testkit::{cases, code::*, cu, host};
//!
//! cases!(
//!     #[needs(Gpus(2))]
//!     fn a_stream_cannot_record_another_gpus_event() {
//!         host::use_gpu(0);
//!         let event = host::event();
//!         host::use_gpu(1);
//!         assert_eq!(cu!(cuEventRecord(event, host::stream())), CUDA_ERROR_INVALID_HANDLE);
//!     }
//! );
//!
//! fn main() {
//!     testkit::main()
//! }
//! ```

pub mod child;
pub mod driver;
pub mod fixture;
mod harness;
pub mod host;
pub mod mutation;
pub mod sim;
pub mod stage;

pub use cudarc::driver::sys;
pub use cudarc::driver::sys::cudaError_enum as code;
pub use harness::{Case, Need, main};
#[doc(hidden)]
pub use inventory;
