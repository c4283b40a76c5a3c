//! What `prepare` adds: choices made by timing, their cache, and kernels that start early.

use std::path::Path;

use devbound::{Gpu, LoadOptions, Program, Stream, TensorView};

use crate::nvidia_libraries::{CUBLAS, CUDNN};
use crate::plans::use_the_stand_in_for_cublas;
use crate::support::*;

fn prepare(model: &Model) {
    let inputs = Vec::from_iter(model.arrays(0, Place::Host).0.into_iter().map(|input| (input.descriptor, input)));
    let descriptors = Vec::from_iter(inputs.iter().map(|(descriptor, _)| *descriptor));
    ok(unsafe { devbound_program_prepare(model.gpu, model.handle, descriptors.as_ptr(), descriptors.len(), 1) });
}

/// A fixture with state would be wrong from its first call on if tuning touched that.
pub fn check_prepared(names: &[&str]) {
    for name in names {
        let model = Model::load(start(), name);
        prepare(&model);
        for (place, stream) in [(Place::Host, NULL), (Place::Device, stream(model.gpu))] {
            model.check_all(place, stream);
            model.reset(stream);
        }
    }
}

/// Checks the first call, and returns the prepared plan.
pub fn prepared(options: LoadOptions, name: &str) -> String {
    let (gpu, fixture) = (Gpu::open(0).unwrap(), Fixture::load(name));
    let (program, input) = (options.load(&gpu, &fixture.model).unwrap(), &fixture.calls[0].inputs[0]);
    program.prepare(&[&input.shape], 1).unwrap();
    let run = |program: &Program| {
        let view = TensorView::of_slice(&input.bytes, &input.shape)
            .with_dtype(devbound::DType::from_name(&input.dtype).unwrap());
        program.run(&[view], &Stream::new(&gpu).unwrap()).unwrap()[0].as_ref().unwrap().to_vec::<f32>().unwrap()
    };
    let output = run(&program);
    fixture.calls[0].outputs[0].assert_close(&output, 1e-4);
    assert_eq!([run(&program), run(&program.try_clone().unwrap())], [&output[..]; 2]);
    program.plan(&[&input.shape]).unwrap().to_string()
}

pub fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

cases!(
    #[needs(Sm90, Timing, Seconds(300))]
    fn prepared_models_are_right_and_their_state_is_untouched() {
        let names = [
            "et16-convnet",
            "et16-encoder",
            "et16-stateful",
            "pt2-stateful",
            "et16-dynamic",
            "et16-inplace",
            "et16-sort",
            "pt2default-attention",
        ];
        check_prepared(&names);
    }

    #[needs(RealGpu, Sm90, Timing, Library(CUBLAS), Library(CUDNN))]
    fn prepared_models_that_use_the_libraries_are_right() {
        let names =
            ["mlp", "convnet", "encoder", "ops", "projections", "quantized", "spectra", "tensor-maps", "tma-products"];
        check_prepared(&names.map(|name| format!("pt2default-{name}")).each_ref().map(String::as_str));
    }

    #[needs(Sm90, Timing)]
    fn each_kernel_of_a_prepared_chain_can_start_early_unless_the_optimizer_is_off() {
        let plan = prepared(LoadOptions::new().choose_by_timing(false), "et16-mlp");
        assert!(plan.contains("pass early_launch: kernels that can start early: 2"), "{plan}");
        assert!(!prepared(LoadOptions::new().optimize(false), "et16-mlp").contains("pass "));
    }

    #[needs(Sm90)]
    fn the_debug_log_has_the_time_of_each_phase_of_a_start_and_none_for_a_call() {
        capture_log(DEVBOUND_LOG_DEBUG);
        let phases = || {
            let phase = |line: &String| {
                let (phase, time) = line.split_once("model.pte: ")?.1.split_once(" took ")?;
                time.strip_suffix(" ms")?.parse::<f64>().ok().map(|_| phase.to_owned())
            };
            take_log().iter().filter_map(phase).collect::<Vec<_>>().join("; ")
        };
        let model = Model::load(start(), "et16-mlp");
        let load = phases();
        assert!(load.starts_with("reading and checking the file; ") && load.ends_with("; the whole load"), "{load}");
        model.check_all(Place::Host, NULL);
        assert_eq!(phases(), "");
        prepare(&model);
        assert_eq!(
            phases(),
            "planning; proving a run's launches; the passes; emitting and loading kernels; planning with other passes; \
             loading the kernels that start early; all tuning; building the graphs; the whole prepare"
        );
    }

    #[needs(Simulator)]
    fn an_early_edge_leads_only_into_a_recompiled_kernel() {
        let model = Model::load(start(), "et16-mlp");
        let early_edges =
            |work: &dyn Fn()| sim::trace(work).iter().filter(|call| call.contains("cuGraphAddDependencies")).count();
        assert_eq!(early_edges(&|| model.check_all(Place::Device, NULL)), 0);
        assert_eq!(early_edges(&|| prepare(&model)), 1);
    }

    #[needs(Sm90, Timing, Seconds(300))]
    fn a_pass_that_made_a_plan_slower_is_left_out() {
        let cache = tempfile::tempdir().unwrap();
        unsafe { std::env::set_var("DEVBOUND_CACHE", cache.path()) };
        let plan = || prepared(LoadOptions::new(), "et16-convnet");
        plan();
        let [file] = &files_in(&cache.path().join("plans"))[..] else { panic!("there is one plan") };
        for (choice, passes) in
            [("usual", [true, true]), ("1", [false, true]), ("4", [true, false]), ("63", [false; 2])]
        {
            std::fs::write(file, format!("{choice}\n")).unwrap();
            let plan = plan();
            assert_eq!(["pass early_launch", "pass constants"].map(|pass| plan.contains(pass)), passes, "{plan}");
        }
    }

    #[needs(Simulator, Timing, Env("STAND_IN_KERNELS", "300"), Seconds(300))]
    fn a_suggestion_of_very_many_kernels_is_never_made_a_graph() {
        crate::optimizer::skip("tiles");
        use_the_stand_in_for_cublas();
        let model = Model::load(start(), "pt2default-projections");
        let calls = sim::trace(|| prepare(&model));
        let launches = |graph: &[String]| graph.iter().filter(|call| *call == "cuLaunchKernel").count();
        let graphs = calls.split(|call| call == "cuGraphCreate");
        let (built, dropped): (Vec<_>, Vec<_>) =
            graphs.partition(|graph| graph.iter().any(|call| call.starts_with("cuGraphInstantiate")));
        assert!(built.into_iter().all(|graph| launches(graph) < 300));
        assert!(dropped.into_iter().any(|graph| launches(graph) == 300), "it was looked at");
        model.check_all(Place::Host, NULL);
    }

    // The stand-in's first suggestion does its work three times. Which one timing picks is left to the benchmarks.
    #[needs(Simulator, Timing, Seconds(300))]
    fn choices_are_kept_on_disk_and_a_bad_cache_costs_only_time() {
        crate::optimizer::skip("tiles");
        use_the_stand_in_for_cublas();
        let cache = tempfile::tempdir().unwrap();
        let plan = |options| prepared(options, "pt2default-projections");
        assert!(!plan(LoadOptions::new().choose_by_timing(false)).contains("pass timing"));
        unsafe { std::env::set_var("DEVBOUND_CACHE", cache.path()) };
        // A prepare times only what it can in a few seconds, and leaves the rest to the next.
        let time_all = || {
            let contents = || files_in(&cache.path().join("algorithms")).iter().flat_map(std::fs::read).collect();
            let mut before: Option<Vec<_>> = None;
            while before.replace(contents()) != before {
                plan(LoadOptions::new());
            }
        };
        time_all();
        let (files, plans) = (files_in(&cache.path().join("algorithms")), files_in(&cache.path().join("plans")));
        assert!(files.len() >= 2 && plans.len() == 1, "one for each distinct product, and one for the plan");
        std::fs::write(&plans[0], "usual\n").unwrap();

        let with_all = |text: &[u8]| files.iter().for_each(|file| std::fs::write(file, text).unwrap());
        with_all(b"1\n");
        let chosen = plan(LoadOptions::new());
        assert!(
            chosen.contains("pass timing: steps that take a faster algorithm: 5") && chosen.contains("[0..2256]"),
            "{chosen}"
        );
        assert!(!plan(LoadOptions::new().choose_by_timing(false)).contains("pass timing"));
        with_all(b"usual\n");
        assert!(!plan(LoadOptions::new()).contains("pass timing"));
        for damage in [&b""[..], b"99\n", b"\xff\n"] {
            with_all(damage);
            time_all();
            assert!(files.iter().all(|file| std::fs::read(file).unwrap() != damage));
        }
        with_all(b"7\n");
        assert!(!plan(LoadOptions::new()).contains("pass timing"));
        unsafe { std::env::set_var("DEVBOUND_CACHE", files[0].join("not a folder")) };
        plan(LoadOptions::new());
    }
);
