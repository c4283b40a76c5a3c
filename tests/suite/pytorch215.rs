//! The model of tests/libraries/pytorch215.cpp, which is built on PyTorch 2.15's own runtime.

use crate::support::*;

const SCALE: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

fn floats(values: impl Iterator<Item = f32>) -> Vec<u8> {
    values.flat_map(f32::to_ne_bytes).collect()
}

fn rows_of(rows: usize, value: impl Fn(usize) -> f32) -> fixture::Tensor {
    let (shape, bytes) = (vec![rows as i64, 4], floats((0..4 * rows).map(value)));
    fixture::Tensor { file: format!("{rows} rows"), dtype: "float32".into(), shape, bytes }
}

fn weights() -> Vec<u8> {
    floats(SCALE.into_iter().chain([0.0; 12]))
}

fn load_linked(gpu: i32) -> Model {
    load(gpu, &[("model.so", &staged_library("215_linked"))])
}

fn load(gpu: i32, files: &[(&str, &[u8])]) -> Model {
    let mut model = load_package(gpu, files).unwrap_or_else(|_| panic!("{}", last_error()));
    let call = |(rows, y): (usize, f32)| {
        let inputs = vec![rows_of(rows, |at| at as f32), rows_of(rows, |_| y)];
        let outputs = vec![rows_of(rows, |at| (at as f32 + y) * SCALE[at % 4])];
        fixture::Call { inputs_after: inputs.clone(), inputs, outputs, method: None, tolerance: None, refused: false }
    };
    model.fixture.calls = [(3, 1.0), (64, 2.0), (3, 5.0), (3, 7.0)].map(call).into();
    model
}

/// Returns how many calls were replayed.
fn check(model: &Model) -> u64 {
    model.check_all(Place::Host, NULL);
    model.check_all(Place::Device, stream(model.gpu));
    model.info().replays
}

fn execute(model: &Model, inputs: [fixture::Tensor; 2]) -> devbound_status {
    let output = Array::blank(model.gpu, Place::Host, &inputs[0]);
    model.execute(&inputs.map(|input| Array::new(model.gpu, Place::Host, &input)), &[output], NULL)
}

fn is_mapped() -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:devbound-model")
}

macro_rules! when_built {
    ($($(#[needs($need:expr)])? fn $name:ident() $body:block)*) => {
        cases!($(
            #[needs(Staged("lib/model_215_linked.so", "pytorch215"), $($need)?)]
            fn $name() $body
        )*);
    };
}

when_built! {
    fn launch_attributes_side_streams_and_events_are_right_and_replay() {
        assert!(check(&load_linked(start())) > 0);
    }

    fn weights_appended_to_the_library_are_found() {
        let mut library = staged_library("215_appended");
        library.resize(library.len().next_multiple_of(16384), b' ');
        library.extend(weights().into_iter().chain(215u64.to_ne_bytes()));
        assert!(check(&load(start(), &[("model.so", &library)])) > 0);
    }

    fn weights_in_a_file_of_their_own_are_found() {
        let library = staged_library("215_separate");
        assert!(check(&load(start(), &[("model.so", &library), ("model_weights.blob", &weights())])) > 0);
    }

    fn inputs_that_disagree_fail_the_models_size_assertion() {
        let model = load_linked(start());
        let status = execute(&model, [5, 3].map(|rows| rows_of(rows, |_| 1.0)));
        refused(status, DEVBOUND_ERROR_MODEL, &["expected size 3==5"]);
        check(&model);
    }

    #[needs(Env("HOST_STEP", "1"))]
    fn pinned_tensors_and_asynchronous_copies_are_right_and_never_replay() {
        assert_eq!(check(&load_linked(start())), 0);
    }

    #[needs(Env("HOST_STEP", "1"))]
    fn a_failed_check_is_an_error_and_the_next_call_works() {
        let model = load_linked(start());
        refused(execute(&model, [1.0, -2.0].map(|value| rows_of(2, |_| value))), DEVBOUND_ERROR_MODEL, &["a sum is negative"]);
        check(&model);
    }

    fn destroy_unmaps_the_library_though_it_has_thread_locals() {
        let model = load_linked(start());
        let gpu = model.gpu;
        check(&model);
        assert!(is_mapped());
        model.destroy();
        ok(devbound_trim(gpu));
        assert!(!is_mapped());
    }

    #[needs(Simulator)]
    fn destroy_unloads_the_modules_once() {
        let gpu = start();
        let cycle = || {
            let model = load_linked(gpu);
            check(&model);
            let loaded = sim::resources(gpu).modules;
            model.destroy();
            ok(devbound_trim(gpu));
            loaded - sim::resources(gpu).modules
        };
        assert_eq!([cycle(), cycle()], [1, 1]);
    }
}
