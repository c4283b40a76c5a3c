//! Each call has one verdict, which reaches its own caller and nobody else.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::bad_indices::{LOOKUP, LOOKUP_FAILURE, load, spoilt};
use crate::support::*;

const REPLAYED_AND_DIRECT: [u64; 2] = [0, DEVBOUND_LOAD_NO_REPLAY];

fn bad_inputs(model: &Model, place: Place) -> Vec<Array> {
    spoilt(model, [0, 3], 100, place).0
}

#[track_caller]
fn assert_overwritten(outputs: &[Array], stream: Pointer) {
    for output in outputs {
        assert!(output.values(stream).iter().all(|&byte| byte == 0xff), "an output still has values");
    }
}

fn wait(gpu: i32, event: devbound_event) -> devbound_status {
    devbound_event_wait(gpu, event, DEVBOUND_FOREVER)
}

/// A graph of the host's with one call of the lookup, and a function that launches it with a value for the first index.
fn captured_lookup(model: &Model, on: Pointer) -> (impl Fn(i64), Vec<Array>) {
    let (inputs, outputs) = model.arrays(0, Place::Device);
    let graph = host::instantiate(host::capture(on as _, || ok(model.execute(&inputs, &outputs, on))));
    let launch = move |value: i64| {
        ok(unsafe { devbound_copy(model.gpu, inputs[0].descriptor.data, (&raw const value).cast(), 8, on) });
        cu!(cuGraphLaunch(graph, on)).check();
    };
    (launch, outputs)
}

fn shut_down_with_a_callback_queued(shut_down: impl Fn(i32)) {
    static HAS_RETURNED: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn dawdle(_: Pointer, _: devbound_status, _: *const std::ffi::c_char) {
        std::thread::sleep(Duration::from_millis(50));
        HAS_RETURNED.store(true, SeqCst);
    }
    let model = load("et16-mlp", 0);
    let (gpu, on) = (model.gpu, host_stream(model.gpu));
    let (inputs, outputs) = model.arrays(0, Place::Device);
    let (input, mut output) = (inputs[0].descriptor, outputs[0].descriptor);
    ok(unsafe { devbound_submit(gpu, model.handle, &input, 1, &mut output, 1, on, 0, Some(dawdle), NULL) });
    shut_down(gpu);
    assert!(HAS_RETURNED.swap(false, SeqCst));
}

cases!(
    #[needs(Sm90)]
    fn a_failed_calls_outputs_never_hold_the_answer_before() {
        for flags in REPLAYED_AND_DIRECT {
            let model = load(LOOKUP, flags);
            let on = host_stream(model.gpu);
            let answer = &model.fixture.calls[0].outputs[0];
            for place in [Place::Device, Place::Host] {
                // Row-major, misaligned, with gaps, and backwards.
                for (strides, padding) in [([40, 8, 1], 0), ([40, 8, 1], 4), ([100, 20, 2], 0), ([-1, 2, -10], 0)] {
                    let outputs = [Array::strided(model.gpu, place, answer, &strides, padding)];
                    let status = model.execute(&bad_inputs(&model, place), &outputs, on);
                    refused(status, DEVBOUND_ERROR_BAD_INDEX, &LOOKUP_FAILURE);
                    host::synchronize(on as _);
                    assert_overwritten(&outputs, on);
                }
            }
            let (inputs, outputs) = (bad_inputs(&model, Place::Device), [Array::new(model.gpu, Place::Device, answer)]);
            let done = event(model.gpu);
            ok(model.submit(&inputs, &outputs, on, done, None));
            refused(wait(model.gpu, done), DEVBOUND_ERROR_BAD_INDEX, &LOOKUP_FAILURE);
            assert_overwritten(&outputs, on);
        }
    }

    #[needs(Sm90)]
    fn a_model_is_not_blamed_for_another_on_its_stream() {
        let [first, second] = REPLAYED_AND_DIRECT.map(|flags| load(LOOKUP, flags));
        let (on, done) = (stream(first.gpu), event(first.gpu));
        for (bad, good) in [(&first, &second), (&second, &first)] {
            let (inputs, outputs) = spoilt(bad, [0, 0], -101, Place::Device);
            refused(bad.execute(&inputs, &outputs, on), DEVBOUND_ERROR_BAD_INDEX, &["call "]);
            ok(bad.submit(&inputs, &outputs, on, done, None));
            good.check_all(Place::Device, on);
            good.check_all(Place::Host, on);
            synchronize(bad.gpu, on);
            ok(bad.check().0);
            refused(wait(bad.gpu, done), DEVBOUND_ERROR_BAD_INDEX, &LOOKUP_FAILURE);
        }
    }

    #[needs(Sm90)]
    fn of_two_threads_on_the_null_stream_only_the_bad_one_is_told() {
        let model = load(LOOKUP, 0);
        let (inputs, outputs) = spoilt(&model, [0, 0], 100, Place::Device);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..100).for_each(|_| model.check_call(1, Place::Device, NULL)));
            for _ in 0..100 {
                refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_BAD_INDEX, &LOOKUP_FAILURE);
            }
        });
    }

    #[needs(Sm90)]
    fn a_submitted_call_with_no_event_or_callback_returns_its_verdict() {
        for flags in REPLAYED_AND_DIRECT {
            let model = load(LOOKUP, flags);
            let (inputs, outputs) = spoilt(&model, [0, 0], 100, Place::Device);
            refused(model.submit(&inputs, &outputs, NULL, 0, None), DEVBOUND_ERROR_BAD_INDEX, &LOOKUP_FAILURE);
            model.check_call(0, Place::Device, NULL);
        }
    }

    #[needs(Sm90)]
    fn an_event_that_is_submitted_again_keeps_its_unread_failures() {
        let model = load(LOOKUP, 0);
        let (gpu, done) = (model.gpu, event(model.gpu));
        let calls = [true, false, true, false].map(|is_bad| match is_bad {
            true => spoilt(&model, [0, 0], 100, Place::Device),
            false => model.arrays(0, Place::Device),
        });
        for (inputs, outputs) in &calls {
            ok(model.submit(inputs, outputs, stream(gpu), done, None));
        }
        refused(wait(gpu, done), DEVBOUND_ERROR_BAD_INDEX, &["call 1 of"]);
        refused(wait(gpu, done), DEVBOUND_ERROR_BAD_INDEX, &["call 3 of"]);
        ok(wait(gpu, done));

        capture_log(DEVBOUND_LOG_WARNING);
        ok(model.submit(&calls[0].0, &calls[0].1, NULL, done, None));
        synchronize(gpu, NULL);
        ok(devbound_event_destroy(gpu, done));
        assert!(take_log().iter().any(|line| line.contains("before a wait had given this: call 5 of")));
    }

    #[needs(Sm90, Seconds(300))]
    fn a_failure_is_kept_while_thousands_of_others_come_and_go() {
        const OTHERS: u64 = 4500;
        let model = load(LOOKUP, 0);
        let (gpu, on) = (model.gpu, host_stream(model.gpu));
        let (inputs, outputs) = spoilt(&model, [0, 9], 100, Place::Device);
        let [first, others] = [(); 2].map(|()| event(gpu));
        ok(model.submit(&inputs, &outputs, on, first, None));
        for _ in 0..OTHERS {
            ok(model.submit(&inputs, &outputs, on, others, None));
        }
        for call in 2..2 + OTHERS {
            refused(wait(gpu, others), DEVBOUND_ERROR_BAD_INDEX, &[&format!("call {call} of")]);
        }
        refused(wait(gpu, first), DEVBOUND_ERROR_BAD_INDEX, &["call 1 of"]);
        assert_eq!(model.info().failures, 1 + OTHERS);
    }

    #[needs(Sm90)]
    fn a_bad_index_in_a_hosts_graph_is_fatal_by_default() {
        let model = load(LOOKUP, 0);
        let on = host_stream(model.gpu);
        let (launch, outputs) = captured_lookup(&model, on);
        launch(model.fixture.calls[0].inputs[0].values::<i64>()[0]);
        model.assert_outputs(0, &outputs, on);
        launch(100);
        refused(unsafe { devbound_synchronize(model.gpu, on) }, DEVBOUND_ERROR_FAULT, &["CUDA_ERROR_ASSERT"]);
    }

    #[needs(Sm90, Seconds(300))]
    fn a_host_that_promises_to_ask_is_told_of_each_bad_launch() {
        const MANY: usize = 1030;
        let model = load(LOOKUP, DEVBOUND_LOAD_CHECK_CAPTURED_CALLS);
        let on = host_stream(model.gpu);
        let (launch, outputs) = captured_lookup(&model, on);
        let good = model.fixture.calls[0].inputs[0].values::<i64>()[0];
        [good, 100].into_iter().for_each(&launch);
        assert_overwritten(&outputs, on);
        launch(good);
        model.assert_outputs(0, &outputs, on);
        refused(model.check().0, DEVBOUND_ERROR_BAD_INDEX, &["launch 2 of the captured call 1 of program"]);
        assert_eq!(model.check(), (DEVBOUND_OK, 0));

        (0..MANY).for_each(|_| launch(100));
        synchronize(model.gpu, on);
        refused(model.check().0, DEVBOUND_ERROR_BAD_INDEX, &["only the newest 1024 failures keep their details"]);
        (2..MANY).for_each(|_| assert_eq!(model.check(), (DEVBOUND_ERROR_BAD_INDEX, 1)));
        refused(model.check().0, DEVBOUND_ERROR_BAD_INDEX, &[&format!("launch {} of", 3 + MANY)]);
        assert_eq!((model.check(), model.info().failures), ((DEVBOUND_OK, 0), 1 + MANY as u64));
    }

    #[needs(Simulator, Seconds(300))]
    fn a_call_that_the_driver_fails_leaves_its_state_untouched_or_spoiled() {
        for flags in REPLAYED_AND_DIRECT {
            let mut spoiled = 0;
            for nth in 1.. {
                let model = load("pt2-stateful", flags);
                let (on, done, told) = (host_stream(model.gpu), event(model.gpu), Told::default());
                let (inputs, outputs) = model.arrays(0, Place::Device);
                let first_call = || model.submit(&inputs, &outputs, on, done, Some(&told));
                let (status, failed) = sim::with_failing_call(nth, testkit::code::CUDA_ERROR_UNKNOWN, first_call);
                // A host that is told of a failure makes the same call again.
                match if status == DEVBOUND_OK { status } else { model.execute(&inputs, &outputs, on) } {
                    DEVBOUND_OK => model.assert_outputs(0, &outputs, on),
                    again => {
                        refused(again, DEVBOUND_ERROR_STATE_SPOILED, &["CUDA_ERROR_UNKNOWN"]);
                        spoiled += 1;
                    }
                }
                synchronize(model.gpu, on);
                model.destroy();
                if failed.is_none() {
                    break;
                }
            }
            assert!(spoiled > 0);
        }
    }

    #[needs(Sm90)]
    fn the_last_shutdown_returns_only_after_every_callback() {
        shut_down_with_a_callback_queued(|gpu| ok(devbound_shutdown(gpu)));
    }

    #[needs(Simulator)]
    fn so_it_does_on_a_gpu_that_is_full() {
        for nth in 1..12 {
            shut_down_with_a_callback_queued(|gpu| {
                let full = testkit::code::CUDA_ERROR_OUT_OF_MEMORY;
                if sim::with_failing_call(nth, full, || devbound_shutdown(gpu)).0 != DEVBOUND_OK {
                    ok(devbound_shutdown(gpu));
                }
            });
        }
    }
);
