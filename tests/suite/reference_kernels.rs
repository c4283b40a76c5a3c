//! Packages exported with default options, on the kernels that stand in for cuBLASLt and cuDNN.

use devbound::{Gpu, LoadOptions};

use crate::models::check_every_way;
use crate::nvidia_libraries::{CUBLAS, CUDNN, product_checks};
use crate::optimizer::{check_batches, check_with_each_pass_off};
use crate::plans::use_the_stand_in_for_cublas;
use crate::support::*;
use crate::tuning::{check_prepared, files_in, prepared};
use crate::updates::check_joined_weights;

const PRODUCT: &str = "devbound_reference_product";

/// Of the load, and of calls in every way.
fn warnings_of(name: &str) -> Vec<String> {
    capture_log(DEVBOUND_LOG_WARNING);
    let model = Model::load(start(), name);
    let at_the_load = take_log();
    model.check_all(Place::Host, NULL);
    assert_eq!(take_log(), [""; 0]);
    at_the_load
}

/// These run on any machine, whether it has the libraries or not.
macro_rules! on_reference_kernels {
    ($(fn $name:ident() $body:block)*) => {
        cases!($(
            #[needs(Sm90, Env("DEVBOUND_PREFER", "reference"), Seconds(300))]
            fn $name() $body
        )*);
    };
}

on_reference_kernels! {
    fn default_packages_are_right_on_reference_kernels_and_replay() {
        for name in ["mlp", "convnet", "encoder", "ops", "torch216-convnet"] {
            assert!(check_every_way(&format!("pt2default-{name}")) > 0, "{name}");
        }
    }

    fn reference_kernels_give_the_same_with_each_pass_off() {
        let effective = check_with_each_pass_off(&["pt2default-mlp", "pt2default-convnet", "pt2default-projections"]);
        assert!(effective.contains(&"own_products"), "{effective:?}");
    }

    fn a_reference_kernel_takes_a_batch_of_siblings_through_updates() {
        check_batches(PRODUCT);
        check_joined_weights(PRODUCT);
    }

    fn a_plan_shows_the_reference_kernels_that_it_launches() {
        let (gpu, fixture) = (Gpu::open(0).unwrap(), Fixture::load("pt2default-convnet"));
        let program = LoadOptions::new().optimize(false).load(&gpu, &fixture.model).unwrap();
        let plan = program.plan(&[&fixture.calls[0].inputs[0].shape]).unwrap().to_string();
        assert!(plan.contains(PRODUCT) && plan.contains("devbound_reference_convolution"), "{plan}");
        assert!(!plan.contains("cuBLAS") && !plan.contains("cuDNN"), "{plan}");
    }

    fn reference_kernels_that_were_asked_for_bring_no_warning() {
        assert_eq!(warnings_of("pt2default-convnet"), [""; 0]);
    }
}

/// Each runs the check of that name in tests/libraries/products.cpp.
macro_rules! checks {
    ($($name:ident,)*) => {
        cases!($(
            #[needs(Env("DEVBOUND_PREFER", "reference"), Env("CHECK", stringify!($name)))]
            fn $name() {
                ok(run_check("products"));
            }
        )*);
    };
}

product_checks!(checks);

cases!(
    #[needs(Sm90, NoLibrary(CUBLAS), NoLibrary(CUDNN), Seconds(300))]
    fn without_the_libraries_a_load_warns_once_and_says_what_to_install() {
        for (name, convolves) in
            [("pt2default-mlp", false), ("pt2default-convnet", true), ("pt2default-quantized", false)]
        {
            let [warning] = &warnings_of(name)[..] else { panic!("{name} must warn once") };
            for phrase in ["slow reference kernels", "libcublasLt.so.12", "nvidia-cublas", "LD_LIBRARY_PATH"] {
                assert!(warning.contains(phrase), "{warning}");
            }
            assert_eq!(warning.contains("nvidia-cudnn"), convolves, "{warning}");
        }
    }

    #[needs(Simulator, NoLibrary(CUDNN))]
    fn only_the_library_that_is_absent_is_done_without() {
        use_the_stand_in_for_cublas();
        let warnings = warnings_of("pt2default-convnet").concat();
        assert!(warnings.contains("cuDNN") && !warnings.contains("cuBLASLt"), "{warnings}");
    }

    // As NVIDIA's own does on the simulator.
    #[needs(Simulator, Env("STAND_IN_CANNOT_START", "1"))]
    fn a_library_that_cannot_start_is_done_without() {
        use_the_stand_in_for_cublas();
        let warnings = warnings_of("pt2default-mlp").concat();
        assert!(warnings.contains("slow reference kernels: cublasLtCreate failed"), "{warnings}");
    }

    #[needs(Simulator, NoLibrary(CUBLAS))]
    fn a_library_that_appears_later_serves_only_later_loads() {
        let (gpu, fixture) = (Gpu::open(0).unwrap(), Fixture::load("pt2default-mlp"));
        let load = || LoadOptions::new().optimize(false).load(&gpu, &fixture.model).unwrap();
        let earlier = load();
        use_the_stand_in_for_cublas();
        let plans = [earlier, load()].map(|program| program.plan(&[&[1, 8]]).unwrap().to_string());
        assert_eq!(plans.map(|plan| [plan.contains(PRODUCT), plan.contains("cuBLAS")]), [[true, false], [false, true]]);
    }

    #[needs(Sm90, Timing, Env("DEVBOUND_PREFER", "reference"), Seconds(300))]
    fn prepared_models_are_right_on_reference_kernels() {
        check_prepared(&["pt2default-convnet", "pt2default-ops", "pt2default-projections"]);
    }

    // Our own kernel takes all the products of this model, so both plans have the same steps.
    #[needs(Simulator, Timing, NoLibrary(CUBLAS))]
    fn what_timing_chose_without_a_library_is_not_used_with_it() {
        let cache = tempfile::tempdir().unwrap();
        unsafe { std::env::set_var("DEVBOUND_CACHE", cache.path()) };
        let choices_after_a_prepare = || {
            prepared(LoadOptions::new(), "pt2default-mlp");
            files_in(&cache.path().join("plans")).len()
        };
        assert_eq!([choices_after_a_prepare(), choices_after_a_prepare()], [1, 1]);
        use_the_stand_in_for_cublas();
        assert_eq!(choices_after_a_prepare(), 2);
    }
);
