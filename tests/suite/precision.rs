//! The precision setting: where it comes from, and what it changes.

use crate::nvidia_libraries::{CUBLAS, CUDNN};
use crate::support::*;

fn load(name: &str, precision: devbound_precision) -> Model {
    Model::load_with(start(), name, devbound_load_options { precision, ..options() })
}

fn try_load(precision: devbound_precision) -> devbound_status {
    let (path, options) = (c_path(&Fixture::load("et16-mlp").model), devbound_load_options { precision, ..options() });
    unsafe { devbound_load(start(), path.as_ptr(), &options, &mut 0) }
}

cases!(
    #[needs(Sm90)]
    fn the_precision_is_strict_unless_somebody_says_otherwise() {
        let info = load("et16-mlp", DEVBOUND_PRECISION_DEFAULT).info();
        assert_eq!(info.precision, DEVBOUND_PRECISION_STRICT);
        assert_eq!((info.has_float32_convolutions, info.has_float32_products), (0, 0));
    }

    #[needs(Sm90, Env("DEVBOUND_PRECISION", "tf32"))]
    fn the_environment_sets_the_precision_only_where_the_options_do_not() {
        assert_eq!(load("et16-mlp", DEVBOUND_PRECISION_DEFAULT).info().precision, DEVBOUND_PRECISION_TF32);
        for precision in [DEVBOUND_PRECISION_STRICT, DEVBOUND_PRECISION_PYTORCH] {
            assert_eq!(load("et16-mlp", precision).info().precision, precision);
        }
    }

    #[needs(Sm90, Env("DEVBOUND_PRECISION", "fast"))]
    fn an_unknown_precision_is_refused_with_the_known_ones() {
        let phrases = ["DEVBOUND_PRECISION is \"fast\"", "strict, pytorch, tf32"];
        refused(try_load(DEVBOUND_PRECISION_DEFAULT), DEVBOUND_ERROR_INVALID_ARGUMENT, &phrases);
        refused(try_load(4), DEVBOUND_ERROR_UNSUPPORTED, &["precision is 4"]);
    }

    #[needs(Sm90)]
    fn a_program_says_which_of_its_work_the_precision_applies_to() {
        for (name, expected) in [("pt2default-mlp", (0, 1)), ("pt2default-convnet", (1, 1))] {
            let info = load(name, DEVBOUND_PRECISION_DEFAULT).info();
            assert_eq!((info.has_float32_convolutions, info.has_float32_products), expected, "{name}");
        }
    }

    #[needs(
        RealGpu,
        Sm90,
        Library(CUBLAS),
        Library(CUDNN),
        Env("DEVBOUND_PRECISION", "pytorch"),
        Env("CHECK", "only_convolutions_are_rounded_to_tf32")
    )]
    fn pytorchs_precision_rounds_only_in_convolutions() {
        ok(run_check("products"));
    }

    #[needs(
        RealGpu,
        Sm90,
        Library(CUBLAS),
        Library(CUDNN),
        Env("DEVBOUND_PRECISION", "tf32"),
        Env("CHECK", "both_are_rounded_to_tf32")
    )]
    fn tf32_rounds_in_products_too() {
        ok(run_check("products"));
    }
);
