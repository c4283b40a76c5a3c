//! The pool, case by case.

use crate::support::*;

const MIB: usize = 1 << 20;

fn try_alloc(gpu: i32, bytes: usize) -> devbound_status {
    unsafe { devbound_alloc(gpu, bytes, NULL, &mut { NULL }) }
}

/// Frees a block that `first` is yet to write, makes the pool hand it to `second`, and returns what is in it at last.
fn reuse_across(gpu: i32, first: Pointer, then: impl FnOnce() -> Pointer) -> u32 {
    ok(devbound_set_memory_limit(gpu, 2 * MIB));
    let block = alloc(gpu, 2 * MIB, first);
    let gate = host::Gate::hold(first as usize);
    fill(gpu, block, 1, 4, first);
    free(gpu, block, first);
    let second = then();
    assert_eq!(alloc(gpu, 2 * MIB, second), block);
    fill(gpu, block, 2, 4, second);
    // Gives the second stream every chance to run early.
    unsafe { devbound_synchronize_for(gpu, second, 20_000) };
    gate.open();
    cu!(cuCtxSynchronize()).check();
    read_word(gpu, block, second)
}

cases!(
    fn blocks_are_aligned_and_nothing_is_null() {
        let gpu = start();
        assert!([1, 255, 257, 3 * MIB].into_iter().all(|bytes| (alloc(gpu, bytes, NULL) as usize).is_multiple_of(256)));
        for alignment in [1, 512, 4096, 4 * MIB] {
            let pointer = get(|pointer| unsafe { devbound_alloc_aligned(gpu, 100, alignment, NULL, pointer) });
            assert!((pointer as usize).is_multiple_of(alignment.max(256)));
        }
        refused(
            unsafe { devbound_alloc_aligned(gpu, 1, 768, NULL, &mut { NULL }) },
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            &["768"],
        );
        refused(
            unsafe { devbound_alloc(gpu, 1, NULL, std::ptr::null_mut()) },
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            &["pointer is NULL"],
        );
        assert_eq!(alloc(gpu, 0, NULL), NULL);
        free(gpu, NULL, NULL);
    }

    fn a_stream_gets_its_own_blocks_back_split_and_coalesced() {
        let gpu = start();
        let stream = stream(gpu);
        let whole = alloc(gpu, 2 * MIB, stream);
        free(gpu, whole, stream);
        let parts = [(); 4].map(|()| alloc(gpu, MIB / 2, stream));
        assert_eq!(stats(gpu).largest_free_block_bytes, 0);
        [1, 3, 0, 2].into_iter().for_each(|index| free(gpu, parts[index], stream));
        assert_eq!((stats(gpu).largest_free_block_bytes, alloc(gpu, 2 * MIB, stream)), (2 * MIB, whole));
        let stats = stats(gpu);
        assert_eq!(
            (stats.driver_allocations, stats.peak_in_use_bytes, stats.reserved_bytes, stats.blocks_in_use),
            (1, 2 * MIB, 2 * MIB, 1)
        );
    }

    fn the_block_freed_last_comes_back_only_if_it_suits_the_request() {
        let gpu = start();
        let stream = stream(gpu);
        let block = [(); 2]
            .map(|()| alloc(gpu, 256, stream))
            .into_iter()
            .find(|&it| !(it as usize).is_multiple_of(512))
            .unwrap();
        free(gpu, block, stream);
        assert_eq!(alloc(gpu, 200, stream), block);
        free(gpu, block, stream);
        refused(unsafe { devbound_free(gpu, block, stream) }, DEVBOUND_ERROR_INVALID_POINTER, &["double free"]);
        for (bytes, alignment) in [(256, 512), (257, 256)] {
            assert_eq!(alloc(gpu, 256, stream), block);
            free(gpu, block, stream);
            assert_ne!(get(|other| unsafe { devbound_alloc_aligned(gpu, bytes, alignment, stream, other) }), block);
        }
        assert_eq!((stats(gpu).blocks_in_use, stats(gpu).in_use_bytes), (3, 1024));
    }

    fn a_block_goes_to_another_stream_only_after_the_first_is_done() {
        for make in [stream, host_stream] {
            let gpu = start();
            host::use_gpu(gpu);
            assert_eq!(reuse_across(gpu, make(gpu), || make(gpu)), 0x02020202);
            ok(devbound_shutdown(gpu));
        }
    }

    #[needs(Simulator)]
    fn without_that_wait_the_first_streams_write_lands_on_top() {
        let gpu = start();
        assert_eq!(
            sim::with_ignored_call("cuStreamWaitEvent", || reuse_across(gpu, host_stream(gpu), || host_stream(gpu))),
            0x01010101
        );
    }

    fn a_destroyed_streams_handle_coming_round_again_is_another_stream() {
        let gpu = start();
        let first = host_stream(gpu);
        let reborn = || {
            cu!(cuStreamDestroy_v2(first)).check();
            let second = host_stream(gpu);
            assert!(second == first || !sim::is_simulated());
            second
        };
        assert_eq!(reuse_across(gpu, first, reborn), 0x02020202);
    }

    fn a_stream_of_ours_can_be_destroyed_with_frees_pending() {
        let gpu = start();
        let (first, second) = (stream(gpu), host_stream(gpu));
        assert_eq!(reuse_across(gpu, first, || (ok(devbound_stream_destroy(gpu, first)), second).1), 0x02020202);
        refused(devbound_stream_destroy(gpu, first), DEVBOUND_ERROR_INVALID_HANDLE, &["already destroyed"]);
        refused(
            devbound_stream_destroy(gpu, second),
            DEVBOUND_ERROR_INVALID_HANDLE,
            &["not made by devbound_stream_create"],
        );
    }

    fn a_block_in_use_on_another_stream_is_kept_for_it() {
        let gpu = start();
        let (own, other) = (stream(gpu), host_stream(gpu));
        let block = alloc(gpu, 1024, own);
        let gate = host::Gate::hold(other as usize);
        fill(gpu, block, 1, 4, other);
        ok(unsafe { devbound_record_use(gpu, block.wrapping_byte_add(512), other) });
        free(gpu, block, own);
        let next = alloc(gpu, 1024, own);
        assert_ne!(next, block);
        gate.open();
        free(gpu, next, own);
        ok(devbound_trim(gpu));
        assert_eq!(stats(gpu).reserved_bytes, 0);
        refused(
            unsafe { devbound_record_use(gpu, block, other) },
            DEVBOUND_ERROR_INVALID_POINTER,
            &["not in a live block"],
        );
    }

    fn a_block_freed_with_no_stream_is_reused_only_after_every_stream() {
        let gpu = start();
        let (stream, unordered) =
            (host_stream(gpu), || get(|pointer| unsafe { devbound_alloc_unordered(gpu, 2 * MIB, 0, pointer) }));
        // The pool's neighbours keep its segment from going back to the driver, which would wait too.
        let spacer = alloc(gpu, 4 * MIB, NULL);
        ok(devbound_set_memory_limit(gpu, 4 * MIB));
        ok(devbound_free_unordered(gpu, spacer));
        let (_neighbour, block) = (unordered(), unordered());
        let gate = host::Gate::hold(stream as usize);
        fill(gpu, block, 1, 4, stream);
        ok(devbound_free_unordered(gpu, block));
        std::thread::spawn(move || (std::thread::sleep(std::time::Duration::from_millis(200)), gate.open()));
        assert_eq!(unordered(), block);
        assert_eq!(host::download::<u32>(block as usize, 1), [0x01010101]);
    }

    #[needs(Sm90)]
    fn running_out_releases_the_cache_and_idle_plans_and_then_reports() {
        let model = Model::load(start(), "et16-encoder");
        let gpu = model.gpu;
        ok(devbound_set_memory_limit(gpu, 16 * MIB));
        model.check_call(0, Place::Host, NULL);
        [(); 3].map(|()| alloc(gpu, 4 * MIB, NULL)).into_iter().for_each(|block| free(gpu, block, NULL));
        let large = alloc(gpu, 13 * MIB, NULL);
        refused(
            try_alloc(gpu, 8 * MIB),
            DEVBOUND_ERROR_OUT_OF_MEMORY,
            &["8388608 bytes requested", " in use, ", " cached, ", " free, with a limit"],
        );
        assert_eq!(model.info().scratch_bytes, 0);
        ok(devbound_set_memory_limit(gpu, 0));
        for bytes in [1 << 42, usize::MAX] {
            refused(
                try_alloc(gpu, bytes),
                DEVBOUND_ERROR_OUT_OF_MEMORY,
                &[&format!("GPU {gpu} is out of memory: {bytes} bytes")],
            );
        }
        ok(try_alloc(gpu, 8 * MIB));
        free(gpu, large, NULL);
        model.check_all(Place::Host, NULL);
    }

    fn lowering_the_limit_gives_back_the_cache() {
        let gpu = start();
        free(gpu, alloc(gpu, 64 * MIB, NULL), NULL);
        ok(devbound_set_memory_limit(gpu, 1000));
        assert_eq!((stats(gpu).reserved_bytes, stats(gpu).limit_bytes, stats(gpu).driver_frees), (0, 1000, 1));
        ok(try_alloc(gpu, 768));
        refused(try_alloc(gpu, 1), DEVBOUND_ERROR_OUT_OF_MEMORY, &[]);
    }

    fn each_kind_of_wrong_free_says_which_it_is() {
        let (gpu, invalid) = (start(), DEVBOUND_ERROR_INVALID_POINTER);
        let (block, pinned) = (alloc(gpu, MIB, NULL), get(|pointer| unsafe { devbound_host_alloc(gpu, 16, pointer) }));
        let try_free = |pointer: Pointer| unsafe { devbound_free(gpu, pointer, NULL) };
        refused(try_free(block.wrapping_byte_add(70_000)), invalid, &["interior pointer, 70000 bytes into"]);
        host::use_gpu(gpu);
        refused(try_free(host::alloc(16) as Pointer), invalid, &["foreign"]);
        refused(try_free((&raw const gpu) as Pointer), invalid, &["foreign", "plain CPU memory"]);
        refused(try_free(pinned), invalid, &["devbound_host_free"]);
        refused(devbound_host_free(gpu, block), invalid, &["use devbound_free"]);
        ok(try_free(block));
        refused(try_free(block), invalid, &["double free"]);
        ok(devbound_host_free(gpu, pinned));
        refused(devbound_host_free(gpu, pinned), invalid, &["double free"]);
    }

    #[needs(Gpus(2))]
    fn a_free_under_the_wrong_ordinal_says_so() {
        let block = alloc(init(1), 16, NULL);
        refused(
            unsafe { devbound_free(init(0), block, NULL) },
            DEVBOUND_ERROR_WRONG_DEVICE,
            &["allocated on GPU 1", "names GPU 0"],
        );
        refused(
            unsafe { devbound_free(1, block, stream(0)) },
            DEVBOUND_ERROR_WRONG_DEVICE,
            &["stream belongs to GPU 0"],
        );
        free(1, block, NULL);
    }

    fn shutdown_reports_leaked_blocks_once() {
        capture_log(DEVBOUND_LOG_WARNING);
        let gpu = start();
        (0..20).for_each(|_| _ = alloc(gpu, 100, NULL));
        ok(devbound_shutdown(gpu));
        ok(devbound_shutdown(init(gpu)));
        let log = take_log();
        assert!(log.len() == 1 && log[0].contains("20 leaked blocks of 2000 bytes"), "{log:?}");
    }
);
