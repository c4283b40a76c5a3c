//! Forking, saving and restoring state.

use std::path::{Path, PathBuf};

use devbound::{ErrorKind, Gpu, LoadOptions, Program, Stream, TensorView};
use safetensors::SafeTensors;

use crate::methods::{check_calls, load_methods, methods_of};
use crate::serving::method;
use crate::support::*;

/// The last cannot be recorded, so its state shows only once it has run.
const STATEFUL: [&str; 4] = ["et16-stateful", "pt2-stateful", "pt2default-pickled", "pt2default-counted"];

/// Saved by version 1 of the format, after the first three calls of these fixtures. They must always be restored.
const KEPT: [(&str, &[u8]); 2] = [
    ("et16-stateful", include_bytes!("../states/1/et16-stateful.safetensors")),
    ("pt2-stateful", include_bytes!("../states/1/pt2-stateful.safetensors")),
];

fn after_calls(gpu: &Gpu, name: &str, count: usize, stream: &Stream) -> (Program, Fixture) {
    let (program, fixture) = load_fixture(gpu, name);
    fixture.calls[..count].iter().for_each(|call| check_answer(&program, call, stream));
    (program, fixture)
}

fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    [&bytes[..at], new.as_bytes(), &bytes[at + old.len()..]].concat()
}

/// Ten greedy steps of the toy decoder after `tokens`, of which it has yet to see the last.
fn ten_steps(model: &devbound::Model, tokens: &mut Vec<i64>, stream: &Stream) -> Vec<Vec<f32>> {
    let step = |_| {
        let logits = Decoder::feed(model, tokens, tokens.len() - 1, stream);
        tokens.push(Decoder::best(&logits));
        logits
    };
    (0..10).map(step).collect()
}

fn shared_folder() -> PathBuf {
    std::env::var_os("SAVED_IN").unwrap().into()
}

/// Runs `part` in another process, which takes GPU 0, and returns what it prints.
fn in_another_process(part: fn(), folder: &Path) -> String {
    child::succeed(child::part(part).env("SAVED_IN", folder)).stdout
}

fn go_on_with_the_toy_decoder() {
    let (gpu, folder) = (Gpu::open(0).unwrap(), shared_folder());
    let (model, stream) =
        (devbound::Model::load(&gpu, folder.join("decoder.pt2")).unwrap(), Stream::new(&gpu).unwrap());
    model.state().restore(folder.join("state"), &stream).unwrap();
    let mut tokens = serde_json::from_slice(&std::fs::read(folder.join("tokens")).unwrap()).unwrap();
    print!("{:?}", ten_steps(&model, &mut tokens, &stream));
}

fn save_the_toy_decoder_at_step_10() {
    let ((gpu, stream), decoder, folder) = (open_gpu(), Decoder::new(1), tempfile::tempdir().unwrap());
    let (model, mut tokens) = (devbound::Model::load(&gpu, decoder.write(&folder)).unwrap(), vec![3, 1, 4]);
    tokens.push(Decoder::best(&Decoder::feed(&model, &tokens, 0, &stream)));
    ten_steps(&model, &mut tokens, &stream);
    model.state().save(folder.path().join("state"), &stream).unwrap();
    std::fs::write(folder.path().join("tokens"), format!("{tokens:?}")).unwrap();

    let (start, went_on) = (tokens.len(), ten_steps(&model, &mut tokens, &stream));
    assert_eq!(went_on, Vec::from_iter((start..start + 10).map(|end| decoder.logits(&tokens[..end]))));
    assert_eq!(in_another_process(go_on_with_the_toy_decoder, folder.path()), format!("{went_on:?}"));
}

/// The bytes of the logits of those calls.
fn exported_steps(model: &Model, calls: std::ops::Range<usize>) -> String {
    let step = |call| {
        let (inputs, outputs) = model.arrays(call, Place::Host);
        ok(model.execute(&inputs, &outputs, NULL));
        outputs[0].values(NULL)
    };
    format!("{:?}", Vec::from_iter(calls.map(step)))
}

fn go_on_with_the_exported_decoder() {
    let model = Model::load(init(0), "et16-decoder");
    ok(unsafe { devbound_state_restore(0, model.handle, c_path(&shared_folder().join("state")).as_ptr(), NULL) });
    print!("{}", exported_steps(&model, 10..20));
}

fn saved_bytes(gpu: i32, owner: devbound_owner, stream: Pointer) -> Vec<u8> {
    let mut bytes = vec![0; get(|size| unsafe { devbound_state_save_bytes(gpu, owner, NULL, 0, size, stream) })];
    ok(unsafe { devbound_state_save_bytes(gpu, owner, bytes.as_mut_ptr().cast(), bytes.len(), &mut 0, stream) });
    bytes
}

fn restore(gpu: i32, owner: devbound_owner, bytes: &[u8], stream: Pointer) -> devbound_status {
    unsafe { devbound_state_restore_bytes(gpu, owner, bytes.as_ptr().cast(), bytes.len(), stream) }
}

/// A package whose models `a` and `b` write the buffers `memory_a` and `memory_b`.
fn methods_with_a_buffer_each() -> Vec<u8> {
    unsafe { std::env::set_var("VARIANT", "remembers") };
    let members = ["a", "b"].into_iter().flat_map(|method| {
        let library = replaced(&staged_library("variants"), "memory_a", &format!("memory_{method}"));
        let files = [("model.so", library), ("model_weights.blob", vec![1; 32])];
        files.map(|(name, bytes)| (format!("model/data/aotinductor/{method}/{name}"), bytes))
    });
    zipped(&members.collect(), stored())
}

cases!(
    #[needs(Gpus(2))]
    fn a_decoder_saved_at_step_10_gives_the_same_next_10_in_another_process_on_another_gpu() {
        save_the_toy_decoder_at_step_10();
    }

    #[needs(RealGpu)]
    fn a_decoder_saved_at_step_10_gives_the_same_next_10_in_another_process_on_a_real_gpu() {
        save_the_toy_decoder_at_step_10();
    }

    #[needs(RealGpu, Sm90, Staged("models/et16-decoder", "large-models"))]
    fn the_exported_decoder_saved_at_step_10_gives_the_same_next_10_in_another_process() {
        let (model, folder) = (Model::load(start(), "et16-decoder"), tempfile::tempdir().unwrap());
        exported_steps(&model, 0..10);
        ok(unsafe {
            devbound_state_save(model.gpu, model.handle, c_path(&folder.path().join("state")).as_ptr(), NULL)
        });
        assert!(in_another_process(go_on_with_the_exported_decoder, folder.path()) == exported_steps(&model, 10..20));
    }

    #[needs(Sm90)]
    fn states_that_version_1_saved_are_restored() {
        let (gpu, stream) = open_gpu();
        for (name, saved) in KEPT {
            let (program, fixture) = load_fixture(&gpu, name);
            program.state().restore_bytes(saved, &stream).unwrap();
            assert_eq!(program.state().to_bytes(&stream).unwrap(), saved);
            fixture.calls[3..].iter().for_each(|call| check_answer(&program, call, &stream));
        }
    }

    #[needs(Sm90)]
    fn a_saved_state_is_safetensors_with_the_buffers_under_their_names() {
        let (gpu, stream) = open_gpu();
        let (program, fixture) = after_calls(&gpu, "et16-stateful", 2, &stream);
        let bytes = program.state().to_bytes(&stream).unwrap();
        let (file, (_, header)) =
            (SafeTensors::deserialize(&bytes).unwrap(), SafeTensors::read_metadata(&bytes).unwrap());
        let (total, metadata) = (file.tensor("total").unwrap(), header.metadata().as_ref().unwrap());
        assert_eq!((file.len(), total.dtype(), total.shape()), (1, safetensors::Dtype::F32, &[1, 16][..]));
        assert_eq!([&metadata["format"], &metadata["version"]], ["devbound-state", "1"]);
        // The model returns twice its total.
        let twice = Vec::from_iter(total.data().as_chunks().0.iter().map(|&bytes| 2.0 * f32::from_le_bytes(bytes)));
        fixture.calls[1].outputs[0].assert_close(&twice, 1e-2);
    }

    #[needs(Sm90)]
    fn a_fork_and_a_restored_load_go_on_from_the_same_point_by_themselves() {
        let (gpu, stream) = open_gpu();
        for name in STATEFUL {
            let (untouched, fixture) = load_fixture(&gpu, name);
            let at_first = untouched.state().to_bytes(&stream).unwrap();
            let (original, _) = after_calls(&gpu, name, 1, &stream);
            let fork = original.fork(&stream).unwrap();
            untouched.state().restore_bytes(&original.state().to_bytes(&stream).unwrap(), &stream).unwrap();
            for program in [original, fork, untouched] {
                fixture.calls[1..].iter().for_each(|call| check_answer(&program, call, &stream));
                program.reset(&stream).unwrap();
                check_answer(&program, &fixture.calls[0], &stream);
                program.state().restore_bytes(&at_first, &stream).unwrap();
                check_answer(&program, &fixture.calls[0], &stream);
            }
        }
    }

    #[needs(Sm90)]
    fn forks_saves_and_restores_are_in_order_with_calls_on_other_streams() {
        let model = Model::load(start(), "pt2-stateful");
        let (gpu, streams) = (model.gpu, [stream(model.gpu), host_stream(model.gpu), stream(model.gpu)]);
        let calls = [0, 1, 2, 2, 3, 2].map(|call| (call, model.arrays(call, Place::Device)));
        let queue =
            |model: &Model, index: usize| ok(model.execute(&calls[index].1.0, &calls[index].1.1, streams[index % 2]));
        (0..2).for_each(|index| queue(&model, index));
        let handle = get(|fork| unsafe { devbound_program_fork(gpu, model.handle, streams[2], fork) });
        let fork = Model { gpu, handle, fixture: Fixture::load("pt2-stateful") };
        queue(&model, 2);
        let saved = saved_bytes(gpu, fork.handle, streams[0]);
        model.destroy();
        (3..5).for_each(|index| queue(&fork, index));
        ok(restore(gpu, fork.handle, &saved, streams[2]));
        queue(&fork, 5);
        for (index, (call, (_, outputs))) in calls.iter().enumerate() {
            fork.assert_outputs(*call, outputs, streams[index % 2]);
        }
    }

    #[needs(Sm90)]
    fn the_seed_is_part_of_the_state() {
        let (gpu, stream) = open_gpu();
        let ((program, fixture), (other, _)) = (load_fixture(&gpu, "pt2-random"), load_fixture(&gpu, "pt2-random"));
        let draw = |program: &Program| answer(program, &fixture.calls[0], &stream);
        assert_ne!(draw(&program), draw(&other));
        other.state().restore_bytes(&program.state().to_bytes(&stream).unwrap(), &stream).unwrap();
        let (fork, next) = (program.fork(&stream).unwrap(), draw(&program));
        assert_eq!([draw(&other), draw(&fork)], [&next[..]; 2]);
    }

    #[needs(Sm90)]
    fn a_models_state_goes_to_a_method_that_was_loaded_by_itself() {
        let gpu = start();
        let model = load_methods(gpu, "et16-methods");
        check_calls(&methods_of(gpu, model), 0..2, NULL);
        let (saved, peek) = (saved_bytes(gpu, model, NULL), method(c"peek"));
        peek.check_call(0, Place::Device, stream(gpu));
        ok(restore(gpu, peek.handle, &saved, NULL));
        peek.check_call(2, Place::Device, NULL);
    }

    #[needs(Sm90)]
    fn a_foreign_cut_or_damaged_state_is_refused_and_the_present_one_stays() {
        let (gpu, stream) = open_gpu();
        let (program, fixture) = after_calls(&gpu, "pt2-stateful", 1, &stream);
        let saved = program.state().to_bytes(&stream).unwrap();
        check_answer(&program, &fixture.calls[1], &stream);
        let refuses = |bytes: &[u8], kind, phrase| fails(program.state().restore_bytes(bytes, &stream), kind, phrase);

        // It has a buffer of the same name, type and shape.
        let foreign = load_fixture(&gpu, "et16-methods").0.state().to_bytes(&stream).unwrap();
        refuses(&foreign, ErrorKind::InvalidFile, "the state of another model");
        (0..saved.len()).for_each(|length| refuses(&saved[..length], ErrorKind::InvalidFile, "cut short"));
        let mut flipped = saved.clone();
        *flipped.last_mut().unwrap() ^= 1;
        refuses(&flipped, ErrorKind::InvalidFile, "CRC-32");
        refuses(&replaced(&saved, r#""version":"1""#, r#""version":"2""#), ErrorKind::Unsupported, "version \"2\"");
        refuses(&replaced(&saved, "devbound-state", "something-else"), ErrorKind::InvalidFile, "not a state");
        refuses(&replaced(&saved, "F32", "I32"), ErrorKind::InvalidFile, "\"total\" is int32 [16], but");
        refuses(&replaced(&saved, "total", "tota1"), ErrorKind::InvalidFile, "CRC-32");
        fails(program.state().restore("absent.state", &stream), ErrorKind::NotFound, "cannot read absent.state");
        check_answer(&program, &fixture.calls[2], &stream);
    }

    fn a_state_follows_its_package_through_repacking_but_not_to_other_weights() {
        let ((gpu, stream), decoder) = (open_gpu(), Decoder::new(1));
        let saved = decoder.load(&gpu).state().to_bytes(&stream).unwrap();
        let deflated = zipped(&unzipped(&decoder.package()), zip::write::SimpleFileOptions::default());
        let repacked = LoadOptions::new().load_model_bytes(&gpu, &deflated, None).unwrap();
        repacked.state().restore_bytes(&saved, &stream).unwrap();
        fails(
            Decoder::new(2).load(&gpu).state().restore_bytes(&saved, &stream),
            ErrorKind::InvalidFile,
            "another model",
        );
    }

    fn a_state_of_updated_weights_is_restored_only_over_the_same_values() {
        let ((gpu, stream), [first, tuned, other]) = (open_gpu(), [1, 2, 3].map(Decoder::new));
        let updated_to = |decoder: &Decoder| {
            let model = first.load(&gpu);
            let embedding = TensorView::of_slice(&decoder.embedding, &[16, 16]);
            model.weights().update(&[("embedding", embedding)], &stream).unwrap();
            model
        };
        let saved_after_two_tokens = |model: devbound::Model| {
            Decoder::feed(&model, &[3, 1], 0, &stream);
            model.state().to_bytes(&stream).unwrap()
        };
        let saved = saved_after_two_tokens(updated_to(&tuned));
        for model in [first.load(&gpu), updated_to(&other)] {
            let restored = model.state().restore_bytes(&saved, &stream);
            fails(restored, ErrorKind::InvalidFile, "other values of the weight \"embedding\"");
        }
        let same = updated_to(&tuned);
        same.state().restore_bytes(&saved, &stream).unwrap();
        assert_eq!(Decoder::feed(&same, &[3, 1, 4], 2, &stream), tuned.logits(&[3, 1, 4]));
        // An update back to the file's values makes no other model.
        first.load(&gpu).state().restore_bytes(&saved_after_two_tokens(updated_to(&first)), &stream).unwrap();
    }

    fn a_state_is_not_restored_over_other_weights_in_a_package_that_has_no_digests() {
        let (gpu, stream) = open_gpu();
        let load = |seed| {
            let mut package = zipped(&Decoder::new(seed).members("decode"), stored());
            for entry in Vec::from_iter(memchr::memmem::find_iter(&package, b"PK\x01\x02")) {
                package[entry + 16..][..4].fill(0);
            }
            LoadOptions::new().load_bytes(&gpu, &package, None).unwrap()
        };
        let saved = load(1).state().to_bytes(&stream).unwrap();
        load(1).state().restore_bytes(&saved, &stream).unwrap();
        fails(load(2).state().restore_bytes(&saved, &stream), ErrorKind::InvalidFile, "other values of the weight");
    }

    fn a_restore_skips_no_buffer() {
        let (gpu, stream) = open_gpu();
        let package = methods_with_a_buffer_each();
        let both = LoadOptions::new().load_model_bytes(&gpu, &package, None).unwrap();
        let alone = LoadOptions::new().method("a").load_bytes(&gpu, &package, None).unwrap();
        let skipped = alone.state().restore_bytes(&both.state().to_bytes(&stream).unwrap(), &stream);
        fails(skipped, ErrorKind::InvalidFile, "\"memory_b\" belongs to a method that is not loaded");
        // The other method had never run there.
        both.state().restore_bytes(&alone.state().to_bytes(&stream).unwrap(), &stream).unwrap();
    }

    fn a_save_that_fails_leaves_the_older_file_and_no_other() {
        let ((gpu, stream), folder) = (open_gpu(), tempfile::tempdir().unwrap());
        let (model, path) = (Decoder::new(1).load(&gpu), folder.path().join("state"));
        std::fs::write(&path, "older").unwrap();
        fails(model.state().save(&folder, &stream), ErrorKind::NotFound, "not a regular file");
        fails(model.state().save(path.join("inside"), &stream), ErrorKind::NotFound, "cannot write");
        let mut limit = libc::rlimit { rlim_cur: 1000, rlim_max: libc::RLIM_INFINITY };
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        let too_large = model.state().save(&path, &stream);
        limit.rlim_cur = limit.rlim_max;
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        fails(too_large, ErrorKind::OutOfResources, "too large");
        assert_eq!((std::fs::read(&path).unwrap(), folder.path().read_dir().unwrap().count()), (b"older".into(), 1));

        std::env::set_current_dir(&folder).unwrap();
        std::os::unix::fs::symlink("state", "link").unwrap();
        ["link", "new"].iter().for_each(|name| model.state().save(name, &stream).unwrap());
        assert_eq!(
            [path, "new".into()].map(|it| std::fs::read(it).unwrap()),
            [&model.state().to_bytes(&stream).unwrap()[..]; 2]
        );
    }

    #[needs(Sm90)]
    fn too_little_room_a_capture_and_weights_on_the_cpu_are_refused() {
        let model = Model::load(start(), "pt2-stateful");
        let (gpu, handle, mut room, mut size) = (model.gpu, model.handle, [0u8; 8], 0);
        let saved = saved_bytes(gpu, handle, NULL);
        let status = unsafe { devbound_state_save_bytes(gpu, handle, room.as_mut_ptr().cast(), 8, &mut size, NULL) };
        refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &["capacity is 8"]);
        assert_eq!((size, room), (saved.len(), [0; 8]));

        let stream = host_stream(gpu);
        host::capture(stream as usize, || {
            refused(restore(gpu, handle, &saved, stream), DEVBOUND_ERROR_CAPTURE, &["restoring"]);
            refused(unsafe { devbound_program_fork(gpu, handle, stream, &mut 0) }, DEVBOUND_ERROR_CAPTURE, &["a fork"]);
            let status = unsafe { devbound_state_save_bytes(gpu, handle, NULL, 0, &mut size, stream) };
            refused(status, DEVBOUND_ERROR_CAPTURE, &["saving"]);
        });
        let on_cpu = Model::load(gpu, "pt2default-cpu").handle;
        refused(restore(gpu, on_cpu, &saved, NULL), DEVBOUND_ERROR_UNSUPPORTED, &["weights on the CPU"]);
    }
);
