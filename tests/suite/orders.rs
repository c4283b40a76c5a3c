//! Inputs that were exported from examples whose dynamic strides were not row-major.

use crate::models::check_every_way;
use crate::support::*;

fn load_without_source(name: &str, options: devbound_load_options) -> Model {
    Model::from_bytes(start(), name, &without_source(name), options).unwrap()
}

fn first_call(model: &Model) -> devbound_status {
    let (inputs, outputs) = model.arrays(0, Place::Host);
    model.execute(&inputs, &outputs, NULL)
}

cases!(
    #[needs(Sm90)]
    fn the_order_is_read_from_the_kernels_of_a_package_that_asserts_nothing() {
        for name in ["pt2default-permuted-example", "pt2default-scrambled"] {
            assert!(check_every_way(name) > 0);
        }
    }

    #[needs(Sm90)]
    fn the_order_is_taken_from_a_method_or_from_a_librarys_assertions() {
        for name in ["et16-scrambled", "pt2default-torch216-scrambled"] {
            assert!(check_every_way(name) > 0);
        }
    }

    #[needs(Sm90)]
    fn an_order_in_doubt_loads_and_refuses_calls_until_it_is_declared() {
        capture_log(DEVBOUND_LOG_WARNING);
        let model = Model::load(start(), "pt2default-reinterpreted");
        assert!(take_log().concat().contains("refuses every call"));
        refused(first_call(&model), DEVBOUND_ERROR_UNSUPPORTED, &["order in memory of input 0", "input0.order = "]);
        Model::load_with(start(), "pt2default-reinterpreted", declaring(c"input0.order = 0, 1, 2"))
            .check_all(Place::Device, NULL);
        assert_eq!(take_log(), [""; 0]);
    }

    #[needs(Sm90)]
    fn a_package_without_its_source_is_not_guessed_at() {
        let name = "pt2default-permuted-example";
        refused(
            first_call(&load_without_source(name, options())),
            DEVBOUND_ERROR_UNSUPPORTED,
            &["lacks its wrapper's source"],
        );
        load_without_source(name, declaring(c"input0.order = 2, 1, 0")).check_all(Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn without_its_source_a_library_whose_assertions_fail_needs_every_order_declared() {
        let name = "pt2default-torch216-scrambled";
        let permuted = declaring(c"input0.order = 2, 0, 1; input1.order = 1, 0, 2; input2.order = 1, 0, 2");
        refused(first_call(&load_without_source(name, permuted)), DEVBOUND_ERROR_UNSUPPORTED, &["input3.order = "]);
        let all = declaring(
            c"input0.order = 2, 0, 1; input1.order = 1, 0, 2; input2.order = 1, 0, 2; input3.order = 0, 1, 2",
        );
        load_without_source(name, all).check_all(Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn an_order_that_the_library_contradicts_is_refused() {
        let (gpu, path) = (start(), c_path(&Fixture::load("pt2default-permuted-example").model));
        for (declaration, phrase) in [
            (c"input0.order = 0, 1, 2", "has dimensions [0] innermost"),
            (c"input0.order = 2, 2, 0", "the order [2, 2, 0]"),
            (c"input1.order = 0", "input 1, which does not exist"),
        ] {
            let status = unsafe { devbound_load(gpu, path.as_ptr(), &declaring(declaration), &mut 0) };
            refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &[phrase]);
        }
    }

    #[needs(Sm90)]
    fn a_delegate_refuses_a_permuted_tensor_whose_order_it_cannot_know() {
        let model = Lender::of("et16-scrambled", |bytes| bytes.as_ptr()).load(start(), options()).unwrap();
        let (mut inputs, outputs) = model.arrays(0, Place::Host);
        inputs[0] = Array::strided(model.gpu, Place::Host, &model.fixture.calls[0].inputs[0], &[7, 1, 21], 0);
        // The delegate takes the method's last input second.
        inputs[1..].rotate_right(1);
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_UNSUPPORTED, &["order in memory of input 0"]);
    }
);
