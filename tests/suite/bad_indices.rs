//! An index out of range fails its call, and nothing else. On the simulator, any access out of bounds is a fault.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use devbound::{ErrorKind, LoadOptions, Program, Stream, TensorView};

use crate::support::*;

/// Twice the rows of a table of 100 by 8, for 2 by 5 indices.
pub const LOOKUP: &str = "pt2default-token-lookup";
pub const LOOKUP_FAILURE: [&str; 2] = ["in kernel triton_poi_fused_embedding_mul_0", "0 <= index < 100"];

/// The first call's tensors, with `value` at one place of an input.
pub fn spoilt(model: &Model, [input, at]: [usize; 2], value: i64, place: Place) -> (Vec<Array>, Vec<Array>) {
    let ((mut inputs, outputs), mut tensor) = (model.arrays(0, place), model.fixture.calls[0].inputs[input].clone());
    tensor.bytes[8 * at..][..8].copy_from_slice(&value.to_ne_bytes());
    inputs[input] = Array::new(model.gpu, place, &tensor);
    (inputs, outputs)
}

fn bad_values(size: i64) -> [i64; 3] {
    [size, -(1 << 40), 1 << 40]
}

pub fn load(name: &str, flags: u64) -> Model {
    Model::load_with(start(), name, devbound_load_options { flags, ..options() })
}

/// Tries each bad value in every `step`th place of an input, and a good call after each.
fn check_places(model: &Model, input: usize, size: i64, step: usize, phrases: &[&str]) {
    assert!(model.info().why_unguarded.is_null(), "{}", text(model.info().why_unguarded));
    let places = (0..model.fixture.calls[0].inputs[input].bytes.len() / 8).step_by(step);
    for (at, value) in places.flat_map(|at| bad_values(size).map(|value| (at, value))) {
        let (inputs, outputs) = spoilt(model, [input, at], value, Place::Host);
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_BAD_INDEX, phrases);
        model.check_call(0, Place::Host, NULL);
    }
    assert_eq!(2 * model.info().failures, model.info().calls);
}

pub fn feed(model: &devbound::Model, token: i64, position: i64, stream: &Stream) -> devbound::Result<devbound::Tensor> {
    let (tokens, positions) = ([token], [position]);
    let inputs = [TensorView::of_slice(&tokens, &[1, 1]), TensorView::of_slice(&positions, &[1])];
    Ok(model.method("decode")?.run(&inputs, stream)?.remove(0).unwrap())
}

pub fn submit(model: &devbound::Model, token: i64, position: i64, stream: &Stream) -> devbound::Pending {
    let (tokens, positions) = ([token], [position]);
    let inputs = [TensorView::of_slice(&tokens, &[1, 1]), TensorView::of_slice(&positions, &[1])];
    model.method("decode").unwrap().submit(&inputs, stream).unwrap()
}

/// In one of three ways, by `way`.
fn look_up(program: &Program, indices: &[i64], way: usize, stream: &Stream) -> devbound::Result<Vec<f32>> {
    let (inputs, mut rows) = ([TensorView::of_slice(indices, &[2, 5])], vec![0.0; 80]);
    match way % 3 {
        0 => program.run_into(&inputs, &[TensorView::of_mut_slice(&mut rows, &[2, 5, 8])], stream).map(|()| rows),
        1 => program.run(&inputs, stream)?.remove(0).unwrap().to_vec(),
        _ => program.submit(&inputs, stream)?.wait()?.remove(0).unwrap().to_vec(),
    }
}

/// Eight threads make `calls` calls, one in a hundred of them bad, while the weights change 100 times.
fn serve_while_weights_change(calls: usize) {
    const VERSIONS: usize = 100;
    let (gpu, stream) = open_gpu();
    let (program, _) = load_fixture(&gpu, LOOKUP);
    let name = program.weights().list().unwrap().remove(0).name;
    let set_version = |version: usize| {
        let table = Vec::from_iter((0..800).map(|at| (1000 * version + at) as f32));
        program.weights().update(&[(&name, TensorView::of_slice(&table, &[100, 8]))], &stream).unwrap();
    };
    let settled =
        || gpu.trim().and_then(|()| gpu.memory_stats()).map(|it| (it.in_use_bytes, it.blocks_in_use)).unwrap();
    set_version(0);
    program.prepare(&[&[2, 5]], 8).unwrap();
    let (at_first, [begun, newest], mut reserved) = (settled(), [0; 2].map(AtomicUsize::new), Vec::new());
    let serve = || {
        let stream = Stream::new(&gpu).unwrap();
        while let number = begun.fetch_add(1, SeqCst)
            && number < calls
        {
            // So that the changes are spread over the whole run.
            host::eventually("the weights change", || newest.load(SeqCst) + 2 >= number * VERSIONS / calls);
            let (mut indices, least) =
                (Vec::from_iter((0..10).map(|at| ((number + 7 * at) % 100) as i64)), newest.load(SeqCst));
            if number % 100 == 99 {
                indices[number / 100 % 10] = bad_values(100)[number / 1000 % 3];
                fails(look_up(&program, &indices, number / 100, &stream), ErrorKind::BadIndex, LOOKUP_FAILURE[1]);
                continue;
            }
            let rows = look_up(&program, &indices, number, &stream).unwrap();
            let version = rows[0] as usize / 2000;
            let expected = (0..80).map(|at| 2.0 * (1000 * version + 8 * indices[at / 8] as usize + at % 8) as f32);
            assert!((least..=newest.load(SeqCst) + 1).contains(&version) && expected.eq(rows), "call {number}");
        }
    };
    std::thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(serve));
        for version in 1..=VERSIONS {
            host::eventually("more calls are made", || begun.load(SeqCst) >= (version - 1) * calls / VERSIONS);
            set_version(version);
            newest.store(version, SeqCst);
            reserved.push(gpu.memory_stats().unwrap().reserved_bytes);
        }
    });
    let info = program.info().unwrap();
    assert_eq!([info.calls, info.failures], [calls, calls / 100].map(|count| count as u64));
    assert_eq!((settled(), reserved[VERSIONS - 1]), (at_first, reserved[VERSIONS / 4]), "{reserved:?}");
}

cases!(
    #[needs(Sm90)]
    fn a_lookup_refuses_each_bad_index_and_answers_the_next_call() {
        for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
            check_places(&load(LOOKUP, flags), 0, 100, 1, &LOOKUP_FAILURE);
        }
    }

    #[needs(Sm90, Env("DEVBOUND_DEBUG", "1"))]
    fn so_it_does_in_debug_mode() {
        check_places(&load(LOOKUP, 0), 0, 100, 9, &LOOKUP_FAILURE);
    }

    #[needs(Sm90, Seconds(300))]
    fn an_embedding_that_is_fused_with_a_norm_survives_also_when_prepared() {
        let step = if sim::is_simulated() { 1000 } else { 1 };
        check_places(&load("pt2-encoder", 0), 0, 256, step, &["embedding", "0 <= index < 256"]);
        let model = load("et16-encoder", DEVBOUND_LOAD_NO_TIMING);
        let input = &model.arrays(0, Place::Host).0[0];
        ok(unsafe { devbound_program_prepare(model.gpu, model.handle, &input.descriptor, 1, 1) });
        check_places(&model, 0, 256, step, &["embedding", "0 <= index < 256"]);
    }

    #[needs(Sm90)]
    fn our_own_operators_survive() {
        check_places(&load("pt2default-bags", 0), 0, 1000, 5, &["devbound_embedding_bags", "0 <= index < "]);
        check_places(&load("pt2default-bags", 0), 1, 13, 1, &["offsets out of order"]);
        check_places(&load("et16-scatter", 0), 1, 8, 5, &["devbound_locate", "0 <= index < 8"]);
    }

    #[needs(Simulator, Seconds(300))]
    fn a_failure_of_the_driver_in_a_guarded_call_loses_no_later_verdict() {
        for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
            for nth in 1.. {
                let model = load(LOOKUP, flags);
                let (good, bad) = (model.arrays(0, Place::Host), spoilt(&model, [0, 0], 100, Place::Host));
                let both = || [&bad, &good].map(|(inputs, outputs)| model.execute(inputs, outputs, NULL));
                let (statuses, failed) =
                    sim::with_failing_call(nth, cudarc::driver::sys::CUresult::CUDA_ERROR_UNKNOWN, both);
                assert!(statuses[0] != DEVBOUND_OK && statuses[1] != DEVBOUND_ERROR_BAD_INDEX, "{failed:?}");
                assert_eq!([both(), both()], [[DEVBOUND_ERROR_BAD_INDEX, DEVBOUND_OK]; 2], "call {nth}, {failed:?}");
                model.assert_outputs(0, &good.1, NULL);
                model.destroy();
                if failed.is_none() {
                    break;
                }
            }
        }
    }

    #[needs(RealGpu, Sm90, Staged("models/et16-decoder", "large-models"))]
    fn an_exported_decoder_is_right_again_after_a_bad_token_or_position_and_a_reset() {
        let model = load("et16-decoder", 0);
        for (input, value) in [0, 1].into_iter().flat_map(|input| bad_values(1 << 20).map(|value| (input, value))) {
            let (inputs, outputs) = spoilt(&model, [input, 0], value, Place::Host);
            refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_BAD_INDEX, &["index out of bounds"]);
            refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_STATE_SPOILED, &["reset or restore"]);
            model.reset(NULL);
            model.check_all(Place::Device, NULL);
            model.reset(NULL);
        }
    }

    #[needs(Sm90)]
    fn a_reset_of_a_guarded_model_without_state_races_with_no_call() {
        let model = load(LOOKUP, 0);
        let [resetting, calling] = [(); 2].map(|()| stream(model.gpu));
        model.check_call(0, Place::Device, calling);
        model.reset(resetting);
        model.check_call(0, Place::Device, calling);
        synchronize(model.gpu, resetting);
    }

    #[needs(Sm90)]
    fn a_guarded_model_is_cleaned_up_after_a_context_reset_has_taken_its_log() {
        let models = [0, DEVBOUND_LOAD_NO_REPLAY].map(|flags| load(LOOKUP, flags));
        for model in &models {
            let (inputs, outputs) = spoilt(model, [0, 0], 100, Place::Device);
            ok(model.submit(&inputs, &outputs, NULL, event(model.gpu), None));
        }
        let gpu = models[0].gpu;
        cu!(cuDevicePrimaryCtxReset_v2(gpu)).check();
        refused(unsafe { devbound_synchronize(gpu, NULL) }, DEVBOUND_ERROR_CONTEXT_RESET, &[]);
        models.into_iter().for_each(Model::destroy);
        check_places(&load(LOOKUP, 0), 0, 100, 10, &LOOKUP_FAILURE);
    }

    // The decoder's second kernel walks the cache from the position, which only its first kernel checks.
    fn a_spoiled_state_says_so_until_it_is_reset_or_restored() {
        for replays in [true, false] {
            let ((gpu, stream), decoder) = (open_gpu(), Decoder::new(1));
            let model = LoadOptions::new().replay(replays).load_model_bytes(&gpu, &decoder.package(), None).unwrap();
            let (clone, other) = (model.try_clone().unwrap(), Stream::new(&gpu).unwrap());
            Decoder::feed(&model, &[3, 4], 0, &stream);
            let saved = model.state().to_bytes(&stream).unwrap();

            let bad = submit(&model, 5, 1 << 30, &stream);
            fails(feed(&model, 5, 2, &other), ErrorKind::StateSpoiled, "reset or restore it: call 1 of program");
            fails(bad.wait(), ErrorKind::BadIndex, "in kernel remember: index out of bounds: 0 <= index < 16");
            fails(feed(&model, 5, 2, &stream), ErrorKind::StateSpoiled, "in kernel remember");
            fails(model.state().to_bytes(&stream), ErrorKind::StateSpoiled, "reset or restore");
            fails(model.fork(&stream), ErrorKind::StateSpoiled, "reset or restore");
            fails(model.method("prefill").unwrap().take_failure(), ErrorKind::StateSpoiled, "reset or restore");
            assert_eq!(Decoder::feed(&clone, &[7], 0, &stream), decoder.logits(&[7]));

            model.state().restore_bytes(&saved, &stream).unwrap();
            assert_eq!(Decoder::feed(&model, &[3, 4, 5], 2, &stream), decoder.logits(&[3, 4, 5]));
            // A reset that is queued before the failure is known counts too.
            let bad = submit(&model, 16, 3, &stream);
            model.reset(&other).unwrap();
            assert_eq!(Decoder::feed(&model, &[9, 8], 0, &other), decoder.logits(&[9, 8]));
            fails(bad.wait(), ErrorKind::BadIndex, "until it is reset");
            assert_eq!(Decoder::feed(&model, &[9, 8, 1], 2, &stream), decoder.logits(&[9, 8, 1]));
        }
    }

    #[needs(Sm90)]
    fn a_model_whose_ptx_cannot_be_guarded_loads_unguarded_and_says_so() {
        let mut members = members_of(LOOKUP);
        let (_, cubin) = members.iter_mut().find(|(path, _)| path.ends_with(".cubin")).unwrap();
        // The way to the failure gets a step that only some threads take.
        let usual = b"mov.b64 \t%rd19, assertFunc_0;";
        let at = memchr::memmem::find(cubin, usual).unwrap();
        cubin[at..][..usual.len()].copy_from_slice(b"@%p1 mov.b64 %rd19, 0;       ");
        let (package, reason) = (zipped(&members, stored()), "mul_0 has an assertion of an unknown form");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &package).unwrap();
        let inspect = |path| devbound::inspect::describe_with_needs(path, None).unwrap().1.remove(0).why_unguarded;
        assert!(inspect(file.path()).unwrap().ends_with(reason));
        let fixture = Fixture::load(LOOKUP);
        assert_eq!(inspect(&fixture.model), None);

        capture_log(DEVBOUND_LOG_WARNING);
        let model = Model::from_bytes(start(), LOOKUP, &package, options()).unwrap();
        assert!(text(model.info().why_unguarded).ends_with(reason));
        let [warning] = &take_log()[..] else { panic!("there is one warning") };
        assert!(warning.starts_with("a bad index will be a fatal fault") && warning.ends_with(reason), "{warning}");
        model.check_all(Place::Host, NULL);
        let (inputs, outputs) = spoilt(&model, [0, 0], 100, Place::Host);
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_FAULT, &["CUDA_ERROR_ASSERT"]);
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_DRIVER_VERSION", "12040"))]
    fn a_model_keeps_its_guards_on_the_oldest_driver() {
        check_places(&load(LOOKUP, 0), 0, 100, 10, &LOOKUP_FAILURE);
    }

    #[needs(Sm90)]
    fn so_does_one_from_a_toolkit_that_is_newer_than_the_driver() {
        let mut members = members_of(LOOKUP);
        let (_, cubin) = members.iter_mut().find(|(path, _)| path.ends_with(".cubin")).unwrap();
        let at = memchr::memmem::find(cubin, b".version ").unwrap();
        cubin[at..][..12].copy_from_slice(b".version 9.9");
        let model = Model::from_bytes(start(), LOOKUP, &zipped(&members, stored()), options()).unwrap();
        check_places(&model, 0, 100, 10, &LOOKUP_FAILURE);
    }

    #[needs(Sm90)]
    fn guarded_kernels_are_kept_on_disk_and_damage_costs_only_time() {
        let cache = tempfile::tempdir().unwrap();
        unsafe { std::env::set_var("DEVBOUND_CACHE", cache.path()) };
        let check = || check_places(&load(LOOKUP, 0), 0, 100, 10, &LOOKUP_FAILURE);
        check();
        let file = std::fs::read_dir(cache.path().join("kernels")).unwrap().next().unwrap().unwrap().path();
        let whole = std::fs::read(&file).unwrap();
        if sim::is_simulated() {
            assert!(!sim::trace(check).iter().any(|call| call.contains("cuLink")));
        }
        for damaged in [&whole[..whole.len() / 2], &[], &[&whole[..100], b"!", &whole[101..]].concat()] {
            std::fs::write(&file, damaged).unwrap();
            check();
            assert_eq!(std::fs::read(&file).unwrap().len(), whole.len());
        }
    }

    #[needs(Simulator, Seconds(300))]
    fn eight_threads_are_served_through_bad_calls_and_new_weights() {
        serve_while_weights_change(3000);
    }

    #[needs(RealGpu, Sm90, Seconds(300))]
    fn so_they_are_for_100_000_calls() {
        serve_while_weights_change(100_000);
    }
);
