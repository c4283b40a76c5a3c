//! The library's tests, through its interfaces. Each case runs in its own process, on a real or a simulated driver.
// Nearly every line calls C with pointers to locals, which a comment apiece would not make clearer.
#![allow(clippy::undocumented_unsafe_blocks)]

mod abi;
mod allocator;
mod allocator_properties;
mod awaited_checks;
mod bad_indices;
mod c_interface;
mod captures;
mod changed_inputs;
mod checkpoints;
mod command;
mod command_ranges;
mod contests;
mod copies;
mod cpp;
mod cpu_packages;
mod custom_operators;
mod damage;
mod decoding;
mod devices;
mod disk_cache;
mod errata;
mod examples;
mod executorch;
mod exported;
mod exporters;
mod fast_path;
mod faults;
mod folding;
mod host_operators;
mod large_models;
mod launcher;
mod library_captures;
mod libtorch;
mod lifecycles;
mod limits;
mod loading;
mod methods;
mod models;
mod names;
mod nvidia_libraries;
mod operators;
mod optimizer;
mod orders;
mod other_gpus;
mod ownership;
mod pieces;
mod plans;
mod precision;
mod processes;
mod proofs;
mod pytorch215;
mod reference_kernels;
mod relations;
mod repacked;
mod replacing;
mod rust_interface;
mod saved_state;
mod serving;
mod shapes;
mod shared_state;
mod shortages;
mod small_sizes;
mod submitting;
mod substitutes;
mod support;
mod tensors;
mod threads;
mod traffic;
mod tuning;
mod updates;
mod verdict_properties;
mod verdicts;
mod writing_files;

fn main() {
    testkit::main()
}
