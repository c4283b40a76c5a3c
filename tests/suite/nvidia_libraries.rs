//! Packages exported with default options, whose products and convolutions go to cuBLASLt and cuDNN.

use crate::models::check_every_way;
use crate::support::*;

pub const CUBLAS: &[&str] = &["libcublasLt.so.13", "libcublasLt.so.12"];
pub const CUDNN: &[&str] = &["libcudnn.so.9"];

fn use_the_libraries_during_a_capture(new_stream: fn() -> usize) {
    let gpu = start();
    host::use_gpu(gpu);
    let (captured, word, kernel) = (new_stream(), host::upload(&[0u32]), host::Kernel::add());
    host::capture(captured, || {
        kernel.launch(captured, 1, &[word, word, 1]).check();
        host::on_another_thread(|| {
            for name in ["pt2default-convnet", "pt2default-spectra"] {
                let model = Model::load(gpu, name);
                model.check_all(Place::Host, stream(gpu));
                model.destroy();
            }
        });
    });
}

macro_rules! with_libraries {
    ($(fn $name:ident() $body:block)*) => {
        cases!($(
            #[needs(RealGpu, Sm90, Library(CUBLAS), Library(CUDNN), Env("CHECK", stringify!($name)))]
            fn $name() $body
        )*);
    };
}

with_libraries! {
    fn the_default_mlp_is_right_and_replays() {
        assert!(check_every_way("pt2default-mlp") > 0);
    }

    fn the_default_convnet_is_right_and_replays() {
        assert!(check_every_way("pt2default-convnet") > 0);
    }

    fn the_default_encoder_is_right_and_replays() {
        assert!(check_every_way("pt2default-encoder") > 0);
    }

    fn every_kind_of_product_and_convolution_is_right_and_replays() {
        assert!(check_every_way("pt2default-ops") > 0);
    }

    fn threads_share_the_libraries_and_keep_no_context() {
        let model = Model::load(start(), "pt2default-convnet");
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    model.check_all(Place::Device, stream(model.gpu));
                    assert_eq!(host::current(), 0);
                });
            }
        });
    }

    fn first_use_of_the_libraries_leaves_another_threads_capture_valid() {
        use_the_libraries_during_a_capture(host::stream);
    }

    fn first_use_of_the_libraries_leaves_the_capture_of_a_blocking_stream_valid() {
        use_the_libraries_during_a_capture(host::blocking_stream);
    }

    fn a_host_can_capture_the_libraries_work() {
        let model = Model::load(start(), "pt2default-convnet");
        let (stream, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
        let graph = host::capture(stream as usize, || ok(model.execute(&inputs, &outputs, stream)));
        cu!(cuGraphLaunch(host::instantiate(graph), stream)).check();
        model.assert_outputs(0, &outputs, stream);
    }

    fn the_libraries_work_again_after_a_context_reset() {
        for name in ["pt2default-convnet", "pt2default-spectra"].repeat(2) {
            let model = Model::load(start(), name);
            model.check_all(Place::Host, NULL);
            cu!(cuDevicePrimaryCtxReset_v2(model.gpu)).check();
        }
    }

    fn the_libraries_work_again_after_a_shutdown() {
        for name in ["pt2default-convnet", "pt2default-spectra"].repeat(2) {
            let model = Model::load(start(), name);
            model.check_all(Place::Host, NULL);
            ok(devbound_shutdown(model.gpu));
        }
    }
}

/// Each is the check of that name in tests/libraries/products.cpp.
macro_rules! checks {
    ($($name:ident,)*) => {
        with_libraries!($(fn $name() { ok(run_check("products")) })*);
    };
}

/// Gives their names to another macro.
macro_rules! product_checks {
    ($checks:ident) => {
        $checks! {
            float32_products_take_any_strides_and_scales,
            float64_products_take_any_strides_and_scales,
            float16_products_take_any_strides_and_scales,
            bfloat16_products_take_any_strides_and_scales,
            float32_convolutions_have_atens_values_and_strides,
            float64_convolutions_have_atens_values_and_strides,
            float16_convolutions_have_atens_values_and_strides,
            bfloat16_convolutions_have_atens_values_and_strides,
            volumes_are_convolved_in_both_directions,
            sizes_need_not_be_whole_tiles,
            float32_is_never_rounded_to_tf32,
        }
    };
}

pub(crate) use product_checks;

product_checks!(checks);
