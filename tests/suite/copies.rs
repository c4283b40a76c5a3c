//! Copies, fills and events.

use crate::support::*;

const BYTES: usize = 100_000;

fn copy(gpu: i32, to: Pointer, from: Pointer, bytes: usize, stream: Pointer) -> devbound_status {
    unsafe { devbound_copy(gpu, to, from, bytes, stream) }
}

fn pattern() -> Vec<u8> {
    (0..BYTES).map(|index| (index % 251) as u8).collect()
}

fn copy_between_gpus() {
    let (first, second, mut values) = (alloc(init(0), BYTES, NULL), alloc(init(1), BYTES, NULL), pattern());
    ok(copy(0, first, values.as_mut_ptr().cast(), BYTES, NULL));
    for (named, to, from) in [(0, second, first), (1, first, second)] {
        ok(copy(named, to, from, BYTES, NULL));
        fill(named, from, 0, BYTES, NULL);
        synchronize(named, NULL);
    }
    assert_eq!(read(0, first, BYTES, NULL), values);
    refused(
        copy(0, second, first, BYTES + 1, NULL),
        DEVBOUND_ERROR_INVALID_POINTER,
        &["destination runs past the end"],
    );
    refused(
        copy(0, second, values.as_mut_ptr().cast(), BYTES, NULL),
        DEVBOUND_ERROR_WRONG_DEVICE,
        &["GPU 1", "names GPU 0"],
    );
    assert_eq!(host::current(), 0);
}

cases!(
    fn data_survives_a_copy_in_every_direction() {
        let gpu = start();
        let (stream, mut values, mut pageable) =
            (stream(gpu), pattern(), [vec![0u8; BYTES], vec![0; BYTES], vec![0; BYTES]]);
        let device = || alloc(gpu, BYTES, stream);
        let pinned = || get(|pointer| unsafe { devbound_host_alloc(gpu, BYTES, pointer) });
        let [a, b, c] = pageable.each_mut().map(|bytes| bytes.as_mut_ptr().cast());
        let way = [values.as_mut_ptr().cast(), device(), device(), pinned(), pinned(), device(), a, b, pinned(), c];
        way.windows(2).for_each(|pair| ok(copy(gpu, pair[1], pair[0], BYTES, stream)));
        assert_eq!(pageable[2], values);
    }

    fn pageable_memory_is_read_during_the_call_and_pinned_memory_in_stream_order() {
        let gpu = start();
        let (stream, to, mut value) = (host_stream(gpu), alloc(gpu, 8, NULL), 1u32);
        let pinned = host::pinned(&[1u32]);
        ok(copy(gpu, to, (&raw mut value).cast(), 4, stream));
        unsafe { (&raw mut value).write_volatile(2) };
        let gate = host::Gate::hold(stream as usize);
        ok(copy(gpu, to.wrapping_byte_add(4), pinned as Pointer, 4, stream));
        host::word(pinned).store(2, std::sync::atomic::Ordering::SeqCst);
        gate.open();
        assert_eq!(read(gpu, to, 8, stream), [1, 0, 0, 0, 2, 0, 0, 0]);
    }

    fn a_copy_or_fill_outside_an_allocation_is_refused() {
        let (gpu, invalid) = (start(), DEVBOUND_ERROR_INVALID_POINTER);
        host::use_gpu(gpu);
        let (ours, hosts, large) = (alloc(gpu, 100, NULL), host::alloc(100) as Pointer, alloc(gpu, 4096, NULL));
        let pinned = get(|pointer| unsafe { devbound_host_alloc(gpu, 100, pointer) });
        for small in [ours, hosts, pinned] {
            refused(
                copy(gpu, small, large, 101, NULL),
                invalid,
                &["destination runs past the end", "101 bytes, and 100"],
            );
            refused(copy(gpu, large, small.wrapping_byte_add(60), 41, NULL), invalid, &["source runs past the end"]);
            refused(unsafe { devbound_memset(gpu, small, 0, 101, NULL) }, invalid, &["runs past the end"]);
        }
        refused(copy(gpu, NULL, large, 1, NULL), invalid, &["destination is NULL"]);
        refused(copy(gpu, large, large.wrapping_byte_add(8), 16, NULL), DEVBOUND_ERROR_INVALID_ARGUMENT, &["overlap"]);
        free(gpu, ours, NULL);
        refused(copy(gpu, large, ours, 1, NULL), invalid, &["source", "freed"]);
        ok(copy(gpu, NULL, NULL, 0, NULL));
    }

    #[needs(Gpus(2))]
    fn copies_cross_gpus_with_peer_access() {
        ok(devbound_enable_peer_access(init(0), init(1)));
        copy_between_gpus();
    }

    #[needs(Gpus(2), Env("DEVBOUND_SIM_PEER_ACCESS", "0"))]
    fn copies_cross_gpus_without_peer_access() {
        copy_between_gpus();
    }

    #[needs(Gpus(2))]
    fn pool_memory_crosses_gpus_without_peer_access_but_not_in_a_capture() {
        host::use_gpu(0);
        let pooled: Pointer = testkit::driver::get(|address| cu!(cuMemAllocAsync(address, 4, 0)));
        cu!(cuMemsetD32Async(pooled, 7, 1, 0)).check();
        host::synchronize(0);
        let (stream, word) = (host_stream(init(1)), alloc(1, 4, NULL));
        ok(copy(1, word, pooled, 4, stream));
        assert_eq!(read_word(1, word, stream), 7);
        host::capture(stream as usize, || {
            refused(
                copy(1, word, pooled, 4, stream),
                DEVBOUND_ERROR_CAPTURE,
                &["between GPUs of pool or mapped memory"],
            );
        });
    }

    fn an_event_orders_a_stream_of_any_gpu_and_can_be_waited_for() {
        let (first, last) = (init(0), start());
        let (writer, reader, word) = (host_stream(first), stream(last), host::pinned(&[0u32]) as Pointer);
        let (event, seen) = (get(|event| unsafe { devbound_event_create(first, event) }), alloc(last, 4, reader));
        ok(devbound_event_wait(first, event, 0));
        let gate = host::Gate::hold(writer as usize);
        fill(first, word, 7, 4, writer);
        ok(unsafe { devbound_event_record(first, event, writer) });
        ok(unsafe { devbound_stream_wait_event(last, reader, event) });
        ok(copy(last, seen, word, 4, reader));
        refused(devbound_event_wait(first, event, 1000), DEVBOUND_ERROR_TIMEOUT, &[]);
        gate.open();
        assert_eq!(read_word(last, seen, reader), 0x07070707);
        ok(devbound_event_wait(first, event, DEVBOUND_FOREVER));
        ok(devbound_event_destroy(first, event));
        refused(devbound_event_wait(first, event, 0), DEVBOUND_ERROR_INVALID_HANDLE, &["event is stale"]);
    }
);
