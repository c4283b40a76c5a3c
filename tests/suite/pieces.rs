//! Programs that cannot be recorded whole, and are replayed in pieces.

use devbound::LoadOptions;

use crate::plans::use_the_stand_in_for_cublas;
use crate::support::*;

const PIECES: &str = "pt2default-pieces";

fn prepare(model: &Model) {
    let (inputs, _) = model.arrays(0, Place::Host);
    ok(unsafe { devbound_program_prepare(model.gpu, model.handle, &inputs[0].descriptor, 1, 1) });
}

fn launches_in(calls: &[String]) -> usize {
    calls.iter().filter(|call| call.starts_with("cuLaunchKernel")).count()
}

cases!(
    #[needs(Sm90)]
    fn each_branch_and_each_selection_gets_its_own_answer_from_graphs() {
        let model = Model::load(start(), PIECES);
        for place in [Place::Device, Place::Host].repeat(2) {
            model.check_all(place, stream(model.gpu));
        }
        let info = model.info();
        assert!(info.replays == 0 && info.replayed_pieces > info.calls, "{info:?}");
        assert!(text(info.why_not_replayed).contains("reads a value from the GPU"));
    }

    #[needs(Simulator)]
    fn the_libraries_steps_are_replayed_too() {
        use_the_stand_in_for_cublas();
        let (gpu, flags) = (start(), DEVBOUND_LOAD_NO_REPLAY);
        let launches = [options(), devbound_load_options { flags, ..options() }].map(|options| {
            let model = Model::load_with(gpu, PIECES, options);
            (0..2).for_each(|_| model.check_all(Place::Device, NULL));
            launches_in(&sim::trace(|| model.check_call(0, Place::Device, NULL)))
        });
        assert!(launches[0] * 4 < launches[1], "{launches:?}");
    }

    #[needs(Sm90, Seconds(300))]
    fn a_prepared_first_piece_is_a_graph_at_once_and_after_a_replacement() {
        let model = Model::load(start(), PIECES);
        prepare(&model);
        assert_eq!(model.info().calls, 0);
        model.check_call(0, Place::Device, NULL);
        assert_eq!(model.info().replayed_pieces, 1);

        let (gpu, stream) = open_gpu();
        let (program, fixture) = load_fixture(&gpu, PIECES);
        program.prepare(&[&fixture.calls[0].inputs[0].shape], 1).unwrap();
        program.replace(LoadOptions::new().load(&gpu, &fixture.model).unwrap()).unwrap();
        check_answer(&program, &fixture.calls[0], &stream);
        assert_eq!(program.info().unwrap().replayed_pieces, 1);
    }

    #[needs(Sm90)]
    fn a_bad_index_in_a_replayed_piece_fails_only_its_call() {
        let model = Model::load(start(), PIECES);
        let mut ids = model.fixture.calls[0].inputs[0].clone();
        ids.bytes[8..16].copy_from_slice(&100i64.to_ne_bytes());
        for _ in 0..4 {
            let (_, outputs) = model.arrays(0, Place::Device);
            let status = model.execute(&[Array::new(model.gpu, Place::Device, &ids)], &outputs, NULL);
            refused(status, DEVBOUND_ERROR_BAD_INDEX, &["index out of bounds"]);
            model.check_call(0, Place::Device, NULL);
        }
        assert!(model.info().replayed_pieces > 4);
    }

    #[needs(Sm90)]
    fn threads_share_the_pieces_and_leave_no_memory_behind() {
        let gpu = start();
        let before = stats(gpu).in_use_bytes;
        let model = Model::load(gpu, PIECES);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let stream = stream(gpu);
                    (0..3).for_each(|_| model.check_all(Place::Host, stream));
                });
            }
        });
        model.destroy();
        ok(devbound_trim(gpu));
        assert_eq!(stats(gpu).in_use_bytes, before);
    }
);
