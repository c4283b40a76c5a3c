//! What a kernel's PTX shows of it, and the ways in which it is rewritten. Nothing here needs a GPU.
#![forbid(unsafe_code)]

mod flow;
pub mod following;
pub mod guarding;
#[cfg(test)]
mod large_inputs;
pub mod retargeting;
mod substitutes;
pub mod waiting;
pub mod writes;

use ptx::{Module, Version};

/// The newest version of PTX that a driver reads, given its version of CUDA, such as 12040 for 12.4.
fn newest_version(cuda: u32) -> Version {
    match (cuda / 1000, cuda % 1000 / 10) {
        // CUDA 12.6 brought no version of its own.
        (12, minor @ 6..) => Version(8, minor - 1),
        (major, minor) => Version(major.saturating_sub(4), minor),
    }
}

/// A compiler states its own version, whatever the code uses. The driver still refuses an instruction that it lacks.
pub fn lower_version(module: &mut Module, cuda: u32) {
    module.header.version = module.header.version.min(newest_version(cuda));
}

/// A module with that one kernel `k`, for tests.
#[cfg(test)]
fn module_with(parameters: &str, body: &str) -> String {
    format!(".version 8.4\n.target sm_70\n.entry k({parameters})\n{{\n{body}\n}}")
}

#[test]
fn a_version_is_lowered_to_what_the_driver_reads_and_never_raised() {
    let lowered = [12040, 12050, 12060, 12080, 12090, 13000, 13020, 13050].map(|cuda| {
        let mut module = Module::parse(".version 9.4 .target sm_90").unwrap();
        lower_version(&mut module, cuda);
        module.header.version.to_string()
    });
    assert_eq!(lowered, ["8.4", "8.5", "8.5", "8.7", "8.8", "9.0", "9.2", "9.4"]);
}
