//! Modules and launches.

use crate::support::*;

/// Sends a word through the very end of `bytes` of dynamic shared memory.
const THROUGH_SHARED: &str = "
.version 7.0
.target sm_70
.address_size 64
.extern .shared .align 4 .b8 room[];
.visible .entry through(.param .u64 to, .param .u32 bytes) {
    .reg .b32 %r<3>;
    .reg .b64 %rd;
    ld.param.u64 %rd, [to];
    ld.param.u32 %r0, [bytes];
    mov.u32 %r1, room;
    add.u32 %r1, %r1, %r0;
    st.volatile.shared.u32 [%r1+-4], %r0;
    ld.volatile.shared.u32 %r2, [%r1+-4];
    st.u32 [%rd], %r2;
    ret;
}";

/// Stores the last word of a struct that is passed by value.
const LAST_WORD: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .entry last_word(.param .align 4 .b8 words[1024], .param .u64 to) {
    .reg .b32 %r;
    .reg .b64 %rd;
    ld.param.u32 %r, [words+1020];
    ld.param.u64 %rd, [to];
    st.u32 [%rd], %r;
    ret;
}";

fn try_load(gpu: i32, image: &[u8]) -> devbound_status {
    unsafe { devbound_module_load_bytes(gpu, image.as_ptr().cast(), image.len(), &mut 0) }
}

fn check_adds(kernel: Kernel) {
    let word = alloc(kernel.gpu, 4, NULL);
    fill(kernel.gpu, word, 0, 4, NULL);
    ok(kernel.add(word, word, 42, NULL));
    assert_eq!(read_word(kernel.gpu, word, NULL), 42);
}

cases!(
    fn ptx_loads_however_an_editor_saved_it() {
        let (gpu, clean, folder) = (start(), host::KERNELS, tempfile::tempdir().unwrap());
        for text in
            [clean.into(), format!("{clean}\0"), clean.replace('\n', "\r\n"), format!("\u{feff}{}", clean.trim_end())]
        {
            check_adds(Kernel::load(gpu, text.as_bytes(), c"add"));
            std::fs::write(folder.path().join("add.ptx"), text).unwrap();
            let module = get(|module| unsafe {
                devbound_module_load(gpu, c_path(&folder.path().join("add.ptx")).as_ptr(), module)
            });
            check_adds(Kernel {
                gpu,
                module,
                handle: get(|kernel| unsafe { devbound_module_get_kernel(gpu, module, c"add".as_ptr(), kernel) }),
            });
        }
        assert_eq!(host::current(), 0);
    }

    #[needs(Sm90)]
    fn cubins_and_fatbins_load_and_cut_ones_do_not() {
        use devbound::format::{library::Library, pt2::Pt2};
        let (gpu, files) =
            (start(), ["pt2default-mlp", "pt2-branch"].map(|name| std::fs::read(Fixture::load(name).model).unwrap()));
        let [loose, linked] = files.each_ref().map(|file| Pt2::parse(file).unwrap().model("model").unwrap());
        for image in [loose.kernels[0].1, Library::parse(linked.library).unwrap().embedded_kernels()[0].1] {
            let module =
                get(|module| unsafe { devbound_module_load_bytes(gpu, image.as_ptr().cast(), image.len(), module) });
            refused(
                unsafe { devbound_module_get_kernel(gpu, module, c"x".as_ptr(), &mut 0) },
                DEVBOUND_ERROR_NOT_FOUND,
                &["it has triton_"],
            );
            refused(try_load(gpu, &image[..image.len() / 2]), DEVBOUND_ERROR_INVALID_FILE, &[]);
        }
    }

    fn a_compile_error_carries_the_drivers_log() {
        let gpu = start();
        refused(
            try_load(gpu, host::KERNELS.replace("ret;", "frobnicate;").as_bytes()),
            DEVBOUND_ERROR_INVALID_FILE,
            &["frobnicate"],
        );
        refused(
            try_load(gpu, b"__global__ void add() {}"),
            DEVBOUND_ERROR_INVALID_FILE,
            &["not a cubin, a fatbin, or PTX"],
        );
        refused(
            try_load(gpu, host::KERNELS.replace("sm_70", "sm_990").as_bytes()),
            DEVBOUND_ERROR_WRONG_ARCHITECTURE,
            &["compute_990"],
        );
    }

    fn an_unknown_kernel_lists_those_that_exist() {
        let Kernel { gpu, module, .. } = Kernel::adder(start());
        refused(
            unsafe { devbound_module_get_kernel(gpu, module, c"sub".as_ptr(), &mut 0) },
            DEVBOUND_ERROR_NOT_FOUND,
            &["\"sub\"", "add, crash"],
        );
    }

    fn arguments_are_checked_against_the_kernels_parameters() {
        let (kernel, invalid) = (Kernel::adder(start()), DEVBOUND_ERROR_INVALID_ARGUMENT);
        let word = pointer_arg(alloc(kernel.gpu, 4, NULL), 4);
        let launch = |args: &[devbound_arg]| kernel.launch(one_block(1), args, NULL);
        refused(launch(&[word, word]), invalid, &["kernel add takes 3 arguments, but 2 were given"]);
        refused(
            launch(&[word, word, value_arg(&1u64)]),
            invalid,
            &["argument 2 of kernel add has 8 bytes, but the kernel's parameter has 4"],
        );
        refused(launch(&[word, word, word]), invalid, &["argument 2", "has 8 bytes"]);
        refused(
            launch(&[word, devbound_arg { kind: 0, ..word }, value_arg(&1u32)]),
            invalid,
            &["argument 1", "kind 0"],
        );
        refused(
            launch(&[word, devbound_arg { size: 5, ..word }, value_arg(&1u32)]),
            DEVBOUND_ERROR_INVALID_POINTER,
            &["argument 1", "past the end"],
        );
        check_adds(kernel);
    }

    fn a_large_struct_and_the_argument_after_it_reach_the_kernel() {
        let kernel = Kernel::load(start(), LAST_WORD.as_bytes(), c"last_word");
        let (word, words) = (alloc(kernel.gpu, 4, NULL), std::array::from_fn::<u32, 256, _>(|index| index as u32));
        ok(kernel.launch(one_block(1), &[value_arg(&words), pointer_arg(word, 4)], NULL));
        assert_eq!(read_word(kernel.gpu, word, NULL), 255);
    }

    fn the_last_of_many_arguments_is_checked_and_reaches_the_kernel() {
        let gpu = start();
        let (stream, word) = (stream(gpu), alloc(gpu, 4, NULL));
        for count in [31, 32, 33, 200] {
            let unused: String = (2..count).map(|index| format!(".param .u32 unused{index}, ")).collect();
            let ptx = format!(
                ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry many({unused}.param .u32 value, .param .u64 to) {{
                 .reg .b32 %r; .reg .b64 %rd; ld.param.u32 %r, [value]; ld.param.u64 %rd, [to]; st.u32 [%rd], %r; ret; }}"
            );
            let kernel = Kernel::load(gpu, ptx.as_bytes(), c"many");
            let launch = |bytes| {
                let args = [vec![value_arg(&count); count as usize - 1], vec![pointer_arg(word, bytes)]].concat();
                kernel.launch(one_block(1), &args, stream)
            };
            ok(launch(4));
            refused(launch(5), DEVBOUND_ERROR_INVALID_POINTER, &[&format!("argument {} of kernel many", count - 1)]);
            assert_eq!(read_word(gpu, word, stream), count);
        }
    }

    fn a_geometry_beyond_the_gpus_limits_is_refused() {
        let kernel = Kernel::adder(start());
        let word = pointer_arg(alloc(kernel.gpu, 4, NULL), 4);
        for (config, phrase) in [
            (devbound_launch_config { grid: [1, 0, 1], ..one_block(1) }, "grid of kernel add is [1, 0, 1]"),
            (devbound_launch_config { grid: [1, 65536, 1], ..one_block(1) }, "65535"),
            (one_block(1025), "block of kernel add is [1025, 1, 1]"),
            (devbound_launch_config { block: [64, 32, 1], ..one_block(1) }, "2048 threads"),
            (devbound_launch_config { shared_bytes: 1 << 20, ..one_block(1) }, "1048576 bytes of shared memory"),
        ] {
            refused(
                kernel.launch(config, &[word, word, value_arg(&1u32)], NULL),
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                &[phrase],
            );
        }
        check_adds(kernel);
    }

    fn large_shared_memory_needs_no_opt_in_on_any_gpu() {
        for gpu in [init(0), start()] {
            let (kernel, word) = (Kernel::load(gpu, THROUGH_SHARED.as_bytes(), c"through"), alloc(gpu, 4, NULL));
            for bytes in [1024, 64 << 10, 50 << 10u32] {
                let config = devbound_launch_config { shared_bytes: bytes as usize, ..one_block(1) };
                ok(kernel.launch(config, &[pointer_arg(word, 4), value_arg(&bytes)], NULL));
                assert_eq!(read_word(gpu, word, NULL), bytes);
            }
        }
    }

    fn unloading_ends_the_kernels_handles_and_not_their_queued_work() {
        let kernel = Kernel::adder(start());
        let (stream, word) = (stream(kernel.gpu), alloc(kernel.gpu, 4, NULL));
        fill(kernel.gpu, word, 0, 4, stream);
        ok(kernel.add(word, word, 5, stream));
        ok(devbound_module_unload(kernel.gpu, kernel.module));
        refused(kernel.add(word, word, 5, stream), DEVBOUND_ERROR_INVALID_HANDLE, &["kernel is stale"]);
        assert_eq!(read_word(kernel.gpu, word, stream), 5);
    }

    fn kernels_whose_handles_end_in_the_same_bits_stay_apart() {
        let gpu = start();
        let next_alike = |kernel: Kernel| loop {
            let event = get(|event| unsafe { devbound_event_create(gpu, event) });
            ok(devbound_event_destroy(gpu, event));
            // The module takes one number too.
            if (event + 2) % 4096 == kernel.handle % 4096 {
                break;
            }
        };
        let first = Kernel::load(gpu, LAST_WORD.as_bytes(), c"last_word");
        next_alike(first);
        let second = Kernel::adder(gpu);
        assert_eq!(second.handle % 4096, first.handle % 4096);
        check_adds(second);
        ok(devbound_module_unload(gpu, first.module));
        refused(first.launch(one_block(1), &[], NULL), DEVBOUND_ERROR_INVALID_HANDLE, &["kernel is stale"]);
        next_alike(second);
        let third = Kernel::adder(gpu);
        check_adds(second);
        ok(devbound_module_unload(gpu, second.module));
        refused(second.launch(one_block(1), &[], NULL), DEVBOUND_ERROR_INVALID_HANDLE, &["kernel is stale"]);
        check_adds(third);
    }
);
