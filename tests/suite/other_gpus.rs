//! A file runs on GPUs that it was not built for, or says what stops it.

use crate::loading::try_load;
use crate::support::*;

fn check_fixtures(left_out: &[&str]) {
    crate::lifecycles::check_default_packages(left_out);
    for name in ["et12-mlp", "et16-encoder", "pt2-dtypes"] {
        Model::load(start(), name).check_call(0, Place::Device, NULL);
    }
}

/// The package of the fixture, with one text of its files put in the place of another of that length.
fn changed(name: &str, old: &str, new: &str) -> Vec<u8> {
    let mut members = members_of(name);
    for (_, bytes) in &mut members {
        for at in Vec::from_iter(memchr::memmem::find_iter(bytes, old)) {
            bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
        }
    }
    zipped(&members, stored())
}

cases!(
    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "75"))]
    fn files_for_hopper_are_right_with_the_instructions_of_turing() {
        // As in PyTorch, products with weights of 4 bits need sm_80.
        let with_int4 = ["pt2default-packed-weights", "pt2default-quantized"];
        for name in with_int4 {
            let status = try_load(start(), &Fixture::load(name).model, options());
            refused(status, DEVBOUND_ERROR_WRONG_ARCHITECTURE, &["is sm_75, and kernel devbound_int4", "bf16"]);
        }
        check_fixtures(&with_int4);
    }

    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "80"))]
    fn files_for_hopper_are_right_with_the_instructions_of_ampere() {
        check_fixtures(&[]);
    }

    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "75"))]
    fn attention_is_right_with_the_kernels_for_turing() {
        for check in [
            "attention_takes_every_type_and_head_size",
            "heads_that_are_too_wide_for_shared_memory_go_in_pieces",
            "heads_share_keys_and_long_keys_are_split",
            "many_rows_share_a_block",
            "a_window_limits_both_sides",
        ] {
            unsafe { std::env::set_var("CHECK", check) };
            ok(run_check("attention"));
        }
    }

    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "75"), Env("CHECK", "bfloat16_heads_of_some_size_are_attended"))]
    fn a_slow_kernel_is_warned_of_once() {
        capture_log(DEVBOUND_LOG_WARNING);
        ok(run_check("attention"));
        assert_eq!(take_log().concat().matches("attention in bfloat16 is slow on sm_75").count(), 1);
    }

    #[needs(Simulator, Env("STAND_IN_HAS_NO_ALGORITHM", "1"))]
    fn a_product_that_cublas_declines_takes_the_reference_kernel() {
        crate::plans::use_the_stand_in_for_cublas();
        capture_log(DEVBOUND_LOG_WARNING);
        assert!(crate::models::check_every_way("pt2default-projections") > 0);
        assert_eq!(take_log().concat().matches("so it takes a slow kernel").count(), 1);
    }

    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "80"), Env("CHECK", "large_products_of_float8_take_each_kind_of_scale"))]
    fn products_of_float8_are_right_on_a_gpu_without_that_type() {
        ok(run_check("products"));
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_ARCH", "120"))]
    fn files_for_hopper_are_right_on_blackwell() {
        check_fixtures(&[]);
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_DEVICES", "3"), Env("DEVBOUND_SIM_ARCH", "80,90,120"))]
    fn one_file_runs_on_unlike_gpus_in_one_process() {
        for name in ["et16-encoder", "pt2default-convnet", "pt2default-built-for-sm86"] {
            for model in [0, 1, 2].map(|gpu| Model::load(init(gpu), name)) {
                model.check_call(0, Place::Device, NULL);
            }
        }
    }

    fn a_file_for_an_earlier_gpu_is_right_and_survives_a_bad_index() {
        let model = Model::load(start(), "pt2default-built-for-sm86");
        let mut indices = model.fixture.calls[0].inputs[0].clone();
        indices.bytes.fill(1);
        let (inputs, outputs) = ([Array::new(model.gpu, Place::Device, &indices)], model.arrays(0, Place::Device).1);
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_BAD_INDEX, &["failed in kernel"]);
        model.check_all(Place::Device, NULL);
    }

    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "80"))]
    fn an_instruction_that_has_no_substitute_is_refused_with_its_kernel() {
        refused(
            try_load(start(), &Fixture::load("pt2default-tensor-maps").model, options()),
            DEVBOUND_ERROR_WRONG_ARCHITECTURE,
            &["built for sm_90a", "is sm_80, and kernel add_tiles uses the instruction mbarrier"],
        );
    }

    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "80"))]
    fn a_kernel_without_its_ptx_is_refused() {
        let name = "pt2default-mlp";
        let bytes = changed(name, ".nv_debug_ptx_txt", ".nv_debug_ptx_not");
        let status = Model::from_bytes(start(), name, &bytes, options()).err().unwrap();
        refused(status, DEVBOUND_ERROR_WRONG_ARCHITECTURE, &["is sm_80, and kernel triton_", "holds no PTX"]);
    }

    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "86"), Env("SHARED_BYTES", "120000"))]
    fn a_kernel_that_needs_more_shared_memory_than_the_gpu_has_is_refused() {
        let loaded = devbound::LoadOptions::new().load_model_bytes(&open_gpu().0, &Decoder::new(0).package(), None);
        fails(loaded, devbound::ErrorKind::WrongArchitecture, "needs 120000 bytes of shared memory, but GPU");
    }

    fn a_description_leaves_out_the_gpus_with_too_little_shared_memory() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, changed("pt2default-mlp", " 1, 0, kernel_args_,", " 1, 70000, kernel_a,")).unwrap();
        let gpus = devbound::inspect::describe_with_needs(file.path(), None).unwrap().1.remove(0).gpus;
        assert!(gpus[&75].as_ref().unwrap().contains("needs 70000 bytes of shared memory") && gpus[&86].is_none());
    }

    #[needs(Env("DEVBOUND_ACT_AS", "ampere"))]
    fn an_unknown_gpu_to_act_as_is_refused() {
        fails(devbound::Gpu::open(0), devbound::ErrorKind::InvalidArgument, "set it to one of 75, 80, 86");
    }
);
