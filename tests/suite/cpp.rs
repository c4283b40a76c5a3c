//! The C++ header, through `tests/c/wrapper.cpp`.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use testkit::stage;

use crate::c_interface::exported_functions;
use crate::support::*;

const WRAPPER: &str = include_str!("../../include/devbound.hpp");

fn functions_missing_from(wrapper: &str) -> Vec<String> {
    let code = wrapper.lines().filter_map(|line| line.split("//").next());
    let words =
        HashSet::<_>::from_iter(code.flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && it != '_')));
    exported_functions().into_iter().filter(|function| !words.contains(&**function)).collect()
}

fn check_both_builds(check: &str, file: Option<&Path>) {
    for build in ["wrapper", "wrapper_no_exceptions"] {
        assert_eq!(child::succeed(Command::new(stage::bin(build)).arg(check).args(file)).stderr, "");
    }
}

cases!(
    #[needs(Sm90)]
    fn a_model_runs_into_host_tensors_and_into_outputs_of_its_own() {
        check_both_builds("model", Some(&stage::model("et16-mlp")));
    }

    #[needs(Sm90)]
    fn a_model_of_several_methods_is_forked_saved_updated_and_replaced() {
        check_both_builds("serving", Some(&stage::model("et16-methods")));
    }

    fn an_operator_is_registered_and_may_fail_or_throw() {
        check_both_builds("operators", Some(&Fixture::load("pt2default-cpu-custom").model));
    }

    fn a_device_has_events_scopes_pinned_memory_and_statistics() {
        check_both_builds("device", None);
    }

    fn the_header_calls_every_function_of_the_c_interface() {
        assert_eq!(functions_missing_from(WRAPPER), [""; 0]);
        // A comment does not count, and neither does a longer name.
        let without =
            WRAPPER.replace("return devbound_trim(", "// devbound_trim(").replace("devbound_alloc(", "other(");
        assert_eq!(functions_missing_from(&without), ["devbound_alloc", "devbound_trim"]);
    }

    fn a_kernel_takes_buffers_tensors_pointers_and_values() {
        let ptx = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&ptx, include_str!("../../testkit/src/kernels.ptx")).unwrap();
        check_both_builds("kernel", Some(ptx.path()));
    }

    fn objects_move_outlive_their_device_and_are_released_once() {
        check_both_builds("moves", None);
    }

    fn the_value_of_a_failure_throws_or_without_exceptions_aborts_with_the_message() {
        let caught = child::succeed(Command::new(stage::bin("wrapper")).arg("failure")).stdout;
        assert!(caught.starts_with("DEVBOUND_ERROR_NOT_FOUND: ") && caught.contains("absent.pte"), "{caught}");
        let folder = tempfile::tempdir().unwrap();
        let mut without = Command::new(stage::bin("wrapper_no_exceptions"));
        let ended = child::run(without.arg("failure").current_dir(&folder), child::DEFAULT_LIMIT);
        assert!(
            ended.status.unwrap().signal() == Some(libc::SIGABRT) && ended.stderr.contains("absent.pte"),
            "{ended}"
        );
    }
);
