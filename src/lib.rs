//! A CUDA allocator, kernel launcher and runner of compiled PyTorch models, which work on the GPU that the caller names,
//! whichever one the thread has current.
//!
//! ```
//! use devbound::{Gpu, Program, Stream, TensorView};
//!
//! # let path = std::env::var("DEVBOUND_EXAMPLE_MODEL").expect("`make test-docs` runs this");
//! let gpu = Gpu::open(devbound::device_count()? - 1)?;
//! let stream = Stream::new(&gpu)?;
//! let program = Program::load(&gpu, path)?; // a .pte or a .pt2
//!
//! let (features, mut scores) = ([0.5f32; 8], [f32::NAN; 4]);
//! let input = TensorView::of_slice(&features, &[1, 8]);
//! program.run_into(&[input], &[TensorView::of_mut_slice(&mut scores, &[1, 4])], &stream)?;
//! assert!(scores.iter().all(|score| score.is_finite()));
//!
//! // Or have the outputs allocated on the GPU.
//! let outputs = program.run(&[TensorView::of_slice(&features, &[1, 8])], &stream)?;
//! assert_eq!(outputs[0].as_ref().expect("it is not None").to_vec::<f32>()?, scores);
//! # Ok::<(), devbound::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Choose and open a GPU | [`device_info`], [`Gpu`] |
//! | Order work | [`Stream`], [`Event`] |
//! | Hold data on it | [`Buffer`], [`Tensor`] |
//! | Run a model | [`Program`], [`LoadOptions`], [`TensorView`] |
//! | Run methods that share a cache | [`Model`] |
//! | Save or restore state, and change weights under load | [`State`], [`Weights`] |
//! | Launch a kernel of your own | [`Module`], [`Kernel`] |
//! | Supply an operator that devbound lacks | [`Operator`] |
//! | Describe a file without a GPU | [`inspect`] |
//! | Call it from C | [`ffi`] |
//!
//! Only launching a kernel, registering an operator and passing another's pointer or stream need `unsafe`. Loading does not, but
//! **a model file is trusted code**: it holds a native library, which runs in this process.
//!
//! This interface installs no panic hook, signal handler or global logger. `DEVBOUND_LOG=info` sends the log to stderr.

// Each module uses only those listed after it.

pub mod ffi;

mod api;
pub use aoti::KernelProofs;
pub use api::*;
#[doc(hidden)]
pub use error::Wording;
pub use error::{Error, Result};
pub use format::DType;
pub use ops::Precision;
pub use ops::host::{OperatorCall, OperatorTensor};
pub use plan::Geometry;
pub use plan::operators::Value;
pub use program::{Profile, ProgramInfo, StateSharing, StepTime, WeightInfo};

mod runtime;

mod program;

mod aoti;
pub use aoti::{Interface, inspect};

mod signature;
pub use signature::Change;

mod replay;

mod ledger;

mod ops;

mod nvidia;

mod kernel;
// The tests run its substitutes beside the instructions that they stand for.
#[doc(hidden)]
pub use kernel::code::retargeting::retargeted;

mod memory;
pub use memory::MemoryStats;

mod device;

mod driver;

mod plan;

mod loops;

mod nvtx;

mod logging;

mod host;

// The command writes its files with this too.
#[doc(hidden)]
pub mod new_file;

mod error;

pub mod format;

mod status;

mod sync;

#[cfg(test)]
mod parser_tests;
