//! What one GPU may do with another's memory.

use testkit::driver::{Code, Handle, get};
use testkit::host::{self, Kernel};
use testkit::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
use testkit::{cases, code::*, cu};

use crate::memory::pool_alloc;
use crate::{Counter, attribute};

/// Makes GPU 1 current, and has it add one to the word at `address`.
fn increment_from_gpu_1(address: Handle) -> Code {
    host::use_gpu(1);
    Kernel::add().launch(0, 1, &[address, address, 1]).check();
    cu!(cuCtxSynchronize())
}

/// Lets GPU 1 use the memory of `owner`. Where the GPUs cannot be peers, checks that this is refused instead.
fn try_peer_access(owner: Handle) -> bool {
    host::use_gpu(1);
    let can = get::<i32>(|can| cu!(cuDeviceCanAccessPeer(can, 1, 0))) != 0;
    assert_eq!(
        cu!(cuCtxEnablePeerAccess(owner, 0)),
        if can { CUDA_SUCCESS } else { CUDA_ERROR_PEER_ACCESS_UNSUPPORTED }
    );
    can
}

cases!(
    /// ExecuTorch's mistake: GPU 1 is current, and the model's memory came from GPU 0.
    #[needs(Gpus(2))]
    fn a_kernel_on_gpu_1_faults_on_the_memory_of_gpu_0() {
        host::use_gpu(0);
        assert_eq!(increment_from_gpu_1(host::upload(&[0u32])), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    #[needs(Gpus(2))]
    fn using_one_gpu_opens_no_context_on_another() {
        host::use_gpu(1);
        assert_eq!(attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, host::alloc(4)), Ok(1));
        assert!(!host::has_context(0));
    }

    #[needs(Gpus(2))]
    fn every_gpu_can_use_pinned_memory() {
        let counter = Counter::new();
        increment_from_gpu_1(counter.address).check();
        assert_eq!(counter.value(), 1);
    }

    #[needs(Gpus(2))]
    fn copies_between_gpus_need_no_peer_access() {
        let (first, source) = (host::use_gpu(0), host::upload(&[5u32, 6]));
        let (second, target) = (host::use_gpu(1), host::alloc(8));
        cu!(cuMemcpyAsync(target, source, 4, 0)).check();
        cu!(cuMemcpyPeerAsync(target + 4, second, source + 4, first, 4, 0)).check();
        host::synchronize(0);
        assert_eq!(host::download::<u32>(target, 2), [5, 6]);
    }

    #[needs(Gpus(2))]
    fn a_peers_memory_is_usable_only_while_access_is_enabled() {
        let (owner, address) = (host::use_gpu(0), host::upload(&[0u32]));
        if try_peer_access(owner) {
            assert_eq!(cu!(cuCtxEnablePeerAccess(owner, 0)), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
            increment_from_gpu_1(address).check();
            assert_eq!(host::download::<u32>(address, 1), [1]);
            cu!(cuCtxDisablePeerAccess(owner)).check();
        }
        assert_eq!(increment_from_gpu_1(address), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    #[needs(Gpus(2))]
    fn peer_access_does_not_reach_pool_memory() {
        let (owner, address) = (host::use_gpu(0), pool_alloc(4));
        try_peer_access(owner);
        assert_eq!(increment_from_gpu_1(address), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    /// Real drivers do not promise this.
    #[needs(Simulator)]
    fn a_fault_stays_on_its_own_simulated_gpu() {
        let counter = Counter::new();
        assert_eq!(increment_from_gpu_1(host::alloc(4)), CUDA_ERROR_ILLEGAL_ADDRESS);
        host::set_current(counter.context);
        counter.add(counter.stream, 1);
        assert_eq!(counter.value_after(counter.stream), 1);
    }
);
