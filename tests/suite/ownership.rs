//! Which memory and streams a launch accepts.

use testkit::driver::get as driver_get;

use crate::support::*;

/// Pages of a reservation: on the given GPU, or not mapped. Returns its start and the page size.
fn mapping(pages: &[Option<i32>]) -> (Pointer, usize) {
    let properties = |gpu: i32| [1, 0, 1, gpu, 0, 0, 0, 0];
    let page: usize = driver_get(|bytes| cu!(cuMemGetAllocationGranularity(bytes, &properties(0), 0)));
    let start: usize = driver_get(|start| cu!(cuMemAddressReserve(start, pages.len() * page, 0, 0, 0)));
    for (index, gpu) in pages.iter().enumerate().filter_map(|(index, gpu)| Some((index, (*gpu)?))) {
        let physical: u64 = driver_get(|physical| cu!(cuMemCreate(physical, page, &properties(gpu), 0)));
        cu!(cuMemMap(start + index * page, page, 0, physical, 0)).check();
        cu!(cuMemSetAccess(start + index * page, page, &[1, gpu, 3], 1)).check();
    }
    (start as Pointer, page)
}

/// Device memory of every kind that the host can make on `gpu`.
fn hosts_device_memory(gpu: i32) -> [Pointer; 3] {
    host::use_gpu(gpu);
    let pooled: usize = driver_get(|address| cu!(cuMemAllocAsync(address, 4096, 0)));
    host::synchronize(0);
    [host::alloc(4096) as Pointer, pooled as Pointer, mapping(&[Some(gpu)]).0]
}

fn check_accepted(kernel: Kernel, word: Pointer) {
    let seed = alloc(kernel.gpu, 4, NULL);
    fill(kernel.gpu, seed, 0, 4, NULL);
    ok(kernel.add(word, seed, 3, NULL));
    ok(kernel.add(seed, word, 4, NULL));
    assert_eq!(read_word(kernel.gpu, seed, NULL), 7);
}

cases!(
    fn the_hosts_device_pinned_and_managed_memory_passes() {
        let kernel = Kernel::adder(start());
        host::use_gpu(0);
        let managed: usize = driver_get(|address| cu!(cuMemAllocManaged(address, 4096, 1)));
        let shared = [host::pinned(&[0u32]) as Pointer, managed as Pointer];
        let own = hosts_device_memory(kernel.gpu);
        host::set_current(0);
        own.into_iter().chain(shared).for_each(|word| check_accepted(kernel, word));
    }

    fn plain_host_memory_and_freed_memory_are_refused() {
        let (kernel, mut plain) = (Kernel::adder(start()), 0u32);
        let (ours, [hosts, ..]) = (alloc(kernel.gpu, 4, NULL), hosts_device_memory(kernel.gpu));
        refused(
            kernel.add(ours, (&raw mut plain).cast(), 1, NULL),
            DEVBOUND_ERROR_INVALID_POINTER,
            &["argument 1", "plain CPU memory"],
        );
        check_accepted(kernel, hosts);
        cu!(cuMemFree_v2(hosts)).check();
        refused(kernel.add(ours, hosts, 1, NULL), DEVBOUND_ERROR_INVALID_POINTER, &["argument 1", "freed"]);
        free(kernel.gpu, ours, NULL);
        refused(
            kernel.add(ours, ours, 1, NULL),
            DEVBOUND_ERROR_INVALID_POINTER,
            &["argument 0", "block that was freed"],
        );
    }

    fn a_mapping_counts_as_far_as_it_is_mapped() {
        let gpu = start();
        host::use_gpu(gpu);
        let (start, page) = mapping(&[Some(gpu), Some(gpu), None, Some(gpu)]);
        ok(devbound_check_pointer(gpu, start.wrapping_byte_add(8), 2 * page - 8));
        refused(devbound_check_pointer(gpu, start, 2 * page + 1), DEVBOUND_ERROR_INVALID_POINTER, &["past the end"]);
        refused(devbound_check_pointer(gpu, start.wrapping_byte_add(2 * page), 1), DEVBOUND_ERROR_INVALID_POINTER, &[]);
    }

    #[needs(Gpus(2))]
    fn every_kind_of_another_gpus_memory_is_refused() {
        let (kernel, ours) = (Kernel::adder(init(1)), alloc(init(0), 4, NULL));
        for foreign in hosts_device_memory(0).into_iter().chain([ours]) {
            refused(
                kernel.add(foreign, foreign, 1, NULL),
                DEVBOUND_ERROR_WRONG_DEVICE,
                &["argument 0", "memory of GPU 0", "names GPU 1"],
            );
        }
        let (start, page) = mapping(&[Some(1), Some(0)]);
        refused(devbound_check_pointer(1, start, page + 1), DEVBOUND_ERROR_INVALID_POINTER, &["past the end"]);
        ok(devbound_health(1));
    }

    #[needs(Simulator)]
    fn an_address_that_the_host_freed_and_got_on_another_gpu_is_refused() {
        let kernel = Kernel::adder(init(1));
        host::use_gpu(1);
        let word = host::alloc(4);
        check_accepted(kernel, word as Pointer);
        cu!(cuMemFree_v2(word)).check();
        host::use_gpu(0);
        assert_eq!(host::alloc(4), word);
        refused(kernel.add(word as Pointer, word as Pointer, 1, NULL), DEVBOUND_ERROR_WRONG_DEVICE, &["GPU 0"]);
    }

    #[needs(Simulator)]
    fn a_peers_memory_passes_only_when_access_was_enabled_through_us() {
        let (kernel, [plain, pooled, mapped]) = (Kernel::adder(init(1)), hosts_device_memory(init(0)));
        let peer = host::current();
        host::use_gpu(1);
        cu!(cuCtxEnablePeerAccess(peer, 0)).check();
        refused(devbound_check_pointer(1, plain, 4), DEVBOUND_ERROR_WRONG_DEVICE, &[]);
        ok(devbound_enable_peer_access(1, 0));
        [plain, alloc(0, 4, NULL)].into_iter().for_each(|word| check_accepted(kernel, word));
        for uncovered in [pooled, mapped] {
            refused(devbound_check_pointer(1, uncovered, 4), DEVBOUND_ERROR_WRONG_DEVICE, &[]);
        }
        refused(devbound_check_pointer(0, alloc(1, 4, NULL), 4), DEVBOUND_ERROR_WRONG_DEVICE, &[]);
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_PEER_ACCESS", "0"))]
    fn gpus_that_cannot_be_peers_say_so() {
        refused(devbound_enable_peer_access(init(1), init(0)), DEVBOUND_ERROR_UNSUPPORTED, &["devbound_copy"]);
    }

    fn a_tensors_label_is_checked_against_its_memory() {
        let kernel = Kernel::adder(start());
        let words =
            fixture::Tensor { file: String::new(), dtype: "int32".into(), shape: vec![1], bytes: vec![1, 0, 0, 0] };
        let array = Array::strided(kernel.gpu, Place::Device, &words, &[1], 16);
        let launch = |tensor: &devbound_tensor| {
            let argument = devbound_arg { kind: DEVBOUND_ARG_TENSOR, ..value_arg(tensor) };
            kernel.launch(one_block(1), &[argument, argument, value_arg(&1u32)], NULL)
        };
        ok(launch(&array.descriptor));
        assert_eq!(array.values(NULL), [2, 0, 0, 0]);
        let device = devbound_device { device_id: kernel.gpu + 1, ..array.descriptor.device };
        refused(
            launch(&devbound_tensor { device, ..array.descriptor }),
            DEVBOUND_ERROR_WRONG_DEVICE,
            &["argument 0", "labelled"],
        );
    }

    #[needs(Gpus(2))]
    fn a_stream_of_another_gpu_is_refused() {
        let (kernel, word) = (Kernel::adder(init(1)), alloc(1, 4, NULL));
        for foreign in [stream(init(0)), host_stream(0)] {
            refused(
                kernel.add(word, word, 1, foreign),
                DEVBOUND_ERROR_WRONG_DEVICE,
                &["stream belongs to GPU 0", "names GPU 1"],
            );
            ok(unsafe { devbound_check_stream(0, foreign) });
        }
    }

    fn a_stream_of_another_context_is_refused() {
        let gpu = start();
        let context = host::create_context(gpu);
        refused(
            unsafe { devbound_check_stream(gpu, host::stream() as Pointer) },
            DEVBOUND_ERROR_WRONG_DEVICE,
            &["another context"],
        );
        assert_eq!(host::current(), context);
    }

    #[needs(RealGpu)]
    fn a_stream_of_a_green_context_is_refused() {
        const MULTIPROCESSORS: u32 = 1;
        const DEFAULT_STREAM: u32 = 1;
        let (gpu, mut all, mut part, mut groups) = (start(), [0u64; 32], [0u64; 32], 1u32);
        cu!(cuDeviceGetDevResource(gpu, &mut all, MULTIPROCESSORS)).check();
        cu!(cuDevSmResourceSplitByCount(&mut part, &mut groups, &all, 0, 0, 16)).check();
        let description: usize = driver_get(|description| cu!(cuDevResourceGenerateDesc(description, &part, 1)));
        let green: usize = driver_get(|green| cu!(cuGreenCtxCreate(green, description, gpu, DEFAULT_STREAM)));
        let stream: usize = driver_get(|stream| cu!(cuGreenCtxStreamCreate(stream, green, 1, 0)));
        refused(
            unsafe { devbound_check_stream(gpu, stream as Pointer) },
            DEVBOUND_ERROR_WRONG_DEVICE,
            &["green context"],
        );
        assert_eq!(host::current(), 0);
    }
);
