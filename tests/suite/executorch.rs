//! The ExecuTorch backend, inside ExecuTorch's own Module. `run_module.cpp` explains the settings.

use std::path::Path;
use std::process::Command;

use testkit::{child, stage};

use crate::support::*;

const MLP: &str = "et16-mlp";

fn last_gpu() -> i32 {
    host::init();
    host::gpu_count() as i32 - 1
}

/// Each job is a model with its settings. Settings in capitals are environment variables.
fn command(jobs: &[(&Path, &str)]) -> Command {
    let mut command = Command::new(stage::bin("executorch/run_module"));
    command.env_remove("DEVBOUND_DEVICE");
    for (folder, settings) in jobs {
        command.args(folder.ends_with("et16-device-io").then_some("tensors=device"));
        for setting in settings.split_whitespace() {
            match setting.split_once('=') {
                Some((name, value)) if name.starts_with(char::is_uppercase) => command.env(name, value),
                _ => command.arg(setting),
            };
        }
        command.arg(format!("model={}", folder.display()));
    }
    command
}

/// Checks every output, that devbound used just `gpus` and let go of them, and that nothing was logged.
#[track_caller]
fn check(jobs: &[(&str, &str)], gpus: impl std::fmt::Display) -> String {
    let folders: Vec<_> = jobs.iter().map(|(name, _)| stage::model(name)).collect();
    let placed: Vec<_> = folders.iter().zip(jobs).map(|(folder, (_, settings))| (&**folder, *settings)).collect();
    let child::Finished { stdout, stderr, .. } = child::succeed(&mut command(&placed));
    let (outputs, rest): (Vec<_>, Vec<_>) = stdout.lines().partition(|line| line.starts_with("output: "));
    let mut outputs = outputs.iter();
    for (name, settings) in jobs {
        let calls = Fixture::load(name).calls;
        let unread = if settings.contains("read=last") { calls.len() - 1 } else { 0 };
        for expected in calls[unread..].iter().flat_map(|call| &call.outputs) {
            let (shape, hex) = outputs.next().expect("an output is missing").rsplit_once(' ').unwrap();
            assert_eq!(shape, format!("output: {:?}", expected.shape), "{name}");
            let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
            if !name.ends_with("-random") {
                Array::assert_close(&bytes.collect::<Vec<_>>(), expected);
            }
        }
    }
    assert_eq!(outputs.next(), None);
    assert!(rest.contains(&&*format!("loaded devbound: {gpus}")) && rest.contains(&"destroyed devbound:"), "{rest:?}");
    assert!(!stderr.lines().any(|line| line.starts_with("E ")), "{stderr}");
    rest.join("\n") + "\n"
}

#[track_caller]
fn check_alone_on(gpu: i32, name: &str, settings: &str) {
    let report = check(&[(name, settings)], gpu);
    assert!(report.contains(&format!("loaded contexts: {gpu}\n")), "{name} with {settings}: {report}");
}

/// `failure` is the step and ExecuTorch's code. Each of `phrases` must be in ExecuTorch's log.
#[track_caller]
fn check_refused(folder: &Path, settings: &str, failure: &str, phrases: &[&str]) {
    let finished = child::run(&mut command(&[(folder, settings)]), child::DEFAULT_LIMIT);
    assert_eq!(finished.status.and_then(|status| status.code()), Some(1), "{finished}");
    assert_eq!(finished.stderr.lines().last(), Some(failure), "{finished}");
    for phrase in phrases {
        let is_ours = |line: &str| line.contains("executorch:devbound") && line.contains(phrase);
        assert!(finished.stderr.lines().any(is_ours), "{phrase:?} is not logged: {finished}");
    }
}

/// A fixture's folder, with only its first call and other inputs for that.
fn with_first_call_changed(name: &str, change: impl Fn(&mut fixture::Tensor)) -> tempfile::TempDir {
    let (mut fixture, folder) = (Fixture::load(name), tempfile::tempdir().unwrap());
    for file in ["model.pte", "aoti_cuda_blob.ptd"].into_iter().filter(|file| fixture.folder.join(file).exists()) {
        std::fs::copy(fixture.folder.join(file), folder.path().join(file)).unwrap();
    }
    let store = |input: &mut fixture::Tensor| {
        change(input);
        std::fs::write(folder.path().join(&input.file), &input.bytes).unwrap();
        format!(r#"{{"file": "{}", "dtype": "{}", "shape": {:?}}}"#, input.file, input.dtype, input.shape)
    };
    let inputs = Vec::from_iter(fixture.calls[0].inputs.iter_mut().map(store)).join(", ");
    std::fs::write(folder.path().join("cases.json"), format!(r#"[{{"inputs": [{inputs}], "outputs": []}}]"#)).unwrap();
    folder
}

fn check_every_choice(name: &str) {
    let gpu = last_gpu();
    check_alone_on(gpu, name, &format!("scope={gpu} threads=new"));
    check_alone_on(gpu, name, &format!("DEVBOUND_DEVICE={gpu} stream={gpu}"));
    if name != "et16-cuda1" || gpu == 1 {
        check_alone_on(gpu, name, &format!("current={gpu}"));
    }
}

macro_rules! programs {
    ($($case:ident $name:literal,)*) => {
        cases!($(
            #[needs(Sm90)]
            fn $case() {
                check_every_choice($name);
            }
        )*);
    };
}

programs! {
    a_module_runs_the_mlp_on_the_chosen_gpu "et16-mlp",
    a_module_runs_the_convnet_on_the_chosen_gpu "et16-convnet",
    a_module_runs_the_encoder_on_the_chosen_gpu "et16-encoder",
    a_module_runs_a_file_from_1_2_on_the_chosen_gpu "et12-mlp",
    a_module_resizes_its_outputs_on_the_chosen_gpu "et16-dynamic",
    a_module_keeps_state_on_the_chosen_gpu "et16-stateful",
    a_module_shares_state_between_methods_on_the_chosen_gpu "et16-methods",
    a_module_runs_two_delegates_around_a_cpu_operator_on_the_chosen_gpu "et16-delegates",
    a_module_takes_and_returns_device_tensors_on_the_chosen_gpu "et16-device-io",
    a_module_picks_a_variant_on_the_chosen_gpu "et16-variants",
    a_module_runs_a_file_for_gpu_1_on_the_chosen_gpu "et16-cuda1",
    a_module_returns_a_changed_input_on_the_chosen_gpu "et16-inplace",
    a_module_runs_index_put_on_the_chosen_gpu "et16-index-put",
    a_module_draws_random_numbers_on_the_chosen_gpu "et16-random",
    a_module_runs_scatter_on_the_chosen_gpu "et16-scatter",
    a_module_runs_sort_on_the_chosen_gpu "et16-sort",
}

cases!(
    #[needs(Sm90)]
    fn a_module_with_no_choice_runs_on_gpu_0() {
        check_alone_on(0, MLP, "");
    }

    #[needs(Sm90, Gpus(2))]
    fn the_files_target_device_comes_before_the_current_gpu() {
        check_alone_on(1, "et16-cuda1", "");
        check(&[("et16-cuda1", "current=0")], 1);
    }

    #[needs(Sm90, Gpus(2))]
    fn a_scope_comes_before_the_variable_and_that_before_the_file_and_the_current_gpu() {
        check(&[(MLP, "scope=1 DEVBOUND_DEVICE=0 current=0")], 1);
        check(&[("et16-cuda1", "DEVBOUND_DEVICE=0 current=1")], 0);
    }

    #[needs(Sm90)]
    fn the_variable_takes_a_uuid() {
        let gpu = last_gpu();
        let info: devbound_device_info = get_sized(|info| unsafe { devbound_device_get_info(gpu, info) });
        check_alone_on(gpu, MLP, &format!("DEVBOUND_DEVICE={}", text(info.uuid.as_ptr())));
    }

    #[needs(Sm90, Gpus(2))]
    fn two_modules_run_on_two_gpus_from_two_threads() {
        check(&[("et16-methods", "scope=0"), ("et16-methods", "scope=1")], "0 1");
        check(&[("et16-delegates", "current=1"), ("et16-convnet", "current=0")], "0 1");
    }

    #[needs(Sm90)]
    fn two_modules_of_one_file_on_one_gpu_have_their_own_state() {
        check(&[("et16-methods", ""), ("et16-methods", "threads=new")], 0);
    }

    #[needs(Sm90)]
    fn device_memory_that_the_host_allocated_is_found_on_its_gpu() {
        let gpu = last_gpu();
        check_alone_on(gpu, "et16-device-io", &format!("current={gpu} tensors=own"));
    }

    #[needs(Sm90)]
    fn calls_from_different_threads_stay_in_order_with_no_wait_in_between() {
        check_alone_on(0, "et16-device-io", "threads=new read=last");
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_ARCH", "80,86"))]
    fn each_module_gets_the_variant_for_its_own_gpu() {
        check(&[("et16-variants", "scope=0"), ("et16-variants", "scope=1")], "0 1");
    }

    #[needs(Sm90)]
    fn the_stock_switches_are_accepted() {
        check_alone_on(0, "et12-mlp", "option=weight_sharing_across_methods load_option=use_shared_cuda_stream");
    }

    #[needs(Sm90)]
    fn other_options_are_refused_by_name() {
        for (settings, failure, phrase) in [
            ("option=turbo", "set_option failed: Error::NotSupported", "option turbo is refused"),
            ("load_option=llm_cache_registry_key", "load failed: Error::NotSupported", "off-graph key-value caches"),
            ("option=enable_cuda_graph_for_method", "set_option failed: Error::InvalidArgument", "must be a string"),
        ] {
            check_refused(&stage::model(MLP), settings, failure, &[phrase]);
        }
    }

    fn a_choice_that_cannot_be_honoured_fails_the_load_and_says_who_made_it() {
        for (settings, phrase) in [
            ("scope=63", "GPU 63, chosen by a devbound::DeviceScope"),
            ("scope=-1", "GPU -1, chosen by a devbound::DeviceScope"),
            ("DEVBOUND_DEVICE=63", "GPU 63, chosen by DEVBOUND_DEVICE"),
            ("DEVBOUND_DEVICE=1x", "ordinal or UUID, not \"1x\""),
        ] {
            for name in [MLP, "et12-mlp"] {
                check_refused(&stage::model(name), settings, "load failed: Error::InvalidArgument", &[phrase]);
            }
        }
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_DEVICES", "1"))]
    fn a_file_for_a_missing_gpu_fails_the_load() {
        let phrases = ["GPU 1, chosen by the file's target_device"];
        check_refused(&stage::model("et16-cuda1"), "", "load failed: Error::InvalidArgument", &phrases);
    }

    #[needs(Sm90, Gpus(2))]
    fn a_method_is_refused_on_another_gpu_than_the_one_that_has_its_state() {
        let (settings, failure) = ("scope=1 load=first", "execute failed: Error::InvalidArgument");
        check_refused(&stage::model("et16-methods"), settings, failure, &["with method peek on GPU 1"]);
    }

    #[needs(Sm90, Gpus(2))]
    fn a_callers_stream_of_another_gpu_is_refused() {
        let failure = "execute failed: Error::InvalidArgument";
        check_refused(&stage::model("et16-device-io"), "scope=1 stream=0", failure, &["stream", "GPU 0"]);
    }

    #[needs(Sm90)]
    fn sessions_keep_a_state_each_which_their_methods_share() {
        let gpu = last_gpu();
        for (name, more) in [("et16-stateful", ""), ("et16-methods", ""), ("et16-methods", "load=first")] {
            let report = check(&[(name, &format!("DEVBOUND_DEVICE={gpu} sessions=total {more}"))], gpu);
            assert!(report.contains("session bytes: 64\n"), "{name}: {report}");
        }
    }

    #[needs(Sm90)]
    fn a_buffer_that_no_method_has_fails_the_check_of_coverage() {
        let failure = "coverage failed: Error::InvalidProgram";
        check_refused(&stage::model("et16-methods"), "sessions=cache", failure, &["a buffer named cache"]);
    }

    #[needs(Sm90)]
    fn a_call_in_a_destroyed_session_or_outside_its_context_is_refused() {
        let (model, failure) = (stage::model("et16-methods"), "execute failed: Error::InvalidArgument");
        check_refused(&model, "sessions=total session=stale", failure, &["session 0 was destroyed"]);
        check_refused(&model, "sessions=total session=ended", failure, &["context 1 was destroyed"]);
        check_refused(&model, "sessions=total session=foreign load=first", failure, &["method forward was not loaded"]);
    }

    #[needs(Sm90)]
    fn missing_weights_are_reported_as_not_found() {
        check_refused(&stage::model(MLP), "weights=", "load failed: Error::NotFound", &["load the model's .ptd too"]);
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_ARCH", "70"))]
    fn a_gpu_that_lacks_an_instruction_is_reported_as_incompatible() {
        check_refused(
            &stage::model("et16-encoder"),
            "",
            "load failed: Error::DelegateInvalidCompatibility",
            &["sm_70", "ldmatrix"],
        );
    }

    fn the_backend_needs_no_cuda_library() {
        let listing = child::succeed(Command::new("ldd").arg(stage::bin("executorch/run_module"))).stdout;
        assert!(listing.contains("libexecutorch_backend_cuda.so") && !listing.contains("not found"), "{listing}");
        assert!(!listing.contains("libcuda") && !listing.contains("extension_cuda"), "{listing}");
    }

    #[needs(Sm90)]
    fn a_batch_of_one_is_refused_until_the_host_vouches_for_it() {
        let folder = with_first_call_changed("et16-dynamic", |input| {
            input.bytes.truncate(input.bytes.len() / input.shape[0] as usize);
            input.shape[0] = 1;
        });
        let phrases = ["declare \"input0[0] >= 1\" in the backend option declarations or the variable DEVBOUND_DECL"];
        for settings in ["", "DEVBOUND_DECLARATIONS=decode:input0[0]>=1"] {
            check_refused(folder.path(), settings, "execute failed: Error::InvalidArgument", &phrases);
        }
        let vouched = child::succeed(&mut command(&[(folder.path(), "DEVBOUND_DECLARATIONS=forward:input0[0]>=1")]));
        assert!(vouched.stdout.contains("output: [1, 16]"), "{vouched}");
    }

    #[needs(Sm90)]
    fn a_bad_index_fails_the_call_itself_although_the_delegates_outputs_are_on_the_device() {
        let folder = with_first_call_changed("et16-index-put", |input| {
            if input.shape == [20] {
                input.bytes.fill(0x11);
            }
        });
        for settings in ["", "stream=0"] {
            check_refused(
                folder.path(),
                settings,
                "execute failed: Error::InvalidArgument",
                &["devbound_execute", "index"],
            );
        }
    }
);
