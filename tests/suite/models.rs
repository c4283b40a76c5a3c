//! Every fixture gives PyTorch's answer, wherever its tensors are and whatever the thread has current.

use crate::support::*;

const NETWORKS: [&str; 4] = ["et16-mlp", "et16-convnet", "et16-encoder", "pt2-encoder"];

/// Runs all calls from host and from device tensors, with replay on and off. Returns how many calls were replayed.
pub fn check_every_way(name: &str) -> u64 {
    let gpu = start();
    let mut replays = 0;
    for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
        let model = Model::load_with(gpu, name, devbound_load_options { flags, ..options() });
        for (place, stream) in [(Place::Host, NULL), (Place::Device, stream(gpu))] {
            model.check_all(place, stream);
            if model.info().state_bytes > 0 {
                model.reset(stream);
            }
        }
        if flags & DEVBOUND_LOAD_NO_REPLAY != 0 {
            assert_eq!(model.info().replays, 0);
        }
        replays += model.info().replays;
        model.destroy();
    }
    ok(devbound_trim(gpu));
    assert_eq!(stats(gpu).reserved_bytes, 0, "memory was left behind");
    replays
}

macro_rules! fixtures {
    ($replayed:literal: $($case:ident $name:literal,)*) => {
        cases!($(
            #[needs(Sm90)]
            fn $case() {
                assert_eq!(check_every_way($name) > 0, $replayed);
            }
        )*);
    };
}

fixtures! { true:
    the_mlp_is_right_and_replays "et16-mlp",
    the_convnet_is_right_and_replays "et16-convnet",
    the_encoder_is_right_and_replays "et16-encoder",
    the_packaged_encoder_is_right_and_replays "pt2-encoder",
    a_file_from_executorch_1_2_is_right_and_replays "et12-mlp",
    dynamic_shapes_are_right_and_replay "et16-dynamic",
    shapes_from_zero_up_are_right_and_replay "pt2-dynamic",
    a_program_with_state_is_right_and_replays "et16-stateful",
    a_package_with_state_is_right_and_replays "pt2-stateful",
    a_method_with_device_tensors_is_right_and_replays "et16-device-io",
    a_file_with_variants_is_right_and_replays "et16-variants",
    a_file_exported_for_another_ordinal_runs_on_the_named_one "et16-cuda1",
    a_program_that_changes_its_input_is_right_and_replays "et16-inplace",
    a_package_that_changes_its_input_is_right_and_replays "pt2-inplace",
    every_element_type_is_right_and_replays "pt2-dtypes",
    outputs_that_are_views_are_right_and_replay "pt2-views",
    constants_folded_at_load_are_right_and_replay "pt2-folding",
    a_channels_last_model_is_right_and_replays "pt2-channels-last",
    fused_attention_is_right_and_replays "pt2default-attention",
    causal_and_biased_attention_are_right_and_replay "pt2default-attention-bias",
    complex_sums_and_views_of_bits_are_right_and_replay "pt2default-complex-bits",
}

fixtures! { false:
    a_branch_is_right_and_never_replays "pt2-branch",
    a_size_read_from_the_gpu_is_right_and_never_replays "pt2-item",
    a_step_on_the_cpu_is_right_and_never_replays "pt2-cpu-step",
}

fn check_networks_on(gpu: i32) {
    let context = host::current();
    init(gpu);
    for name in NETWORKS {
        let model = Model::load(gpu, name);
        assert_eq!(host::current(), context);
        model.check_all(Place::Host, NULL);
        model.check_all(Place::Device, NULL);
        assert_eq!((host::current(), model.info().replays), (context, model.info().calls));
        model.destroy();
    }
    ok(devbound_shutdown(gpu));
    assert_eq!(host::current(), context);
}

cases!(
    // The kernel reduces such an angle with a table and local memory.
    #[needs(Sm90)]
    fn the_sine_of_a_large_angle_is_right() {
        let (gpu, stream) = open_gpu();
        let (program, fixture) = load_fixture(&gpu, "pt2-branch");
        let (mut call, angles) = (fixture.calls[0].clone(), (0..64).map(|at| 2e5 * 1.5f32.powi(at)));
        call.inputs[0].bytes = angles.clone().flat_map(f32::to_ne_bytes).collect();
        call.outputs[0].bytes = angles.flat_map(|angle| (angle.sin() + 1.0).to_ne_bytes()).collect();
        call.outputs[0].assert_close(&answer(&program, &call, &stream), 1e-5);
    }

    #[needs(Sm90, Gpus(2))]
    fn the_networks_run_on_gpu_1_while_gpu_0_is_current() {
        host::use_gpu(0);
        check_networks_on(1);
    }

    #[needs(Sm90, Gpus(2))]
    fn the_networks_run_on_gpu_1_with_nothing_current_and_gpu_0_gets_no_context() {
        host::init();
        check_networks_on(1);
        assert_eq!((host::current(), host::has_context(0), host::has_context(1)), (0, false, false));
    }

    #[needs(Sm90)]
    fn the_networks_run_while_another_context_on_their_gpu_is_current() {
        host::init();
        host::create_context(0);
        check_networks_on(0);
    }

    #[needs(Sm90, Gpus(2))]
    fn the_networks_run_on_two_gpus_at_once() {
        for name in NETWORKS {
            let models = [0, 1].map(|gpu| Model::load(init(gpu), name));
            for call in 0..2 {
                models.iter().for_each(|model| model.check_call(call, Place::Device, NULL));
            }
            std::thread::scope(|scope| {
                models.iter().for_each(|model| _ = scope.spawn(|| model.check_all(Place::Host, NULL)))
            });
        }
        assert_eq!(host::current(), 0);
    }
);
