//! The header, the shared library and the C examples.

use std::process::Command;

use testkit::{child, stage};

use crate::support::*;

const HEADER: &str = include_str!("../../include/devbound.h");

fn output_of(command: &mut Command) -> String {
    child::succeed(command).stdout
}

/// No header declares these. Programs that were compiled with the C++ headers of version 0.2 link to them.
const UNDECLARED: [&str; 2] = ["devbound_memory_peek_stats", "devbound_program_peek_info"];

/// The functions of the C interface, in the order of their names.
pub fn exported_functions() -> Vec<String> {
    let listing = output_of(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(stage::lib("libdevbound.so")));
    let mut names = Vec::from_iter(listing.lines().map(String::from));
    assert!(UNDECLARED.iter().all(|kept| names.iter().any(|name| name == kept)));
    names.retain(|name| !UNDECLARED.contains(&name.as_str()));
    names.sort();
    names
}

fn run_harnesses(current: Option<&str>) {
    for name in ["et16-mlp", "et16-convnet", "et16-encoder", "pt2-encoder"] {
        let (linked, mut opened) =
            (Command::new(stage::bin("run_model")), Command::new(stage::bin("run_model_dlopen")));
        opened.arg(stage::lib("libdevbound.so"));
        for mut harness in [linked, opened] {
            let report =
                output_of(harness.arg(stage::model(name)).envs(current.map(|choice| ("HARNESS_CURRENT", choice))));
            assert!(report.contains("over 6 calls (6 replayed as a graph)"), "{report}");
        }
    }
}

cases!(
    fn the_committed_header_is_current() {
        assert!(HEADER == include_str!(concat!(env!("OUT_DIR"), "/devbound.h")), "run `make header`");
    }

    fn the_header_compiles_cleanly_as_c99_and_as_cxx17() {
        let folder = tempfile::tempdir().unwrap();
        let header = folder.path().join("devbound.h");
        std::fs::write(&header, HEADER).unwrap();
        for (compiler, language) in [("cc", ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++17"])] {
            let strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"];
            assert_eq!(child::succeed(Command::new(compiler).args(language).args(strict).arg(&header)).stderr, "");
        }
    }

    fn the_library_exports_exactly_its_table_and_the_function_that_returns_it() {
        let table = HEADER.split_once("typedef struct devbound_api {").unwrap().1.split_once('}').unwrap().0;
        let members = table.split("(*").skip(1).map(|rest| format!("devbound_{}", rest.split_once(')').unwrap().0));
        let mut expected: Vec<_> = members.chain(["devbound_get_api".into()]).collect();
        expected.sort();
        assert_eq!(exported_functions(), expected);
    }

    fn the_library_has_a_soname_and_links_only_the_c_and_cxx_runtimes() {
        let section = output_of(Command::new("readelf").arg("-d").arg(stage::lib("libdevbound.so")));
        assert!(section.contains("[libdevbound.so.0]") && section.contains("NODELETE"), "{section}");
        for needed in section.lines().filter(|line| line.contains("NEEDED")) {
            let system = ["[libc.", "[libm.", "[libdl.", "[libpthread.", "[libgcc_s.", "[libstdc++.", "[ld-linux"];
            assert!(system.iter().any(|name| needed.contains(name)), "{needed}");
        }
    }

    fn the_table_is_refused_for_a_version_that_the_library_lacks() {
        assert!(devbound_get_api(0).is_null() && devbound_get_api(DEVBOUND_API_VERSION + 1).is_null());
        assert_eq!(unsafe { (*devbound_get_api(1)).size }, size_of::<devbound_api>());
    }

    #[needs(Sm90)]
    fn the_harnesses_match_pytorch_with_no_context_current() {
        run_harnesses(None);
    }

    #[needs(Sm90)]
    fn the_harnesses_match_pytorch_with_gpu_0_current() {
        run_harnesses(Some("0"));
    }

    #[needs(Sm90)]
    fn the_harnesses_match_pytorch_with_a_second_context_current() {
        run_harnesses(Some("other"));
    }

    #[needs(Env("DEVBOUND_DRIVER", "/nowhere/libcuda.so.1"))]
    fn the_demo_without_a_gpu_says_so_and_prints_no_error() {
        let script = include_str!("../../c_examples/demo.sh");
        let finished = child::succeed(Command::new("sh").args(["-c", script, "demo.sh"]).arg(stage::root()));
        assert_eq!((finished.stdout.matches("simulated ones").count(), &*finished.stderr), (2, ""));
    }

    #[needs(Env("DEVBOUND_SIM_DEVICES", "3"), Env("DEVBOUND_SIM_ARCH", "70,86,120"))]
    fn the_kernel_example_runs_on_every_gpu_whatever_its_architecture() {
        let report = output_of(&mut Command::new(stage::bin("launch_kernel")));
        host::init();
        assert_eq!(report.matches("1000 of 1000 values right").count(), host::gpu_count() as usize, "{report}");
    }
);
