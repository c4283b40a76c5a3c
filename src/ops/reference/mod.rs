//! Plain kernels for the products and convolutions of a program that does without cuBLASLt or cuDNN.
//!
//! Such work is still recorded as the library's call, so it has the same layouts and goes through the same passes. It
//! becomes a launch when its plan is linked. Products of 8 bits have their own kernel in `quantized`.

mod convolution;
mod product;
mod tiles;

use std::sync::Arc;

use crate::device::Gpu;
use crate::error::Result;
use crate::kernel::{Arguments, Builtins, Kernel, Parameter, Ready};
use crate::plan::Role;
use crate::plan::operators::LibraryCall;

const NO_SUCH_KERNEL: &str = "only products and convolutions have reference kernels";

pub fn kernel_for(gpu: &Gpu, builtins: &Builtins, call: &LibraryCall) -> Result<Arc<Kernel>> {
    let builtin = match call {
        LibraryCall::Product { problem, .. } => product::builtin(problem),
        LibraryCall::Convolution(problem) => convolution::builtin(problem),
        LibraryCall::Attention(_) | LibraryCall::Fourier { .. } => unreachable!("{NO_SUCH_KERNEL}"),
    };
    builtins.kernel(gpu, builtin)
}

/// `kernel` is the call's own, and `address_of` gives 0 for a role that has no operand.
pub fn launch_of(gpu: &Gpu, kernel: Arc<Kernel>, call: &LibraryCall, address_of: impl Fn(Role) -> usize) -> Ready {
    let mut arguments = Arguments::default();
    let sizes = match call {
        LibraryCall::Product { problem, alpha_and_beta } => {
            let job = product::job(problem, alpha_and_beta.map(f64::from_bits), address_of);
            job.append_to(&mut arguments);
            job.sizes
        }
        LibraryCall::Convolution(problem) => {
            let job = convolution::job(problem, address_of);
            job.append_to(&mut arguments);
            job.sizes
        }
        LibraryCall::Attention(_) | LibraryCall::Fourier { .. } => unreachable!("{NO_SUCH_KERNEL}"),
    };
    Ready { kernel, geometry: sizes.geometry(gpu), arguments }
}
