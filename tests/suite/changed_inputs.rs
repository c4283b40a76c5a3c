//! Inputs that a model changes in place.

use devbound::Change;

use crate::support::*;

cases!(
    #[needs(Sm90)]
    fn a_program_says_which_inputs_it_changes() {
        for (name, expected) in [
            ("pt2-inplace", [DEVBOUND_CHANGE_CERTAIN, DEVBOUND_CHANGE_NEVER]),
            ("et16-inplace", [DEVBOUND_CHANGE_CERTAIN, DEVBOUND_CHANGE_NEVER]),
            ("et16-dynamic", [DEVBOUND_CHANGE_NEVER; 2]),
            ("pt2default-cpu-inplace", [DEVBOUND_CHANGE_POSSIBLE; 2]),
        ] {
            let Model { gpu, handle, .. } = Model::load(start(), name);
            let change =
                |index| get_sized(|info| unsafe { devbound_program_get_input(gpu, handle, index, info) }).change;
            assert_eq!([0, 1].map(change), expected, "{name}");
        }
        let program = devbound::Program::load(&open_gpu().0, Fixture::load("pt2-inplace").model).unwrap();
        let changes = Vec::from_iter(program.inputs().unwrap().iter().map(|input| input.change));
        assert_eq!(changes, [Change::Certain, Change::Never]);
    }

    #[needs(Sm90)]
    fn an_input_that_is_marked_read_only_is_read_and_never_written() {
        for name in ["pt2-inplace", "pt2default-cpu-inplace"] {
            for place in [Place::Host, Place::Device] {
                let model = Model::load(start(), name);
                let (mut inputs, outputs) = model.arrays(0, place);
                let mut run_with_read_only = |index: usize| {
                    inputs[index].descriptor.device.device_type += DEVBOUND_DEVICE_READ_ONLY;
                    let status = model.execute(&inputs, &outputs, NULL);
                    inputs[index].descriptor.device.device_type -= DEVBOUND_DEVICE_READ_ONLY;
                    status
                };
                refused(run_with_read_only(0), DEVBOUND_ERROR_INVALID_ARGUMENT, &["changes input 0", "read-only"]);
                ok(run_with_read_only(1));
                model.assert_outputs(0, &outputs, NULL);
            }
        }
    }
);
