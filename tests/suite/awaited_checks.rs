//! Calls that wait for their checks of indices, and for no more.

use devbound::{ErrorKind, LoadOptions, Stream};

use crate::bad_indices::{self, LOOKUP, feed, spoilt};
use crate::support::*;

fn load(name: &str, flags: u64) -> Model {
    bad_indices::load(name, flags | DEVBOUND_LOAD_NO_TIMING)
}

fn load_decoder(gpu: &devbound::Gpu, decoder: &Decoder, replays: bool) -> devbound::Model {
    LoadOptions::new().replay(replays).load_model_bytes(gpu, &decoder.package(), None).unwrap()
}

cases!(
    #[needs(Sm90, Seconds(300))]
    fn a_call_returns_its_own_bad_index_and_no_wait_repeats_it() {
        for (name, flags, size) in [(LOOKUP, 0, 100), (LOOKUP, DEVBOUND_LOAD_NO_REPLAY, 100), ("et16-encoder", 0, 256)]
        {
            let model = load(name, flags);
            let (on, (inputs, outputs)) = (host_stream(model.gpu), spoilt(&model, [0, 1], size, Place::Device));
            for call in 0..2 {
                refused(model.execute(&inputs, &outputs, on), DEVBOUND_ERROR_BAD_INDEX, &["0 <= index < "]);
                model.check_call(call, Place::Device, on);
            }
            ok(model.check().0);
            assert_eq!(model.info().failures, 2);
        }
    }

    #[needs(Sm90)]
    fn a_model_that_checks_nothing_does_not_wait() {
        for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
            let model = load("et16-mlp", flags);
            let (on, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(1, Place::Device));
            // The first call loads kernels, for which the driver may wait.
            model.check_call(0, Place::Device, on);
            let gate = host::Gate::hold(on as _);
            ok(model.execute(&inputs, &outputs, on));
            gate.open();
            model.assert_outputs(1, &outputs, on);
        }
    }

    #[needs(Sm90)]
    fn one_with_state_and_no_checks_is_right_on_two_streams() {
        let model = load("pt2-stateful", 0);
        let streams = [(); 2].map(|()| host_stream(model.gpu));
        let calls = Vec::from_iter((0..model.fixture.calls.len()).map(|call| model.arrays(call, Place::Device)));
        for ((inputs, outputs), on) in calls.iter().zip(streams.iter().cycle()) {
            ok(model.execute(inputs, outputs, *on));
        }
        calls
            .iter()
            .enumerate()
            .for_each(|(call, (_, outputs))| model.assert_outputs(call, outputs, streams[call % 2]));
    }

    // The simulator lets a graph's event pass only at the graph's end.
    #[needs(RealGpu, Sm90)]
    fn a_call_returns_once_its_lookup_has_run_and_never_before() {
        let model = load("et16-encoder", 0);
        let (on, bad) = (host_stream(model.gpu), spoilt(&model, [0, 1], 256, Place::Device));
        let (inputs, outputs) = model.arrays(0, Place::Device);
        ok(unsafe { devbound_program_prepare(model.gpu, model.handle, &inputs[0].descriptor, 1, 1) });
        let is_left_queued = |_: &usize| {
            ok(model.execute(&inputs, &outputs, on));
            let is_queued = unsafe { devbound_synchronize_for(model.gpu, on, 0) } == DEVBOUND_ERROR_TIMEOUT;
            refused(model.execute(&bad.0, &bad.1, on), DEVBOUND_ERROR_BAD_INDEX, &["0 <= index < 256"]);
            is_queued
        };
        assert!((0..200).filter(is_left_queued).count() > 0);
        model.assert_outputs(0, &outputs, on);
    }

    fn awaited_and_submitted_calls_take_turns_on_one_state() {
        for replays in [true, false] {
            let ((gpu, stream), decoder) = (open_gpu(), Decoder::new(1));
            let (model, other) = (load_decoder(&gpu, &decoder, replays), Stream::new(&gpu).unwrap());
            let submit = |token, position| bad_indices::submit(&model, token, position, &other);
            // Each call has new addresses, as all results are kept.
            let tokens = [3, 4, 5, 9, 1, 7, 7, 2];
            let pairs = (0..4).map(|pair| 2 * pair).map(|at| {
                (at, feed(&model, tokens[at], at as i64, &stream).unwrap(), submit(tokens[at + 1], at as i64 + 1))
            });
            for (at, awaited, submitted) in Vec::from_iter(pairs) {
                assert_eq!(awaited.to_vec::<f32>().unwrap(), decoder.logits(&tokens[..=at]));
                let logits = submitted.wait().unwrap().remove(0).unwrap().to_vec::<f32>().unwrap();
                assert_eq!(logits, decoder.logits(&tokens[..=at + 1]));
            }

            let bad = submit(16, 8);
            fails(feed(&model, 5, 9, &stream), ErrorKind::StateSpoiled, "reset or restore");
            fails(bad.wait(), ErrorKind::BadIndex, "in kernel remember");
            model.reset(&stream).unwrap();
            fails(feed(&model, 5, 1 << 30, &stream), ErrorKind::BadIndex, "until it is reset");
            model.reset(&other).unwrap();
            assert_eq!(Decoder::feed(&model, &[9, 8], 0, &stream), decoder.logits(&[9, 8]));
        }
    }

    #[needs(Sm90)]
    fn a_program_that_insists_on_awaiting_refuses_a_capture_which_stays_valid() {
        let model = load(LOOKUP, DEVBOUND_LOAD_AWAIT_INDEX_CHECKS);
        let (on, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
        host::capture(on as _, || {
            refused(model.execute(&inputs, &outputs, on), DEVBOUND_ERROR_CAPTURE, &["awaits its index checks"])
        });
        model.check_call(0, Place::Device, on);
    }
);
