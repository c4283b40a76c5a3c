//! Calls whose shapes keep changing: ranges, plans that have no graph, and the background thread.

use std::ffi::CStr;
use std::time::Duration;

use devbound::{DType, ErrorKind, Program, Stream, TensorView};

use crate::nvidia_libraries::{CUBLAS, CUDNN};
use crate::plans::use_the_stand_in_for_cublas;
use crate::shapes::{check_rows, run_on_zeros};
use crate::support::*;

/// Rows through `float32` products of 16 columns and more.
const LAYERS: &str = "pt2default-dynamic-layers";

fn prepare_range(model: &Model, ranges: &CStr) -> devbound_status {
    unsafe { devbound_program_prepare_range(model.gpu, model.handle, ranges.as_ptr(), 1) }
}

/// How often the stand-in for cuBLASLt has been asked so far.
fn count_of(name: &CStr) -> i32 {
    let path = c_path(&testkit::stage::lib("cublaslt_stand_in.so"));
    unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr()).cast::<i32>().read() }
}

/// Too many for each to keep a graph.
fn many_shapes() -> impl Iterator<Item = [[i64; 2]; 3]> + Clone {
    (2..=64).flat_map(|rows| (2..=4).map(move |length| [[rows, 8], [rows, 8], [length, 0]]))
}

fn run_dynamic(model: &Model, [first, second, [length, _]]: [[i64; 2]; 3]) {
    ok(run_on_zeros(model, &[&first, &second, &[length]]));
}

const LONG_TEXTS: [&[i64]; 2] = [&[2, 512, 256], &[2, 512]];

/// The first output, for values between -1 and 1.
fn attend(program: &Program, stream: &Stream) -> Vec<f32> {
    let values = Vec::from_iter((0..2 * 512 * 256).map(|at| ((at as f32).sin().to_bits() >> 16) as u16));
    let mask = vec![1u8; 2 * 512];
    let values = TensorView::of_slice(&values, LONG_TEXTS[0]).with_dtype(DType::Bfloat16);
    let mask = TensorView::of_slice(&mask, LONG_TEXTS[1]).with_dtype(DType::Bool);
    let bytes = program.run(&[values, mask], stream).unwrap().remove(0).unwrap().to_bytes().unwrap();
    bytes.chunks(2).map(|pair| f32::from_le_bytes([0, 0, pair[0], pair[1]])).collect()
}

fn uses_cudnn(program: &Program) -> bool {
    program.plan(&LONG_TEXTS).unwrap().to_string().contains("cuDNN attention")
}

/// Returns as the background thread begins to compile.
fn start_compiling() -> (devbound::Gpu, Program, Stream) {
    let (gpu, stream) = open_gpu();
    let (program, _) = load_fixture(&gpu, "pt2default-attention-dynamic");
    (0..32).for_each(|_| drop(attend(&program, &stream)));
    assert!(!uses_cudnn(&program));
    (gpu, program, stream)
}

cases!(
    #[needs(Sm90)]
    fn after_a_range_is_prepared_no_call_makes_a_plan_or_takes_memory() {
        let model = Model::load(start(), "et16-dynamic");
        ok(unsafe { devbound_program_prepare_range(model.gpu, model.handle, std::ptr::null(), 1) });
        let before = model.info();
        (2..=64).for_each(|rows| check_rows(&model, rows, Place::Device));
        let after = model.info();
        assert_eq!((before.plans, before.calls, after.planned, after.launched), (63, 0, 0, 63));
        assert_eq!(after.scratch_bytes, before.scratch_bytes);
    }

    #[needs(Sm90)]
    fn ranges_have_steps_and_are_cut_to_the_files_bounds() {
        let gpu = start();
        for (name, ranges, plans) in [
            ("et16-dynamic", c"input0[0] = 0..1000 by 8", 8),
            ("et16-dynamic", c"input1[0] = 7", 1),
            ("et16-dynamic", c"input*[*] <= 9", 8),
            ("pt2-dynamic", c"input0[0] = 2..4\ninput2[0] = 5..8;", 12),
        ] {
            let model = Model::load(gpu, name);
            ok(prepare_range(&model, ranges));
            assert_eq!(model.info().plans, plans, "{ranges:?}");
        }
    }

    #[needs(Sm90, Seconds(300))]
    fn of_more_shapes_than_plans_are_kept_only_those_are_made() {
        let model = Model::load_with(start(), "pt2-dynamic", devbound_load_options { max_plans: 20, ..options() });
        ok(prepare_range(&model, c""));
        assert_eq!((model.info().plans, model.info().evictions), (20, 0));
    }

    #[needs(Sm90)]
    fn a_wrong_range_is_refused_with_the_reason() {
        let model = Model::load(start(), "et16-dynamic");
        for (ranges, status, phrase) in [
            (c"input0[0] = 9..3", DEVBOUND_ERROR_INVALID_ARGUMENT, "is neither like"),
            (c"input0[0] = 2..8 by 0", DEVBOUND_ERROR_INVALID_ARGUMENT, "is neither like"),
            (c"input0[2] = 2..8", DEVBOUND_ERROR_INVALID_ARGUMENT, "dimension 2 of input 0, which does not exist"),
            (c"input0[0] = 65..99", DEVBOUND_ERROR_TENSOR_MISMATCH, "expects float32 [2 to 64, 32]"),
            (c"input0[0] = 2..8; input1[0] = 9..12", DEVBOUND_ERROR_TENSOR_MISMATCH, "none of the shapes"),
        ] {
            refused(prepare_range(&model, ranges), status, &[phrase]);
        }
        let (gpu, _) = open_gpu();
        let (in_pieces, _) = load_fixture(&gpu, "pt2default-pieces");
        fails(in_pieces.prepare_range("", 1), ErrorKind::Unsupported, "reads a value from the GPU");
    }

    #[needs(Simulator, Env("STAND_IN_ONLY_KERNELS", "1"), Env("DEVBOUND_SKIP_PASSES", "own_products"))]
    fn nearby_shapes_share_the_librarys_choice_and_prepared_ones_never_call_it() {
        use_the_stand_in_for_cublas();
        let model = Model::load(start(), LAYERS);
        let asked = count_of(c"stand_in_heuristics");
        ok(prepare_range(&model, c"input0[0] = 33..64"));
        assert!((1..=4).contains(&(count_of(c"stand_in_heuristics") - asked)), "one for each 8 rows");
        let products = count_of(c"stand_in_products");
        (33..=64).for_each(|rows| check_rows(&model, rows, Place::Device));
        assert_eq!(count_of(c"stand_in_products"), products);
    }

    #[needs(Sm90, Seconds(300))]
    fn a_plan_is_right_at_each_pace() {
        let gpu = start();
        for is_prepared in [false, true] {
            let model = Model::load(gpu, LAYERS);
            if is_prepared {
                ok(prepare_range(&model, c""));
            }
            std::thread::scope(|scope| {
                for thread in 0..8 {
                    let model = &model;
                    let rows = move |call: usize| 2 + (call * (2 * thread + 1)) % 63;
                    scope.spawn(move || (0..100).for_each(|call| check_rows(model, rows(call), Place::Device)));
                }
            });
            assert!(model.info().launched > 63 && model.info().replays > 0, "{:?}", model.info());
        }
    }

    #[needs(Sm90, Seconds(300))]
    fn shapes_that_come_back_too_late_get_no_graph_and_the_statistics_say_why() {
        let gpu = start();
        let why = |model: &Model| text(model.info().why_few_replays);
        let model = Model::load(gpu, "pt2-dynamic");
        assert!(model.info().why_few_replays.is_null());
        many_shapes().for_each(|shapes| run_dynamic(&model, shapes));
        assert!(why(&model).contains("prepare their range"));
        many_shapes().cycle().take(6 * 189).for_each(|shapes| run_dynamic(&model, shapes));
        assert!(why(&model).contains("too many shapes for each to keep a graph") && model.info().replays == 0);

        let model = Model::load_with(gpu, "pt2-dynamic", devbound_load_options { max_plans: 8, ..options() });
        many_shapes().for_each(|shapes| run_dynamic(&model, shapes));
        assert!(why(&model).contains("raise max_plans"));
    }

    #[needs(RealGpu, Sm90, Timing, Library(CUBLAS), Library(CUDNN))]
    fn a_shape_that_keeps_coming_gets_the_librarys_attention_once_that_is_compiled() {
        let (_gpu, program, stream) = start_compiling();
        let ours = attend(&program, &stream);
        for _ in 0..1000 {
            attend(&program, &stream);
            std::thread::sleep(Duration::from_millis(10));
            if uses_cudnn(&program) {
                let theirs = attend(&program, &stream);
                return assert!(ours.iter().zip(theirs).all(|(ours, theirs)| (ours - theirs).abs() < 0.02));
            }
        }
        panic!("it never did");
    }

    #[needs(RealGpu, Sm90, Timing, Library(CUBLAS), Library(CUDNN))]
    fn an_exit_while_the_library_compiles_is_clean() {
        std::mem::forget(start_compiling());
        std::process::exit(0);
    }

    #[needs(RealGpu, Sm90, Timing, Library(CUBLAS), Library(CUDNN))]
    fn a_capture_and_a_shutdown_while_the_library_compiles_are_clean() {
        let all = start_compiling();
        host::use_gpu(0);
        let (captured, word, kernel) = (host::blocking_stream(), host::upload(&[0u32]), host::Kernel::add());
        host::capture(captured, || {
            kernel.launch(captured, 1, &[word, word, 1]).check();
            std::thread::sleep(Duration::from_secs(2));
        });
        drop(all);
        let threads = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path().join("comm"));
        assert!(threads.filter_map(|name| std::fs::read_to_string(name).ok()).all(|name| name != "devbound\n"));
    }

    #[needs(RealGpu, Sm90, Timing, Library(CUBLAS), Library(CUDNN))]
    fn a_context_reset_while_the_library_compiles_is_reported() {
        for milliseconds in [0, 0, 5, 20, 40, 60] {
            let (gpu, program, stream) = start_compiling();
            std::thread::sleep(Duration::from_millis(milliseconds));
            cu!(cuDevicePrimaryCtxReset_v2(0)).check();
            fails(program.plan(&LONG_TEXTS), ErrorKind::ContextReset, "reset");
            drop((program, stream, gpu));
            assert!(!host::has_context(0), "the background thread has made another");
        }
    }

    #[needs(Sm90)]
    fn a_child_forked_while_kernels_are_compiled_exits_at_once() {
        let model = Model::load(start(), "pt2-dynamic");
        many_shapes().take(64).for_each(|shapes| run_dynamic(&model, shapes));
        let (child, mut status) = (unsafe { libc::fork() }, -1);
        if child == 0 {
            // A wait for the parent's thread would take longer.
            unsafe { libc::alarm(8) };
            std::process::exit(0);
        }
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    }
);
