//! Changing weights, and replacing a program behind its handle.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use devbound::{ErrorKind, Gpu, LoadOptions, Precision, Program, Stream, Tensor, TensorView};
use safetensors::Dtype;
use testkit::code::CUDA_ERROR_UNKNOWN;

use crate::captures::HostGraph;
use crate::methods::{check_calls, load_methods, methods_of};
use crate::nvidia_libraries::CUBLAS;
use crate::plans::use_the_stand_in_for_cublas;
use crate::serving::{delegate, lender};
use crate::support::*;

/// It computes `x * scale + shift` on 4 rows of 16.
pub const AFFINE: &str = "et16-device-io";

type Update<'a> = Box<dyn FnOnce(&Program) -> devbound::Result<()> + 'a>;

/// A file of `float32` tensors.
pub fn safetensors_of(tensors: &[(&str, &[usize], &[f32])]) -> Vec<u8> {
    let views = tensors.iter().map(|&(name, shape, values)| {
        (name, safetensors::tensor::TensorView::new(Dtype::F32, shape.into(), bytemuck::cast_slice(values)).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

/// Gives every element of each named weight one value.
pub fn fill_weights(program: &Program, values: &[(&str, f32)], stream: &Stream) -> devbound::Result<()> {
    let listed = program.weights().list()?;
    let shape = |name: &str| listed.iter().find(|weight| weight.name == name).map_or(&[][..], |weight| &weight.shape);
    let tensors = values.iter().map(|(name, value)| {
        let shape = shape(name);
        (*name, TensorView::of_slice(std::slice::from_ref(value), shape).with_strides(&[0; 8][..shape.len()]))
    });
    program.weights().update(&Vec::from_iter(tensors), stream)
}

/// The one value of all elements of the output, for an input of ones.
#[track_caller]
pub fn on_ones(program: &Program, shape: &[i64], stream: &Stream) -> f32 {
    let ones = vec![1f32; shape.iter().product::<i64>() as usize];
    let output = program.run(&[TensorView::of_slice(&ones, shape)], stream).unwrap().remove(0).unwrap();
    let values = output.to_vec::<f32>().unwrap();
    assert!(values.iter().all(|value| *value == values[0]), "{values:?}");
    values[0]
}

fn set_version(program: &Program, version: usize, stream: &Stream) {
    fill_weights(program, &[("scale", 1000.0 * version as f32), ("shift", version as f32)], stream).unwrap();
}

/// Eight threads call `program` while `change` gives it the versions from 1 to `last`.
fn call_during_changes(gpu: &Gpu, program: &Program, last: usize, change: impl Fn(usize, &Stream)) {
    let (stream, [newest, calls]) = (Stream::new(gpu).unwrap(), [0; 2].map(AtomicUsize::new));
    let settled = || {
        gpu.trim().unwrap();
        gpu.memory_stats().unwrap().in_use_bytes
    };
    set_version(program, 0, &stream);
    program.prepare(&[&[4, 16]], 8).unwrap();
    let (at_first, mut reserved) = (settled(), Vec::new());
    let keep_calling = || {
        let stream = Stream::new(gpu).unwrap();
        while let least @ ..usize::MAX = newest.load(SeqCst) {
            let value = on_ones(program, &[4, 16], &stream) as usize;
            assert_eq!(value / 1000, value % 1000, "the two weights are of different versions");
            assert!(value % 1000 >= least, "version {least} was in place before the call, which gave {value}");
            calls.fetch_add(1, SeqCst);
        }
    };
    std::thread::scope(|scope| {
        struct Stop<'a>(&'a AtomicUsize);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(usize::MAX, SeqCst);
            }
        }
        let _stop = Stop(&newest);
        (0..8).for_each(|_| _ = scope.spawn(keep_calling));
        for version in 1..=last {
            change(version, &stream);
            newest.store(version, SeqCst);
            let before = calls.load(SeqCst);
            host::eventually("more calls are made", || calls.load(SeqCst) >= before + 8);
            reserved.push(gpu.memory_stats().unwrap().reserved_bytes);
        }
    });
    let info = program.info().unwrap();
    assert_eq!([info.calls, info.replays, info.failures], [calls.load(SeqCst) as u64, info.calls, 0]);
    assert_eq!((settled(), reserved[last - 1]), (at_first, reserved[last / 4]), "{reserved:?}");
}

/// Q, K and V lie in one block, and so do the gate and the layer beside it. `product` is how a plan shows one.
pub fn check_joined_weights(product: &str) {
    let ((gpu, stream), fixture) = (open_gpu(), Fixture::load("pt2default-projections"));
    let load = |optimizes| LoadOptions::new().precision(Precision::Tf32).optimize(optimizes).load(&gpu, &fixture.model);
    let [plain, joined] = [false, true].map(|optimizes| load(optimizes).unwrap());
    joined.prepare(&[&[12, 32]], 2).unwrap();
    for program in [&plain, &joined] {
        fill_weights(program, &[("key.weight", 0.03125), ("value.bias", 1.0), ("up.weight", 0.125)], &stream).unwrap();
    }
    assert_eq!(joined.plan(&[&[12, 32]]).unwrap().to_string().matches(product).count(), 2);
    let [expected, actual] = [&plain, &joined].map(|program| answer(program, &fixture.calls[0], &stream));
    let distance = |other: &[f32]| expected.iter().zip(other).fold(0.0, |most, (a, b)| (a - b).abs().max(most));
    assert!(distance(&actual) < 2e-2 && distance(&fixture.calls[0].outputs[0].values()) > 0.5);
}

cases!(
    #[needs(Sm90, Seconds(300))]
    fn eight_threads_see_all_old_or_all_new_weights_through_100_updates_and_memory_is_flat() {
        let (gpu, _) = open_gpu();
        let (program, _) = load_fixture(&gpu, AFFINE);
        call_during_changes(&gpu, &program, 100, |version, stream| set_version(&program, version, stream));
    }

    #[needs(Sm90, Seconds(300))]
    fn eight_threads_lose_no_call_through_20_replacements_and_memory_is_flat() {
        let (gpu, _) = open_gpu();
        let (program, _) = load_fixture(&gpu, AFFINE);
        call_during_changes(&gpu, &program, 20, |version, stream| {
            let (replacement, _) = load_fixture(&gpu, AFFINE);
            set_version(&replacement, version, stream);
            program.replace(replacement).unwrap();
        });
    }

    #[needs(Sm90)]
    fn a_prepared_program_allocates_nothing_after_an_update_or_a_replacement() {
        let (gpu, stream) = open_gpu();
        let (program, fixture) = load_fixture(&gpu, "et16-dynamic");
        program.prepare(&Vec::from_iter(fixture.calls[0].inputs.iter().map(|input| &input.shape[..])), 3).unwrap();
        let before = program.info().unwrap().scratch_bytes;
        fill_weights(&program, &[("a.bias", 0.0)], &stream).unwrap();
        gpu.trim().unwrap();
        assert_eq!(program.info().unwrap().scratch_bytes, before);
        answer(&program, &fixture.calls[0], &stream);
        program.replace(load_fixture(&gpu, "et16-dynamic").0).unwrap();
        gpu.trim().unwrap();
        assert_eq!(program.info().unwrap().scratch_bytes, before);
        check_answer(&program, &fixture.calls[0], &stream);
        assert_eq!((program.info().unwrap().scratch_bytes, program.info().unwrap().replays), (before, 2));
    }

    #[needs(Simulator)]
    fn joined_weights_are_joined_again_on_the_stand_in() {
        use_the_stand_in_for_cublas();
        check_joined_weights("cuBLAS product");
    }

    #[needs(RealGpu, Sm90, Library(CUBLAS))]
    fn joined_weights_are_joined_again_for_cublas() {
        check_joined_weights("cuBLAS product");
    }

    #[needs(Sm90, Seconds(300))]
    fn constant_steps_run_again() {
        let ((gpu, stream), fixture) = (open_gpu(), Fixture::load("et16-convnet"));
        let [plain, optimized] =
            [false, true].map(|it| LoadOptions::new().optimize(it).load(&gpu, &fixture.model).unwrap());
        assert!(optimized.plan(&[&[1, 3, 64, 64]]).unwrap().to_string().contains("run only once"));
        let before = answer(&optimized, &fixture.calls[0], &stream);
        let [expected, actual] = [&plain, &optimized].map(|program| {
            fill_weights(program, &[("0.weight", 0.5), ("3.weight", 0.25), ("6.weight", 0.125)], &stream).unwrap();
            answer(program, &fixture.calls[0], &stream)
        });
        assert!(actual == expected && actual != before);
    }

    #[needs(Sm90)]
    fn constants_that_the_load_folded_are_folded_again() {
        // It computes `x * (a * b).t() + c.abs()`.
        let (gpu, stream) = open_gpu();
        let (program, _) = load_fixture(&gpu, "pt2-folding");
        let bytes = program.info().unwrap().weight_bytes;
        fill_weights(&program, &[("a", 2.0), ("b", 3.0), ("c", -4.0)], &stream).unwrap();
        assert_eq!(on_ones(&program, &[4, 16], &stream), 10.0);
        fill_weights(&program, &[("b", 5.0)], &stream).unwrap();
        assert_eq!((on_ones(&program, &[4, 16], &stream), program.info().unwrap().weight_bytes), (14.0, bytes));
    }

    #[needs(Sm90)]
    fn a_weight_comes_from_the_host_the_device_or_safetensors_whatever_its_own_order() {
        let (gpu, stream) = open_gpu();
        let values = Vec::from_iter((0..64).map(|at| at as f32));
        let columns = Vec::from_iter((0..64).map(|at| values[at % 4 * 16 + at / 4]));
        let on_device = Tensor::from_slice(&Stream::new(&gpu).unwrap(), &values, &[4, 16]).unwrap();
        let (file, saved) =
            (tempfile::NamedTempFile::new().unwrap(), safetensors_of(&[("transposed", &[4, 16], &values)]));
        std::fs::write(&file, &saved).unwrap();
        let from = |view| {
            move |program: &Program| program.weights().update(&[("transposed", view)], &Stream::new(program.gpu())?)
        };
        let ways: [Update; 5] = [
            Box::new(from(TensorView::of_slice(&values, &[4, 16]))),
            Box::new(from(TensorView::of_slice(&columns, &[4, 16]).with_strides(&[1, 4]))),
            Box::new(from(on_device.view())),
            Box::new(|program| program.weights().update_from_bytes(&saved)),
            Box::new(|program| program.weights().update_from_file(&file)),
        ];
        // The output is `x * transposed` times a constant, plus what does not depend on that weight.
        let (original, fixture) = load_fixture(&gpu, "pt2default-pickled");
        let with = |update: Update| {
            let clone = original.try_clone().unwrap();
            update(&clone).unwrap();
            answer(&clone, &fixture.calls[0], &stream)
        };
        let stream = &stream;
        let [rest, once] =
            [0.0, 1.0].map(|value| with(Box::new(move |it| fill_weights(it, &[("transposed", value)], stream))));
        for actual in ways.map(with) {
            let is_right = |at: usize| (actual[at] - rest[at] - values[at] * (once[at] - rest[at])).abs() < 1e-3;
            assert!((0..64).all(is_right), "{actual:?}");
        }
    }

    #[needs(Sm90)]
    fn a_ptd_gives_its_weights_and_a_damaged_or_foreign_one_changes_nothing() {
        let (gpu, stream) = open_gpu();
        let ptd = |name| Fixture::load(name).folder.join("aoti_cuda_blob.ptd");
        for name in ["et16-mlp", "et15-mlp"] {
            let (program, fixture) = load_fixture(&gpu, name);
            fill_weights(&program, &[("2.weight", 0.0), ("0.bias", 1.0)], &stream).unwrap();
            let (changed, mut bytes) =
                (answer(&program, &fixture.calls[0], &stream), std::fs::read(ptd("et16-mlp")).unwrap());
            fails(program.weights().update_from_bytes(&bytes[..bytes.len() - 9]), ErrorKind::InvalidFile, "cut short");
            *bytes.last_mut().unwrap() ^= 1;
            fails(program.weights().update_from_bytes(&bytes), ErrorKind::InvalidFile, "SHA-256");
            fails(program.weights().update_from_file(ptd(AFFINE)), ErrorKind::NotFound, "has no weight");
            fails(program.weights().update_from_file(ptd("et12-mlp")), ErrorKind::Unsupported, "not a named weight");
            assert_eq!(answer(&program, &fixture.calls[0], &stream), changed);

            program.weights().update_from_file(ptd(name)).unwrap();
            check_answer(&program, &fixture.calls[0], &stream);
        }
    }

    #[needs(Sm90)]
    fn a_ptd_that_lacks_a_weight_is_refused() {
        let (gpu, _) = open_gpu();
        let (program, fixture) = load_fixture(&gpu, "et16-mlp");
        let mut bytes = std::fs::read(fixture.folder.join("aoti_cuda_blob.ptd")).unwrap();
        // Its list of three weights is the first in the file, and loses the last.
        let count = bytes.as_chunks().0.iter().position(|word| *word == 3u32.to_le_bytes()).unwrap();
        bytes[4 * count] = 2;
        fails(program.weights().update_from_bytes(&bytes), ErrorKind::InvalidFile, "it lacks the weight \"2.weight\"");
    }

    #[needs(Sm90)]
    fn an_unknown_baked_or_wrong_weight_and_state_are_refused_and_nothing_changes() {
        let (gpu, stream) = open_gpu();
        let (program, fixture) = load_fixture(&gpu, "pt2default-pickled");
        let listed = program.weights().list().unwrap();
        let facts = Vec::from_iter(listed.iter().map(|it| (&*it.name, it.is_state, it.why_fixed.is_some())));
        let plain = |name| (name, false, false);
        assert_eq!(
            facts,
            [plain("first"), plain("narrow"), plain("second"), ("total", true, true), plain("transposed")]
        );

        let with_first = |name| fill_weights(&program, &[("first", 9.0), (name, 9.0)], &stream);
        fails(with_first("frist"), ErrorKind::NotFound, "no weight \"frist\"");
        fails(with_first("scalar"), ErrorKind::NotFound, "baked it into a kernel");
        fails(with_first("total"), ErrorKind::Unsupported, "\"total\" cannot change, because it is state");
        fails(with_first("narrow"), ErrorKind::TensorMismatch, "is float32 [16], but the model's is bfloat16 [16]");
        fails(with_first("first"), ErrorKind::InvalidArgument, "given twice");
        let file = safetensors_of(&[("first", &[4, 4], &[0.0; 16])]);
        fails(program.weights().update_from_bytes(&file), ErrorKind::TensorMismatch, "is float32 [4, 4]");
        fails(program.weights().update_from_bytes(&file[..file.len() - 1]), ErrorKind::InvalidFile, "cut short");
        fixture.calls.iter().for_each(|call| check_answer(&program, call, &stream));
    }

    fn an_update_reaches_every_method_and_keeps_the_state_and_earlier_forks_keep_their_weights() {
        let ((gpu, stream), [old, new]) = (open_gpu(), [1, 2].map(Decoder::new));
        let model = old.load(&gpu);
        Decoder::feed(&model, &[3, 1], 0, &stream);
        let (fork, saved) = (model.fork(&stream).unwrap(), model.state().to_bytes(&stream).unwrap());
        // A whole checkpoint has the cache as it was at export.
        let checkpoint = safetensors_of(&[("embedding", &[16, 16], &new.embedding), ("cache", &[32, 16], &[0.0; 512])]);
        model.method("prefill").unwrap().weights().update_from_bytes(&checkpoint).unwrap();

        // The first two tokens are in the cache with the old weights.
        let mixed = Decoder { embedding: [&old.embedding[..4 * 16], &new.embedding[4 * 16..]].concat() };
        assert_eq!(Decoder::feed(&model, &[3, 1, 4], 2, &stream), mixed.logits(&[3, 1, 4]));
        assert_eq!(Decoder::feed(&fork, &[3, 1, 4], 2, &stream), old.logits(&[3, 1, 4]));
        let clone = model.try_clone().unwrap();
        assert_eq!(Decoder::feed(&clone, &[3, 1], 0, &stream), new.logits(&[3, 1]));
        clone.state().restore_bytes(&saved, &stream).unwrap();
        assert_eq!(Decoder::feed(&clone, &[3, 1, 5], 2, &stream), mixed.logits(&[3, 1, 5]));
    }

    fn two_values_for_one_tensor_are_refused_and_equal_ones_pass() {
        let ((gpu, stream), [old, new, other]) = (open_gpu(), [1, 2, 3].map(Decoder::new));
        let model = old.load(&gpu);
        let update = |second: &Decoder| {
            let shape = &[16, 16][..];
            let tensors = [("embedding", shape, &new.embedding[..]), ("decode:embedding", shape, &second.embedding)];
            model.weights().update_from_bytes(&safetensors_of(&tensors))
        };
        fails(
            update(&other),
            ErrorKind::InvalidArgument,
            "share their memory in the model, but their new values differ",
        );
        assert_eq!(Decoder::feed(&model, &[3], 0, &stream), old.logits(&[3]));
        update(&new).unwrap();
        assert_eq!(Decoder::feed(&model, &[3], 0, &stream), new.logits(&[3]));
    }

    #[needs(Env("UNREAD", "1"))]
    fn a_weight_that_the_file_lists_and_no_step_reads_is_refused() {
        let (gpu, stream) = open_gpu();
        let model = Decoder::new(1).load(&gpu);
        let update = fill_weights(model.method("decode").unwrap(), &[("embedding", 1.0)], &stream);
        fails(update, ErrorKind::Unsupported, "no step reads it: the exporter baked it");
    }

    #[needs(Simulator)]
    fn an_update_or_a_fork_in_which_any_driver_call_fails_changes_and_leaks_nothing() {
        let (gpu, stream) = open_gpu();
        let ((program, _), (stateful, fixture)) =
            (load_fixture(&gpu, "pt2-folding"), load_fixture(&gpu, "pt2-stateful"));
        let update = |value| fill_weights(&program, &[("a", value), ("b", 1.0), ("c", 0.0)], &stream);
        let in_use = || gpu.trim().and_then(|()| gpu.memory_stats()).unwrap().in_use_bytes;
        update(0.0).and_then(|()| program.prepare(&[&[4, 16]], 2)).unwrap();
        check_answer(&stateful, &fixture.calls[0], &stream);
        let (before, mut value, mut failures) = (in_use(), 0.0, 0);
        for nth in 1.. {
            let work = || (update(nth as f32), stateful.fork(&stream));
            let ((updated, fork), Some(function)) = sim::with_failing_call(nth, CUDA_ERROR_UNKNOWN, work) else {
                break;
            };
            failures += usize::from(updated.is_err() || fork.is_err());
            value = if updated.is_ok() { nth as f32 } else { value };
            fork.into_iter().for_each(|fork| check_answer(&fork, &fixture.calls[1], &stream));
            assert_eq!((on_ones(&program, &[4, 16], &stream), in_use()), (value, before), "call {nth}, {function}");
        }
        assert!(failures > 20, "only {failures} failures were reported");
        check_answer(&stateful, &fixture.calls[1], &stream);
    }

    fn a_weight_of_zeros_can_be_updated() {
        let ((gpu, stream), new) = (open_gpu(), Decoder::new(2));
        let model = Decoder { embedding: vec![0.0; 256] }.load(&gpu);
        assert_eq!(Decoder::feed(&model, &[3], 0, &stream), [0.0; 16]);
        let update = || {
            model.weights().update(&[("embedding", TensorView::of_slice(&new.embedding, &[16, 16]))], &stream).unwrap();
            gpu.trim().unwrap();
        };
        update();
        assert_eq!(Decoder::feed(&model, &[3], 0, &stream), new.logits(&[3]));
        update();
        assert_eq!(gpu.memory_stats().unwrap().blocks_in_use, 3, "the embedding, the cache, and its flag");
    }

    #[needs(Sm90)]
    fn queued_calls_and_a_hosts_graph_keep_the_old_weights() {
        for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
            let model = Model::load_with(start(), AFFINE, devbound_load_options { flags, ..options() });
            let (gpu, held, captured) = (model.gpu, stream(model.gpu), host_stream(model.gpu));
            let [queued, in_graph, later] = [0; 3].map(|_| model.arrays(0, Place::Device));
            let zeros =
                fixture::Tensor { shape: vec![16], bytes: vec![0; 64], dtype: "float32".into(), file: "".into() };
            let zeros = Array::new(gpu, Place::Device, &zeros);
            let (names, tensors) = ([c"scale".as_ptr(), c"shift".as_ptr()], [zeros.descriptor; 2]);
            let update =
                |on| unsafe { devbound_weights_update(gpu, model.handle, names.as_ptr(), tensors.as_ptr(), 2, on) };
            let graph = HostGraph::capture(captured, || {
                ok(model.execute(&in_graph.0, &in_graph.1, captured));
                refused(update(captured), DEVBOUND_ERROR_CAPTURE, &["an update of weights"]);
            });
            model.check_call(1, Place::Device, held);

            let gate = host::Gate::hold(held as usize);
            ok(model.execute(&queued.0, &queued.1, held));
            // The second would take the memory of the old weights, if that were free.
            (0..2).for_each(|_| ok(update(captured)));
            gate.open();
            ok(model.execute(&later.0, &later.1, held));
            graph.launch();
            model.assert_outputs(0, &queued.1, held);
            model.assert_outputs(0, &in_graph.1, captured);
            assert!(later.1[0].values(held).as_chunks().0.iter().all(|&bytes| f32::from_le_bytes(bytes) == 0.0));
            graph.destroy();
        }
    }

    #[needs(Sm90)]
    fn an_update_that_runs_out_of_memory_changes_nothing() {
        let (gpu, stream) = open_gpu();
        let (program, fixture) = load_fixture(&gpu, AFFINE);
        program.prepare(&[&[4, 16]], 4).unwrap();
        gpu.set_memory_limit(Some(gpu.memory_stats().unwrap().reserved_bytes)).unwrap();
        let mut taken = Vec::new();
        while let Ok(buffer) =
            devbound::Buffer::new(&stream, gpu.memory_stats().unwrap().largest_free_block_bytes.max(256))
        {
            taken.push(buffer);
        }
        fails(fill_weights(&program, &[("scale", 0.0)], &stream), ErrorKind::OutOfMemory, "limit");
        drop(taken);
        check_answer(&program, &fixture.calls[0], &stream);
    }

    #[needs(Sm90)]
    fn a_method_is_not_loaded_beside_updated_weights() {
        let mut model = 0;
        let forward = delegate(c"forward", &mut model);
        let ones =
            fixture::Tensor { bytes: [1f32.to_ne_bytes(); 16].concat(), ..forward.fixture.calls[0].inputs[0].clone() };
        let (gpu, scale) = (forward.gpu, Array::new(forward.gpu, Place::Host, &ones));
        ok(unsafe { devbound_weights_update(gpu, model, &c"scale".as_ptr(), &scale.descriptor, 1, NULL) });
        for mut model in [model, get(|clone| unsafe { devbound_model_clone(gpu, model, clone) })] {
            let status = lender().add(&mut model, c"peek", options()).err().unwrap();
            refused(status, DEVBOUND_ERROR_UNSUPPORTED, &["weights were updated"]);
        }
    }

    #[needs(Sm90)]
    fn a_replacement_takes_over_the_handle_and_what_c_was_told_stays_readable() {
        let gpu = start();
        let (old, new) = (Model::load(gpu, "et16-methods"), Model::load(gpu, "pt2-stateful"));
        old.check_call(1, Place::Host, NULL);
        new.check_call(0, Place::Host, NULL);
        let input = get_sized(|info| unsafe { devbound_program_get_input(gpu, old.handle, 0, info) });
        let name = text(input.name);
        ok(devbound_program_replace(gpu, old.handle, new.handle));
        refused(devbound_destroy(gpu, new.handle), DEVBOUND_ERROR_INVALID_HANDLE, &["stale"]);
        let replaced = Model { handle: old.handle, ..new };
        (1..6).for_each(|call| replaced.check_call(call, Place::Device, NULL));
        assert_eq!((replaced.info().calls, text(input.name), unsafe { *input.max_shape }), (6, name, 16));
    }

    #[needs(Sm90)]
    fn a_replacement_that_would_fail_calls_or_part_methods_is_refused() {
        let program = Model::load(start(), "et16-methods");
        let replace = |by: &Model| devbound_program_replace(program.gpu, program.handle, by.handle);
        let [wider, longer, same] =
            ["et16-mlp", "et16-dynamic", "pt2-stateful"].map(|name| Model::load(program.gpu, name));
        refused(replace(&wider), DEVBOUND_ERROR_TENSOR_MISMATCH, &["input 0 is float32 [1, 8] in the replacement"]);
        refused(replace(&longer), DEVBOUND_ERROR_TENSOR_MISMATCH, &["has 2 inputs and 2 outputs"]);
        refused(replace(&program), DEVBOUND_ERROR_INVALID_ARGUMENT, &["the very handle"]);
        let mut model = 0;
        let methods = [c"forward", c"peek"].map(|name| delegate(name, &mut model));
        for [old, new] in [[&methods[0], &same], [&same, &methods[0]]] {
            let status = devbound_program_replace(program.gpu, old.handle, new.handle);
            refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &["is a method of a model; replace that model"]);
        }
        check_calls(&methods, 0..6, NULL);
        [wider, same].iter().for_each(|model| model.check_all(Place::Host, NULL));
    }

    #[needs(Sm90)]
    fn a_model_is_replaced_with_all_its_methods() {
        let gpu = start();
        let [model, other, lesser] =
            ["et16-methods", "et16-torch215-methods", "et16-mlp"].map(|name| load_methods(gpu, name));
        let (methods, others) = (methods_of(gpu, model), methods_of(gpu, other));
        check_calls(&methods, 0..6, NULL);
        check_calls(&others, 0..2, NULL);
        refused(devbound_model_replace(gpu, model, lesser), DEVBOUND_ERROR_TENSOR_MISMATCH, &["has forward, peek"]);
        ok(devbound_model_replace(gpu, model, other));
        check_calls(&methods, 2..6, NULL);
        refused(devbound_model_destroy(gpu, other), DEVBOUND_ERROR_INVALID_HANDLE, &["stale"]);
        refused(devbound_program_seed(gpu, others[1].handle, 1), DEVBOUND_ERROR_INVALID_HANDLE, &["stale"]);
    }

    fn a_replacement_whose_keywords_are_in_another_order_is_refused() {
        use crate::names::{dictionary, leaf, node, set_spec};
        let ((gpu, _), decoder) = (open_gpu(), Decoder::new(1));
        let (model, tuple) = (decoder.load(&gpu), |children: &[_]| node("builtins.tuple", ().into(), children));
        set_spec("IN_SPEC", &tuple(&[tuple(&[]), dictionary(["positions", "tokens"].into(), &[leaf(), leaf()])]));
        fails(model.replace(decoder.load(&gpu)), ErrorKind::TensorMismatch, "method decode: input 0 is \"positions\"");
    }
);
