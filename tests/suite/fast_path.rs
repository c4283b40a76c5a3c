//! What the calls that must be fast are allowed to do, counted so that it cannot grow unseen.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use testkit::sys::CUctx_flags::{CU_CTX_SCHED_BLOCKING_SYNC, CU_CTX_SCHED_YIELD};

use crate::support::*;

/// The calls of a replay on two CPU tensors, up to its wait.
const HOST_REPLAY: &str =
    "CtxGetId PointerGetAttributes PointerGetAttributes StreamIsCapturing CtxGetCurrent GraphLaunch CtxGetFlags";

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// The library is linked into this program, so its allocations come here. The simulator has an allocator of its own.
struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The driver calls of `work` once it is warm, without their prefix. It must allocate nothing.
#[track_caller]
fn warm_calls(gpu: i32, mut work: impl FnMut()) -> String {
    (0..3).for_each(|_| work());
    let before = stats(gpu);
    let calls = sim::trace(|| {
        let allocations = ALLOCATIONS.get();
        work();
        assert_eq!(ALLOCATIONS.get(), allocations, "the heap was used");
    });
    let after = stats(gpu);
    assert_eq!(
        (after.in_use_bytes, after.peak_in_use_bytes, after.driver_allocations),
        (before.in_use_bytes, before.peak_in_use_bytes, before.driver_allocations)
    );
    calls.iter().map(|name| name.trim_start_matches("cu").trim_end_matches("_v2")).collect::<Vec<_>>().join(" ")
}

fn replay_calls(name: &str, place: Place, make_stream: fn(i32) -> Pointer, sets: usize) -> String {
    let model = Model::load(start(), name);
    host::use_gpu(model.gpu);
    let (stream, arrays) = (make_stream(model.gpu), (0..sets).map(|_| model.arrays(0, place)).collect::<Vec<_>>());
    let mut turns = arrays.iter().cycle();
    let calls = warm_calls(model.gpu, || {
        let (inputs, outputs) = turns.next().unwrap();
        ok(model.execute_raw(&[inputs[0].descriptor], &mut [outputs[0].descriptor], stream));
    });
    model.assert_outputs(0, &arrays[0].1, stream);
    calls
}

cases!(
    #[needs(Simulator)]
    fn a_replay_on_device_tensors_is_one_graph_launch() {
        let launch = "CtxGetId StreamIsCapturing CtxGetCurrent GraphLaunch";
        assert_eq!(replay_calls("et16-mlp", Place::Device, stream, 1), launch);
        // One that checks indices also waits for those checks.
        let wait = "ThreadExchangeStreamCaptureMode EventSynchronize ThreadExchangeStreamCaptureMode";
        assert_eq!(replay_calls("pt2-encoder", Place::Device, stream, 1), format!("{launch} {wait}"));
    }

    #[needs(Simulator)]
    fn a_hosts_stream_adds_its_checks_and_one_event() {
        let expected = "CtxGetId StreamGetCtx StreamIsCapturing StreamGetId CtxGetCurrent GraphLaunch EventRecord";
        assert_eq!(replay_calls("et16-mlp", Place::Device, host_stream, 1), expected);
    }

    #[needs(Simulator)]
    fn new_addresses_update_only_the_nodes_that_use_them() {
        let expected = "CtxGetId StreamIsCapturing CtxGetCurrent GraphExecKernelNodeSetParams GraphExecKernelNodeSetParams GraphLaunch";
        assert_eq!(replay_calls("et16-mlp", Place::Device, stream, 2), expected);
    }

    #[needs(Simulator)]
    fn a_replay_on_small_host_tensors_is_one_graph_launch_and_a_flag_to_watch() {
        for name in ["et16-mlp", "et16-convnet"] {
            assert_eq!(replay_calls(name, Place::Host, stream, 2), format!("{HOST_REPLAY} StreamWriteValue32"));
        }
    }

    #[needs(Simulator)]
    fn a_host_that_asks_for_blocking_or_yielding_waits_gets_the_drivers() {
        let wait = "ThreadExchangeStreamCaptureMode StreamSynchronize ThreadExchangeStreamCaptureMode";
        for flags in [CU_CTX_SCHED_BLOCKING_SYNC, CU_CTX_SCHED_YIELD] {
            cu!(cuDevicePrimaryCtxSetFlags_v2(start(), flags as u32)).check();
            assert_eq!(replay_calls("et16-mlp", Place::Host, stream, 1), format!("{HOST_REPLAY} {wait}"));
        }
    }

    #[needs(Simulator)]
    fn a_checked_launch_has_its_context_current_for_the_launch_alone() {
        let kernel = Kernel::adder(start());
        let (stream, word) = (stream(kernel.gpu), alloc(kernel.gpu, 4, NULL));
        assert_eq!(
            warm_calls(kernel.gpu, || ok(kernel.add(word, word, 1, stream))),
            "CtxGetId StreamIsCapturing CtxGetCurrent CtxPushCurrent LaunchKernel CtxPopCurrent"
        );
    }

    #[needs(Simulator)]
    fn a_warm_alloc_and_free_only_look_for_a_reset_and_a_capture() {
        let gpu = start();
        let stream = stream(gpu);
        assert_eq!(
            warm_calls(gpu, || free(gpu, alloc(gpu, 4096, stream), stream)),
            ["CtxGetId StreamIsCapturing"; 2].join(" ")
        );
    }

    #[needs(Simulator)]
    fn guards_add_only_one_wait_to_a_direct_run() {
        let [mut guarded, unguarded] = [0, DEVBOUND_LOAD_NO_INDEX_GUARDS].map(|flag| {
            let options = devbound_load_options { flags: DEVBOUND_LOAD_NO_REPLAY | flag, ..options() };
            let model = Model::load_with(start(), crate::bad_indices::LOOKUP, options);
            let (stream, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
            (0..3).for_each(|_| model.check_call(0, Place::Device, stream));
            sim::trace(|| ok(model.execute(&inputs, &outputs, stream)))
        });
        guarded.remove(guarded.iter().position(|call| call == "cuStreamSynchronize").unwrap());
        assert_eq!(guarded, unguarded);
    }

    #[needs(Simulator)]
    fn a_direct_run_copies_no_output_that_it_allocates() {
        let model = Model::load(start(), "pt2-index");
        let (inputs, outputs) = model.arrays(0, Place::Device);
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.descriptor));
        let copies = |outputs: &mut [devbound_tensor]| {
            let calls = sim::trace(|| ok(model.execute_raw(&inputs, outputs, NULL)));
            calls.iter().filter(|call| call.contains("cuMemcpyAsync") || call.contains("cuLaunchKernel")).count()
        };
        let mut allocated = vec![devbound_tensor::default(); outputs.len()];
        let into_given = copies(&mut Vec::from_iter(outputs.iter().map(|output| output.descriptor)));
        assert_eq!(copies(&mut allocated), into_given - outputs.len());
        allocated.iter_mut().for_each(|output| ok(unsafe { devbound_tensor_release(model.gpu, output, NULL) }));
    }
);
