//! Imports that are left to libtorch.

use devbound::{ErrorKind, LoadOptions, Operator, Stream};

use crate::support::foreign::{load_shims, run};
use crate::support::*;

const FOR_CPU: &[&str] = &["libtorch_cpu.so"];
const FOR_GPU: &[&str] = &["libtorch_cuda.so"];

/// Gives a function that reads its variables. On the simulator only.
fn use_the_stand_in() -> impl Fn(&std::ffi::CStr) -> Pointer {
    let library =
        unsafe { libc::dlopen(c_path(&testkit::stage::lib("libtorch_stand_in.so")).as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null());
    move |name| unsafe { libc::dlsym(library, name.as_ptr()) }
}

fn with_libtorch() -> LoadOptions<'static> {
    LoadOptions::new().libtorch(true)
}

fn check_exported(names: &[&str]) {
    for name in names {
        let model =
            Model::load_with(start(), name, devbound_load_options { flags: DEVBOUND_LOAD_LIBTORCH, ..options() });
        for (place, stream) in [(Place::Host, NULL), (Place::Device, stream(model.gpu)), (Place::Device, 1 as Pointer)]
        {
            model.check_all(place, stream);
        }
        assert_eq!(devbound::current_device().unwrap(), None);
    }
}

cases!(
    #[needs(Simulator, Gpus(2))]
    fn libtorch_works_on_the_named_gpu_and_stream_and_leaves_no_trace() {
        let (variable, (gpu, own)) = (use_the_stand_in(), open_gpu());
        let program = load_shims(&gpu, with_libtorch()).unwrap();
        host::use_gpu(0);
        for (stream, seen) in [(own.clone(), own.as_raw()), (unsafe { Stream::from_raw(&gpu, 1 as Pointer) }, NULL)] {
            assert_eq!(run(&program, &[3, 1, 4], &stream).unwrap(), [[3, 3, 4], [2, 1, 0]]);
            assert_eq!(unsafe { *variable(c"last_stream").cast::<Pointer>() }, seen);
            fails(
                run(&program, &[-1], &stream),
                ErrorKind::Model,
                "aten::cummax: libtorch reports: no negative numbers",
            );
            assert_eq!(unsafe { *variable(c"live_handles").cast::<i32>() }, 0);
            assert_eq!(devbound::current_device().unwrap(), Some(0));
        }
        assert_eq!(program.why_not_replayed().unwrap().unwrap(), "libtorch runs its operator aten::cummax");
    }

    #[needs(Simulator)]
    fn libtorch_is_used_only_by_choice_and_after_the_hosts_operators() {
        let (_, (gpu, stream)) = (use_the_stand_in(), open_gpu());
        fails(load_shims(&gpu, LoadOptions::new()), ErrorKind::Unsupported, "to libtorch, with the load option");
        unsafe { Operator::new("aten::randint.generator", |_| Err("mine".into())).register() }.unwrap();
        fails(
            run(&load_shims(&gpu, with_libtorch()).unwrap(), &[1], &stream),
            ErrorKind::Model,
            "randint.generator: mine",
        );
    }

    #[needs(Simulator)]
    fn a_libtorch_without_the_function_is_refused_at_the_load() {
        let (_, (gpu, _)) = (use_the_stand_in(), open_gpu());
        let mut package = unzipped(&foreign::package("shims", &serde_json::json!({})));
        let library = &mut package[0].1;
        let name = memchr::memmem::find(library, b"aoti_torch_cuda_cummax").unwrap();
        library[name..][..22].copy_from_slice(b"aoti_torch_cuda_cummin");
        let loaded = with_libtorch().load_bytes(&gpu, &zipped(&package, stored()), None);
        fails(loaded, ErrorKind::Unsupported, "aoti_torch_cuda_cummin; use a libtorch at least as new");
    }

    #[needs(NoLibrary(FOR_GPU))]
    fn a_missing_libtorch_says_where_to_put_it() {
        fails(load_shims(&open_gpu().0, with_libtorch()), ErrorKind::Unsupported, "folder `lib` to LD_LIBRARY_PATH");
    }

    #[needs(Library(FOR_CPU))]
    fn the_real_libtorch_serves_models_for_the_cpu() {
        check_exported(&["pt2default-cpu-statistics", "pt2default-cpu-algebra", "pt2default-cpu-options"]);
    }

    #[needs(Library(FOR_GPU))]
    fn the_real_libtorch_has_the_functions_for_a_gpu() {
        load_shims(&open_gpu().0, with_libtorch()).unwrap();
    }

    #[needs(RealGpu, Library(FOR_GPU))]
    fn the_real_libtorch_makes_tensors_on_the_gpu() {
        let (gpu, stream) = open_gpu();
        let outputs = run(&load_shims(&gpu, with_libtorch()).unwrap(), &[3, 1, 4], &stream).unwrap();
        assert_eq!(outputs, [[3, 3, 4], [0, 0, 0]]);
    }

    #[needs(RealGpu, Sm90, Library(FOR_GPU))]
    fn the_real_libtorch_serves_models_for_the_gpu() {
        check_exported(&["pt2default-algebra"]);
    }
);
