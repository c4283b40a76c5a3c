//! State, clones, methods that share, and preparing for traffic.

use crate::support::*;

const STATEFUL: [&str; 2] = ["et16-stateful", "pt2-stateful"];

fn clone_of(model: &Model, name: &str) -> Model {
    let handle = get(|clone| unsafe { devbound_program_clone(model.gpu, model.handle, clone) });
    Model { gpu: model.gpu, handle, fixture: Fixture::load(name) }
}

pub fn method_of(fixture: &str, name: &std::ffi::CStr, share_with: devbound_program) -> Model {
    Model::load_with(start(), fixture, devbound_load_options { method: name.as_ptr(), share_with, ..options() })
}

pub fn method(name: &std::ffi::CStr, share_with: devbound_program) -> Model {
    method_of("et16-methods", name, share_with)
}

fn prepare(model: &Model, concurrency: usize) -> devbound_status {
    let (inputs, _) = model.arrays(0, Place::Host);
    let descriptors: Vec<_> = inputs.iter().map(|input| input.descriptor).collect();
    unsafe { devbound_program_prepare(model.gpu, model.handle, descriptors.as_ptr(), descriptors.len(), concurrency) }
}

cases!(
    #[needs(Sm90, Timing)]
    fn preparing_and_refused_calls_leave_the_state_alone() {
        for name in STATEFUL {
            let model = Model::load(start(), name);
            ok(prepare(&model, 2));
            for call in 0..model.fixture.calls.len() {
                let (inputs, mut outputs) = model.arrays(call, Place::Host);
                outputs[0].descriptor.dtype.code = DEVBOUND_DTYPE_INT;
                refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_TENSOR_MISMATCH, &["output 0"]);
                model.check_call(call, Place::Host, NULL);
            }
        }
    }

    #[needs(Sm90)]
    fn calls_and_resets_on_different_streams_apply_in_order() {
        for (name, flags) in STATEFUL.into_iter().flat_map(|name| [(name, 0), (name, DEVBOUND_LOAD_NO_REPLAY)]) {
            let model = Model::load_with(start(), name, devbound_load_options { flags, ..options() });
            let (streams, count) = ([stream(model.gpu), host_stream(model.gpu), NULL], model.fixture.calls.len());
            let calls: Vec<_> = (0..2 * count).map(|index| model.arrays(index % count, Place::Device)).collect();
            for (index, (inputs, outputs)) in calls.iter().enumerate() {
                if index == count {
                    model.reset(streams[1]);
                }
                ok(model.execute(inputs, outputs, streams[index % 3]));
            }
            for (index, (_, outputs)) in calls.iter().enumerate().rev() {
                model.assert_outputs(index % count, outputs, streams[index % 3]);
            }
        }
    }

    #[needs(Sm90)]
    fn a_clone_has_fresh_state_and_outlives_the_original() {
        for name in STATEFUL {
            let original = Model::load(start(), name);
            (0..2).for_each(|call| original.check_call(call, Place::Host, NULL));
            let clone = clone_of(&original, name);
            clone.check_call(0, Place::Host, NULL);
            original.check_call(2, Place::Host, NULL);
            original.destroy();
            (1..3).for_each(|call| clone.check_call(call, Place::Device, NULL));
            assert!(clone.info().state_bytes > 0);
        }
    }

    #[needs(Sm90)]
    fn a_clone_shares_the_weights() {
        let original = Model::load(start(), "et16-encoder");
        let before = stats(original.gpu).in_use_bytes;
        let clone = clone_of(&original, "et16-encoder");
        assert!(stats(clone.gpu).in_use_bytes - before < before / 100);
        clone.check_all(Place::Host, NULL);
        assert_eq!((clone.info().state_bytes, clone.info().weight_bytes), (0, original.info().weight_bytes));
    }

    #[needs(Sm90)]
    fn methods_share_their_state_only_when_asked() {
        let peek = method(c"peek", 0);
        let (forward, apart) = (method(c"forward", peek.handle), method(c"peek", 0));
        for place in [Place::Host, Place::Device] {
            for (index, call) in forward.fixture.calls.iter().enumerate() {
                if call.method.is_some() { &peek } else { &forward }.check_call(index, place, NULL);
            }
            apart.check_call(0, place, NULL);
            peek.reset(NULL);
        }
    }

    #[needs(Sm90, Timing)]
    fn a_prepared_program_allocates_nothing_under_traffic_and_survives_a_trim() {
        let model = Model::load(start(), "et16-dynamic");
        ok(prepare(&model, 3));
        ok(devbound_trim(model.gpu));
        let (before, scratch_bytes) = (stats(model.gpu), model.info().scratch_bytes);
        ok(devbound_set_memory_limit(model.gpu, before.in_use_bytes));
        std::thread::scope(|scope| {
            (0..6).for_each(|_| {
                _ = scope.spawn(|| (0..5).for_each(|_| model.check_call(0, Place::Host, stream(model.gpu))))
            });
        });
        assert_eq!(
            (stats(model.gpu).in_use_bytes, model.info().scratch_bytes, model.info().replays),
            (before.in_use_bytes, scratch_bytes, 30)
        );
    }

    #[needs(Sm90)]
    fn threads_that_prepare_at_once_keep_as_much_scratch_as_one() {
        let [alone, shared] = [(); 2].map(|()| Model::load(start(), "et16-encoder"));
        ok(prepare(&alone, 8));
        let together = std::sync::Barrier::new(8);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    together.wait();
                    ok(prepare(&shared, 8));
                });
            }
        });
        assert_eq!(shared.info().scratch_bytes, alone.info().scratch_bytes);
    }

    #[needs(Sm90, Timing)]
    fn memory_runs_out_at_prepare_and_the_program_still_works() {
        let model = Model::load(start(), "et16-encoder");
        ok(devbound_set_memory_limit(model.gpu, 4 << 20));
        refused(prepare(&model, 1000), DEVBOUND_ERROR_OUT_OF_MEMORY, &["limit of 4194304"]);
        model.check_all(Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn a_program_says_why_it_does_not_replay() {
        assert!(Model::load(start(), "et16-mlp").info().why_not_replayed.is_null());
        let without = devbound_load_options { flags: DEVBOUND_LOAD_NO_REPLAY, ..options() };
        for (name, options, reason) in [
            ("pt2-branch", options(), "reads a value from the GPU"),
            ("pt2-cpu-step", options(), "CPU"),
            ("et16-mlp", without, "options"),
        ] {
            let model = Model::load_with(start(), name, options);
            assert!(text(model.info().why_not_replayed).contains(reason), "{}", text(model.info().why_not_replayed));
            refused(prepare(&model, 1), DEVBOUND_ERROR_UNSUPPORTED, &[reason]);
        }
    }

    #[needs(Sm90)]
    fn statistics_and_health_do_not_wait_for_the_gpu() {
        let model = Model::load(start(), "et16-mlp");
        let (stream, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
        model.check_call(0, Place::Device, stream);
        let gate = host::Gate::hold(stream as usize);
        ok(model.execute(&inputs, &outputs, stream));
        let info = model.info();
        ok(devbound_health(model.gpu));
        refused(unsafe { devbound_synchronize_for(model.gpu, stream, 2000) }, DEVBOUND_ERROR_TIMEOUT, &["2ms"]);
        assert!(info.calls == 2 && info.replays == 2 && info.scratch_bytes > 0 && info.weight_bytes > 0, "{info:?}");
        gate.open();
        ok(unsafe { devbound_synchronize_for(model.gpu, stream, 60_000_000) });
        model.assert_outputs(0, &outputs, stream);
    }

    #[needs(Sm90)]
    fn a_reader_of_zeroed_state_runs_before_the_first_writer_that_follows_it() {
        // With an input of zeros, `peek` returns the buffer.
        let stock = method(c"peek", 0);
        let (gpu, call) = (stock.gpu, &stock.fixture.calls[0]);
        let zeros = fixture::Tensor { bytes: vec![0; call.inputs[0].bytes.len()], ..call.inputs[0].clone() };
        let (nothing, (_, seen)) = ([Array::new(gpu, Place::Device, &zeros)], stock.arrays(0, Place::Device));
        ok(stock.execute(&nothing, &seen, NULL));
        let (buffer, path) = (seen[0].values(NULL), &stock.fixture.model);
        let [program, mut weights] =
            [path.clone(), path.with_file_name("aoti_cuda_blob.ptd")].map(|path| std::fs::read(path).unwrap());
        let start = weights.windows(buffer.len()).position(|bytes| bytes == buffer).unwrap();
        weights[start..][..buffer.len()].fill(0);
        let flags = DEVBOUND_LOAD_SKIP_WEIGHT_CHECK;
        let load = |method: &std::ffi::CStr, share_with| {
            let options = devbound_load_options { method: method.as_ptr(), share_with, flags, ..options() };
            let [(model, model_bytes), (data, data_bytes)] = [&program, &weights].map(|it| (it.as_ptr(), it.len()));
            let handle = get(|handle| unsafe {
                devbound_load_bytes(gpu, model.cast(), model_bytes, data.cast(), data_bytes, &options, handle)
            });
            Model { gpu, handle, fixture: Fixture::load("et16-methods") }
        };

        for is_loaded_first in [true, false] {
            let (peek, [first, second]) = (load(c"peek", 0), [stream(gpu), stream(gpu)]);
            let (inputs, outputs) = peek.arrays(1, Place::Device);
            let forward = is_loaded_first.then(|| load(c"forward", peek.handle));
            ok(peek.execute(&nothing, &seen, first));
            ok(forward.unwrap_or_else(|| load(c"forward", peek.handle)).execute(&inputs, &outputs, second));
            synchronize(gpu, second);
            seen[0].assert_matches(&zeros, first);
        }
    }

    #[needs(Sm90)]
    fn a_failed_prepare_leaves_an_earlier_one_standing() {
        let model = Model::load(start(), "et16-encoder");
        ok(prepare(&model, 2));
        let scratch_bytes = model.info().scratch_bytes;
        ok(devbound_set_memory_limit(model.gpu, stats(model.gpu).in_use_bytes + scratch_bytes));
        refused(prepare(&model, 100), DEVBOUND_ERROR_OUT_OF_MEMORY, &["limit"]);
        assert_eq!(model.info().scratch_bytes, scratch_bytes);
    }
);
