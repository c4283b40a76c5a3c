//! Constants that a load folds from the weights, and an update folds again.

use devbound::{ErrorKind, LoadOptions, Precision, Program, Stream, TensorView};

use crate::nvidia_libraries::CUBLAS;
use crate::plans::use_the_stand_in_for_cublas;
use crate::replacing::load_variant;
use crate::support::*;
use crate::updates::fill_weights;

/// One element of each output of tests/libraries/folded.cpp, for an input of ones.
fn products(program: &Program, stream: &Stream) -> Vec<f32> {
    let outputs = program.run(&[TensorView::of_slice(&[1i64; 256], &[256])], stream).unwrap();
    outputs.iter().flatten().map(|output| output.to_vec::<f32>().unwrap()[0]).collect()
}

/// That of the variant which folds.
fn constant(program: &Program, stream: &Stream) -> Vec<f32> {
    program.run(&[TensorView::of_slice(&[0i64; 2], &[2])], stream).unwrap().remove(0).unwrap().to_vec().unwrap()
}

fn check_batched_constants() {
    let (gpu, stream) = open_gpu();
    let (folder, weights) = (tempfile::tempdir().unwrap(), [[1f32; 256], [2.0; 256], [3.0; 256]]);
    let path = folder.path().join("model.pt2");
    let blob = bytemuck::cast_slice(weights.as_flattened());
    write_package(&path, &[("model.so", &staged_library("folded")), ("model_weights.blob", blob)]);
    for is_prepared in [false, true] {
        let program = LoadOptions::new().precision(Precision::Tf32).load(&gpu, &path).unwrap();
        if is_prepared {
            program.prepare(&[&[256]], 1).unwrap();
        }
        assert_eq!(products(&program, &stream), [16.0, 32.0, 48.0]);
        for (name, expected) in [("a", [160.0, 32.0, 48.0]), ("c", [160.0, 32.0, 160.0]), ("b", [160.0; 3])] {
            fill_weights(&program, &[(name, 10.0)], &stream).unwrap();
            assert_eq!(products(&program, &stream), expected);
            assert_eq!(products(&program.try_clone().unwrap(), &stream), expected);
            assert_eq!(program.plan(&[&[256]]).unwrap().to_string().matches("cuBLAS product").count(), 1);
        }
    }
}

cases!(
    fn a_bad_index_in_folding_fails_the_load_and_the_gpu_goes_on() {
        let (gpu, stream) = open_gpu();
        fails(
            load_variant(&gpu, "folds", [0.0, 1.0, 9.0, 2.0]),
            ErrorKind::BadIndex,
            "the folding of constants failed",
        );
        assert_eq!(
            constant(&load_variant(&gpu, "folds", [1.0, 2.0, 3.0, 0.0]).unwrap(), &stream),
            [2.0, 3.0, 0.0, 1.0]
        );
    }

    fn a_bad_index_in_folding_fails_the_update_and_the_old_weights_stay() {
        let (gpu, stream) = open_gpu();
        let program = load_variant(&gpu, "folds", [1.0, 2.0, 3.0, 0.0]).unwrap();
        let update = fill_weights(&program, &[("value", 4.0)], &stream);
        fails(update, ErrorKind::BadIndex, "the folding of constants failed");
        assert_eq!(constant(&program, &stream), [2.0, 3.0, 0.0, 1.0]);
        fill_weights(&program, &[("value", 3.0)], &stream).unwrap();
        assert_eq!(constant(&program, &stream), [3.0; 4]);
    }

    #[needs(Simulator)]
    fn folded_weights_stay_in_their_batch_through_updates_on_the_stand_in() {
        use_the_stand_in_for_cublas();
        check_batched_constants();
    }

    #[needs(RealGpu, Library(CUBLAS))]
    fn folded_weights_stay_in_their_batch_through_updates_for_cublas() {
        check_batched_constants();
    }
);
