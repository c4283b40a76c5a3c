//! The optional passes change what runs, and never the answer. On the simulator, a race between branches is a failure too.

use devbound::{ErrorKind, Gpu, LoadOptions, Precision, Program, Stream, TensorView};

use crate::nvidia_libraries::{CUBLAS, CUDNN};
use crate::plans::use_the_stand_in_for_cublas;
use crate::support::*;

pub const PASSES: [&str; 14] = [
    "values",
    "masks",
    "views",
    "repeats",
    "own_products",
    "merge",
    "constants",
    "branches",
    "fuse",
    "layouts",
    "attention",
    "tiles",
    "kernels",
    "bundle",
];

pub fn skip(passes: &str) {
    unsafe { std::env::set_var("DEVBOUND_SKIP_PASSES", passes) };
}

fn plan_of(program: &Program, fixture: &Fixture) -> String {
    program.plan(&Vec::from_iter(fixture.calls[0].inputs.iter().map(|input| &input.shape[..]))).unwrap().to_string()
}

/// Runs each fixture's calls with every pass on, and with each off in turn that changes its plan. Returns those passes.
pub fn check_with_each_pass_off(names: &[&str]) -> Vec<&'static str> {
    let (gpu, mut effective) = (Gpu::open(start()).unwrap(), Vec::new());
    for name in names {
        let (fixture, mut plans) = (Fixture::load(name), Vec::new());
        for skipped in [""].into_iter().chain(PASSES) {
            skip(skipped);
            let plan = plan_of(&Program::load(&gpu, &fixture.model).unwrap(), &fixture);
            if !plans.contains(&plan) {
                let model = Model::load(gpu.ordinal(), name);
                model.check_all(Place::Device, stream(model.gpu));
                assert!(model.info().replays > 0, "{name}");
                effective.extend((!plans.is_empty() && !effective.contains(&skipped)).then_some(skipped));
                plans.push(plan);
            }
        }
    }
    effective
}

/// How a plan shows a fused product, which comes only with a prepare.
pub const FUSED: &str = "devbound_product";

/// See tests/libraries/layers.cpp.
fn check_layers(dtype: devbound::DType, rows: usize, inner: usize, columns: &[usize], kernel: &str) {
    let sizes = Vec::from_iter([dtype.torch() as usize, rows, inner].iter().chain(columns).map(usize::to_string));
    unsafe { std::env::set_var("LAYERS", sizes.join(" ")) };
    let folder = tempfile::tempdir().unwrap();
    let (gpu, path) = (Gpu::open(0).unwrap(), folder.path().join("model.pt2"));
    write_package(&path, &[("layers.so", &staged_library("layers"))]);
    let program = Program::load(&gpu, path).unwrap();
    if kernel == FUSED {
        program.prepare(&[], 1).unwrap();
    }
    let plan = program.plan(&[]).unwrap().to_string();
    assert_eq!((plan.matches(kernel).count(), plan.contains("cuBLAS")), (columns.len().div_ceil(4), false), "{plan}");

    let outputs = program.run(&[], &Stream::new(&gpu).unwrap()).unwrap();
    let outputs = Vec::from_iter(outputs.iter().flatten().map(|output| output.to_vec::<f64>().unwrap()));
    for (layer, ([weight, bias, result], &columns)) in outputs[1..].as_chunks().0.iter().zip(columns).enumerate() {
        let element = |at: usize| {
            let (row, column) = (at / columns, at % columns);
            let sum: f64 = (0..inner).map(|k| outputs[0][row * inner + k] * weight[k * columns + column]).sum();
            sum + if layer == 0 { 0.0 } else { bias[column] }
        };
        assert_eq!(*result, Vec::from_iter((0..rows * columns).map(element)), "layer {layer} of {sizes:?}");
        assert!(columns < 8 || result.iter().any(|&value| value != 0.0));
    }
}

fn check_our_products() {
    use devbound::DType::{Bfloat16, Float16, Float32};
    for dtype in [Float32, Float16, Bfloat16] {
        check_layers(dtype, 1, 8, &[5], "devbound_lines_1x1");
        check_layers(dtype, 1, 1064, &[9, 2, 6, 3, 7], "devbound_lines_1x1");
        check_layers(dtype, 2, 264, &[9, 4], "devbound_lines_2x2");
        check_layers(dtype, 3, 520, &[7, 2, 10], "devbound_lines_2x2");
    }
    check_layers(Bfloat16, 7, 256, &[13, 6], "devbound_lines_2x2");
    check_layers(Float32, 4, 132, &[17, 3], "devbound_lines_4x4");
    check_layers(Float32, 21, 388, &[10, 19], "devbound_lines_4x4");
}

/// `product` is how a plan shows one.
pub fn check_batches(product: &str) {
    let (gpu, fixture) = (Gpu::open(0).unwrap(), Fixture::load("pt2default-projections"));
    let (stream, call) = (Stream::new(&gpu).unwrap(), &fixture.calls[0]);
    let load = |optimizes| LoadOptions::new().precision(Precision::Tf32).optimize(optimizes).load(&gpu, &fixture.model);
    let mut bytes_in_use = Vec::new();
    for (optimizes, products) in [(false, 5), (true, 2)] {
        let program = load(optimizes).unwrap();
        bytes_in_use.push(gpu.memory_stats().unwrap().in_use_bytes);
        assert_eq!(plan_of(&program, &fixture).matches(product).count(), products);
        for program in [&program, &program.try_clone().unwrap()] {
            let input =
                TensorView::of_slice(&call.inputs[0].bytes, &call.inputs[0].shape).with_dtype(devbound::DType::Float32);
            let output = program.run(&[input], &stream).unwrap().remove(0).unwrap();
            call.outputs[0].assert_close(&output.to_vec().unwrap(), 1e-2);
        }
        drop(program);
        gpu.trim().unwrap();
    }
    assert!(bytes_in_use[1] <= bytes_in_use[0] + 1024, "the joined weights replace the others: {bytes_in_use:?}");
}

cases!(
    #[needs(Sm90, Seconds(300))]
    fn generated_kernels_give_the_same_with_each_pass_off() {
        let names =
            ["et16-convnet", "et16-encoder", "et16-stateful", "et16-dynamic", "pt2-views", "pt2-folding", "pt2-dtypes"];
        assert!(check_with_each_pass_off(&names).contains(&"constants"));
    }

    #[needs(Simulator, Seconds(300))]
    fn products_give_the_same_with_each_pass_off_on_the_stand_in() {
        use_the_stand_in_for_cublas();
        let effective = check_with_each_pass_off(&["pt2default-mlp", "pt2default-projections"]);
        assert!(effective.contains(&"own_products"), "{effective:?}");
        check_batches("cuBLAS product");
    }

    #[needs(RealGpu, Sm90, Library(CUBLAS), Library(CUDNN))]
    fn the_libraries_give_the_same_with_each_pass_off() {
        let names = ["mlp", "convnet", "encoder", "ops", "projections", "quantized", "spectra", "attention"];
        let names = names.map(|name| format!("pt2default-{name}"));
        let effective = check_with_each_pass_off(&names.each_ref().map(String::as_str));
        assert!(effective.contains(&"own_products") && effective.contains(&"constants"), "{effective:?}");
        check_batches("cuBLAS product");
    }

    #[needs(Simulator)]
    fn our_products_are_exact_at_ragged_sizes_on_the_simulator() {
        use_the_stand_in_for_cublas();
        check_our_products();
    }

    #[needs(RealGpu, Library(CUBLAS))]
    fn our_products_are_exact_at_ragged_sizes() {
        check_our_products();
        check_layers(devbound::DType::Bfloat16, 1, 264, &[20001, 7], "devbound_lines_1x4");
        check_layers(devbound::DType::Float32, 1, 132, &[20001], "devbound_lines_1x4");
        check_layers(devbound::DType::Float32, 127, 260, &[701, 43], "devbound_lines_4x8");
    }

    // The inner sizes have from 1 to 33 pieces of 32, which few numbers of warps divide.
    #[needs(Sm90, Seconds(300))]
    fn fused_products_are_exact_for_each_number_of_rows() {
        for rows in 1..=32 {
            let dtype = [devbound::DType::Float16, devbound::DType::Bfloat16][(rows + rows / 8) % 2];
            let inner = 32 * [1, 2, 3, 5, 7, 9, 13, 17, 33][rows % 9];
            let columns = [rows + 1 + rows * 7 % 16, 3 + rows * 5 % 31, 16];
            check_layers(dtype, rows, inner, &columns[..1 + rows % 3], FUSED);
        }
    }

    #[needs(Sm90)]
    fn an_unknown_pass_is_refused_with_the_known_ones() {
        skip("merge, fusion");
        let error = Program::load(&Gpu::open(0).unwrap(), Fixture::load("et16-mlp").model).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.to_string().ends_with(
            "has \"fusion\"; list some of attention, branches, bundle, constants, early_launch, fuse, kernels, layouts, \
             masks, merge, own_products, repeats, tiles, timing, values, views"
        ));
    }
);
