//! Fatal errors in a kernel. Each case ruins its own process and no other.

use testkit::host::{self, Kernel};
use testkit::{cases, code::*, cu};

use crate::{Counter, try_alloc};

const ASSERTING: &str = "
.version 7.0
.target sm_70
.address_size 64
.extern .func __assertfail(.param .b64 message, .param .b64 file, .param .b32 line, .param .b64 function, .param .b64 width);
.global .b8 text[2] = {120, 0};
.visible .entry asserting()
{
    .reg .b64 %text;
    .param .b64 message;
    .param .b64 file;
    .param .b32 line;
    .param .b64 function;
    .param .b64 width;
    cvta.global.u64 %text, text;
    st.param.b64 [message], %text;
    st.param.b64 [file], %text;
    st.param.b32 [line], 1;
    st.param.b64 [function], %text;
    st.param.b64 [width], 1;
    call.uni __assertfail, (message, file, line, function, width);
    ret;
}";

/// The launch succeeds, and the wait fails.
fn fault() -> Counter {
    let counter = Counter::new();
    counter.kernel.launch(counter.stream, 1, &[0x1000, counter.address, 0]).check();
    assert_eq!(cu!(cuStreamSynchronize(counter.stream)), CUDA_ERROR_ILLEGAL_ADDRESS);
    counter
}

fn assert_stops_a_write(load_faulty: impl FnOnce() -> Kernel, arguments: &[usize]) {
    let (counter, faulty) = (Counter::new(), load_faulty());
    let gate = host::Gate::hold(counter.stream);
    faulty.launch(counter.stream, 1, arguments).check();
    cu!(cuStreamWriteValue32_v2(counter.stream, counter.address, 1, 0)).check();
    gate.open();
    assert_ne!(cu!(cuStreamSynchronize(counter.stream)), CUDA_SUCCESS);
    assert_eq!(counter.value(), 0);
}

cases!(
    fn a_word_is_not_written_after_an_illegal_address() {
        assert_stops_a_write(Kernel::add, &[0x1000, 0x1000, 0]);
    }

    fn a_word_is_not_written_after_a_trap() {
        assert_stops_a_write(|| Kernel::load(host::KERNELS, c"crash"), &[]);
    }

    fn a_word_is_not_written_after_a_failed_assertion() {
        assert_stops_a_write(|| Kernel::load(ASSERTING, c"asserting"), &[]);
    }

    fn an_illegal_address_is_sticky() {
        let counter = fault();
        assert_eq!(try_alloc(256), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(counter.try_add(counter.stream, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(cu!(cuStreamQuery(counter.stream)), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(cu!(cuMemFreeHost(counter.address)), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    fn the_threads_context_can_still_be_changed_after_a_fault() {
        let counter = fault();
        cu!(cuCtxPushCurrent_v2(counter.context)).check();
        cu!(cuCtxPopCurrent_v2(&mut 0usize)).check();
        host::set_current(0);
        assert_eq!(host::current(), 0);
    }

    fn a_context_still_has_its_id_after_a_fault() {
        assert_eq!(cu!(cuCtxGetId(fault().context, &mut 0u64)), CUDA_SUCCESS);
    }

    fn a_fault_spreads_to_the_gpus_other_contexts() {
        let other = host::create_context(0);
        fault();
        host::set_current(other);
        assert_eq!(cu!(cuCtxSynchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    fn a_reset_does_not_clear_a_fault() {
        fault();
        cu!(cuDevicePrimaryCtxReset_v2(0)).check();
        assert_eq!(cu!(cuDevicePrimaryCtxRetain(&mut 0usize, 0)), CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_eq!(cu!(cuCtxCreate_v2(&mut 0usize, 0, 0)), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    fn freed_memory_is_an_illegal_address() {
        let (counter, freed) = (Counter::new(), host::alloc(64 << 20));
        cu!(cuMemFree_v2(freed)).check();
        counter.kernel.launch(0, 1, &[counter.address, freed + (32 << 20), 0]).check();
        assert_eq!(cu!(cuCtxSynchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    fn a_misaligned_access_has_its_own_code() {
        let (counter, address) = (Counter::new(), host::alloc(256));
        counter.kernel.launch(0, 1, &[address + 2, address, 0]).check();
        assert_eq!(cu!(cuCtxSynchronize()), CUDA_ERROR_MISALIGNED_ADDRESS);
    }

    fn a_trap_is_a_launch_failure() {
        host::use_gpu(0);
        Kernel::load(host::KERNELS, c"crash").launch(0, 1, &[]).check();
        assert_eq!(cu!(cuCtxSynchronize()), CUDA_ERROR_LAUNCH_FAILED);
    }

    fn a_failed_assertion_has_its_own_code() {
        host::use_gpu(0);
        Kernel::load(ASSERTING, c"asserting").launch(0, 1, &[]).check();
        assert_eq!(cu!(cuCtxSynchronize()), CUDA_ERROR_ASSERT);
    }
);
