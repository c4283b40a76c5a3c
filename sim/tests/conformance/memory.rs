//! Each kind of memory, and what the driver says about an address.

use std::sync::atomic::Ordering;

use testkit::driver::{Handle, get};
use testkit::host::{self, Kernel};
use testkit::sys::CUpointer_attribute::*;
use testkit::sys::{self, CUmemorytype::*};
use testkit::{cases, code::*, cu};

use crate::{Counter, attribute, attributes, try_alloc};

const DEVICE: usize = CU_MEMORYTYPE_DEVICE as usize;
const HOST: usize = CU_MEMORYTYPE_HOST as usize;
const READ_WRITE: usize = 3;
/// A `CUmemLocation`.
const GPU_0: [u32; 2] = [1, 0];

pub fn pool_alloc(bytes: usize) -> Handle {
    let address = get(|address| cu!(cuMemAllocAsync(address, bytes, 0)));
    host::synchronize(0);
    address
}

/// A reservation of four granules on GPU 0, of which the middle two are mapped, one by one.
struct Reservation {
    start: Handle,
    granule: usize,
}

impl Reservation {
    fn new() -> Self {
        host::use_gpu(0);
        // A `CUmemAllocationProp`: pinned, not shareable, on GPU 0.
        let properties = [1, 0, GPU_0[0], GPU_0[1], 0, 0, 0, 0];
        let granule: usize = get(|bytes| cu!(cuMemGetAllocationGranularity(bytes, &properties, 0)));
        let start: Handle = get(|start| cu!(cuMemAddressReserve(start, 4 * granule, 0, 0, 0)));
        for index in [1, 2] {
            let physical: u64 = get(|physical| cu!(cuMemCreate(physical, granule, &properties, 0)));
            cu!(cuMemMap(start + index * granule, granule, 0, physical, 0)).check();
            cu!(cuMemRelease(physical)).check();
        }
        cu!(cuMemSetAccess(start + granule, 2 * granule, &[GPU_0[0], GPU_0[1], READ_WRITE as u32], 1)).check();
        Self { start, granule }
    }

    fn at(&self, index: usize) -> Handle {
        self.start + index * self.granule
    }
}

/// The type, ordinal, start, size and context of the allocation that holds an address.
fn facts(address: Handle) -> [usize; 5] {
    let wanted = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_CONTEXT,
    ];
    attributes(wanted, address)
}

fn mapping(address: Handle) -> [usize; 2] {
    attributes([CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE], address)
}

/// Has a kernel store `value` at an address, and reads it back with a copy.
#[track_caller]
fn assert_usable(address: Handle, value: u32) {
    Kernel::add().launch(0, 1, &[address, host::pinned(&[value]), 0]).check();
    host::synchronize(0);
    assert_eq!(host::download::<u32>(address, 1), [value]);
}

cases!(
    fn an_impossible_size_is_refused_and_the_gpu_stays_usable() {
        host::use_gpu(0);
        assert_eq!(try_alloc(0), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(try_alloc(1 << 40), CUDA_ERROR_OUT_OF_MEMORY);
        assert_usable(host::alloc(4), 1);
    }

    fn only_the_start_of_a_live_allocation_can_be_freed() {
        host::use_gpu(0);
        let address = host::alloc(1024);
        assert_eq!(cu!(cuMemFree_v2(address + 256)), CUDA_ERROR_INVALID_VALUE);
        cu!(cuMemFree_v2(address)).check();
        assert_eq!(cu!(cuMemFree_v2(address)), CUDA_ERROR_INVALID_VALUE);
    }

    fn a_freed_address_comes_round_again_with_a_new_buffer_id() {
        host::use_gpu(0);
        let address = host::alloc(4 << 20);
        let id = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
        cu!(cuMemFree_v2(address)).check();
        assert_eq!(host::alloc(4 << 20), address);
        assert_ne!(attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address), id);
    }

    /// Nothing promises this, and the simulator does it only after a capture.
    fn freeing_even_one_byte_waits_for_the_whole_context() {
        let counter = Counter::new();
        host::capture(counter.stream, || ());
        let (gate, byte) = (host::Gate::hold(counter.stream), host::alloc(1));
        counter.add(counter.stream, 1);
        std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            gate.open();
        });
        cu!(cuMemFree_v2(byte)).check();
        assert_eq!(counter.value(), 1);
    }

    fn an_interior_pointer_leads_to_its_allocation() {
        let (context, address) = (host::use_gpu(0), host::alloc(1000));
        assert_eq!(facts(address + 999), [DEVICE, 0, address, 1000, context]);
        let (mut start, mut bytes) = (0usize, 0usize);
        cu!(cuMemGetAddressRange_v2(&mut start, &mut bytes, address + 999)).check();
        assert_eq!((start, bytes), (address, 1000));
        assert_eq!(attributes([CU_POINTER_ATTRIBUTE_ACCESS_FLAGS], address), [READ_WRITE]);
    }

    fn attributes_need_no_current_context() {
        let (context, address) = (host::use_gpu(0), host::alloc(1024));
        host::set_current(0);
        assert_eq!(facts(address), [DEVICE, 0, address, 1024, context]);
        assert_eq!(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address), Ok(DEVICE));
        assert_eq!(host::current(), 0);
    }

    fn only_the_plural_query_accepts_unknown_memory() {
        host::use_gpu(0);
        let pageable = Box::new(0u64);
        let address = &raw const *pageable as Handle;
        assert_eq!(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address).unwrap_err(), CUDA_ERROR_INVALID_VALUE);
        let wanted = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_CONTEXT];
        assert_eq!(attributes(wanted, address), [0; 3]);
    }

    fn pinned_memory_is_host_memory_with_one_address() {
        let (context, address) = (host::use_gpu(0), host::pinned(&[0u8; 4096]));
        assert_eq!(facts(address + 8), [HOST, 0, address, 4096, context]);
        assert_eq!(get::<Handle>(|mapped| cu!(cuMemHostGetDevicePointer_v2(mapped, address, 0))), address);
        assert_usable(address, 7);
    }

    fn registered_memory_is_pinned_until_it_is_unregistered() {
        host::use_gpu(0);
        let pages = vec![0u8; 3 * 4096].leak();
        let address = (pages.as_mut_ptr() as Handle).next_multiple_of(4096);
        let register = || cu!(cuMemHostRegister_v2(address, 4096, sys::CU_MEMHOSTREGISTER_DEVICEMAP));
        register().check();
        assert_eq!(register(), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        assert_eq!(facts(address)[0], HOST);
        assert_usable(get(|mapped| cu!(cuMemHostGetDevicePointer_v2(mapped, address, 0))), 7);
        cu!(cuMemHostUnregister(address)).check();
        assert_eq!(cu!(cuMemHostUnregister(address)), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    }

    fn managed_memory_is_shared_with_the_host() {
        host::use_gpu(0);
        let address = get(|address| cu!(cuMemAllocManaged(address, 4096, 1)));
        assert_eq!(
            attributes([CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE], address),
            [1, DEVICE]
        );
        assert_usable(address, 7);
        assert_eq!(host::word(address).load(Ordering::SeqCst), 7);
    }

    fn pool_memory_has_a_device_and_a_pool_but_no_context() {
        host::use_gpu(0);
        let address = pool_alloc(1024);
        assert_eq!(facts(address + 8), [DEVICE, 0, address, 1024, 0]);
        assert_ne!(attributes([CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE], address), [0]);
        assert_usable(address, 7);
        cu!(cuMemFreeAsync(address, 0)).check();
    }

    fn the_range_of_mapped_memory_is_its_reservation() {
        let reservation = Reservation::new();
        assert_eq!(facts(reservation.at(2) + 8), [DEVICE, 0, reservation.start, 4 * reservation.granule, 0]);
        assert_eq!(mapping(reservation.at(2) + 8), [reservation.at(2), reservation.granule]);
        assert_eq!(get::<usize>(|flags| cu!(cuMemGetAccess(flags, &GPU_0, reservation.at(1)))), READ_WRITE);
    }

    fn an_unmapped_part_of_a_reservation_reads_as_unknown_memory() {
        let hole = Reservation::new().at(3);
        assert_eq!(attributes([CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MAPPED], hole), [0, 0]);
        assert_eq!(mapping(hole), [0, 0]);
        assert_eq!(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, hole).unwrap_err(), CUDA_ERROR_INVALID_VALUE);
    }

    fn neighbouring_mappings_act_as_one() {
        let reservation = Reservation::new();
        let seam = reservation.at(2) - 4;
        cu!(cuMemsetD8Async(seam, 1, 8, 0)).check();
        Kernel::add().launch(0, 2, &[seam, seam, 1]).check();
        host::synchronize(0);
        assert_eq!(host::download::<u32>(seam, 2), [0x0101_0102; 2]);
        cu!(cuMemUnmap(reservation.at(1), 2 * reservation.granule)).check();
        cu!(cuMemAddressFree(reservation.start, 4 * reservation.granule)).check();
    }

    fn only_pool_and_mapped_memory_outlive_a_reset() {
        let (mapped, pool) = (Reservation::new().at(1), pool_alloc(1024));
        let (plain, pinned) = (host::alloc(1024), host::pinned(&[0u32]));
        cu!(cuDevicePrimaryCtxReset_v2(0)).check();
        assert_eq!([mapped, pool, plain, pinned].map(|address| facts(address)[0]), [DEVICE, DEVICE, 0, 0]);
    }
);
