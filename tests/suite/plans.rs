//! The plans of exported models. A debug build verifies each after every pass.

use devbound::{ErrorKind, Gpu, LoadOptions};

use crate::models::check_every_way;
use crate::support::*;

/// On the simulator only.
pub fn use_the_stand_in_for_cublas() {
    let path = c_path(&testkit::stage::lib("cublaslt_stand_in.so"));
    assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
}

fn plan_of(name: &str) -> devbound::Result<String> {
    let (gpu, fixture) = (Gpu::open(0)?, Fixture::load(name));
    let shapes = Vec::from_iter(fixture.calls[0].inputs.iter().map(|input| &input.shape[..]));
    Ok(LoadOptions::new().optimize(false).load(&gpu, &fixture.model)?.plan(&shapes)?.to_string())
}

cases!(
    #[needs(Simulator)]
    fn a_librarys_steps_name_their_bytes_and_are_kept_from_the_arguments() {
        use_the_stand_in_for_cublas();
        let plan = plan_of("pt2default-mlp").unwrap();
        let steps = Vec::from_iter(plan.lines().filter(|line| line.starts_with("step")));
        let products = [
            "step 1: cuBLAS product of float32 into float32 [1, 1, 16]; reads left=b0[0..32] right=w0[0..512]; \
             writes out=b1[0..64] workspace=b2[0..1256]; needs 0",
            "step 4: cuBLAS product of float32 into float32 [1, 1, 4]; reads left=b1[0..64] right=w2[0..256] \
             bias=b3[0..16]; writes out=b4[0..16] workspace=b5[0..1256]; needs 2 3",
        ];
        assert_eq!([steps[1], steps[4]], products, "{plan}");
        assert!(plan.starts_with("input 0: float32 [1, 8] in b6\noutput 0: float32 [1, 4] in b7\n"), "{plan}");
        assert!(steps[0].ends_with("reads b6[0..32]; writes b0[0..32]"), "{plan}");
        assert!(steps[5].ends_with("reads b4[0..16]; writes b7[0..16]; needs 4"), "{plan}");
    }

    #[needs(Simulator)]
    fn plans_with_a_librarys_steps_are_right_and_replay() {
        use_the_stand_in_for_cublas();
        assert!(check_every_way("pt2default-mlp") > 0 && check_every_way("pt2default-encoder") > 0);
    }

    #[needs(Sm90)]
    fn a_random_draw_is_a_step_with_a_seed() {
        let plan = plan_of("pt2-aten-random").unwrap();
        assert!(plan.contains("; seed 0") && plan.contains("; seed 1"), "{plan}");
    }

    #[needs(Sm90)]
    fn a_program_that_cannot_be_recorded_says_why_it_has_no_plan() {
        let error = plan_of("pt2-branch").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("no plan, because its wrapper reads a value"), "{error}");
    }
);
