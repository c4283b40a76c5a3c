//! Tensors as callers have them, and those that are refused.

use std::ptr::null_mut;

use crate::support::*;

const PLACES: [Place; 2] = [Place::Host, Place::Device];

fn each_mode(name: &str, check: impl Fn(&Model)) {
    for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
        check(&Model::load_with(start(), name, devbound_load_options { flags, ..options() }));
    }
}

/// Strides with the dimensions in reverse order, `gap` times as far apart.
fn reversed(shape: &[i64], gap: i64) -> Vec<i64> {
    (0..shape.len()).map(|dim| gap * shape[..dim].iter().product::<i64>()).collect()
}

fn check_layouts(model: &Model) {
    let call = &model.fixture.calls[1];
    // Transposed, with gaps, backwards, and misaligned by one byte.
    for (gap, padding) in [(1, 0), (3, 32), (-1, 0), (1, 1)] {
        for (input_place, output_place) in PLACES.into_iter().flat_map(|input| PLACES.map(|output| (input, output))) {
            let make = |place, tensor: &fixture::Tensor| {
                Array::strided(model.gpu, place, tensor, &reversed(&tensor.shape, gap), padding)
            };
            let inputs: Vec<_> = call.inputs.iter().map(|tensor| make(input_place, tensor)).collect();
            let outputs: Vec<_> =
                call.outputs.iter().map(|tensor| make(output_place, &Array::filler(tensor))).collect();
            ok(model.execute(&inputs, &outputs, NULL));
            model.assert_outputs(1, &outputs, NULL);
            inputs.iter().zip(&call.inputs_after).for_each(|(input, expected)| input.assert_matches(expected, NULL));
        }
    }
}

cases!(
    #[needs(Sm90)]
    fn tensors_of_any_strides_and_alignment_are_converted() {
        for name in [
            "et16-dynamic",
            "pt2-channels-last",
            "pt2-dtypes",
            "pt2-views",
            "pt2-inplace",
            "et16-inplace",
            "pt2-cpu-step",
        ] {
            each_mode(name, check_layouts);
        }
    }

    #[needs(Sm90)]
    fn a_channels_last_tensor_is_taken_as_it_is() {
        let model = Model::load(start(), "pt2-channels-last");
        let (call, strides) = (&model.fixture.calls[0], [240, 1, 60, 12]);
        let input = Array::strided(model.gpu, Place::Device, &call.inputs[0], &strides, 0);
        let output = [Array::strided(model.gpu, Place::Device, &Array::filler(&call.outputs[0]), &strides, 0)];
        ok(model.execute(&[input], &output, NULL));
        model.assert_outputs(0, &output, NULL);
    }

    #[needs(Sm90)]
    fn one_buffer_passed_twice_or_broadcast_gives_what_copies_give() {
        each_mode("et16-dynamic", |model| {
            let mut rows = model.fixture.calls[1].inputs[0].clone();
            rows.bytes = rows.bytes[..128].repeat(3);
            let (copies, (_, expected)) =
                ([(); 2].map(|()| Array::new(model.gpu, Place::Host, &rows)), model.arrays(1, Place::Host));
            ok(model.execute(&copies, &expected, NULL));
            for strides in [[32, 1], [0, 1]] {
                let (shared, (_, outputs)) =
                    (Array::strided(model.gpu, Place::Device, &rows, &strides, 0), model.arrays(1, Place::Host));
                ok(model.execute_raw(
                    &[shared.descriptor; 2],
                    &mut [outputs[0].descriptor, outputs[1].descriptor],
                    NULL,
                ));
                assert!(
                    outputs
                        .iter()
                        .zip(&expected)
                        .all(|(output, expected)| output.values(NULL) == expected.values(NULL))
                );
            }
        });
    }

    #[needs(Sm90)]
    fn an_output_may_be_the_memory_of_an_input() {
        for name in ["et16-device-io", "pt2-inplace", "pt2-branch"] {
            each_mode(name, |model| {
                for (inputs, _) in PLACES.map(|place| model.arrays(0, place)) {
                    let descriptors: Vec<_> = inputs.iter().map(|input| input.descriptor).collect();
                    ok(model.execute_raw(&descriptors, &mut [descriptors[0]], NULL));
                    model.assert_outputs(0, &inputs[..1], NULL);
                }
            });
        }
    }

    #[needs(Sm90)]
    fn a_changed_input_that_shares_memory_with_another_is_refused() {
        each_mode("pt2-inplace", |model| {
            let (inputs, outputs) = model.arrays(0, Place::Device);
            let status = model.execute_raw(&[inputs[0].descriptor; 2], &mut [outputs[0].descriptor], NULL);
            refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &["changes input 0 in place"]);
            inputs[0].assert_matches(&model.fixture.calls[0].inputs[0], NULL);
        });
    }

    #[needs(Sm90)]
    fn outputs_that_overlap_are_refused() {
        let model = Model::load(start(), "et16-dynamic");
        let (inputs, mut outputs) = model.arrays(1, Place::Device);
        let own = std::mem::replace(&mut outputs[1].descriptor.data, null_mut());
        outputs[1].descriptor.data = outputs[0].descriptor.data;
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_INVALID_ARGUMENT, &["outputs 0 and 1 overlap"]);
        outputs[1].descriptor.data = own;
        let mut repeating = [0, 1];
        outputs[0].descriptor.strides = repeating.as_mut_ptr();
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_INVALID_ARGUMENT, &["output 0", "one place"]);
    }

    #[needs(Sm90)]
    fn outputs_with_gaps_may_interleave_but_not_share_a_byte() {
        each_mode("et16-dynamic", |model| {
            // The results are 3 by 16, and 3. They go to the first 16 columns of a wider matrix, and to one column.
            let (inputs, outputs) = model.arrays(1, Place::Device);
            let inputs = Vec::from_iter(inputs.iter().map(|input| input.descriptor));
            let (data, strides) = (alloc(model.gpu, 4 * 3 * 17, NULL), [17, 1]);
            let call = |column: u64| {
                let strides = strides.as_ptr().cast_mut();
                let wide = devbound_tensor { data, strides, ..outputs[0].descriptor };
                let narrow = devbound_tensor { data, strides, byte_offset: 4 * column, ..outputs[1].descriptor };
                model.execute_raw(&inputs, &mut [wide, narrow], NULL)
            };
            refused(call(15), DEVBOUND_ERROR_INVALID_ARGUMENT, &["outputs 0 and 1 overlap"]);
            ok(call(16));
            let matrix = read(model.gpu, data, 4 * 3 * 17, NULL);
            for (expected, columns) in model.fixture.calls[1].outputs.iter().zip([0..64, 64..68]) {
                let values = Vec::from_iter(matrix.chunks(4 * 17).flat_map(|row| &row[columns.clone()]).copied());
                Array::assert_close(&values, expected);
            }
        });
    }

    #[needs(Sm90)]
    fn the_halves_of_a_matrix_may_both_be_changed_in_place() {
        each_mode("pt2-inplace", |model| {
            let call = &model.fixture.calls[1];
            let side_by_side = |halves: &[fixture::Tensor]| {
                let rows = halves[0].bytes.chunks(64).zip(halves[1].bytes.chunks(64));
                let bytes = rows.flat_map(|(left, right)| [left, right].concat()).collect();
                fixture::Tensor { shape: vec![4, 32], bytes, ..halves[0].clone() }
            };
            for place in PLACES {
                let matrix = Array::new(model.gpu, place, &side_by_side(&call.inputs));
                let (mut shape, mut strides) = ([4, 16], [32, 1]);
                let (shape, strides) = (shape.as_mut_ptr(), strides.as_mut_ptr());
                let half = |byte_offset| devbound_tensor { shape, strides, byte_offset, ..matrix.descriptor };
                let output = Array::blank(model.gpu, place, &call.outputs[0]);
                let overlapping = model.execute_raw(&[half(0), half(60)], &mut [output.descriptor], NULL);
                refused(overlapping, DEVBOUND_ERROR_INVALID_ARGUMENT, &["shares memory"]);
                ok(model.execute_raw(&[half(0), half(64)], &mut [output.descriptor], NULL));
                output.assert_matches(&call.outputs[0], NULL);
                matrix.assert_matches(&side_by_side(&call.inputs_after), NULL);
            }
        });
    }

    #[needs(Sm90)]
    fn allocated_outputs_are_row_major_and_alias_nothing() {
        for name in ["pt2-views", "pt2-item", "pt2-channels-last"] {
            each_mode(name, |model| {
                for (index, call) in model.fixture.calls.iter().enumerate() {
                    let (gpu, (inputs, _)) = (model.gpu, model.arrays(index, Place::Device));
                    let mut outputs = vec![devbound_tensor::default(); call.outputs.len()];
                    ok(model.execute_raw(
                        &inputs.iter().map(|input| input.descriptor).collect::<Vec<_>>(),
                        &mut outputs,
                        NULL,
                    ));
                    for (output, expected) in outputs.iter_mut().zip(&call.outputs) {
                        assert_eq!(
                            unsafe { std::slice::from_raw_parts(output.shape, output.ndim as usize) },
                            expected.shape
                        );
                        assert_eq!(
                            output.device,
                            devbound_device { device_type: DEVBOUND_DEVICE_CUDA, device_id: gpu }
                        );
                        Array::assert_close(&read(gpu, output.data, expected.bytes.len(), NULL), expected);
                        // Whatever shared this memory would now be wrong.
                        fill(gpu, output.data, 0xff, expected.bytes.len(), NULL);
                        let mut copy = *output;
                        ok(unsafe { devbound_tensor_release(gpu, output, NULL) });
                        assert_eq!(*output, devbound_tensor::default());
                        refused(
                            unsafe { devbound_tensor_release(gpu, &mut copy, NULL) },
                            DEVBOUND_ERROR_INVALID_POINTER,
                            &["already released"],
                        );
                    }
                    inputs[0].assert_matches(&call.inputs[0], NULL);
                }
            });
        }
    }

    #[needs(Sm90)]
    fn wrong_tensors_are_refused_by_name_and_the_next_call_works() {
        let model = Model::load(start(), "et16-mlp");
        let (inputs, outputs) = model.arrays(0, Place::Device);
        let (input, output) = (inputs[0].descriptor, outputs[0].descriptor);
        let (mut wide, mut negative, mut far) = ([1, 9], [1, -8], [1, i64::MAX]);
        let (cpu, mut on_host) = (devbound_device { device_type: DEVBOUND_DEVICE_CPU, device_id: 0 }, [0f32; 8]);
        let (mismatch, invalid) = (DEVBOUND_ERROR_TENSOR_MISMATCH, DEVBOUND_ERROR_INVALID_ARGUMENT);
        let on_host = devbound_tensor { data: on_host.as_mut_ptr().cast(), device: cpu, ..input };
        let wrong_inputs = [
            (
                devbound_tensor { shape: wide.as_mut_ptr(), ..on_host },
                mismatch,
                "is float32 [1, 9], but the program expects float32 [1, 8]",
            ),
            (devbound_tensor { ndim: 1, ..input }, mismatch, "is float32 [1], but"),
            (
                devbound_tensor { dtype: devbound_dtype { code: DEVBOUND_DTYPE_INT, ..input.dtype }, ..input },
                mismatch,
                "is int32",
            ),
            (devbound_tensor { dtype: devbound_dtype { lanes: 4, ..input.dtype }, ..input }, mismatch, "4 lanes"),
            (devbound_tensor { ndim: -1, ..input }, invalid, "has -1 dimensions"),
            (devbound_tensor { shape: null_mut(), ..input }, invalid, "its shape is NULL"),
            (devbound_tensor { shape: negative.as_mut_ptr(), ..input }, invalid, "negative size"),
            (devbound_tensor { strides: far.as_mut_ptr(), ..input }, invalid, "no memory could hold"),
            (devbound_tensor { data: NULL, ..input }, invalid, "has NULL data"),
            (devbound_tensor { device: devbound_device::default(), ..input }, invalid, "device type 0"),
            (
                devbound_tensor { byte_offset: 4, ..input },
                DEVBOUND_ERROR_INVALID_POINTER,
                "needs 32 bytes, and 28 are left",
            ),
            (
                devbound_tensor { device: cpu, ..input },
                DEVBOUND_ERROR_WRONG_DEVICE,
                "labelled as CPU memory, but is in the memory of GPU",
            ),
            (
                devbound_tensor { device: input.device, ..on_host },
                DEVBOUND_ERROR_WRONG_DEVICE,
                "but is plain CPU memory",
            ),
        ];
        for (wrong, status, phrase) in wrong_inputs {
            let mut allocated = [devbound_tensor::default()];
            refused(model.execute_raw(&[wrong], &mut allocated, NULL), status, &["devbound_execute: input 0 ", phrase]);
            assert_eq!(allocated, [devbound_tensor::default()]);
        }
        refused(
            model.execute_raw(&[input], &mut [input], NULL),
            mismatch,
            &["output 0 is float32 [1, 8], but the result is float32 [1, 4]"],
        );
        refused(
            model.execute_raw(&[input; 2], &mut [output], NULL),
            mismatch,
            &["number of inputs is 2, but the program has 1"],
        );
        refused(model.execute_raw(&[input], &mut [], NULL), mismatch, &["number of outputs is 0"]);
        let status =
            unsafe { devbound_execute(model.gpu, model.handle, std::ptr::null(), 1, &mut { output }, 1, NULL) };
        refused(status, invalid, &["inputs is NULL"]);
        assert!(outputs[0].values(NULL).iter().all(|&byte| byte == 0xff));
        model.check_all(Place::Device, NULL);
        assert_eq!((model.info().failures, model.info().calls), (17, 19));
    }

    #[needs(Sm90, Gpus(2))]
    fn a_tensor_or_stream_of_another_gpu_is_refused() {
        let model = Model::load(init(1), "et16-mlp");
        let (input, (inputs, outputs)) = (&model.fixture.calls[0].inputs[0], model.arrays(0, Place::Device));
        let mut foreign = [Array::new(init(0), Place::Device, input)];
        let message = "devbound_execute: input 0 is in the memory of GPU 0, but the program is on GPU 1; copy it with devbound_copy";
        refused(model.execute(&foreign, &outputs, NULL), DEVBOUND_ERROR_WRONG_DEVICE, &[message]);
        foreign[0].descriptor.device.device_id = 1;
        refused(model.execute(&foreign, &outputs, NULL), DEVBOUND_ERROR_WRONG_DEVICE, &["labelled as memory of GPU 1"]);
        refused(model.execute(&inputs, &outputs, stream(0)), DEVBOUND_ERROR_WRONG_DEVICE, &["stream belongs to GPU 0"]);
        model.check_all(Place::Device, NULL);
    }

    #[needs(Sm90)]
    fn host_inputs_can_be_reused_as_soon_as_the_call_returns() {
        let model = Model::load(start(), "et16-convnet");
        let stream = stream(model.gpu);
        let outputs: Vec<_> = (0..20).map(|call| model.arrays(call % 2, Place::Device).1).collect();
        for (call, outputs) in outputs.iter().enumerate() {
            let (inputs, _) = model.arrays(call % 2, Place::Host);
            ok(model.execute(&inputs, outputs, stream));
            unsafe { inputs[0].descriptor.data.cast::<u8>().write_bytes(0, 4096) };
        }
        outputs.iter().enumerate().for_each(|(call, outputs)| model.assert_outputs(call % 2, outputs, stream));
    }
);
