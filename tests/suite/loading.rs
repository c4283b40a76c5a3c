//! Loading from files and bytes, and every way that a load is refused.

use std::path::Path;
use std::ptr::{null, null_mut};

use object::{Object, ObjectSymbol};

use crate::support::*;

pub fn try_load(gpu: i32, path: &Path, options: devbound_load_options) -> devbound_status {
    let mut handle = 7;
    let status = unsafe { devbound_load(gpu, c_path(path).as_ptr(), &options, &mut handle) };
    if status != DEVBOUND_OK {
        assert_eq!((handle, stats(gpu).in_use_bytes), (0, 0), "a failed load left something behind");
    }
    status
}

fn try_load_bytes(gpu: i32, model: &[u8], weights: Option<&[u8]>, handle: &mut devbound_program) -> devbound_status {
    let (weights, weights_bytes) = weights.map_or((null(), 0), |bytes| (bytes.as_ptr().cast(), bytes.len()));
    unsafe { devbound_load_bytes(gpu, model.as_ptr().cast(), model.len(), weights, weights_bytes, null(), handle) }
}

fn weights_of(name: &str) -> std::path::PathBuf {
    Fixture::load(name).folder.join("aoti_cuda_blob.ptd")
}

fn describe(info: devbound_tensor_info) -> (u8, u8, Vec<i64>, Vec<i64>) {
    let dims = |start| unsafe { std::slice::from_raw_parts(start, info.ndim as usize) }.to_vec();
    (info.dtype.code, info.dtype.bits, dims(info.min_shape), dims(info.max_shape))
}

cases!(
    #[needs(Sm90)]
    fn bytes_are_not_needed_after_the_load() {
        let gpu = start();
        for (name, weights) in [("et16-mlp", Some(weights_of("et16-mlp"))), ("pt2-encoder", None), ("pt2-branch", None)]
        {
            let fixture = Fixture::load(name);
            let (mut model, mut weights) =
                (std::fs::read(&fixture.model).unwrap(), weights.map(|path| std::fs::read(path).unwrap()));
            let handle = get(|handle| try_load_bytes(gpu, &model, weights.as_deref(), handle));
            model.iter_mut().chain(weights.iter_mut().flatten()).for_each(|byte| *byte = 0xAA);
            Model { gpu, handle, fixture }.check_all(Place::Host, NULL);
        }
    }

    #[needs(Sm90)]
    fn the_weights_are_found_beside_the_program_or_where_the_options_say() {
        let (gpu, folder) = (start(), tempfile::tempdir().unwrap());
        let at = |name: &str| folder.path().join(name);
        std::fs::copy(Fixture::load("et16-mlp").model, at("my model.pte")).unwrap();
        refused(
            try_load(gpu, &at("my model.pte"), options()),
            DEVBOUND_ERROR_NOT_FOUND,
            &["my model.pte", ".ptd", "has none"],
        );
        for name in ["one.ptd", "two.ptd"] {
            std::fs::copy(weights_of("et16-mlp"), at(name)).unwrap();
        }
        refused(try_load(gpu, &at("my model.pte"), options()), DEVBOUND_ERROR_NOT_FOUND, &["several .ptd"]);
        let named = c_path(&at("two.ptd"));
        ok(try_load(gpu, &at("my model.pte"), devbound_load_options { weights_path: named.as_ptr(), ..options() }));
        std::fs::remove_file(at("two.ptd")).unwrap();
        ok(try_load(gpu, &at("my model.pte"), options()));
    }

    #[needs(Sm90)]
    fn weights_that_do_not_fit_the_program_are_refused() {
        let gpu = start();
        for (program, weights) in [("et16-mlp", "et16-convnet"), ("et16-mlp", "et16-dynamic"), ("et12-mlp", "et16-mlp")]
        {
            let path = c_path(&weights_of(weights));
            let status = try_load(
                gpu,
                &Fixture::load(program).model,
                devbound_load_options { weights_path: path.as_ptr(), ..options() },
            );
            refused(status, DEVBOUND_ERROR_INVALID_FILE, &["weight"]);
        }
        let model = std::fs::read(Fixture::load("et16-mlp").model).unwrap();
        refused(try_load_bytes(gpu, &model, None, &mut 0), DEVBOUND_ERROR_NOT_FOUND, &[".ptd", "none was passed"]);
    }

    fn a_missing_cut_or_foreign_file_is_refused_by_name() {
        let (gpu, folder) = (start(), tempfile::tempdir().unwrap());
        let path = folder.path().join("model.bin");
        refused(try_load(gpu, &path, options()), DEVBOUND_ERROR_NOT_FOUND, &["model.bin", "No such file"]);
        refused(try_load(gpu, folder.path(), options()), DEVBOUND_ERROR_NOT_FOUND, &["directory"]);
        let whole = ["et16-mlp", "pt2-branch"].map(|name| std::fs::read(Fixture::load(name).model).unwrap());
        let cut = whole.iter().flat_map(|bytes| [&bytes[..100], &bytes[..bytes.len() / 2], &bytes[..bytes.len() - 1]]);
        let weights = std::fs::read(weights_of("et16-mlp")).unwrap();
        for bytes in cut.chain([&b""[..], b"hello, world", &weights]) {
            std::fs::write(&path, bytes).unwrap();
            refused(try_load(gpu, &path, options()), DEVBOUND_ERROR_INVALID_FILE, &["model.bin"]);
        }
    }

    #[needs(Sm90)]
    fn a_damaged_library_is_refused_by_its_digest_wherever_the_damage_is() {
        let (gpu, whole) = (start(), std::fs::read(Fixture::load("et16-mlp").model).unwrap());
        let library = whole.windows(4).position(|bytes| bytes == b"\x7fELF").unwrap();
        for place in [library, library + 1000, whole.len() / 2] {
            let mut damaged = whole.clone();
            damaged[place] ^= 1;
            refused(try_load_bytes(gpu, &damaged, None, &mut 0), DEVBOUND_ERROR_INVALID_FILE, &["SHA-256"]);
        }
    }

    #[needs(Sm90)]
    fn host_code_with_avx512_runs_on_a_cpu_that_has_it_and_is_refused_on_any_other() {
        // How the container's constructor clears its first 16 bytes, and the same with AVX-512.
        let [plain, wide] = ["48c70700000000 48c7470800000000", "62f17d08efc0 62f17f087f07 0f1f00"]
            .map(|it| hex::decode(it.replace(' ', "")).unwrap());
        let (gpu, name) = (start(), "pt2-stateful");
        let mut members = members_of(name);
        let (_, library) = members.iter_mut().find(|(path, _)| path.ends_with(".so")).unwrap();
        let parsed = object::File::parse(&library[..]).unwrap();
        let is_constructor = |it: &object::Symbol| it.name().unwrap().contains("25AOTInductorModelContainerC2");
        // The address of its code is also a file offset.
        let offset = parsed.dynamic_symbols().find(is_constructor).unwrap().address() as usize;
        let code = &mut library[offset..];
        let at = memchr::memmem::find(&code[..256], &plain).unwrap();
        code[at..][..wide.len()].copy_from_slice(&wide);
        match Model::from_bytes(gpu, name, &zipped(&members, stored()), options()) {
            Ok(model) => model.check_all(Place::Host, NULL),
            Err(status) => {
                refused(status, DEVBOUND_ERROR_UNSUPPORTED, &["AVX-512", "CPU lacks", "-march=x86-64-v2"]);
                assert!(!is_x86_feature_detected!("avx512f") && stats(gpu).in_use_bytes == 0);
            }
        }
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_ARCH", "80,120"))]
    fn a_file_with_variants_runs_its_native_code_or_its_fallback() {
        [0, 1].into_iter().for_each(|gpu| Model::load(init(gpu), "et16-variants").check_all(Place::Host, NULL));
    }

    fn imports_that_we_lack_are_listed_with_the_way_around_each() {
        let status = load_package(start(), &[("lacking.so", &staged_library("lacking"))]).err().unwrap();
        let phrases = ["For aoti_torch_cuda_cholesky_solve: write", "For aoti_torch_cpu_mm_out: move the module"];
        refused(status, DEVBOUND_ERROR_UNSUPPORTED, &phrases);
    }

    fn a_method_that_is_more_than_one_delegate_is_refused() {
        refused(
            try_load(start(), &Fixture::load("et16-delegates").model, options()),
            DEVBOUND_ERROR_UNSUPPORTED,
            &["forward"],
        );
    }

    fn an_unknown_method_lists_those_that_exist() {
        let options = devbound_load_options { method: c"poke".as_ptr(), ..options() };
        refused(
            try_load(start(), &Fixture::load("et16-methods").model, options),
            DEVBOUND_ERROR_NOT_FOUND,
            &["\"poke\"", "forward", "peek"],
        );
    }

    fn null_arguments_and_unknown_flags_are_refused() {
        let (gpu, path) = (start(), Fixture::load("et16-mlp").model);
        refused(
            unsafe { devbound_load(gpu, null(), null(), &mut 0) },
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            &["path is NULL"],
        );
        refused(
            unsafe { devbound_load(gpu, c"x".as_ptr(), null(), null_mut()) },
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            &["program is NULL"],
        );
        let status = unsafe { devbound_load_bytes(gpu, null(), 9, null(), 0, null(), &mut 0) };
        refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &["model is NULL"]);
        refused(
            try_load(gpu, &path, devbound_load_options { flags: 1 << 40, ..options() }),
            DEVBOUND_ERROR_UNSUPPORTED,
            &["0x10000000000"],
        );
    }

    #[needs(Sm90)]
    fn a_program_describes_its_inputs_and_outputs() {
        let gpu = start();
        let input = |model: &Model, index| {
            get_sized(|info| unsafe { devbound_program_get_input(gpu, model.handle, index, info) })
        };
        let output = |model: &Model, index| {
            get_sized(|info| unsafe { devbound_program_get_output(gpu, model.handle, index, info) })
        };
        for encoder in ["et16-encoder", "pt2-encoder"].map(|name| Model::load(gpu, name)) {
            assert_eq!(describe(input(&encoder, 0)), (DEVBOUND_DTYPE_INT, 64, vec![1, 32], vec![1, 32]));
            assert_eq!(describe(output(&encoder, 0)), (DEVBOUND_DTYPE_FLOAT, 32, vec![1, 64], vec![1, 64]));
        }
        let dynamic = Model::load(gpu, "et16-dynamic");
        assert_eq!((dynamic.info().input_count, dynamic.info().output_count), (2, 2));
        assert_eq!(describe(input(&dynamic, 1)), (DEVBOUND_DTYPE_FLOAT, 32, vec![2, 32], vec![64, 32]));
        assert_eq!(describe(output(&dynamic, 0)).3, [64, 16]);
        assert_eq!(output(&Model::load(gpu, "pt2-item"), 0).ndim, -1);
        let status = unsafe { devbound_program_get_input(gpu, dynamic.handle, 2, &mut input(&dynamic, 0)) };
        refused(status, DEVBOUND_ERROR_INVALID_ARGUMENT, &["no input 2"]);
    }

    #[needs(Sm90)]
    fn progress_rises_to_the_size_of_the_weights() {
        unsafe extern "C" fn note(user: Pointer, done: u64, total: u64) {
            unsafe { (*user.cast::<Vec<(u64, u64)>>()).push((done, total)) };
        }
        for name in ["et16-encoder", "pt2-encoder", "et12-mlp"] {
            let mut seen: Vec<(u64, u64)> = Vec::new();
            let options =
                devbound_load_options { progress: Some(note), progress_user: (&raw mut seen).cast(), ..options() };
            let weight_bytes = Model::load_with(start(), name, options).info().weight_bytes as u64;
            let (done, total) = *seen.last().unwrap();
            assert!(seen.len() > 1 && seen.is_sorted() && done == total && total >= weight_bytes, "{seen:?}");
        }
    }

    #[needs(Sm90)]
    fn a_destroyed_or_made_up_handle_is_refused() {
        let model = Model::load(start(), "et16-mlp");
        let (gpu, (inputs, outputs)) = (model.gpu, model.arrays(0, Place::Host));
        ok(devbound_destroy(gpu, model.handle));
        let successor = Model::load(gpu, "et16-mlp");
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_INVALID_HANDLE, &["already destroyed"]);
        refused(devbound_destroy(gpu, model.handle), DEVBOUND_ERROR_INVALID_HANDLE, &["already destroyed"]);
        for handle in [0, 1, u64::MAX, successor.handle + 1000] {
            refused(devbound_destroy(gpu, handle), DEVBOUND_ERROR_INVALID_HANDLE, &["no program handle"]);
        }
        refused(
            devbound_destroy(gpu, Kernel::adder(gpu).handle),
            DEVBOUND_ERROR_INVALID_HANDLE,
            &["another kind: kernel"],
        );
        ok(devbound_shutdown(gpu));
        refused(devbound_destroy(init(gpu), successor.handle), DEVBOUND_ERROR_INVALID_HANDLE, &["shut down"]);
    }

    #[needs(Sm90, Gpus(2))]
    fn a_handle_under_another_ordinal_is_refused() {
        let (mut model, other) = (Model::load(init(1), "et16-mlp"), init(0));
        let (inputs, outputs) = model.arrays(0, Place::Host);
        model.gpu = other;
        refused(
            model.execute(&inputs, &outputs, NULL),
            DEVBOUND_ERROR_WRONG_DEVICE,
            &["belongs to GPU 1", "names GPU 0"],
        );
        refused(devbound_destroy(other, model.handle), DEVBOUND_ERROR_WRONG_DEVICE, &[]);
        model.gpu = 1;
        model.check_all(Place::Host, NULL);
    }
);
