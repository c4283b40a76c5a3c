//! What reading the generated kernels proves, and the copies of them that devbound emits.

use devbound::{DType, ErrorKind, Gpu, LoadOptions, Program, Stream, TensorView};
use serde_json::Value;

use crate::shapes::run_on_zeros;
use crate::support::command::{enter_scratch, printed};
use crate::support::*;

fn view(tensor: &fixture::Tensor) -> TensorView<'_> {
    TensorView::of_slice(&tensor.bytes, &tensor.shape).with_dtype(DType::from_name(&tensor.dtype).unwrap())
}

fn run(program: &Program, call: &fixture::Call, stream: &Stream) -> devbound::Result<Vec<Vec<u8>>> {
    let inputs = Vec::from_iter(call.inputs.iter().map(view));
    Ok(program.run(&inputs, stream)?.into_iter().map(|output| output.unwrap().to_bytes().unwrap()).collect())
}

#[track_caller]
fn check_calls(gpu: &Gpu, stream: &Stream, name: &str) -> Program {
    let (program, fixture) = load_fixture(gpu, name);
    for call in &fixture.calls {
        for (actual, expected) in run(&program, call, stream).unwrap().iter().zip(&call.outputs) {
            Array::assert_within(actual, expected, call.tolerance);
        }
    }
    program
}

cases!(
    #[needs(Sm90)]
    fn a_table_that_is_too_short_is_refused_with_the_size_that_it_needs() {
        for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
            let model =
                Model::load_with(start(), "pt2default-longer-table", devbound_load_options { flags, ..options() });
            let phrases = ["input 1", "it has shape [2, 8]", "would read past its end", "at least 3000 in dimension 0"];
            refused(run_on_zeros(&model, &[&[3000, 8], &[2, 8]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &phrases);
            refused(run_on_zeros(&model, &[&[9, 8], &[8, 8]]), DEVBOUND_ERROR_TENSOR_MISMATCH, &["at least 9 in"]);
            assert_eq!((model.info().plans, model.info().scratch_bytes), (0, 0));
            model.check_all(Place::Host, NULL);
        }
    }

    #[needs(Sm90)]
    fn a_count_that_would_wrap_around_is_refused() {
        let (gpu, stream) = open_gpu();
        let (program, fixture) = load_fixture(&gpu, "pt2default-many-pairs");
        let (many, few) = fixture.calls.split_last().unwrap();
        fails(run(&program, many, &stream), ErrorKind::TensorMismatch, "which is 4295032832, and would overflow");
        assert!(program.output_shapes(&[&[46_340], &[46_340]]).is_ok());
        for call in few {
            assert_eq!(run(&program, call, &stream).unwrap(), [call.outputs[0].bytes.clone()]);
        }
    }

    #[needs(Sm90)]
    fn a_model_that_was_exported_without_cudnn_is_right_and_others_keep_their_layouts() {
        let (gpu, stream) = open_gpu();
        capture_log(DEVBOUND_LOG_INFO);
        let is_told = || take_log().iter().any(|line| line.contains("expects row-major results"));
        check_calls(&gpu, &stream, "pt2default-convolution-without-cudnn");
        assert!(is_told());
        for name in ["pt2default-convnet", "pt2default-torch216-convnet"] {
            load_fixture(&gpu, name);
            assert!(!is_told(), "{name}");
        }
    }

    #[needs(Sm90)]
    fn a_step_names_only_the_bytes_that_its_kernel_touches() {
        let (gpu, _stream) = open_gpu();
        let plan = load_fixture(&gpu, "pt2default-longer-table").0.plan(&[&[3, 8], &[100, 8]]).unwrap();
        assert!(plan.to_string().contains("reads b0[0..96] b1[0..96]; writes b2[0..96]"), "{plan}");
        assert!(plan.kernels().contains("float32 = in_ptr1[x]"), "{}", plan.kernels());
    }

    #[needs(Sm90)]
    fn every_kernel_of_pads_pools_and_reductions_is_proved_at_each_size() {
        let (gpu, stream) = open_gpu();
        for name in ["pt2default-indexing", "pt2default-reductions", "pt2default-mathematics"] {
            let proofs = check_calls(&gpu, &stream, name).kernel_proofs().unwrap();
            assert!(proofs.generated > 0 && proofs.proved == proofs.generated, "{name}: {proofs:?}");
        }
    }

    #[needs(Sm90)]
    fn a_program_and_inspect_say_how_many_kernels_are_proved_and_why_the_others_are_not() {
        let _scratch = enter_scratch();
        for (name, file, proved, phrase) in [
            ("pt2default-mlp", "model.pt2", 2, ""),
            ("pt2-encoder", "model.pt2", 8, "is one of Inductor's templates"),
            ("et16-mlp", "model.pte", 0, "the file has no source of its kernels"),
        ] {
            let info = Model::load(start(), name).info();
            let why = if info.why_unproved.is_null() { String::new() } else { text(info.why_unproved) };
            assert_eq!(
                (info.proved_kernels, info.proved_kernels == info.generated_kernels),
                (proved, phrase.is_empty())
            );
            assert!(why.contains(phrase) && why.is_empty() == phrase.is_empty(), "{why}");

            let report = printed(&format!("inspect models/{name}/{file}"));
            assert!(
                report.contains(&format!("{proved} of {}", info.generated_kernels)) && report.contains(phrase),
                "{report}"
            );
            let report: Value =
                serde_json::from_str(&printed(&format!("inspect --json models/{name}/{file}"))).unwrap();
            assert_eq!(report["methods"][0]["kernels"]["proved"], proved);
        }
    }

    #[needs(Sm90, Env("DEVBOUND_KERNELS", "compared"))]
    fn an_emitted_kernel_is_compared_and_then_runs_in_the_originals_place() {
        let (gpu, stream) = open_gpu();
        capture_log(DEVBOUND_LOG_INFO);
        let program = check_calls(&gpu, &stream, "pt2default-longer-table");
        assert!(take_log().iter().any(|line| line.contains("agrees with its emitted copy")));
        assert!(program.plan(&[&[3, 8], &[4, 8]]).unwrap().to_string().contains("kernels that devbound emitted: 1"));
    }

    #[needs(Sm90, Env("DEVBOUND_KERNELS", "emitted"))]
    fn a_bad_index_in_an_emitted_kernel_fails_only_its_call() {
        let (gpu, stream) = open_gpu();
        for name in ["pt2default-token-lookup", "pt2default-indexing"] {
            let fixture = Fixture::load(name);
            let program = LoadOptions::new().load(&gpu, &fixture.model).unwrap();
            let mut bad = fixture.calls[0].clone();
            let indices = bad.inputs.iter_mut().find(|input| input.dtype == "int64").unwrap();
            indices.bytes[..8].copy_from_slice(&(1i64 << 40).to_ne_bytes());
            fails(run(&program, &bad, &stream), ErrorKind::BadIndex, "index out of bounds");
            let outputs = run(&program, &fixture.calls[0], &stream).unwrap();
            Array::assert_within(&outputs[0], &fixture.calls[0].outputs[0], fixture.calls[0].tolerance);
        }
    }
);
