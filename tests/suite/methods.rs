//! One handle for a model with all its methods.

use devbound::{ErrorKind, LoadOptions};

use crate::shared_state::{load_both, twice};
use crate::support::*;

pub fn load_methods(gpu: i32, name: &str) -> devbound_model {
    get(|model| unsafe { devbound_model_load(gpu, c_path(&Fixture::load(name).model).as_ptr(), &options(), model) })
}

/// `forward` and `peek`.
pub fn methods_of(gpu: i32, model: devbound_model) -> [Model; 2] {
    [c"forward", c"peek"].map(|name| {
        let handle = get(|program| unsafe { devbound_model_get_method(gpu, model, name.as_ptr(), program) });
        Model { gpu, handle, fixture: Fixture::load("et16-methods") }
    })
}

#[track_caller]
pub fn check_calls([forward, peek]: &[Model; 2], calls: std::ops::Range<usize>, stream: Pointer) {
    for call in calls {
        if forward.fixture.calls[call].method.is_some() { peek } else { forward }.check_call(
            call,
            Place::Device,
            stream,
        );
    }
}

cases!(
    #[needs(Sm90)]
    fn the_methods_of_a_model_share_their_state_and_are_cloned_forked_and_reset_together() {
        for name in ["et16-methods", "et16-torch215-methods"] {
            let gpu = start();
            let (model, stream) = (load_methods(gpu, name), stream(gpu));
            let methods = methods_of(gpu, model);
            check_calls(&methods, 0..3, stream);
            let clone = get(|clone| unsafe { devbound_model_clone(gpu, model, clone) });
            let fork = get(|fork| unsafe { devbound_model_fork(gpu, model, NULL, fork) });
            check_calls(&methods, 3..6, stream);
            ok(unsafe { devbound_model_reset(gpu, model, NULL) });
            check_calls(&methods, 0..6, stream);
            ok(devbound_model_destroy(gpu, model));
            check_calls(&methods_of(gpu, clone), 0..6, stream);
            check_calls(&methods_of(gpu, fork), 3..6, stream);
            [clone, fork].into_iter().for_each(|model| ok(devbound_model_destroy(gpu, model)));
            synchronize(gpu, stream);
            ok(devbound_trim(gpu));
            assert_eq!(stats(gpu).in_use_bytes, 0);
        }
    }

    #[needs(Sm90)]
    fn a_method_is_not_parted_from_its_model() {
        let gpu = start();
        let (model, other) = (load_methods(gpu, "et16-methods"), Model::load(gpu, "et16-methods"));
        let methods = methods_of(gpu, model);
        let method = methods[0].handle;
        let attempts: [&dyn Fn() -> devbound_status; 5] = [
            &|| devbound_destroy(gpu, method),
            &|| unsafe { devbound_program_clone(gpu, method, &mut 0) },
            &|| unsafe { devbound_program_fork(gpu, method, NULL, &mut 0) },
            &|| devbound_program_replace(gpu, method, other.handle),
            &|| devbound_program_replace(gpu, other.handle, method),
        ];
        attempts.iter().for_each(|attempt| refused(attempt(), DEVBOUND_ERROR_INVALID_ARGUMENT, &["method of a model"]));
        refused(devbound_destroy(gpu, model), DEVBOUND_ERROR_INVALID_HANDLE, &["another kind: model"]);
        refused(devbound_model_destroy(gpu, method), DEVBOUND_ERROR_INVALID_HANDLE, &["another kind: program"]);
        let absent = unsafe { devbound_model_get_method(gpu, model, c"decode".as_ptr(), &mut 0) };
        refused(absent, DEVBOUND_ERROR_NOT_FOUND, &["\"decode\"", "forward, peek"]);
        check_calls(&methods, 0..6, NULL);

        ok(devbound_model_destroy(gpu, model));
        refused(devbound_program_seed(gpu, method, 1), DEVBOUND_ERROR_INVALID_HANDLE, &["stale"]);
        refused(devbound_model_destroy(gpu, model), DEVBOUND_ERROR_INVALID_HANDLE, &["model is stale"]);
    }

    fn prefill_and_decode_of_a_package_share_their_weights_and_their_cache() {
        let ((gpu, stream), decoder, tokens) = (open_gpu(), Decoder::new(1), [3, 1, 4, 1, 5]);
        let model = decoder.load(&gpu);
        assert_eq!(Vec::from_iter(model.methods().map(|(name, _)| name)), ["decode", "prefill"]);
        assert_eq!(gpu.memory_stats().unwrap().blocks_in_use, 2);
        assert_eq!(Decoder::feed(&model, &tokens[..4], 0, &stream), decoder.logits(&tokens[..4]));
        assert_eq!(Decoder::feed(&model, &tokens, 4, &stream), decoder.logits(&tokens));
    }

    #[needs(Sm90)]
    fn the_load_of_a_package_never_holds_equal_weights_twice() {
        let (gpu, name) = (start(), "pt2-encoder");
        let methods = load_both(name, &twice(name), 0).unwrap();
        assert!(stats(gpu).in_use_bytes > 0);
        assert_eq!(stats(gpu).peak_in_use_bytes, stats(gpu).in_use_bytes);
        for method in methods {
            method.check_call(0, Place::Device, NULL);
        }
    }

    #[needs(Sm90)]
    fn a_further_delegate_never_holds_a_second_copy_of_a_blob_of_weights() {
        let gpu = start();
        let mut model = 0;
        let mut add = || Lender::of("et12-mlp", <[u8]>::as_ptr).add(&mut model, c"forward", options()).unwrap();
        let first = add();
        let with_one = stats(gpu);
        let second = add();
        assert_eq!(stats(gpu).in_use_bytes, with_one.in_use_bytes);
        assert_eq!(stats(gpu).peak_in_use_bytes, with_one.peak_in_use_bytes);
        for method in [first, second] {
            method.check_call(0, Place::Device, NULL);
        }
    }

    fn weights_that_differ_only_in_their_last_element_are_not_shared() {
        let (gpu, stream) = open_gpu();
        let [one, mut other] = [1, 1].map(Decoder::new);
        *other.embedding.last_mut().unwrap() += 1.0;
        let package = zipped(&[one.members("prefill"), other.members("decode")].concat(), stored());
        let options = LoadOptions::new().state_sharing(devbound::StateSharing::Shared);
        let model = options.load_model_bytes(&gpu, &package, None).unwrap();
        assert_eq!(Decoder::feed(&model, &[3, 15], 0, &stream), one.logits(&[3, 15]));
        assert_eq!(Decoder::feed(&model, &[15], 0, &stream), other.logits(&[15]));
    }

    fn the_models_of_a_package_keep_different_weights_of_one_name_apart() {
        let ((gpu, stream), [one, other]) = (open_gpu(), [1, 2].map(Decoder::new));
        let package = zipped(&[one.members("prefill"), other.members("decode")].concat(), stored());
        let options = LoadOptions::new().state_sharing(devbound::StateSharing::Shared);
        let model = options.load_model_bytes(&gpu, &package, None).unwrap();
        assert_eq!(Decoder::feed(&model, &[3, 1], 0, &stream), one.logits(&[3, 1]));
        assert_eq!(Decoder::feed(&model, &[7], 0, &stream), other.logits(&[7]));

        let names = Vec::from_iter(model.weights().list().unwrap().into_iter().map(|weight| weight.name));
        assert_eq!(names, ["cache", "decode:embedding", "prefill:embedding"]);
        let update = |name| {
            model.weights().update(&[(name, devbound::TensorView::of_slice(&one.embedding, &[16, 16]))], &stream)
        };
        fails(update("embedding"), ErrorKind::InvalidArgument, "name one of decode:embedding, prefill:embedding");
        update("decode:embedding").unwrap();
        assert_eq!(Decoder::feed(&model, &[7], 0, &stream), one.logits(&[7]));
    }

    fn the_options_of_a_model_are_for_every_method_unless_a_declaration_names_one() {
        let ((gpu, _), package) = (open_gpu(), Decoder::new(1).package());
        let load = |options: LoadOptions| options.load_model_bytes(&gpu, &package, None);
        let alone = load(LoadOptions::new().method("decode")).unwrap();
        assert_eq!(Vec::from_iter(alone.methods().map(|(name, _)| name)), ["decode"]);
        fails(load(LoadOptions::new().method("encode")), ErrorKind::NotFound, "decode, prefill");
        fails(load(LoadOptions::new().declare("encode: input1[0] = 2")), ErrorKind::NotFound, "decode, prefill");
        let model = load(LoadOptions::new().replay(false).declare("prefill: input1[0] = 2 * input0[1]")).unwrap();
        assert!(model.methods().all(|(_, method)| method.why_not_replayed().unwrap().is_some()));
        assert_eq!(model.method("prefill").unwrap().input_shapes(&[Some(&[1, 3]), None]).unwrap()[1], [6]);
        assert_eq!(model.method("decode").unwrap().input_shapes(&[None, None]).unwrap()[1], [1]);
    }
);
