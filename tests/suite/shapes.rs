//! Dynamic shapes.

use crate::support::*;

/// Float32 zeros, with only one input's worth of memory behind each.
fn zeros(gpu: i32, shapes: &[&[i64]]) -> Vec<Array> {
    let tensor = |shape: &[i64]| fixture::Tensor {
        file: String::new(),
        dtype: "float32".into(),
        shape: shape.into(),
        bytes: vec![0; 4 * shape.iter().product::<i64>() as usize],
    };
    shapes.iter().map(|shape| Array::new(gpu, Place::Host, &tensor(shape))).collect()
}

pub fn run_on_zeros(model: &Model, shapes: &[&[i64]]) -> devbound_status {
    let (inputs, mut outputs) = (zeros(model.gpu, shapes), vec![devbound_tensor::default(); model.info().output_count]);
    let status =
        model.execute_raw(&inputs.iter().map(|input| input.descriptor).collect::<Vec<_>>(), &mut outputs, NULL);
    outputs.iter_mut().for_each(|output| ok(unsafe { devbound_tensor_release(model.gpu, output, NULL) }));
    status
}

/// The first `rows` of the fixture's largest call, whose rows are independent.
pub fn check_rows(model: &Model, rows: usize, place: Place) {
    let cut = |tensor: &fixture::Tensor| {
        let shape = [&[rows as i64], &tensor.shape[1..]].concat();
        fixture::Tensor { shape, bytes: tensor.bytes[..tensor.bytes.len() / 64 * rows].into(), ..tensor.clone() }
    };
    let call = &model.fixture.calls[0];
    let inputs: Vec<_> = call.inputs.iter().map(|tensor| Array::new(model.gpu, place, &cut(tensor))).collect();
    let outputs: Vec<_> = call.outputs.iter().map(|tensor| Array::blank(model.gpu, place, &cut(tensor))).collect();
    ok(model.execute(&inputs, &outputs, NULL));
    outputs.iter().zip(&call.outputs).for_each(|(output, expected)| output.assert_matches(&cut(expected), NULL));
}

cases!(
    #[needs(Sm90)]
    fn a_wrong_rank_or_a_size_out_of_range_is_refused_with_what_was_expected() {
        let model = Model::load(start(), "et16-dynamic");
        for shape in [&[32][..], &[3, 32, 1], &[65, 32], &[1, 32], &[0, 32], &[3, 31]] {
            refused(
                run_on_zeros(&model, &[shape, shape]),
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                &["expects float32 [2 to 64, 32]"],
            );
        }
        refused(
            run_on_zeros(&model, &[&[1, 32], &[1, 32]]),
            DEVBOUND_ERROR_TENSOR_MISMATCH,
            &["DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2"],
        );
    }

    #[needs(Sm90)]
    fn inputs_that_disagree_on_a_shared_dimension_are_refused() {
        let (program, package) = (Model::load(start(), "et16-dynamic"), Model::load(start(), "pt2-dynamic"));
        for (first, second) in [(64, 3), (3, 64)] {
            let phrase = format!(
                "dimension 0 of input 1, which is {second}, must equal dimension 0 of input 0, which is {first}"
            );
            refused(run_on_zeros(&program, &[&[first, 32], &[second, 32]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &[&phrase]);
            refused(
                run_on_zeros(&package, &[&[first, 8], &[second, 8], &[7]]),
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                &[&phrase],
            );
        }
    }

    #[needs(Sm90)]
    fn a_caller_can_declare_a_shared_dimension() {
        let model = Model::load_with(start(), "pt2-dynamic", declaring(c"input2[0] = input0[0]"));
        ok(run_on_zeros(&model, &[&[5, 8], &[5, 8], &[5]]));
        refused(
            run_on_zeros(&model, &[&[5, 8], &[5, 8], &[7]]),
            DEVBOUND_ERROR_TENSOR_MISMATCH,
            &["dimension 0 of input 2"],
        );
        let load =
            |options| unsafe { devbound_load(model.gpu, c_path(&model.fixture.model).as_ptr(), &options, &mut 0) };
        let absent = load(declaring(c"input2[1] = input0[0]"));
        refused(absent, DEVBOUND_ERROR_INVALID_ARGUMENT, &["dimension 1 of input 2, which does not exist"]);
        let as_in_0_2 = devbound_load_options { reserved_2: 1, ..options() };
        refused(load(as_in_0_2), DEVBOUND_ERROR_UNSUPPORTED, &["shared_dims are gone", "declarations"]);
    }

    #[needs(Sm90)]
    fn output_shapes_are_known_before_a_run_unless_they_depend_on_data() {
        let (model, mut shapes) = (Model::load(start(), "et16-dynamic"), [devbound_shape::default(); 2]);
        let inputs = zeros(model.gpu, &[&[17, 32]]);
        let dataless = [devbound_tensor { data: NULL, ..inputs[0].descriptor }; 2];
        ok(unsafe {
            devbound_program_output_shapes(model.gpu, model.handle, dataless.as_ptr(), 2, shapes.as_mut_ptr(), 2)
        });
        assert_eq!(shapes.map(|shape| shape.shape[..shape.ndim as usize].to_vec()), [vec![17, 16], vec![17]]);
        assert_eq!((shapes[0].dtype, model.info().calls), (dataless[0].dtype, 0));

        let model = Model::load(model.gpu, "pt2-item");
        let (inputs, _) = model.arrays(0, Place::Host);
        let status = unsafe {
            devbound_program_output_shapes(model.gpu, model.handle, &inputs[0].descriptor, 1, shapes.as_mut_ptr(), 1)
        };
        refused(status, DEVBOUND_ERROR_UNSUPPORTED, &["reads a value from the GPU", "let devbound_execute allocate"]);
    }

    #[needs(Sm90)]
    fn plans_share_scratch_memory_that_follows_the_largest() {
        let gpu = start();
        let (largest, all) = (Model::load(gpu, "et16-dynamic"), Model::load(gpu, "et16-dynamic"));
        check_rows(&largest, 64, Place::Device);
        for rows in (2..=64).cycle().take(63 * 10) {
            check_rows(&all, rows, [Place::Host, Place::Device][rows % 2]);
        }
        let (info, needed) = (all.info(), largest.info().scratch_bytes);
        assert!((info.plans, info.evictions) == (63, 0) && info.replays > 63, "{info:?}");
        assert!((needed..=needed * 3 / 2).contains(&info.scratch_bytes), "{info:?} {needed}");
    }

    #[needs(Sm90, Seconds(300))]
    fn a_plan_makes_its_constants_again_after_another_has_had_the_memory() {
        let model = Model::load(start(), "pt2default-constant-tables");
        for _ in 0..4 {
            model.check_all(Place::Device, stream(model.gpu));
        }
        let info = model.info();
        assert!(info.plans > 1 && info.replays > info.plans as u64, "{info:?}");
    }

    #[needs(Sm90)]
    fn threads_with_changing_shapes_get_their_own_answers() {
        let options = devbound_load_options { max_concurrency: 3, ..options() };
        let model = Model::load_with(start(), "et16-dynamic", options);
        std::thread::scope(|scope| {
            for thread in 0..8 {
                let model = &model;
                let place = [Place::Host, Place::Device][thread % 2];
                scope
                    .spawn(move || (0..60).for_each(|call| check_rows(model, 2 + (7 * call + thread) % 12 * 5, place)));
            }
        });
        assert!(model.info().replays > 0);
    }

    #[needs(Sm90)]
    fn endless_new_shapes_stay_within_the_bounds_and_build_no_graphs() {
        for (max_plans, max_scratch_bytes) in [(4, 0), (0, 64 << 10)] {
            let model = Model::load_with(
                start(),
                "et16-dynamic",
                devbound_load_options { max_plans, max_scratch_bytes, ..options() },
            );
            let mut in_use = Vec::new();
            for _ in 0..3 {
                (2..=64).for_each(|rows| check_rows(&model, rows, [Place::Host, Place::Device][rows % 2]));
                in_use.push(stats(model.gpu).in_use_bytes);
            }
            let info = model.info();
            assert!(if max_plans > 0 { info.plans == 4 } else { info.scratch_bytes <= 64 << 10 }, "{info:?}");
            assert_eq!(info.evictions > 150, max_plans > 0, "{info:?}");
            assert!(info.replays == 0 && in_use[2] < 1 << 20, "{info:?} {in_use:?}");
            (0..10).for_each(|_| check_rows(&model, 7, Place::Device));
            assert!(model.info().replays > 0);
            model.destroy();
        }
    }
);
