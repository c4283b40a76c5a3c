//! Fatal GPU faults, and driver calls that fail.

use std::sync::Barrier;

use testkit::code::{CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN};

use crate::support::*;

/// Runs the encoder on a token that its embedding lacks.
fn unguarded_encoder(gpu: i32) -> Model {
    Model::load_with(gpu, "et16-encoder", devbound_load_options { flags: DEVBOUND_LOAD_NO_INDEX_GUARDS, ..options() })
}

fn run_out_of_range(encoder: &Model, stream: Pointer) -> devbound_status {
    let mut tokens = encoder.fixture.calls[0].inputs[0].clone();
    tokens.bytes[..8].copy_from_slice(&1000i64.to_ne_bytes());
    encoder.execute(&[Array::new(encoder.gpu, Place::Host, &tokens)], &encoder.arrays(0, Place::Host).1, stream)
}

/// Passes a wild address as a value, which no check can see.
fn launch_wild(kernel: Kernel, stream: Pointer) -> devbound_status {
    kernel.launch(one_block(1), &[value_arg(&0x1230u64), value_arg(&0x4560u64), value_arg(&7u32)], stream)
}

/// Init to shutdown. A step that fails is checked and then tried again.
fn life_cycle(name: &str, flags: u64) -> usize {
    let mut failures = 0;
    let mut step = |call: &mut dyn FnMut() -> devbound_status| {
        let status = call();
        if status != DEVBOUND_OK {
            assert!(
                [DEVBOUND_ERROR_DRIVER, DEVBOUND_ERROR_OUT_OF_MEMORY, DEVBOUND_ERROR_NO_DRIVER].contains(&status),
                "{}",
                last_error()
            );
            assert!(last_error().contains("CUDA_ERROR_") || last_error().contains("out of "), "{}", last_error());
            failures += 1;
            ok(call());
        }
    };
    let mut model = Model { gpu: 1, handle: 0, fixture: Fixture::load(name) };
    let (path, options) = (c_path(&model.fixture.model), devbound_load_options { flags, ..options() });
    step(&mut || unsafe { devbound_init(1, std::ptr::null()) });
    step(&mut || unsafe { devbound_load(1, path.as_ptr(), &options, &mut model.handle) });
    let (inputs, outputs) = model.arrays(0, Place::Host);
    let (descriptors, mut allocated): (Vec<_>, _) =
        (inputs.iter().map(|input| input.descriptor).collect(), vec![devbound_tensor::default(); outputs.len()]);
    // A call that the driver fails halfway spoils the state, so each try starts afresh.
    let afresh =
        |call: &mut dyn FnMut() -> devbound_status| match unsafe { devbound_program_reset(1, model.handle, NULL) } {
            DEVBOUND_OK => call(),
            failure => failure,
        };
    step(&mut || afresh(&mut || model.execute_raw(&descriptors, &mut allocated, NULL)));
    for output in &mut allocated {
        step(&mut || unsafe { devbound_tensor_release(1, output, NULL) });
    }
    step(&mut || afresh(&mut || model.execute(&inputs, &outputs, NULL)));
    model.assert_outputs(0, &outputs, NULL);
    step(&mut || devbound_destroy(1, model.handle));
    step(&mut || devbound_shutdown(1));
    failures
}

fn fail_each_call_in_turn(name: &str, flags: u64) {
    capture_log(DEVBOUND_LOG_WARNING);
    // Holding the context keeps it from taking any leak with it.
    host::use_gpu(1);
    let (context, idle) = (host::use_gpu(0), sim::resources(1));
    let mut reported = 0;
    for nth in 1.. {
        let code = if nth % 2 == 0 { CUDA_ERROR_UNKNOWN } else { CUDA_ERROR_OUT_OF_MEMORY };
        let (failures, Some(function)) = sim::with_failing_call(nth, code, || life_cycle(name, flags)) else { break };
        assert_eq!(
            (sim::resources(1), host::current(), take_log()),
            (idle, context, vec![]),
            "after call {nth}, {function}, failed"
        );
        reported += failures;
    }
    assert!(reported > 50, "only {reported} failures were reported");
}

cases!(
    #[needs(Sm90)]
    fn after_a_device_side_assert_every_call_gives_the_first_report_and_clean_up_is_quiet() {
        capture_log(DEVBOUND_LOG_DEBUG);
        let gpu = start();
        let (encoder, finished, kernel) = (unguarded_encoder(gpu), Model::load(gpu, "et16-mlp"), Kernel::adder(gpu));
        let (stream, word, info) =
            (stream(gpu), alloc(gpu, 4, NULL), get_sized(|info| unsafe { devbound_device_get_info(gpu, info) }));
        let (event, mut output) =
            (get(|event| unsafe { devbound_event_create(gpu, event) }), [devbound_tensor::default()]);
        ok(finished.execute_raw(&[finished.arrays(0, Place::Host).0[0].descriptor], &mut output, stream));
        synchronize(gpu, stream);
        encoder.check_call(0, Place::Host, stream);
        take_log();

        ok(kernel.add(word, word, 1, stream));
        let (name, uuid) = (text(info.name.as_ptr()), text(info.uuid.as_ptr()));
        let phrases = [
            &format!("GPU {gpu} ({name}, {uuid})"),
            "assert",
            "kernel add; program ",
            "et16-encoder",
            "embedding",
            "host's own work",
            "new process",
        ];
        refused(run_out_of_range(&encoder, stream), DEVBOUND_ERROR_FAULT, &phrases);
        let report = last_error();
        assert!(!report.contains("et16-mlp"), "{report}");
        let later_calls: [&dyn Fn() -> devbound_status; 7] = [
            &|| devbound_health(gpu),
            &|| devbound_trim(gpu),
            &|| run_out_of_range(&encoder, NULL),
            &|| kernel.add(word, word, 1, stream),
            &|| unsafe { devbound_alloc(gpu, 4, NULL, &mut { NULL }) },
            &|| unsafe { devbound_load(gpu, c"model.pte".as_ptr(), std::ptr::null(), &mut 0) },
            &|| unsafe { devbound_init(gpu, std::ptr::null()) },
        ];
        later_calls.iter().for_each(|call| assert_eq!((call(), last_error()), (DEVBOUND_ERROR_FAULT, report.clone())));

        ok(unsafe { devbound_tensor_release(gpu, &mut output[0], stream) });
        free(gpu, word, stream);
        ok(devbound_event_destroy(gpu, event));
        ok(devbound_module_unload(gpu, kernel.module));
        ok(devbound_stream_destroy(gpu, stream));
        ok(devbound_destroy(gpu, encoder.handle));
        ok(devbound_shutdown(gpu));
        assert_eq!((later_calls[6](), take_log()), (DEVBOUND_ERROR_FAULT, vec![report]));
    }

    #[needs(Sm90)]
    fn after_a_fault_the_statistics_and_counters_are_still_given() {
        let model = Model::load(start(), "et16-mlp");
        let (gpu, kernel) = (model.gpu, Kernel::adder(model.gpu));
        model.check_all(Place::Host, NULL);
        let before = stats(gpu);
        ok(launch_wild(kernel, NULL));
        refused(unsafe { devbound_synchronize(gpu, NULL) }, DEVBOUND_ERROR_FAULT, &["fatal fault"]);

        let after = stats(gpu);
        let info = model.info();
        assert_eq!((after.in_use_bytes, after.peak_reserved_bytes), (before.in_use_bytes, before.peak_reserved_bytes));
        assert_eq!((info.calls, info.replays, info.failures), (2, 2, 0));
    }

    #[needs(Simulator)]
    fn a_system_whose_streams_cannot_write_a_word_still_gets_its_host_outputs() {
        let model = Model::load(start(), "et16-mlp");
        let stream = stream(model.gpu);
        model.check_call(0, Place::Host, stream);
        let calls = sim::trace(|| model.check_call(0, Place::Host, stream));
        let nth = calls.iter().position(|call| *call == "cuStreamWriteValue32_v2").unwrap() + 1;
        let ((), failed) =
            sim::with_failing_call(nth, CUDA_ERROR_NOT_SUPPORTED, || model.check_call(1, Place::Host, stream));
        assert_eq!(failed.unwrap(), "cuStreamWriteValue32_v2");
    }

    fn an_illegal_access_names_the_kernels_of_every_stream() {
        let kernel = Kernel::adder(start());
        let (guilty, other) = (stream(kernel.gpu), stream(kernel.gpu));
        synchronize(kernel.gpu, other);
        ok(launch_wild(kernel, guilty));
        refused(
            unsafe { devbound_synchronize(kernel.gpu, guilty) },
            DEVBOUND_ERROR_FAULT,
            &["illegal memory access", "kernel add", "DEVBOUND_DEBUG=1"],
        );
    }

    fn health_shows_a_fault_of_the_hosts_own() {
        let gpu = start();
        let stream = host_stream(gpu) as usize;
        ok(devbound_health(gpu));
        host::Kernel::add().launch(stream, 1, &[0x1230, 0x4560, 1]).check();
        assert_ne!(cu!(cuStreamSynchronize(stream)).0, 0);
        refused(devbound_health(gpu), DEVBOUND_ERROR_FAULT, &["last good wait: nothing", "host's own work"]);
    }

    #[needs(RealGpu)]
    fn health_shows_a_fault_that_nobody_has_waited_for() {
        let kernel = Kernel::adder(start());
        ok(launch_wild(kernel, stream(kernel.gpu)));
        host::eventually("the fault shows", || devbound_health(kernel.gpu) == DEVBOUND_ERROR_FAULT);
    }

    fn clean_up_that_is_first_to_meet_a_fault_succeeds() {
        capture_log(DEVBOUND_LOG_WARNING);
        let kernel = Kernel::adder(start());
        alloc(kernel.gpu, 4, NULL);
        ok(launch_wild(kernel, NULL));
        ok(devbound_shutdown(kernel.gpu));
        let log = take_log();
        assert!(log.len() == 1 && log[0].contains("kernel add"), "{log:?}");
    }

    #[needs(Simulator, Gpus(8))]
    fn seven_gpus_go_on_serving_when_the_eighth_faults() {
        let (running, faulted) = (&Barrier::new(8), &Barrier::new(8));
        let serve = |gpu: i32| {
            let (model, stream) = (Model::load(init(gpu), "et16-mlp"), stream(gpu));
            running.wait();
            (0..10).for_each(|_| model.check_all(Place::Device, stream));
            if gpu == 5 {
                ok(launch_wild(Kernel::adder(gpu), stream));
                refused(unsafe { devbound_synchronize(gpu, stream) }, DEVBOUND_ERROR_FAULT, &["GPU 5"]);
            }
            faulted.wait();
            assert_eq!(devbound_health(gpu), if gpu == 5 { DEVBOUND_ERROR_FAULT } else { DEVBOUND_OK });
            (0..10).filter(|_| gpu != 5).for_each(|_| model.check_all(Place::Host, stream));
            ok(devbound_shutdown(gpu));
        };
        std::thread::scope(|scope| (0..8).for_each(|gpu| _ = scope.spawn(move || serve(gpu))));
    }

    #[needs(Env("DEVBOUND_DEBUG", "1"))]
    fn debug_mode_names_the_launch_and_its_arguments() {
        let phrase = "in kernel add, with grid [1, 1, 1], block [1, 1, 1], 0 bytes of shared memory and arguments \
                      (0x0000000000001230, 0x0000000000004560, 0x00000007)";
        refused(launch_wild(Kernel::adder(start()), NULL), DEVBOUND_ERROR_FAULT, &[phrase]);
    }

    #[needs(Sm90, Env("DEVBOUND_DEBUG", "1"))]
    fn debug_mode_names_the_kernel_of_a_model() {
        let encoder = unguarded_encoder(start());
        encoder.check_all(Place::Host, NULL);
        assert_eq!(text(encoder.info().why_not_replayed), "DEVBOUND_DEBUG is set");
        refused(run_out_of_range(&encoder, NULL), DEVBOUND_ERROR_FAULT, &[", in kernel triton_", "arguments (0x"]);
        assert!(last_error().split_once(", with grid").unwrap().0.contains("embedding"), "{}", last_error());
    }

    #[needs(Simulator)]
    fn a_driver_that_fails_to_start_can_be_tried_again() {
        // Each failure is one call further on, since nothing is remembered until all have worked.
        for nth in 1..=3 {
            let (status, _) =
                sim::with_failing_call(nth, CUDA_ERROR_UNKNOWN, || unsafe { devbound_init(1, std::ptr::null()) });
            assert!(status != DEVBOUND_OK && last_error().contains("CUDA_ERROR_UNKNOWN"), "{}", last_error());
        }
        Model::load(init(1), "et16-mlp").check_all(Place::Host, NULL);
    }

    #[needs(Simulator, Seconds(600))]
    fn any_driver_call_of_a_replayed_program_may_fail() {
        fail_each_call_in_turn("et16-mlp", 0);
    }

    #[needs(Simulator, Seconds(600))]
    fn any_driver_call_of_a_package_with_state_may_fail() {
        fail_each_call_in_turn("pt2-stateful", 0);
    }

    #[needs(Simulator, Seconds(600))]
    fn any_driver_call_of_a_direct_run_may_fail() {
        fail_each_call_in_turn("pt2-branch", 0);
        fail_each_call_in_turn("pt2-stateful", DEVBOUND_LOAD_NO_REPLAY);
    }
);
