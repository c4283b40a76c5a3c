//! How the CUDA driver behaves. The same cases run on the simulator and on real GPUs, so the two cannot drift apart.

mod capture;
mod contexts;
mod copies;
mod faults;
mod graphs;
mod instructions;
mod kernels;
mod memory;
mod modules;
mod races;
mod simulator;
mod streams;
mod tensor_maps;
mod two_gpus;
mod unsafe_calls;

use std::sync::atomic::Ordering;

use testkit::cu;
use testkit::driver::{Code, Handle, try_get};
use testkit::host::{self, Kernel};
use testkit::sys::CUpointer_attribute;

fn main() {
    testkit::main()
}

/// A stream of GPU 0, and a word of pinned memory for its work to add to.
struct Counter {
    context: Handle,
    stream: Handle,
    address: Handle,
    kernel: Kernel,
}

impl Counter {
    fn new() -> Self {
        let context = host::use_gpu(0);
        Self { context, stream: host::stream(), address: host::pinned(&[0u32]), kernel: Kernel::add() }
    }

    fn try_add(&self, stream: Handle, addend: usize) -> Code {
        self.kernel.launch(stream, 1, &[self.address, self.address, addend])
    }

    #[track_caller]
    fn add(&self, stream: Handle, addend: usize) {
        self.try_add(stream, addend).check();
    }

    fn value(&self) -> u32 {
        host::word(self.address).load(Ordering::SeqCst)
    }

    #[track_caller]
    fn value_after(&self, stream: Handle) -> u32 {
        host::synchronize(stream);
        self.value()
    }

    /// Launches a graph on the counter's stream, and gives the value after it.
    #[track_caller]
    fn value_after_graph(&self, graph: Handle) -> u32 {
        cu!(cuGraphLaunch(host::instantiate(graph), self.stream)).check();
        self.value_after(self.stream)
    }
}

/// Narrow attributes land in the low bytes of a zeroed word.
fn attribute(attribute: CUpointer_attribute, address: Handle) -> Result<usize, Code> {
    try_get(|value| cu!(cuPointerGetAttribute(value, attribute as u32, address)))
}

#[track_caller]
fn attributes<const N: usize>(wanted: [CUpointer_attribute; N], address: Handle) -> [usize; N] {
    let mut values = [0; N];
    cu!(cuPointerGetAttributes(N, &wanted, &values.each_mut(), address)).check();
    values
}

fn try_alloc(bytes: usize) -> Code {
    cu!(cuMemAlloc_v2(&mut 0usize, bytes))
}
