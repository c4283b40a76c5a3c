//! The simulator's settings and hooks, and the ways in which it is stricter than hardware.

use testkit::driver::{Handle, get};
use testkit::host::{self, KERNELS};
use testkit::sim::{self, Resources};
use testkit::{cases, child, code::*, cu};

use crate::modules::try_load;
use crate::{Counter, try_alloc};

fn uuid(gpu: i32) -> String {
    host::init();
    format!("{:032x}", u128::from_be_bytes(get(|uuid| cu!(cuDeviceGetUuid_v2(uuid, gpu)))))
}

/// What a second stream sees of the first one's work, after a call that should order the two.
fn seen_after_a_wait() -> u32 {
    let (counter, other) = (Counter::new(), host::stream());
    counter.add(counter.stream, 1);
    cu!(cuStreamWaitEvent(other, host::record(counter.stream), 0)).check();
    counter.value_after(other)
}

cases!(
    #[needs(Simulator, Gpus(4))]
    fn visible_devices_are_chosen_by_ordinal_or_uuid_up_to_the_first_bad_entry() {
        let mut listing = child::part(|| (0..host::gpu_count()).for_each(|gpu| println!("{}", uuid(gpu))));
        listing.env("CUDA_VISIBLE_DEVICES", format!("3,GPU-{},9,0", &uuid(1)[..8]));
        assert_eq!(Vec::from_iter(child::succeed(&mut listing).stdout.lines()), [uuid(3), uuid(1)]);
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_ARCH", "80,90"), Env("DEVBOUND_SIM_DRIVER_VERSION", "12040"))]
    fn the_architectures_and_the_version_can_be_set() {
        assert_eq!(try_load(&KERNELS.replace(".target sm_70", ".target sm_90a")).0, CUDA_ERROR_INVALID_PTX);
        assert_eq!([0, 1].map(host::architecture), [80, 90]);
        assert_eq!(get::<i32>(|version| cu!(cuDriverGetVersion(version))), 12040);
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_MEMORY", "4096"), Env("DEVBOUND_SIM_PEER_ACCESS", "0"))]
    fn memory_and_peer_access_can_be_limited() {
        let first = host::use_gpu(0);
        assert_eq!([4096, 1].map(try_alloc), [CUDA_SUCCESS, CUDA_ERROR_OUT_OF_MEMORY]);
        host::use_gpu(1);
        assert_eq!(get::<usize>(|free| cu!(cuMemGetInfo_v2(free, &mut 0usize))), 4096);
        assert_eq!(cu!(cuCtxEnablePeerAccess(first, 0)), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    }

    #[needs(Simulator)]
    fn fresh_memory_is_poisoned() {
        host::use_gpu(0);
        assert!(host::download::<f32>(host::alloc(64), 16).iter().all(|value| value.is_nan()));
    }

    #[needs(Simulator)]
    fn the_host_cannot_dereference_device_memory() {
        let mut reader = child::part(|| {
            host::use_gpu(0);
            println!("{:?}", host::word(host::alloc(4)));
        });
        let status = child::run(&mut reader, child::DEFAULT_LIMIT).status.unwrap();
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(libc::SIGSEGV));
    }

    #[needs(Simulator)]
    fn one_word_past_an_allocation_is_an_illegal_address() {
        let (counter, address) = (Counter::new(), host::alloc(12));
        counter.kernel.launch(0, 4, &[address, address, 0]).check();
        assert_eq!(cu!(cuCtxSynchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    #[needs(Simulator)]
    fn work_runs_at_the_third_query() {
        let counter = Counter::new();
        counter.add(counter.stream, 1);
        let polls = [(); 3].map(|()| (cu!(cuStreamQuery(counter.stream)) == CUDA_SUCCESS, counter.value()));
        assert_eq!(polls, [(false, 0), (false, 0), (true, 1)]);
    }

    #[needs(Simulator)]
    fn a_launch_needs_its_streams_context_current() {
        let counter = Counter::new();
        let executable = host::instantiate(host::capture(counter.stream, || counter.add(counter.stream, 1)));
        for context in [0, host::use_gpu(1)] {
            host::set_current(context);
            assert_eq!(counter.try_add(counter.stream, 1), CUDA_ERROR_INVALID_CONTEXT);
            assert_eq!(cu!(cuGraphLaunch(executable, counter.stream)), CUDA_ERROR_INVALID_CONTEXT);
        }
    }

    #[needs(Simulator)]
    fn a_free_waits_only_for_the_work_that_names_its_memory() {
        let (counter, other, word) = (Counter::new(), host::stream(), host::upload(&[5u32]));
        let seen = host::pinned(&[0u32]);
        counter.add(counter.stream, 1);
        counter.kernel.launch(other, 1, &[seen, word, 0]).check();
        cu!(cuMemFree_v2(word)).check();
        assert_eq!((counter.value(), host::word(seen).load(std::sync::atomic::Ordering::SeqCst)), (0, 5));
    }

    #[needs(Simulator)]
    fn pool_memory_out_of_reach_takes_a_peer_copy() {
        let (first, pooled) = (host::use_gpu(0), crate::memory::pool_alloc(4));
        let (second, plain) = (host::use_gpu(1), host::alloc(4));
        assert_eq!(cu!(cuMemcpyAsync(plain, pooled, 4, 0)), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cu!(cuMemcpyPeerAsync(plain, second, pooled, second, 4, 0)), CUDA_ERROR_INVALID_VALUE);
        cu!(cuMemcpyPeerAsync(plain, second, pooled, first, 4, 0)).check();
    }

    #[needs(Simulator)]
    fn a_missing_wait_is_caught() {
        assert_eq!(sim::with_ignored_call("cuStreamWaitEvent", seen_after_a_wait), 0);
        assert_eq!(seen_after_a_wait(), 1);
    }

    #[needs(Simulator)]
    fn a_chosen_call_fails_once_and_is_named() {
        host::use_gpu(0);
        let (codes, failed) = sim::with_failing_call(2, CUDA_ERROR_UNKNOWN, || [4; 3].map(try_alloc));
        assert_eq!(codes, [CUDA_SUCCESS, CUDA_ERROR_UNKNOWN, CUDA_SUCCESS]);
        assert_eq!((failed.as_deref(), sim::resources(0).allocations), (Some("cuMemAlloc_v2"), 2));
        assert_eq!(sim::with_failing_call(2, CUDA_ERROR_UNKNOWN, host::stream).1, None);
    }

    #[needs(Simulator)]
    fn a_threads_calls_are_counted_and_traced() {
        let names = sim::trace(|| {
            host::use_gpu(0);
            host::on_another_thread(host::init);
        });
        assert_eq!(names, ["cuInit", "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent"]);
        assert_eq!(sim::call_count(), 3);
    }

    #[needs(Simulator)]
    fn live_resources_are_counted_for_their_own_gpu() {
        let counter = Counter::new();
        let graph: Handle = host::capture(counter.stream, || counter.add(counter.stream, 1));
        let _ = (host::instantiate(graph), host::alloc(100), host::event());
        let expected = Resources {
            bytes: 100,
            allocations: 1,
            pinned_bytes: 4,
            pinned_allocations: 1,
            modules: 1,
            streams: 1,
            events: 1,
            graphs: 1,
            executables: 1,
            user_objects: 0,
        };
        assert_eq!([0, 1].map(sim::resources), [expected, Resources::default()]);
        cu!(cuGraphDestroy(graph)).check();
        cu!(cuDevicePrimaryCtxReset_v2(0)).check();
        assert_eq!(sim::resources(0), Resources::default());
    }
);
