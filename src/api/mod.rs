//! The safe Rust interface, which the C one in `ffi` is a layer over.
//!
//! Each type is a handle that ends its object when dropped. C ends objects by name, so `ffi` works on *borrowed*
//! handles: those that stem from [`Gpu::borrowed`], and end nothing.
#![warn(missing_docs)]

mod buffer;
mod devices;
mod error_kind;
mod event;
mod execute;
mod gpu;
mod kernel;
mod load;
mod memory;
mod model;
mod operator;
mod owner;
mod paths;
mod program;
mod state;
mod stream;
mod submit;
mod tensor;
mod weights;

pub use self::buffer::Buffer;
pub use self::devices::{DeviceInfo, current_device, device_count, device_info, find_device};
pub use self::error_kind::ErrorKind;
pub(crate) use self::error_kind::status_name;
pub use self::event::Event;
pub(crate) use self::execute::{Completion, Descriptor, Manner};
pub use self::gpu::Gpu;
pub use self::kernel::{Kernel, KernelArgument, Module};
pub use self::load::LoadOptions;
pub(crate) use self::memory::PoolKind;
pub use self::model::Model;
pub use self::operator::{Operator, OperatorResult};
pub(crate) use self::owner::{Owner, Takes};
pub use self::program::{OutputInfo, OutputShape, PlanListing, Program, TensorInfo};
pub use self::state::State;
pub use self::stream::Stream;
pub use self::submit::{HostTensor, Pending};
pub use self::tensor::{Element, Tensor, TensorView};
pub use self::weights::Weights;
