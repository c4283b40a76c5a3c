//! What other versions and options of the exporters write.

use crate::models::check_every_way;
use crate::support::*;

macro_rules! fixtures {
    ($($(#[needs($($need:expr),*)])? $case:ident $name:literal,)*) => {
        cases!($(
            #[needs(Sm90 $($(, $need)*)?)]
            fn $case() {
                assert!(check_every_way($name) > 0);
            }
        )*);
    };
}

fixtures! {
    a_program_from_executorch_1_5_is_right "et15-mlp",
    a_program_from_executorch_with_its_own_pytorch_is_right "et16-torch215-mlp",
    attention_from_pytorch_2_16_is_right "pt2default-torch216-attention",
    a_convnet_from_pytorch_2_16_is_right "pt2default-torch216-convnet",
    a_package_with_pickled_weights_is_right "pt2default-pickled",
    #[needs(RealGpu)]
    tensor_maps_of_inputs_weights_state_and_outputs_are_right "pt2default-tensor-maps",
    #[needs(RealGpu)]
    tensor_maps_from_pytorch_2_16_are_right "pt2default-torch216-tma",
    #[needs(RealGpu)]
    tensor_maps_that_a_kernel_makes_are_right "pt2default-tma-products",
}

cases!(
    #[needs(Sm90)]
    fn methods_from_executorch_with_its_own_pytorch_share_their_state() {
        let mut model = 0;
        let add = |name| Lender::of("et16-torch215-methods", <[u8]>::as_ptr).add(&mut model, name, options()).unwrap();
        let [forward, peek] = [c"forward", c"peek"].map(add);
        for (index, call) in forward.fixture.calls.iter().enumerate() {
            [&forward, &peek][usize::from(call.method.is_some())].check_call(index, Place::Host, NULL);
        }
    }

    fn the_libraries_with_tensor_maps_lack_no_import() {
        for name in ["pt2default-tensor-maps", "pt2default-torch216-tma", "pt2default-torch216-convnet"] {
            let method = &devbound::inspect::describe(&Fixture::load(name).model, None).unwrap().methods[0];
            assert_eq!((method.missing_imports.len(), &method.obstacle), (0, &None));
        }
    }

    #[needs(Sm90)]
    fn an_output_that_is_none_keeps_its_place_and_stays_empty() {
        for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
            let model =
                Model::load_with(start(), "pt2default-python-values", devbound_load_options { flags, ..options() });
            let info = get_sized(|info| unsafe { devbound_program_get_output(model.gpu, model.handle, 2, info) });
            assert_eq!((info.is_none, info.ndim), (1, -1));
            for call in &model.fixture.calls {
                let inputs: Vec<_> = call.inputs.iter().map(|it| Array::new(model.gpu, Place::Host, it)).collect();
                let (inputs, mut outputs) =
                    (Vec::from_iter(inputs.iter().map(|it| it.descriptor)), [Default::default(); 5]);
                ok(model.execute_raw(&inputs, &mut outputs, NULL));
                assert_eq!(outputs[2], devbound_tensor::default());
                for index in [0, 1, 3, 4] {
                    let expected = &call.outputs[index];
                    Array::assert_close(&read(model.gpu, outputs[index].data, expected.bytes.len(), NULL), expected);
                }
                let mut shapes = [devbound_shape::default(); 5];
                ok(unsafe {
                    devbound_program_output_shapes(model.gpu, model.handle, inputs.as_ptr(), 4, shapes.as_mut_ptr(), 5)
                });
                assert_eq!(shapes.map(|shape| shape.ndim), [2, 0, -1, 0, 1]);

                outputs.swap(1, 2);
                refused(
                    model.execute_raw(&inputs, &mut outputs, NULL),
                    DEVBOUND_ERROR_TENSOR_MISMATCH,
                    &["output 2", "is None"],
                );
            }
        }
    }

    fn a_package_for_the_cpu_is_right_and_says_where_it_runs() {
        capture_log(DEVBOUND_LOG_WARNING);
        let model = Model::load(start(), "pt2default-cpu");
        assert!(take_log().concat().contains("compiled for the CPU"));
        assert!(model.info().runs_on_cpu == 1 && text(model.info().why_not_replayed).contains("for the CPU"));
        model.check_all(Place::Device, NULL);
    }

    #[needs(Sm90)]
    fn a_model_with_one_step_on_the_cpu_still_counts_as_the_gpus() {
        assert_eq!(Model::load(start(), "pt2-cpu-step").info().runs_on_cpu, 0);
    }

    #[needs(Sm90)]
    fn a_direct_run_that_is_refused_for_a_shared_input_leaves_the_state_as_it_was() {
        let model = Model::load(start(), "pt2default-counted");
        let (inputs, _) = model.arrays(0, Place::Device);
        let status = model.execute_raw(&[inputs[0].descriptor; 2], &mut [Default::default()], NULL);
        refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &["changes input 0 in place"]);
        model.check_all(Place::Device, NULL);
    }
);
