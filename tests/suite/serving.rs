//! State, clones, methods that share, and preparing for traffic.

use crate::support::*;

const STATEFUL: [&str; 2] = ["et16-stateful", "pt2-stateful"];

fn clone_of(model: &Model, name: &str) -> Model {
    let handle = get(|clone| unsafe { devbound_program_clone(model.gpu, model.handle, clone) });
    Model { gpu: model.gpu, handle, fixture: Fixture::load(name) }
}

/// A method of et16-methods, by itself.
pub fn method(name: &std::ffi::CStr) -> Model {
    Model::load_with(start(), "et16-methods", devbound_load_options { method: name.as_ptr(), ..options() })
}

pub fn lender() -> Lender {
    Lender::of("et16-methods", <[u8]>::as_ptr)
}

/// The same as a delegate of `model`.
#[track_caller]
pub fn delegate(name: &std::ffi::CStr, model: &mut devbound_model) -> Model {
    lender().add(model, name, options()).unwrap_or_else(|_| panic!("{}", last_error()))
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
        let mut model = 0;
        let [peek, forward] = [c"peek", c"forward"].map(|name| delegate(name, &mut model));
        let apart = method(c"peek");
        for place in [Place::Host, Place::Device] {
            for (index, call) in forward.fixture.calls.iter().enumerate() {
                if call.method.is_some() { &peek } else { &forward }.check_call(index, place, NULL);
            }
            apart.check_call(0, place, NULL);
            peek.reset(NULL);
        }
    }

    #[needs(Sm90)]
    fn a_model_takes_delegates_one_by_one_and_is_cloned_whole() {
        let mut model = 0;
        let [forward, peek, again] = [c"forward", c"peek", c"forward"].map(|name| delegate(name, &mut model));
        let gpu = peek.gpu;
        let names = |model| {
            let (mut names, mut count) = (std::ptr::null(), 0);
            ok(unsafe { devbound_model_list_methods(gpu, model, &mut names, &mut count) });
            Vec::from_iter((0..count).map(|index| text(unsafe { *names.add(index) })))
        };
        assert_eq!(names(model), ["forward", "peek", "forward#2"]);
        again.destroy();
        let methods = [forward, peek];
        crate::methods::check_calls(&methods, 0..3, NULL);
        let alone = unsafe { devbound_program_clone(gpu, methods[0].handle, &mut 0) };
        refused(alone, DEVBOUND_ERROR_INVALID_ARGUMENT, &["clone or fork that model"]);
        let clone = get(|clone| unsafe { devbound_model_clone(gpu, model, clone) });
        let fork = get(|fork| unsafe { devbound_model_fork(gpu, model, NULL, fork) });
        assert_eq!(names(clone), ["forward", "peek"]);
        crate::methods::check_calls(&crate::methods::methods_of(gpu, clone), 0..6, NULL);
        crate::methods::check_calls(&crate::methods::methods_of(gpu, fork), 3..6, NULL);

        methods.into_iter().for_each(Model::destroy);
        refused(
            unsafe { devbound_model_reset(gpu, model, NULL) },
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            &["no method left"],
        );
        delegate(c"peek", &mut model).check_call(0, Place::Host, NULL);
        ok(devbound_model_destroy(gpu, model));
        let of_file = lender().add(&mut crate::methods::load_methods(gpu, "et16-methods"), c"peek", options());
        refused(of_file.err().unwrap(), DEVBOUND_ERROR_INVALID_ARGUMENT, &["loaded from a file"]);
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
            match name {
                "et16-mlp" => refused(prepare(&model, 1), DEVBOUND_ERROR_UNSUPPORTED, &[reason]),
                _ => ok(prepare(&model, 1)),
            }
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
        let stock = method(c"peek");
        let (gpu, call) = (stock.gpu, &stock.fixture.calls[0]);
        let zeros = fixture::Tensor { bytes: vec![0; call.inputs[0].bytes.len()], ..call.inputs[0].clone() };
        let (nothing, (_, seen)) = ([Array::new(gpu, Place::Device, &zeros)], stock.arrays(0, Place::Device));
        ok(stock.execute(&nothing, &seen, NULL));
        let (buffer, mut weights) = (seen[0].values(NULL), lender().files[1].clone());
        let start = weights.windows(buffer.len()).position(|bytes| bytes == buffer).unwrap();
        weights[start..][..buffer.len()].fill(0);
        let flags = DEVBOUND_LOAD_SKIP_WEIGHT_CHECK;
        let load = |method: &std::ffi::CStr, model: &mut devbound_model| {
            let mut lender = lender();
            lender.files[1].clone_from(&weights);
            lender.add(model, method, devbound_load_options { flags, ..options() }).unwrap()
        };

        for is_loaded_first in [true, false] {
            let mut model = 0;
            let (peek, [first, second]) = (load(c"peek", &mut model), [stream(gpu), stream(gpu)]);
            let (inputs, outputs) = peek.arrays(1, Place::Device);
            let forward = is_loaded_first.then(|| load(c"forward", &mut model));
            ok(peek.execute(&nothing, &seen, first));
            ok(forward.unwrap_or_else(|| load(c"forward", &mut model)).execute(&inputs, &outputs, second));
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
