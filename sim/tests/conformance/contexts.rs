//! Starting the driver, the thread's context, reset and fork.

use testkit::driver::{Handle, get};
use testkit::host::{self, Kernel};
use testkit::sys::CUctx_flags::{CU_CTX_SCHED_BLOCKING_SYNC, CU_CTX_SCHED_MASK};
use testkit::{cases, child, code::*, cu};

use crate::{Counter, try_alloc};

fn context_id(context: Handle) -> u64 {
    get(|id| cu!(cuCtxGetId(context, id)))
}

cases!(
    fn only_the_version_can_be_asked_for_before_init() {
        assert!(get::<i32>(|version| cu!(cuDriverGetVersion(version))) >= 12040);
        assert_eq!(cu!(cuDeviceGetCount(&mut 0)), CUDA_ERROR_NOT_INITIALIZED);
        assert_eq!(cu!(cuCtxGetCurrent(&mut 0usize)), CUDA_ERROR_NOT_INITIALIZED);
    }

    fn a_primary_context_takes_new_flags_while_it_is_active() {
        host::use_gpu(0);
        let way_of_waiting = || get::<u32>(|flags| cu!(cuCtxGetFlags(flags))) & CU_CTX_SCHED_MASK as u32;
        assert_eq!(way_of_waiting(), 0);
        cu!(cuDevicePrimaryCtxSetFlags_v2(0, CU_CTX_SCHED_BLOCKING_SYNC as u32)).check();
        assert_eq!(way_of_waiting(), CU_CTX_SCHED_BLOCKING_SYNC as u32);
    }

    fn an_unknown_code_has_no_name() {
        assert_eq!(cu!(cuGetErrorName(12345, &mut 0usize)), CUDA_ERROR_INVALID_VALUE);
    }

    fn an_ordinal_past_the_last_is_refused() {
        assert_eq!(cu!(cuDeviceGet(&mut 0, host::gpu_count())), CUDA_ERROR_INVALID_DEVICE);
    }

    #[needs(Env("CUDA_VISIBLE_DEVICES", ""))]
    fn init_fails_when_no_gpu_is_visible() {
        assert_eq!(cu!(cuInit(0)), CUDA_ERROR_NO_DEVICE);
    }

    fn describing_a_gpu_opens_no_context() {
        host::init();
        assert!(host::architecture(0) >= 50);
        assert!(get::<usize>(|bytes| cu!(cuDeviceTotalMem_v2(bytes, 0))) > 0);
        assert_ne!(get::<[u8; 16]>(|uuid| cu!(cuDeviceGetUuid_v2(uuid, 0))), [0; 16]);
        assert!(!host::has_context(0));
    }

    fn a_primary_context_lasts_from_its_first_retain_to_its_last_release() {
        host::init();
        let [first, second] = [(); 2].map(|()| get::<Handle>(|context| cu!(cuDevicePrimaryCtxRetain(context, 0))));
        assert_eq!((first, host::current()), (second, 0));
        cu!(cuDevicePrimaryCtxRelease_v2(0)).check();
        assert!(host::has_context(0));
        cu!(cuDevicePrimaryCtxRelease_v2(0)).check();
        assert!(!host::has_context(0));
    }

    fn push_and_pop_restore_what_was_current() {
        let (primary, created) = (host::use_gpu(0), host::create_context(0));
        cu!(cuCtxPushCurrent_v2(primary)).check();
        assert_eq!(get::<Handle>(|popped| cu!(cuCtxPopCurrent_v2(popped))), primary);
        assert_eq!(host::current(), created);
        assert_eq!(host::on_another_thread(host::current), 0);
    }

    fn setting_no_context_pops_one() {
        let primary = host::use_gpu(0);
        host::create_context(0);
        host::set_current(0);
        assert_eq!(host::current(), primary);
        host::set_current(0);
        assert_eq!(cu!(cuCtxPopCurrent_v2(&mut 0usize)), CUDA_ERROR_INVALID_CONTEXT);
    }

    fn allocation_needs_a_context() {
        host::init();
        assert_eq!(try_alloc(256), CUDA_ERROR_INVALID_CONTEXT);
    }

    fn a_context_has_an_id_without_being_current() {
        let context = host::use_gpu(0);
        let id = context_id(0);
        host::set_current(0);
        assert_eq!(context_id(context), id);
        assert_eq!(cu!(cuCtxGetId(0, &mut 0u64)), CUDA_ERROR_INVALID_CONTEXT);
    }

    fn a_reset_keeps_the_handle_and_changes_the_id() {
        let context = host::use_gpu(0);
        let id = context_id(context);
        cu!(cuDevicePrimaryCtxReset_v2(0)).check();
        assert!(!host::has_context(0));
        assert_eq!(cu!(cuCtxGetId(context, &mut 0u64)), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        assert_eq!(try_alloc(256), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        assert_eq!(host::use_gpu(0), context);
        assert_ne!(context_id(context), id);
    }

    fn a_second_context_on_one_gpu_can_use_the_first_ones_memory() {
        host::use_gpu(0);
        let address = host::upload(&[40u32]);
        host::create_context(0);
        Kernel::add().launch(0, 1, &[address, address, 2]).check();
        host::synchronize(0);
        assert_eq!(host::download::<u32>(address, 1), [42]);
    }

    fn a_function_is_refused_on_another_contexts_stream() {
        let counter = Counter::new();
        host::create_context(0);
        assert_eq!(counter.try_add(host::stream(), 1), CUDA_ERROR_INVALID_HANDLE);
        assert_eq!(counter.try_add(0, 1), CUDA_ERROR_INVALID_HANDLE);
    }

    /// Nothing promises this, so the simulator refuses it.
    #[needs(RealGpu)]
    fn a_function_runs_on_its_own_stream_whatever_is_current() {
        let counter = Counter::new();
        host::create_context(0);
        counter.add(counter.stream, 1);
        host::on_another_thread(|| counter.add(counter.stream, 2));
        assert_eq!(counter.value_after(counter.stream), 3);
    }

    fn a_child_forked_after_init_cannot_use_the_driver() {
        host::use_gpu(0);
        child::in_fork(|| {
            assert_eq!(cu!(cuInit(0)), CUDA_ERROR_NOT_INITIALIZED);
            assert_eq!(cu!(cuCtxGetCurrent(&mut 0usize)), CUDA_ERROR_NOT_INITIALIZED);
            assert_eq!(try_alloc(256), CUDA_ERROR_NOT_INITIALIZED);
        });
        try_alloc(256).check();
    }

    fn a_child_forked_before_init_can() {
        cu!(cuDriverGetVersion(&mut 0)).check();
        child::in_fork(|| {
            host::use_gpu(0);
            try_alloc(256).check();
        });
    }
);
