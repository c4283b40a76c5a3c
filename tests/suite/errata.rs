//! What NVIDIA's libraries offer but get wrong is not used. Stand-ins play the versions that do.

use crate::plans::use_the_stand_in_for_cublas;
use crate::support::*;

/// Returns a function that reads one of its variables.
pub fn use_the_stand_in_for_cudnn(variable: &std::ffi::CStr) -> impl Fn() -> i64 + use<> {
    let path = c_path(&testkit::stage::lib("cudnn_stand_in.so"));
    let value = unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), variable.as_ptr()) };
    move || unsafe { value.cast::<i64>().read() }
}

fn engine_for(name: &str) -> i64 {
    use_the_stand_in_for_cublas();
    let last_engine = use_the_stand_in_for_cudnn(c"stand_in_last_engine");
    let model = Model::load_with(start(), name, devbound_load_options { flags: DEVBOUND_LOAD_NO_REPLAY, ..options() });
    let (inputs, outputs) = model.arrays(0, Place::Host);
    ok(model.execute(&inputs, &outputs, NULL));
    last_engine()
}

cases!(
    #[needs(Simulator, Env("DEVBOUND_PREFER", "library"), Env("STAND_IN_VERSION", "92400"))]
    fn a_sound_cudnn_runs_its_first_suggestion() {
        assert_eq!(engine_for("pt2default-attention-bias"), 5);
        assert_eq!(engine_for("pt2default-convnet"), 5);
    }

    #[needs(Simulator, Env("STAND_IN_VERSION", "92301"))]
    fn a_banned_engine_is_passed_over() {
        assert_eq!(engine_for("pt2default-convnet"), 1);
    }

    #[needs(Simulator, Env("DEVBOUND_PREFER", "library"), Env("STAND_IN_VERSION", "91001"))]
    fn attention_does_without_a_cudnn_that_gets_it_wrong() {
        assert_eq!(engine_for("pt2default-attention-bias"), -1);
    }

    #[needs(Simulator, Env("DEVBOUND_PREFER", "library"), Env("STAND_IN_VERSION", "120804"), Seconds(300))]
    fn scales_for_rows_are_not_given_to_a_cublas_that_accepts_but_lacks_them() {
        use_the_stand_in_for_cublas();
        Model::load(start(), "pt2default-quantized").check_call(0, Place::Host, NULL);
    }
);
