//! The devbound command. The .npy files here are made and read without the crate that it uses.

use half::bf16;
use serde_json::{Value, json};
use testkit::fixture::Tensor;

use crate::support::command::{MLP, devbound, enter_scratch, printed, refused, report};
use crate::support::*;

fn save(path: &str, code: &str, fortran: bool, shape: &[i64], data: &[u8]) {
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let order = if fortran { "True" } else { "False" };
    let header = format!("{:<117}\n", format!("{{'descr': '{code}', 'fortran_order': {order}, 'shape': ({sizes}), }}"));
    std::fs::write(path, [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()).unwrap();
}

/// The type code and the data of a tensor's file.
fn stored(tensor: &Tensor) -> (&'static str, Vec<u8>) {
    let code = match &*tensor.dtype {
        "bfloat16" => {
            let widened = tensor.values::<u16>().into_iter().map(|bits| bf16::from_bits(bits).to_f32());
            return ("<f4", widened.flat_map(f32::to_le_bytes).collect());
        }
        "float16" => "<f2",
        "float32" => "<f4",
        "float64" => "<f8",
        "bool" => "|b1",
        "uint8" => "|u1",
        "int8" => "|i1",
        "int16" => "<i2",
        "int32" => "<i4",
        "int64" => "<i8",
        other => panic!("no fixture has {other}"),
    };
    (code, tensor.bytes.clone())
}

/// Saves the tensors, and gives the arguments that name them.
fn inputs(tensors: &[Tensor]) -> String {
    let argument = |(index, tensor)| {
        let ((code, data), Tensor { shape, .. }) = (stored(tensor), tensor);
        save(&format!("in{index}.npy"), code, false, shape, &data);
        format!(" --input in{index}.npy")
    };
    tensors.iter().enumerate().map(argument).collect()
}

#[track_caller]
fn assert_written(expected: &[Tensor]) {
    for (index, tensor) in expected.iter().enumerate() {
        let (file, (code, data)) = (std::fs::read(format!("out/output{index}.npy")).unwrap(), stored(tensor));
        let (header, actual) = file[10..].split_at(u16::from_le_bytes([file[8], file[9]]).into());
        let header = String::from_utf8_lossy(header);
        let sizes =
            header.split(['(', ')']).nth(1).unwrap().split(',').filter_map(|size| size.trim().parse::<i64>().ok());
        assert!(header.contains(code) && header.contains("False") && sizes.eq(tensor.shape.clone()), "{header}");
        if code == "<f4" {
            let floats: Vec<_> = actual.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
            Tensor { dtype: "float32".into(), bytes: data, ..tensor.clone() }.assert_close(&floats, 0.04);
        } else {
            assert!(actual.len() == data.len() && (code.contains('f') || actual == data), "output {index}");
        }
    }
}

fn last_gpu() -> usize {
    report("devices")["devices"].as_array().unwrap().len() - 1
}

fn run_call(name: &str, call: usize, options: &str) {
    let Fixture { model, calls, .. } = Fixture::load(name);
    let (file, inputs) = (model.file_name().unwrap().display(), inputs(&calls[call].inputs));
    printed(&format!("run models/{name}/{file} --device {} --output-dir out {inputs} {options}", last_gpu()));
    assert_written(&calls[call].outputs);
}

fn inspect(arguments: &str) -> Value {
    let mut command = devbound(&format!("inspect --json {arguments}"));
    let printed = child::succeed(command.env("DEVBOUND_DRIVER", "absent.so")).stdout;
    serde_json::from_str::<Value>(&printed).unwrap()["methods"].take()
}

cases!(
    fn each_command_has_help_and_fails_with_a_message_or_with_json() {
        for command in ["devices", "inspect", "run", "bench"] {
            assert!(printed(&format!("{command} --help")).contains("--json"));
        }
        refused("run model.pte", "--device");
        refused("run absent.pte --device 0", "cannot read absent.pte");
        refused("bench absent.pte --device 99", "99");
        let failed = child::run(devbound("devices --json").env("DEVBOUND_DRIVER", "absent.so"), child::DEFAULT_LIMIT);
        let object: Value = serde_json::from_str(&failed.stdout).unwrap();
        assert!(!failed.succeeded() && object["error"].as_str().unwrap().contains("absent.so"), "{failed}");
    }

    #[needs(Sm90)]
    fn inputs_are_given_by_name_in_any_order_or_in_an_archive() {
        let (_scratch, calls) = (enter_scratch(), Fixture::load("pt2default-python-values").calls);
        let run =
            |arguments: &str| format!("run models/pt2default-python-values/model.pt2 --device 0 -o out {arguments}");
        inputs(&calls[0].inputs);
        let file = |index: usize| std::fs::read(format!("in{index}.npy")).unwrap();
        let archive = |path: &str, names: &[&str], options| {
            let members = names.iter().enumerate().rev().map(|(index, name)| (format!("{name}.npy"), file(index)));
            std::fs::write(path, zipped(&members.collect(), options)).unwrap();
        };
        archive("all.npz", &["arr_0", "arr_1", "gain", "shift"], Default::default());
        archive("some.npz", &["input0", "arg2_1"], crate::support::stored());
        archive("typo.npz", &["arr_0", "arr_1", "gian", "shift"], crate::support::stored());
        std::fs::write("gain=odd.npy", file(0)).unwrap();
        for arguments in [
            "-i shift=in3.npy -i in0.npy -i gain=in2.npy -i in1.npy",
            "-i all.npz",
            "-i shift=in3.npy -i some.npz -i 2=in2.npy",
            "-i gain=odd.npy -i in1.npy -i in2.npy -i in3.npy",
        ] {
            assert_eq!(report(&run(arguments))["inputs"][2]["path"], "gain");
            assert_written(&calls[0].outputs[..1]);
            std::fs::remove_dir_all("out").unwrap();
        }
        assert!(printed(&run("--shape gain=6")).contains("input 3 (shift): float32 [6]"));
        refused(&run("-i typo.npz"), "typo.npz: the model has no input \"gian\"; it takes input0, input1, gain, shift");
        refused(&run("-i gian=in2.npy"), "no input \"gian\"");
        refused(&run("-i gain=absent.npy"), "input 2, absent.npy");
        refused(&run("-i some.npz"), "no --input gives gain, shift");
        refused(&run("-i all.npz -i gain=in2.npy"), "input 2 (gain) is given twice");
        refused(&run("-i all.npz --output all.npz"), "would overwrite the input all.npz");
        std::fs::write("cut.npz", &std::fs::read("all.npz").unwrap()[..200]).unwrap();
        refused(&run("-i cut.npz"), "cut.npz: it is cut short");
        assert_eq!(inspect("models/pt2default-python-values/model.pt2")[0]["input_paths"][3], "shift");
    }

    fn outputs_are_archived_under_their_names_unless_one_would_leave_its_folder() {
        use crate::names::{dictionary, leaf, set_spec};
        let _scratch = enter_scratch();
        Decoder::new(1).write(".");
        for (key, name) in [("logits", "logits"), ("é \"x\"", "é \"x\""), ("../up", "output0"), ("a\nb", "output0")] {
            set_spec("OUT_SPEC", &dictionary(json!([key]), &[leaf()]));
            let output = report("run decoder.pt2 --method decode -d 0 --output all.npz -o out")["outputs"][0].take();
            assert_eq!([&output["path"], &output["name_in_archive"]], [key, name]);
            let expected = [(format!("{name}.npy"), std::fs::read("out/output0.npy").unwrap())];
            assert_eq!(unzipped(&std::fs::read("all.npz").unwrap()), expected);
        }
    }

    fn a_state_goes_from_one_run_to_the_next_and_weights_are_updated() {
        let (_scratch, decoder) = (enter_scratch(), Decoder::new(2));
        Decoder::new(1).write(".");
        std::fs::write("new", crate::updates::safetensors_of(&[("embedding", &[16, 16], &decoder.embedding)])).unwrap();
        let run =
            "run decoder.pt2 -d 0 --update-weights new -i tokens=t.npy -i positions=p.npy -o out --save-state state";
        let tokens = [3i64, 1, 4, 1];
        let steps = [(0..2, "prefill"), (2..3, "decode --load-state state"), (3..4, "decode --load-state state")];
        for (range, method) in steps {
            let (count, end) = (range.len() as i64, range.end);
            save("t.npy", "<i8", false, &[1, count], bytemuck::cast_slice(&tokens[range.clone()]));
            save("p.npy", "<i8", false, &[count], bytemuck::cast_slice(&Vec::from_iter(range)));
            printed(&format!("{run} --method {method}"));
            let written = std::fs::read("out/output0.npy").unwrap();
            assert!(written.ends_with(bytemuck::cast_slice(&decoder.logits(&tokens[..end]))), "{method}");
        }
        refused(run, "give --method one of these: decode, prefill");
        refused(&format!("{run} --method decode --load-state new"), "not a state that devbound saved");
        refused("run decoder.pt2 -d 0 --method decode --save-state decoder.pt2", "would overwrite the input");
    }

    fn devices_lists_every_gpu() {
        host::init();
        let (listed, text) = (report("devices"), printed("devices"));
        assert_eq!(text.lines().count(), host::gpu_count() as usize);
        for (ordinal, line) in text.lines().enumerate() {
            let uuid = listed["devices"][ordinal]["uuid"].as_str().unwrap();
            assert!(
                line.starts_with(&format!("GPU {ordinal}: ")) && line.ends_with(uuid) && uuid.len() == 40,
                "{line}"
            );
        }
    }

    fn inspect_needs_no_driver_and_says_only_what_the_file_states() {
        let _folder = enter_scratch();
        let mlp = &inspect(MLP)[0];
        assert_eq!(mlp["inputs"], json!([{ "dtype": "float32", "shape": [1, 8] }]));
        assert_eq!(mlp["outputs"], json!([{ "dtype": "float32", "shape": [1, 4] }]));
        let shapes = mlp["weights"].as_array().unwrap().iter().map(|weight| weight["shape"].as_array().unwrap());
        let elements: u64 = shapes.map(|shape| shape.iter().map(|size| size.as_u64().unwrap()).product::<u64>()).sum();
        assert_eq!((&mlp["weight_bytes"], &mlp["missing_imports"]), (&json!(4 * elements), &json!([])));

        let package = &inspect("models/pt2-dynamic/model.pt2")[0];
        assert!(package["outputs"].is_null() && package["weights"].is_null() && package["weight_bytes"] == 0);
        assert_eq!(package["inputs"][0]["shape"][0]["max"], 64);
        assert!(printed("inspect models/pt2-dynamic/model.pt2").contains("outputs: not stated in the file"));

        let built = inspect("models/et16-variants/model.pte")[0]["architectures"].to_string();
        assert!(built.contains("sm_80") && built.contains("sm_90"), "{built}");
        assert!(
            printed("inspect models/et16-mlp/model.pte")
                .contains("run on: sm_75, sm_80, sm_86, sm_89, sm_90, sm_100, sm_120")
        );
        let report = printed("inspect models/pt2default-tensor-maps/model.pt2");
        assert!(report.contains("run on: sm_90, sm_100, sm_120") && report.contains("not on sm_75"), "{report}");
        assert_eq!(mlp["gpus"][0], json!({ "architecture": "sm_75", "obstacle": null }));
        write_package("lacking.pt2".as_ref(), &[("lacking.so", &staged_library("lacking"))]);
        let lacking = &inspect("lacking.pt2")[0];
        assert_eq!(lacking["missing_imports"], json!(["aoti_torch_cpu_mm_out", "aoti_torch_cuda_cholesky_solve"]));
        assert!(lacking["advice"][0].as_str().unwrap().contains("to the GPU"));
        assert!(inspect("models/et16-delegates/model.pte")[0]["obstacle"].as_str().unwrap().contains("tanh"));
        assert_eq!(inspect("models/et16-methods/model.pte").as_array().unwrap().len(), 2);
        assert_eq!(inspect("models/et16-methods/model.pte --method peek")[0]["name"], "peek");
        refused("inspect models/et16-methods/model.pte --method poke", "forward, peek");
        refused("inspect models/et16-mlp/cases.json", "neither");
    }

    #[needs(Sm90)]
    fn run_matches_pytorch_for_every_type_for_scalars_and_for_sizes_that_vary() {
        let _folder = enter_scratch();
        for (name, call) in [("et16-mlp", 0), ("pt2-dtypes", 0), ("pt2-views", 0), ("et16-dynamic", 2), ("pt2-item", 4)]
        {
            run_call(name, call, "");
        }
        run_call("et16-methods", 0, "--method peek");
        run_call("pt2-dynamic", 2, "");
    }

    #[needs(Sm90)]
    fn an_input_may_be_in_fortran_order() {
        let (_folder, call) = (enter_scratch(), &Fixture::load("et16-dynamic").calls[1]);
        let (arguments, values) = (inputs(&call.inputs), call.inputs[0].values::<f32>());
        let columns: Vec<_> = (0..96).flat_map(|index| values[index % 3 * 32 + index / 3].to_le_bytes()).collect();
        save("in0.npy", "<f4", true, &[3, 32], &columns);
        printed(&format!("run models/et16-dynamic/model.pte -d 0 -o out {arguments}"));
        assert_written(&call.outputs);
    }

    #[needs(Sm90)]
    fn an_input_may_be_big_endian_and_a_device_may_be_named_as_in_pytorch() {
        let (_folder, call) = (enter_scratch(), &Fixture::load("et16-mlp").calls[0]);
        let swapped: Vec<_> = call.inputs[0].values::<f32>().into_iter().flat_map(f32::to_be_bytes).collect();
        save("x.npy", ">f4", false, &[1, 8], &swapped);
        let gpu = host::gpu_count() - 1;
        assert_eq!(report(&format!("run {MLP} --device cuda:{gpu} -i x.npy -o out"))["device"], gpu);
        assert_written(&call.outputs);
    }

    #[needs(Sm90)]
    fn one_shape_sets_the_sizes_that_follow_from_it() {
        let _folder = enter_scratch();
        let shapes = |arguments| {
            Value::from_iter(report(arguments)["inputs"].as_array().unwrap().iter().map(|it| it["shape"].clone()))
        };
        assert_eq!(shapes("run models/et16-dynamic/model.pte -d 0 --shape 1=9x32"), json!([[9, 32], [9, 32]]));
        assert_eq!(
            shapes("run models/pt2default-derived-size/model.pt2 -d 0 --shape 1=10x8"),
            json!([[5, 8], [10, 8], [6, 8]])
        );
    }

    #[needs(Sm90)]
    fn none_is_shown_and_the_outputs_of_an_earlier_run_are_named() {
        let _folder = enter_scratch();
        let first = report("run models/pt2default-python-values/model.pt2 -d 0 -o out");
        assert_eq!((&first["outputs"][2], &first["stale_files"]), (&Value::Null, &json!([])));
        let second = printed(&format!("run {MLP} -d 0 -o out"));
        assert!(
            second.contains("earlier run, and not of this one: out/output1.npy, out/output3.npy, out/output4.npy"),
            "{second}"
        );
    }

    fn every_command_says_that_a_package_is_for_the_cpu() {
        let _folder = enter_scratch();
        for command in ["inspect", "run -d 0", "bench -d 0 --calls 2"] {
            let arguments = format!("{command} models/pt2default-cpu/model.pt2");
            assert!(printed(&arguments).contains("compiled for the CPU"), "{command}");
        }
    }

    #[needs(Sm90)]
    fn bench_leaks_nothing() {
        let _folder = enter_scratch();
        let mut bench = devbound(&format!("bench {MLP} -d 0 --calls 2 --warmup 0"));
        assert_eq!(child::succeed(bench.env("DEVBOUND_LOG", "warn")).stderr, "");
    }

    fn inspect_names_the_libraries_that_a_model_needs() {
        let _folder = enter_scratch();
        let libraries = report("inspect models/pt2default-convnet/model.pt2")["methods"][0]["libraries"].to_string();
        assert!(["cuBLASLt", "cuDNN", "libstdc++.so.6"].iter().all(|name| libraries.contains(name)), "{libraries}");
        assert!(
            !libraries.contains("libtorch") && !printed(&format!("inspect {MLP}")).contains("cuDNN"),
            "{libraries}"
        );
    }

    #[needs(Sm90)]
    fn inspect_refuses_what_a_load_refuses() {
        let (_folder, name) = (enter_scratch(), "pt2default-pickled");
        let without = |ending: &str| members_of(name).into_iter().filter(|(path, _)| !path.ends_with(ending)).collect();
        let with_library = |old: &[u8], new: &[u8]| {
            let mut members = members_of(name);
            let (_, library) = members.iter_mut().find(|(path, _)| path.ends_with(".so")).unwrap();
            for at in Vec::from_iter(memchr::memmem::find_iter(library, old)) {
                library[at..][..new.len()].copy_from_slice(new);
            }
            members
        };
        for (members, reason) in [
            (without("weights_config.json"), "lacks the model's weights"),
            (without(".cubin"), "lacks the kernel file"),
            (with_library(b"unmatched device type", b"U"), "has no input checks"),
            (with_library(b"RunSingleThreaded", b"r"), "lacks AOTInductorModelContainerRunSingleThreaded"),
            (with_library(b"aoti_torch_empty_strided\0", b"aoti_torch_E"), "imports functions that devbound lacks"),
        ] {
            std::fs::write("odd.pt2", zipped(&members, crate::support::stored())).unwrap();
            refused("run odd.pt2 -d 0", reason);
            let inspected = child::run(&mut devbound("inspect odd.pt2 --json"), child::DEFAULT_LIMIT).stdout;
            let inspected: Value = serde_json::from_str(&inspected).unwrap();
            let verdict = inspected["error"].as_str().or(inspected["methods"][0]["obstacle"].as_str());
            assert!(verdict.is_some_and(|verdict| verdict.contains(reason)), "{inspected}");
        }
    }

    #[needs(Sm90)]
    fn a_file_that_does_not_fit_is_refused_with_the_reason() {
        let _folder = enter_scratch();
        let run = format!("run {MLP} -d 0 -i x.npy");
        for (code, shape, bytes, reason) in [
            ("<U1", [1, 8], 32, "no model takes"),
            ("<f8", [1, 8], 64, "save it as float32"),
            ("<f4", [1, 8], 31, "cut short"),
            ("<f4", [1 << 40, 8], 32, "cut short"),
            ("<f4", [2, 4], 32, "expects float32 [1, 8]"),
        ] {
            save("x.npy", code, false, &shape, &vec![0; bytes]);
            refused(&run, reason);
        }
        refused(&format!("{run} -i x.npy"), "the model takes 1");
        std::fs::write("x.npy", "1,2,3").unwrap();
        refused(&run, "input 0, x.npy: it is not a .npy file");
    }

    #[needs(Sm90)]
    fn an_input_is_never_overwritten_under_any_name() {
        let _folder = enter_scratch();
        inputs(&Fixture::load("et16-mlp").calls[0].inputs);
        let before = std::fs::read("in0.npy").unwrap();
        std::fs::hard_link("in0.npy", "output0.npy").unwrap();
        refused(&format!("run {MLP} -d 0 -i in0.npy -o ."), "would overwrite the input in0.npy");
        assert_eq!(std::fs::read("in0.npy").unwrap(), before);
    }

    #[needs(Sm90)]
    fn inputs_are_made_up_at_the_least_size_or_the_one_asked_for() {
        let _folder = enter_scratch();
        let run = "run models/et16-dynamic/model.pte -d 0";
        assert!(printed(run).contains("input 1: float32 [2, 32], made up"));
        assert_eq!(report(&format!("{run} --shape 0=5x32 --shape 1=5x32"))["outputs"][0]["shape"], json!([5, 16]));
        let one_row = format!("{run} --shape 0=1x32 --shape 1=1x32");
        refused(&one_row, "--allow-sizes-below-2");
        assert_eq!(report(&format!("{one_row} --allow-sizes-below-2"))["outputs"][0]["shape"], json!([1, 16]));
        refused(&format!("{run} --shape 2=5"), "the model has 2");
        refused(&format!("{run} --shape 5x32"), "0=8x32");
    }

    #[needs(Sm90)]
    fn the_weights_can_be_named_and_so_can_a_gpus_uuid() {
        let _folder = enter_scratch();
        std::fs::copy(MLP, "alone.pte").unwrap();
        refused("run alone.pte -d 0", ".ptd");
        assert!(inspect("alone.pte")[0]["obstacle"].as_str().unwrap().contains(".ptd"));
        let named = "alone.pte --weights models/et16-mlp/aoti_cuda_blob.ptd";
        assert!(inspect(named)[0]["obstacle"].is_null());
        let uuid = report("devices")["devices"][last_gpu()]["uuid"].take();
        assert_eq!(report(&format!("run {named} -d {}", uuid.as_str().unwrap()))["device"], last_gpu());
    }

    #[needs(Sm90)]
    fn bench_reports_ordered_times_and_whether_calls_were_replayed() {
        let _folder = enter_scratch();
        let bench = format!("bench {MLP} -d {} --calls 5 --warmup 1", last_gpu());
        let measured = report(&bench);
        for memory in ["host", "device"] {
            let times =
                ["min", "median", "p99", "max"].map(|key| measured["microseconds"][memory][key].as_f64().unwrap());
            assert!(times[0] > 0.0 && times.is_sorted() && measured["why_not_replayed"].is_null(), "{measured}");
        }
        assert!(printed(&format!("{bench} --no-replay")).contains("not replayed: "));
    }

    #[needs(Sm90, Timing, Env("DEVBOUND_CACHE", "off"), Seconds(600))]
    fn bench_shows_the_progress_of_a_cold_prepare_once_and_not_with_json() {
        const COUNT: &str = " kinds of step are timed";
        let _folder = enter_scratch();
        let model = "models/pt2default-drawn-convolutions-0/model.pt2";
        let bench = format!("bench {model} -d 0 --calls 1 --warmup 0 --precision pytorch");
        let plain = child::succeed(&mut devbound(&bench));
        assert!(plain.stderr.starts_with("tuning, pass 1: 0 of ") && !plain.stdout.contains(COUNT), "{plain}");
        assert!(plain.stderr.lines().all(|line| line.starts_with("tuning, pass ") && line.ends_with(COUNT)), "{plain}");

        let logged = child::succeed(devbound(&bench).env("DEVBOUND_LOG", "info"));
        assert!(logged.stderr.contains(COUNT) && !logged.stderr.contains("tuning, pass "), "{logged}");
        assert_eq!(report(&bench)["calls"], 1);
    }

    #[needs(Sm90)]
    fn the_precision_is_a_flag_and_inspect_says_where_it_may_matter() {
        let _folder = enter_scratch();
        let bench = format!("bench {MLP} -d 0 --calls 1 --warmup 0");
        assert_eq!(report(&bench)["precision"]["setting"], "strict");
        assert_eq!(report(&format!("{bench} --precision pytorch"))["precision"]["setting"], "pytorch");
        refused(&format!("{bench} --precision half"), "strict, pytorch, tf32");
        let may_matter = |file: &str| inspect(file)[0]["precision_may_matter"].take();
        assert_eq!(may_matter(MLP), json!({ "convolutions": false, "products": false }));
        assert_eq!(may_matter("models/pt2default-mlp/model.pt2"), json!({ "convolutions": false, "products": true }));
        assert!(printed("inspect models/pt2default-convnet/model.pt2").contains("precision: matters if its conv"));
    }

    #[needs(Sm90)]
    fn run_shows_its_plan_or_writes_it_for_graphviz() {
        let _scratch = enter_scratch();
        let run = "run models/et16-mlp/model.pte --device 0";
        let shown = printed(&format!("{run} --plan"));
        assert!(
            shown.contains("\n  step 1: triton_") && shown.contains("; needs 0") && shown.contains("\noutput 0: "),
            "{shown}"
        );
        let text = report(&format!("{run} --plan=plan.txt"))["plan"].clone();
        assert_eq!(text, std::fs::read_to_string("plan.txt").unwrap());
        assert!(printed(&format!("{run} --plan=plan.dot")).contains("plan: written to plan.dot"));
        let drawing = std::fs::read_to_string("plan.dot").unwrap();
        assert!(drawing.starts_with("digraph plan {") && drawing.contains("s0 -> s1"), "{drawing}");

        std::fs::copy("models/pt2-views/model.pt2", "model.pt2").unwrap();
        refused("run model.pt2 --device 0 --plan=model.pt2", "would overwrite the input model.pt2");
        refused("run models/pt2-branch/model.pt2 --device 0 --plan", "the program has no plan, because");
    }

    #[needs(Sm90)]
    fn bench_prepares_and_profiles_each_step_and_writes_a_trace() {
        let _scratch = enter_scratch();
        let bench = "bench models/et16-mlp/model.pte --device 0 --calls 3 --warmup 1";
        let profile = &report(&format!("{bench} --profile=trace.json"))["profile"];
        let steps = profile["steps"].as_array().unwrap();
        assert!(
            steps.len() == 2 && steps.iter().all(|step| step["name"].as_str().unwrap().starts_with("triton_")),
            "{profile}"
        );
        assert_eq!(
            profile["passes"],
            json!([
                "pass constants: steps that run only once: 1",
                "pass early_launch: kernels that can start early: 2"
            ])
        );
        let trace: Value = serde_json::from_slice(&std::fs::read("trace.json").unwrap()).unwrap();
        let second = &trace["traceEvents"][1];
        assert_eq!(
            [&second["name"], &second["ts"], &second["ph"]],
            [&steps[1]["name"], &steps[0]["microseconds"], &json!("X")]
        );
        assert!(printed(&format!("{bench} --profile --no-optimizer")).contains("no pass changed the plan"));
        refused(
            "bench models/pt2-branch/model.pt2 --device 0 --calls 1 --warmup 0 --profile",
            "the program has no plan",
        );
    }
);
