//! Packages that were compiled for the CPU. What cannot be proved of them is refused by name.

use crate::shared_state::{check_separate, load_both, twice};
use crate::support::*;

cases!(
    fn methods_for_the_cpu_do_not_pretend_to_share_a_buffer() {
        let name = "pt2default-cpu-stateful";
        let status = |flags| load_both(name, &twice(name), flags).err().unwrap_or(DEVBOUND_OK);
        refused(status(0), DEVBOUND_ERROR_INVALID_ARGUMENT, &["each have a buffer \"total\""]);
        refused(status(DEVBOUND_LOAD_SHARED_STATE), DEVBOUND_ERROR_UNSUPPORTED, &["\"total\"", "it is on the CPU"]);
        check_separate(load_both(name, &twice(name), DEVBOUND_LOAD_SEPARATE_STATE).unwrap());
        check_separate(load_both("pt2default-cpu", &twice("pt2default-cpu"), 0).unwrap());
    }

    fn the_order_of_an_input_for_the_cpu_must_be_declared() {
        let name = "pt2default-cpu-scrambled";
        let model = Model::load(start(), name);
        let (inputs, outputs) = model.arrays(0, Place::Host);
        let phrases = ["order in memory of input 0", "code for the CPU reads it"];
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_UNSUPPORTED, &phrases);
        let orders = c"input0.order = 2, 0, 1; input1.order = 1, 0, 2; input2.order = 1, 0, 2; input3.order = 0, 1, 2";
        Model::load_with(start(), name, declaring(orders)).check_all(Place::Host, NULL);
    }

    fn vector_math_for_the_cpu_is_refused_by_name_with_a_way_around() {
        let path = Fixture::load("pt2default-cpu-vectorized").model;
        let status = unsafe { devbound_load(start(), c_path(&path).as_ptr(), &options(), &mut 0) };
        refused(status, DEVBOUND_ERROR_UNSUPPORTED, &["For Sleef_sinf8", "cpp.vec_isa_ok"]);
        let method = &devbound::inspect::describe(&path, None).unwrap().methods[0];
        assert!(method.missing_imports.iter().any(|it| it.starts_with("Sleef_sinf8")), "{:?}", method.missing_imports);
    }
);
