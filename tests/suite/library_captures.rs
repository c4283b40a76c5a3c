//! cuDNN forks work to streams of its handle, so a handle whose work is being captured must serve nobody else.

use crate::errata::use_the_stand_in_for_cudnn;
use crate::nvidia_libraries::{CUBLAS, CUDNN};
use crate::plans::use_the_stand_in_for_cublas;
use crate::support::*;

/// Half of the threads keep building graphs, and the others call the libraries directly.
fn capture_beside_direct_calls(call: impl Fn(&Model) + Sync) {
    let gpu = start();
    std::thread::scope(|scope| {
        for flags in [0, DEVBOUND_LOAD_NO_REPLAY].repeat(4) {
            let call = &call;
            scope.spawn(move || {
                let model = Model::load_with(gpu, "pt2default-convnet", devbound_load_options { flags, ..options() });
                for _ in 0..50 {
                    call(&model);
                    ok(devbound_trim(gpu));
                }
            });
        }
    });
}

cases!(
    #[needs(Simulator, Env("DEVBOUND_PREFER", "library"), Env("STAND_IN_VERSION", "92400"), Seconds(300))]
    fn no_other_thread_reaches_cudnn_while_its_work_is_captured() {
        use_the_stand_in_for_cublas();
        let shared_captures = use_the_stand_in_for_cudnn(c"stand_in_shared_captures");
        capture_beside_direct_calls(|model| {
            let (inputs, outputs) = model.arrays(0, Place::Host);
            ok(model.execute(&inputs, &outputs, NULL));
        });
        assert_eq!(shared_captures(), 0);
    }

    #[needs(Simulator, Env("DEVBOUND_PREFER", "library"), Env("STAND_IN_VERSION", "92400"))]
    fn a_hosts_capture_has_a_handle_of_cudnn_to_itself() {
        use_the_stand_in_for_cublas();
        let shared_captures = use_the_stand_in_for_cudnn(c"stand_in_shared_captures");
        let model = Model::load(start(), "pt2default-convnet");
        let (captured, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
        let (other, (other_inputs, other_outputs)) = (stream(model.gpu), model.arrays(0, Place::Device));
        host::capture(captured as usize, || {
            ok(model.execute(&inputs, &outputs, captured));
            ok(model.execute(&other_inputs, &other_outputs, other));
        });
        assert_eq!(shared_captures(), 0);
    }

    #[needs(RealGpu, Sm90, Library(CUBLAS), Library(CUDNN))]
    fn convolutions_are_right_beside_a_hosts_capture_of_them() {
        let model = Model::load(start(), "pt2default-convnet");
        let (captured, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
        let graph = host::capture(captured as usize, || {
            ok(model.execute(&inputs, &outputs, captured));
            host::on_another_thread(|| model.check_call(0, Place::Host, stream(model.gpu)));
        });
        cu!(cuGraphLaunch(host::instantiate(graph), captured)).check();
        model.assert_outputs(0, &outputs, captured);
    }

    #[needs(RealGpu, Sm90, Library(CUBLAS), Library(CUDNN))]
    fn convolutions_are_right_while_other_threads_capture_them() {
        capture_beside_direct_calls(|model| model.check_call(0, Place::Host, NULL));
    }
);
