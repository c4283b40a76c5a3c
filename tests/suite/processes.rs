//! Fork, context resets, exit, and what is left after many loads.

use std::process::Command;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, Once, OnceLock};

use testkit::stage;

use crate::serving::{delegate, lender};
use crate::support::*;

fn run_plugin(variable: &str, value: impl AsRef<std::ffi::OsStr>) {
    unsafe {
        std::env::set_var(variable, value);
        let plugin = libloading::Library::new(stage::lib("plugin.so")).unwrap();
        assert_eq!(**plugin.get::<*const devbound_status>("plugin_status").unwrap(), DEVBOUND_OK);
    }
}

fn reset_context(gpu: i32) {
    cu!(cuDevicePrimaryCtxReset_v2(gpu)).check();
}

/// Open descriptors, and mappings of model libraries and files.
fn process_footprint() -> (usize, usize) {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mapped = maps.lines().filter(|line| line.contains("devbound-model") || line.contains("/models/")).count();
    (std::fs::read_dir("/proc/self/fd").unwrap().count(), mapped)
}

fn run_teardown(scenario: &str) {
    let mut command = Command::new(stage::bin("teardown"));
    let finished = child::succeed(
        command.arg(scenario).arg(stage::lib("libdevbound.so")).arg(stage::model("et16-mlp").join("model.pte")),
    );
    assert_eq!((&*finished.stdout, &*finished.stderr), ("done\n", ""));
}

cases!(
    #[needs(Sm90)]
    fn a_child_forked_after_init_is_told_so_even_if_locks_were_held() {
        let (model, is_over) = (Model::load(start(), "et16-mlp"), AtomicBool::new(false));
        let (inputs, outputs) = model.arrays(0, Place::Host);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    model.check_call(0, Place::Device, NULL);
                    ok(devbound_shutdown(init(model.gpu)));
                }
            });
            for _ in 0..20 {
                child::in_fork(|| {
                    for status in [
                        model.execute(&inputs, &outputs, NULL),
                        unsafe { devbound_init(0, null()) },
                        devbound_shutdown(model.gpu),
                    ] {
                        refused(status, DEVBOUND_ERROR_FORKED, &["fork", "spawn"]);
                    }
                });
            }
            is_over.store(true, SeqCst);
        });
    }

    fn a_child_forked_after_the_host_started_cuda_is_told_so() {
        host::use_gpu(0);
        child::in_fork(|| refused(unsafe { devbound_init(0, null()) }, DEVBOUND_ERROR_FORKED, &["fork"]));
    }

    #[needs(Sm90)]
    fn a_child_forked_before_cuda_started_works() {
        refused(devbound_trim(0), DEVBOUND_ERROR_NOT_INITIALIZED, &[]);
        child::in_fork(|| Model::load(start(), "et16-mlp").check_all(Place::Host, NULL));
    }

    #[needs(Sm90)]
    fn after_a_context_reset_old_handles_say_so_and_a_new_init_works() {
        capture_log(DEVBOUND_LOG_WARNING);
        let gpu = start();
        let (early, late, kernel) =
            (Model::load(gpu, "et16-stateful"), Model::load(gpu, "et16-mlp"), Kernel::adder(gpu));
        let (stream, word, (inputs, outputs)) = (stream(gpu), alloc(gpu, 4, NULL), late.arrays(0, Place::Host));
        early.check_call(0, Place::Device, stream);
        let mut allocated = [devbound_tensor::default()];
        ok(late.execute_raw(&[inputs[0].descriptor], &mut allocated, stream));
        synchronize(gpu, stream);
        reset_context(gpu);
        // The handle is the same once somebody has retained the context again.
        for _ in 0..2 {
            refused(
                late.execute(&inputs, &outputs, stream),
                DEVBOUND_ERROR_CONTEXT_RESET,
                &["reset the context", "devbound_init"],
            );
            refused(devbound_health(gpu), DEVBOUND_ERROR_CONTEXT_RESET, &[]);
            host::use_gpu(gpu);
        }
        early.destroy();
        free(gpu, word, stream);
        ok(devbound_stream_destroy(gpu, stream));

        Model::load(init(gpu), "et16-mlp").check_all(Place::Device, NULL);
        refused(late.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_CONTEXT_RESET, &["program was lost"]);
        refused(kernel.add(word, word, 1, NULL), DEVBOUND_ERROR_CONTEXT_RESET, &["kernel was lost"]);
        ok(unsafe { devbound_tensor_release(gpu, &mut allocated[0], NULL) });
        late.destroy();
        (0..2).for_each(|_| ok(devbound_shutdown(gpu)));
        assert_eq!(take_log(), [""; 0]);
    }

    #[needs(Sm90)]
    fn shutdown_after_a_context_reset_leaves_the_hosts_new_memory_alone() {
        let model = Model::load(start(), "et16-mlp");
        model.check_all(Place::Device, NULL);
        reset_context(model.gpu);
        host::use_gpu(model.gpu);
        let hosts = host::upload(&[7u32; 1 << 19]);
        ok(devbound_shutdown(model.gpu));
        assert_eq!(host::download::<u32>(hosts, 1), [7]);
        Model::load(init(model.gpu), "et16-mlp").check_all(Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn load_and_destroy_cycles_leave_everything_flat() {
        let gpu = start();
        host::use_gpu(gpu);
        let cycle = || {
            for name in ["et16-mlp", "et12-mlp", "pt2-branch", "pt2-stateful", "et16-dynamic"] {
                let model = Model::load(gpu, name);
                model.check_all(Place::Device, NULL);
                model.destroy();
            }
            ok(devbound_trim(gpu));
            (process_footprint(), stats(gpu).reserved_bytes, sim::is_simulated().then(|| sim::resources(gpu)))
        };
        let first = cycle();
        assert_eq!((first.0.1, first.1), (0, 0));
        (0..5).for_each(|_| assert_eq!(cycle(), first));
    }

    #[needs(Sm90)]
    fn exit_with_live_handles_and_queued_work_is_clean() {
        run_teardown("exit");
    }

    #[needs(Sm90)]
    fn calls_from_static_destructors_are_clean() {
        run_teardown("destructor");
    }

    #[needs(Sm90)]
    fn repeated_dlopen_and_dlclose_is_clean() {
        run_teardown("reopen");
    }

    #[needs(Sm90)]
    fn a_plugin_can_load_a_model_from_its_constructor() {
        run_plugin("PLUGIN_MODEL", stage::model("et16-mlp").join("model.pte"));
    }

    #[needs(Sm90, Seconds(30))]
    fn a_constructor_can_load_a_method_while_another_thread_loads_its_sibling() {
        static MEETING: Barrier = Barrier::new(2);
        static FIRST: OnceLock<devbound_model> = OnceLock::new();
        unsafe extern "C" fn progress(_: Pointer, _: u64, _: u64) {
            static UNDER_WAY: Once = Once::new();
            UNDER_WAY.call_once(|| (0..2).for_each(|_| _ = MEETING.wait()));
        }
        extern "C" fn constructor() -> devbound_status {
            MEETING.wait();
            let peek = delegate(c"peek", &mut { *FIRST.wait() });
            devbound_destroy(peek.gpu, peek.handle)
        }
        let mut model = 0;
        delegate(c"forward", &mut model);
        FIRST.set(model).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let options = devbound_load_options { progress: Some(progress), ..options() };
                lender().add(&mut model, c"forward", options).unwrap();
            });
            MEETING.wait();
            run_plugin("PLUGIN_CALL", (constructor as *const () as usize).to_string());
        });
    }

    fn opening_the_library_does_not_start_cuda() {
        run_teardown("idle");
    }
);
