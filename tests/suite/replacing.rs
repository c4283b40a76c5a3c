//! A replacement must be able to take every call of the program that it replaces.

use std::thread::ScopedJoinHandle;
use std::time::Duration;

use devbound::{ErrorKind, Gpu, LoadOptions, Program, TensorView};

use crate::support::*;
use crate::updates::AFFINE;

fn declared(gpu: &Gpu, name: &str, declarations: &str) -> Program {
    LoadOptions::new().declare(declarations).load(gpu, Fixture::load(name).model).unwrap()
}

/// See tests/libraries/variants.cpp.
pub fn load_variant(gpu: &Gpu, name: &str, value: [f32; 4]) -> devbound::Result<Program> {
    unsafe { std::env::set_var("VARIANT", name) };
    let (file, weights) = (tempfile::NamedTempFile::new().unwrap(), [value; 2]);
    let blob = bytemuck::cast_slice(weights.as_flattened());
    write_package(file.path(), &[("model.so", &staged_library("variants")), ("model_weights.blob", blob)]);
    Program::load(gpu, file)
}

fn variant(gpu: &Gpu, name: &str) -> Program {
    load_variant(gpu, name, [1.0; 4]).unwrap()
}

/// Lets a thread get as far as it can. No outcome depends on how far that is.
fn give_a_head_start<T>(thread: &ScopedJoinHandle<T>) {
    for _ in (0..200).take_while(|_| !thread.is_finished()) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

cases!(
    #[needs(Sm90)]
    fn a_replacement_may_have_only_relations_that_follow_from_the_programs() {
        let (gpu, stream) = open_gpu();
        // The file says that input1[0] = input0[0].
        let replace = |old, new| declared(&gpu, "pt2-dynamic", old).replace(declared(&gpu, "pt2-dynamic", new));
        for (old, new) in [
            ("input2[0] = input0[0]", ""),
            ("input2[0] = input0[0]", "input2[0] = input1[0]"),
            ("input2[0] = 2 * input0[0]", "input2[0] = input0[0] + input1[0]"),
            ("input2[0] = input0[0]", "input2[0] = min(input0[0], 64)"),
            ("input2[0] = input0[0] // 2", "input2[0] = input0[0] // 2"),
        ] {
            replace(old, new).unwrap();
        }
        for (old, new) in [
            ("", "input2[0] = input0[0]"),
            ("", "input2[0] = 8"),
            ("input2[0] = 2 * input0[0]", "input2[0] = input0[0] * input0[0]"),
            ("input2[0] = input0[0]", "input2[0] = min(input0[0], 63)"),
        ] {
            fails(replace(old, new), ErrorKind::TensorMismatch, &format!("the replacement needs {new}, but"));
        }

        let (program, fixture) = load_fixture(&gpu, "pt2-dynamic");
        let stricter = declared(&gpu, "pt2-dynamic", "input2[0] = 2 * input0[0] + 100");
        fails(program.replace(stricter), ErrorKind::TensorMismatch, "the replacement needs");
        check_answer(&program, &fixture.calls[0], &stream);
    }

    #[needs(Sm90)]
    fn a_replacement_that_lacks_sizes_below_2_or_a_declared_order_is_refused() {
        let (gpu, _) = open_gpu();
        let (strict, fixture) = load_fixture(&gpu, "et16-dynamic");
        let lenient = LoadOptions::new().allow_sizes_below_2(true).load(&gpu, fixture.model).unwrap();
        fails(
            lenient.replace(strict),
            ErrorKind::TensorMismatch,
            "input 0 is float32 [2 to 64, 32] in the replacement",
        );

        let load = |declarations| declared(&gpu, "pt2default-reinterpreted", declarations);
        let order = "input0.order = 0, 1, 2";
        fails(load(order).replace(load("")), ErrorKind::TensorMismatch, "the order in memory of input 0");
        load("").replace(load(order)).unwrap();
    }

    fn a_replacement_that_treats_the_same_inputs_differently_is_refused() {
        let (gpu, stream) = open_gpu();
        let program = variant(&gpu, "");
        for (name, reason) in [
            ("shorter", "output 0 is int64 [2] in the replacement, but int64 [3] in the program"),
            ("none", "output 0 is None in the replacement"),
            ("changes its input", "the replacement changes input 0, but the program does not"),
            ("takes even sizes", "the replacement fails on inputs that the program takes"),
            ("reads the GPU", "the replacement cannot be, because it has steps that run on the CPU"),
            ("draws", "the replacement cannot be, because it draws random numbers"),
        ] {
            fails(program.replace(variant(&gpu, name)), ErrorKind::TensorMismatch, reason);
        }
        let changes = variant(&gpu, "changes its input").replace(variant(&gpu, ""));
        fails(changes, ErrorKind::TensorMismatch, "the program changes input 0, but the replacement does not");
        for name in ["reads the GPU", "draws", "remembers"] {
            variant(&gpu, name).replace(variant(&gpu, "")).unwrap();
        }
        let output = program.run(&[TensorView::of_slice(&[4i64, 5, 6], &[3])], &stream).unwrap().remove(0).unwrap();
        assert_eq!(output.to_vec::<i64>().unwrap(), [4, 5, 6]);
    }

    #[needs(Sm90)]
    fn an_update_of_the_replacement_that_succeeds_is_not_lost() {
        let gpu = start();
        let [program, replacement] = [(); 2].map(|()| Model::load(gpu, AFFINE));
        let held = host_stream(gpu) as usize;
        let zeros = fixture::Tensor { shape: vec![16], bytes: vec![0; 64], dtype: "float32".into(), file: "".into() };
        let zeros = Array::new(gpu, Place::Device, &zeros);
        let update = || {
            let zeros = &zeros;
            let (names, tensors) = ([c"scale".as_ptr(), c"shift".as_ptr()], [zeros.descriptor; 2]);
            let on = held as Pointer;
            unsafe { devbound_weights_update(gpu, replacement.handle, names.as_ptr(), tensors.as_ptr(), 2, on) }
        };
        let gate = host::Gate::hold(held);
        let updated = std::thread::scope(|scope| {
            let updating = scope.spawn(update);
            give_a_head_start(&updating);
            give_a_head_start(&scope.spawn(|| ok(devbound_program_replace(gpu, program.handle, replacement.handle))));
            gate.open();
            updating.join().unwrap()
        });
        let (inputs, outputs) = program.arrays(0, Place::Host);
        ok(program.execute(&inputs, &outputs, NULL));
        let is_zero = outputs[0].values(NULL).as_chunks().0.iter().all(|&bytes| f32::from_le_bytes(bytes) == 0.0);
        assert_eq!(updated, if is_zero { DEVBOUND_OK } else { DEVBOUND_ERROR_INVALID_HANDLE });
    }

    #[needs(Sm90)]
    fn of_two_programs_that_replace_each_other_at_once_one_is_left() {
        let gpu = start();
        for _ in 0..10 {
            let [one, other] = [(); 2].map(|()| Model::load(gpu, AFFINE));
            let together = std::sync::Barrier::new(2);
            let replace = |old: &Model, new: &Model| {
                together.wait();
                devbound_program_replace(gpu, old.handle, new.handle)
            };
            let statuses = std::thread::scope(|scope| {
                let reverse = scope.spawn(|| replace(&other, &one));
                [replace(&one, &other), reverse.join().unwrap()]
            });
            assert!(
                statuses.contains(&DEVBOUND_OK) && statuses.contains(&DEVBOUND_ERROR_INVALID_HANDLE),
                "{statuses:?}"
            );
            if statuses[0] == DEVBOUND_OK { one } else { other }.check_call(0, Place::Host, NULL);
        }
    }
);
