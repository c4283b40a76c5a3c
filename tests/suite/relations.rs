//! Sizes that the compiled code computes from other sizes.

use crate::models::check_every_way;
use crate::shapes::run_on_zeros;
use crate::support::*;

const DERIVED: [&str; 3] = ["pt2default-derived", "et16-derived", "pt2default-torch216-derived"];

fn completed(model: &Model, given: &[Option<&[i64]>]) -> Result<Vec<Vec<i64>>, devbound_status> {
    let shape = |given: &Option<&[i64]>| devbound_shape {
        ndim: given.map_or(-1, |sizes| sizes.len() as i32),
        shape: std::array::from_fn(|dim| given.unwrap_or_default().get(dim).copied().unwrap_or(0)),
        ..Default::default()
    };
    let mut shapes: Vec<_> = given.iter().map(shape).collect();
    match unsafe { devbound_program_input_shapes(model.gpu, model.handle, shapes.as_mut_ptr(), shapes.len()) } {
        DEVBOUND_OK => Ok(shapes.iter().map(|it| it.shape[..it.ndim as usize].to_vec()).collect()),
        status => Err(status),
    }
}

cases!(
    #[needs(Sm90)]
    fn sizes_that_agree_are_right() {
        for name in DERIVED.into_iter().chain(["pt2default-derived-size", "pt2default-summed"]) {
            assert!(check_every_way(name) > 0);
        }
    }

    #[needs(Sm90)]
    fn a_size_that_its_bounds_derive_from_another_is_enforced() {
        let model = Model::load(start(), "pt2default-derived-size");
        for (rows, phrase) in [
            ([6, 10, 7], "dimension 0 of input 1, which is 10, must equal 2 * input0[0], which is 12"),
            ([6, 14, 7], "must equal 2 * input0[0]"),
            ([6, 12, 5], "dimension 0 of input 2, which is 5, must equal input0[0] + 1, which is 7"),
        ] {
            let shapes = rows.map(|rows| [rows, 8]);
            refused(
                run_on_zeros(&model, &shapes.each_ref().map(|it| &it[..])),
                DEVBOUND_ERROR_TENSOR_MISMATCH,
                &[phrase],
            );
        }
    }

    #[needs(Sm90)]
    fn a_size_is_enforced_when_the_code_reads_its_double() {
        for name in DERIVED {
            let model = Model::load(start(), name);
            ok(run_on_zeros(&model, &[&[10], &[3, 5], &[3, 6]]));
            for shapes in [[&[11][..], &[3, 5], &[3, 6]], [&[10], &[3, 4], &[3, 6]], [&[10], &[3, 5], &[3, 5]]] {
                refused(run_on_zeros(&model, &shapes), DEVBOUND_ERROR_TENSOR_MISMATCH, &["input0[0]"]);
            }
            refused(run_on_zeros(&model, &[&[10], &[3, 5], &[4, 6]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &["input 2"]);
        }
    }

    #[needs(Sm90)]
    fn a_sum_of_two_sizes_and_a_size_without_an_upper_bound_are_enforced() {
        let model = Model::load(start(), "pt2default-summed");
        let run = |sizes: [i64; 5]| run_on_zeros(&model, &sizes.each_ref().map(std::slice::from_ref));
        ok(run([3, 5, 8, 6, 12]));
        // The bounds alone would also allow twice either part, and 2 more than the free size.
        for mask in [6, 7, 10] {
            refused(run([3, 5, mask, 6, 12]), DEVBOUND_ERROR_TENSOR_MISMATCH, &["input0[0] + input1[0]"]);
        }
        for double in [8, 13, 16] {
            refused(run([3, 5, 8, 6, double]), DEVBOUND_ERROR_TENSOR_MISMATCH, &["2 * input3[0]"]);
        }
    }

    #[needs(Simulator)]
    fn sizes_are_related_even_if_the_trial_run_fails() {
        // Without its source, only a trial shows that the inputs share a length. That loads our attention kernel, and can fail.
        let (gpu, name) = (start(), "pt2default-attention-dynamic");
        let package = without_source(name);
        let mut survivors = 0;
        for nth in 1.. {
            let load = || Model::from_bytes(gpu, name, &package, options());
            let (outcome, Some(_)) = sim::with_failing_call(nth, testkit::code::CUDA_ERROR_OUT_OF_MEMORY, load) else {
                break;
            };
            let Ok(model) = outcome else { continue };
            let ((mut inputs, outputs), (mut longer, _)) = (model.arrays(0, Place::Host), model.arrays(2, Place::Host));
            inputs[1] = longer.remove(1);
            refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_TENSOR_MISMATCH, &["must equal"]);
            model.destroy();
            survivors += 1;
        }
        assert!(survivors > 0);
    }

    #[needs(Sm90)]
    fn a_declared_relation_is_enforced_and_replaces_what_was_found() {
        let model = Model::load_with(start(), "pt2-dynamic", declaring(c"input2[0] = 2 * input0[0] * input0[0] - 1;"));
        ok(run_on_zeros(&model, &[&[3, 8], &[3, 8], &[17]]));
        refused(run_on_zeros(&model, &[&[3, 8], &[3, 8], &[18]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &["which is 17"]);
        let model = Model::load_with(start(), "pt2-dynamic", declaring(c"input1[0] = input0[0] + 1"));
        ok(run_on_zeros(&model, &[&[3, 8], &[4, 8], &[5]]));
    }

    #[needs(Sm90)]
    fn a_declaration_that_makes_no_sense_is_refused() {
        let (gpu, path) = (start(), c_path(&Fixture::load("pt2-dynamic").model));
        for (declaration, phrase) in [
            (c"input1[0] == input0[0]", "is neither like"),
            (c"input1[0] = batch", "\"input1[0] = batch\""),
            (c"input1[0] = input0[2]", "dimension 2 of input 0, which does not exist"),
        ] {
            let status = unsafe { devbound_load(gpu, path.as_ptr(), &declaring(declaration), &mut 0) };
            refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &[phrase]);
        }
    }

    #[needs(Sm90)]
    fn open_sizes_are_completed_from_whichever_is_given() {
        for name in DERIVED {
            let model = Model::load(start(), name);
            let expected = Ok(vec![vec![14], vec![3, 7], vec![3, 8]]);
            assert_eq!(completed(&model, &[None, None, Some(&[3, 8])]), expected);
            assert_eq!(completed(&model, &[Some(&[14]), Some(&[3, -1]), None]), expected);
            let least = completed(&model, &[None; 3]).unwrap();
            let length = least[1][1];
            assert!(length <= 2 && least == [vec![2 * length], vec![2, length], vec![2, length + 1]], "{least:?}");
            for wrong in [[Some(&[15][..]), None, None], [Some(&[14]), Some(&[3, 6]), None], [None, Some(&[3]), None]] {
                assert_eq!(completed(&model, &wrong), Err(DEVBOUND_ERROR_TENSOR_MISMATCH));
            }
        }
    }

    #[needs(Sm90)]
    fn sizes_with_the_same_bounds_are_told_apart_by_how_the_kernels_walk() {
        let model = Model::load(start(), "pt2default-like-bounds");
        model.check_all(Place::Host, NULL);
        for shapes in [[&[3, 7][..], &[7, 3], &[3, 7]], [&[3, 7], &[3, 7], &[3, 3]]] {
            refused(run_on_zeros(&model, &shapes), DEVBOUND_ERROR_TENSOR_MISMATCH, &["must equal"]);
        }
    }

    #[needs(Sm90)]
    fn the_width_of_an_input_that_is_read_in_part_is_told_by_its_stride() {
        let model = Model::load(start(), "pt2default-indexed-mask");
        model.check_all(Place::Host, NULL);
        let phrase = "must equal dimension 1 of input 0, which is 7";
        refused(run_on_zeros(&model, &[&[3, 7], &[9, 3]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &[phrase]);
    }

    #[needs(Sm90)]
    fn sizes_with_no_upper_bounds_are_related_however_many_formulas_fit() {
        let model = Model::load(start(), "pt2default-automatic-sizes");
        model.check_all(Place::Host, NULL);
        for input in 1..3 {
            let mut shapes = [[3, 7, 4], [3, 7, 4], [3, 7, 6]];
            shapes[input][0] = 7;
            let phrase = format!("dimension 0 of input {input}, which is 7, must equal dimension 0 of input 0");
            let status = run_on_zeros(&model, &shapes.each_ref().map(|shape| &shape[..]));
            refused(status, DEVBOUND_ERROR_TENSOR_MISMATCH, &[&phrase]);
        }
    }

    #[needs(Sm90)]
    fn an_order_that_depends_on_an_open_relation_follows_from_its_declaration() {
        let name = "pt2default-swapped-sizes";
        let model = Model::load(start(), name);
        let phrase = "computes input1[0] from other sizes";
        refused(run_on_zeros(&model, &[&[3, 7, 4][..]; 2]), DEVBOUND_ERROR_UNSUPPORTED, &[phrase]);
        // Every relation agrees here, but the answer still depends on which one is true.
        let phrase = "depends on a relation of sizes";
        refused(run_on_zeros(&model, &[&[5, 5, 4][..]; 2]), DEVBOUND_ERROR_UNSUPPORTED, &[phrase]);
        let equal = declaring(c"input1[0] = input0[0]; input1[1] = input0[1]");
        Model::load_with(start(), name, equal).check_all(Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn a_relation_that_the_file_leaves_open_is_not_guessed() {
        let name = "pt2default-like-bounds";
        let load = |options| Model::from_bytes(start(), name, &without_source(name), options).unwrap();
        let model = load(options());
        let phrases = ["computes input1[0] from other sizes", "\"input1[0] = input0[0]\" or \"input1[0] = input0[1]\""];
        refused(run_on_zeros(&model, &[&[3, 7], &[3, 3], &[3, 7]]), DEVBOUND_ERROR_UNSUPPORTED, &phrases);
        // Here they agree.
        model.check_call(2, Place::Host, NULL);
        let equal = c"input1[0] = input0[0]; input1[1] = input0[1]; input2[0] = input0[0]; input2[1] = input0[1]";
        load(declaring(equal)).check_all(Place::Host, NULL);
    }
);
