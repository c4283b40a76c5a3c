//! The library's tests, through its C interface. Each case runs in its own process, on a real or a simulated driver.
// Nearly every line calls C with pointers to locals, which a comment apiece would not make clearer.
#![allow(clippy::undocumented_unsafe_blocks)]

mod abi;
mod allocator;
mod allocator_properties;
mod c_interface;
mod captures;
mod command;
mod copies;
mod cpp;
mod devices;
mod executorch;
mod fast_path;
mod faults;
mod large_models;
mod launcher;
mod loading;
mod models;
mod nvidia_libraries;
mod operators;
mod ownership;
mod precision;
mod processes;
mod pytorch215;
mod serving;
mod shapes;
mod support;
mod tensors;
mod threads;

fn main() {
    testkit::main()
}
