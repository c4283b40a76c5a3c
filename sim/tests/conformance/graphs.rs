//! Explicit graphs, their updates, and user objects.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use testkit::driver::{Code, Handle, get};
use testkit::host::{self, Gate};
use testkit::sys::{CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUmemorytype};
use testkit::{cases, code::*, cu};

use crate::Counter;

static DESTRUCTIONS: AtomicU32 = AtomicU32::new(0);

fn new_graph() -> Handle {
    get(|graph| cu!(cuGraphCreate(graph, 0)))
}

/// Gives `call` the parameters of a node that adds to the counter.
fn with_addition(counter: &Counter, addend: usize, call: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> Code) -> Code {
    let arguments = [&counter.address, &counter.address, &addend];
    call(&CUDA_KERNEL_NODE_PARAMS {
        func: counter.kernel.function as _,
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 1,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        kernelParams: arguments.as_ptr() as _,
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    })
}

fn add_addition(counter: &Counter, graph: Handle, after: &[Handle], addend: usize) -> Handle {
    let first = after.first().map_or(std::ptr::null(), std::ptr::from_ref);
    get(|node| {
        with_addition(counter, addend, |kernel| cu!(cuGraphAddKernelNode_v2(node, graph, first, after.len(), kernel)))
    })
}

fn word_fill(to: Handle, value: u32) -> CUDA_MEMSET_NODE_PARAMS {
    CUDA_MEMSET_NODE_PARAMS { dst: to as u64, pitch: 0, value, elementSize: 4, width: 1, height: 1 }
}

fn word_download(to: Handle, from: Handle) -> std::mem::MaybeUninit<CUDA_MEMCPY3D> {
    let mut copy = std::mem::MaybeUninit::<CUDA_MEMCPY3D>::zeroed();
    let fields = copy.as_mut_ptr();
    // SAFETY: writes fields of a local, which is never read as a Rust value.
    unsafe {
        ((*fields).srcMemoryType, (*fields).srcDevice) = (CUmemorytype::CU_MEMORYTYPE_DEVICE, from as u64);
        ((*fields).dstMemoryType, (*fields).dstHost) = (CUmemorytype::CU_MEMORYTYPE_HOST, to as _);
        ((*fields).WidthInBytes, (*fields).Height, (*fields).Depth) = (4, 1, 1);
    }
    copy
}

fn user_object() -> Handle {
    extern "C" fn destroy(count: &AtomicU32) {
        count.fetch_add(1, Ordering::SeqCst);
    }
    get(|object| cu!(cuUserObjectCreate(object, &DESTRUCTIONS, destroy as *const (), 1, 1)))
}

#[track_caller]
fn assert_alive() {
    // A destructor runs on another thread, so one that is wrongly due needs a moment to show.
    std::thread::sleep(Duration::from_millis(30));
    assert_eq!(DESTRUCTIONS.load(Ordering::SeqCst), 0);
}

#[track_caller]
fn assert_destroyed() {
    host::eventually("the destructor ran", || DESTRUCTIONS.load(Ordering::SeqCst) == 1);
}

cases!(
    fn nodes_follow_their_dependencies_and_a_child_graph_is_a_copy() {
        let (counter, graph, child) = (Counter::new(), new_graph(), new_graph());
        let fill = word_fill(counter.address, 100);
        let first: Handle = get(|node| cu!(cuGraphAddMemsetNode(node, graph, 0, 0, &fill, counter.context)));
        let empty: Handle = get(|node| cu!(cuGraphAddEmptyNode(node, graph, &first, 1)));
        add_addition(&counter, child, &[], 10);
        let nested = get(|node| cu!(cuGraphAddChildGraphNode(node, graph, &empty, 1, child)));
        cu!(cuGraphDestroy(child)).check();
        add_addition(&counter, graph, &[nested], 1);
        assert_eq!(get::<usize>(|count| cu!(cuGraphGetNodes(graph, 0, count))), 4);
        assert_eq!(counter.value_after_graph(graph), 111);
    }

    fn each_launch_records_the_event_of_a_node_anew() {
        let (counter, graph, event, stream) = (Counter::new(), new_graph(), host::event(), host::stream());
        let addition = add_addition(&counter, graph, &[], 1);
        get::<Handle>(|node| cu!(cuGraphAddEventRecordNode(node, graph, &addition, 1, event)));
        let executable = host::instantiate(graph);
        cu!(cuGraphLaunch(executable, stream)).check();
        cu!(cuEventSynchronize(event)).check();
        let gate = Gate::hold(stream);
        cu!(cuGraphLaunch(executable, stream)).check();
        assert_eq!(cu!(cuEventQuery(event)), CUDA_ERROR_NOT_READY);
        gate.open();
        cu!(cuEventSynchronize(event)).check();
        assert_eq!(counter.value(), 2);
    }

    #[needs(Sm90)]
    fn a_kernel_that_starts_early_and_waits_sees_the_work_before_it() {
        let waiting =
            host::KERNELS.replace("    ld.param.u64 %rd0, [to];", "griddepcontrol.wait; ld.param.u64 %rd0, [to];");
        let waiting = format!(".version 8.0\n.target sm_90\n{}", &waiting[waiting.find(".address_size").unwrap()..]);
        let (mut counter, graph) = (Counter::new(), new_graph());
        counter.kernel = host::Kernel::load(&waiting, c"add");
        let [first, second] = [1, 10].map(|addend| add_addition(&counter, graph, &[], addend));
        cu!(cuGraphAddDependencies_v2(graph, &first, &second, &[1u8, 0, 1, 0, 0, 0, 0, 0], 1)).check();
        let empty: Handle = get(|node| cu!(cuGraphAddEmptyNode(node, graph, &second, 1)));
        assert_eq!([first, empty].map(|node| get::<u32>(|kind| cu!(cuGraphNodeGetType(node, kind)))), [0, 5]);
        assert_eq!(counter.value_after_graph(graph), 11);
    }

    fn an_update_affects_only_later_launches() {
        let (counter, graph) = (Counter::new(), new_graph());
        let (node, executable) = (add_addition(&counter, graph, &[], 1), host::instantiate(graph));
        cu!(cuGraphUpload(executable, counter.stream)).check();
        let gate = Gate::hold(counter.stream);
        cu!(cuGraphLaunch(executable, counter.stream)).check();
        with_addition(&counter, 10, |kernel| cu!(cuGraphExecKernelNodeSetParams_v2(executable, node, kernel))).check();
        cu!(cuGraphLaunch(executable, counter.stream)).check();
        gate.open();
        assert_eq!(counter.value_after(counter.stream), 11);
    }

    fn copy_and_fill_nodes_can_be_pointed_elsewhere() {
        let (Counter { context, stream, address, .. }, graph) = (Counter::new(), new_graph());
        let (old, new, result) = (host::alloc(4), host::alloc(4), host::pinned(&[0u32]));
        let fill: Handle = get(|node| cu!(cuGraphAddMemsetNode(node, graph, 0, 0, &word_fill(old, 1), context)));
        let copy: Handle =
            get(|node| cu!(cuGraphAddMemcpyNode(node, graph, &fill, 1, &word_download(address, old), context)));
        let executable = host::instantiate(graph);
        cu!(cuGraphLaunch(executable, stream)).check();
        cu!(cuGraphExecMemsetNodeSetParams(executable, fill, &word_fill(new, 2), context)).check();
        cu!(cuGraphExecMemcpyNodeSetParams(executable, copy, &word_download(result, new), context)).check();
        cu!(cuGraphLaunch(executable, stream)).check();
        host::synchronize(stream);
        assert_eq!([address, result].map(|word| host::word(word).load(Ordering::SeqCst)), [1, 2]);
    }

    fn an_executable_never_overlaps_itself() {
        let (counter, other) = (Counter::new(), host::stream());
        let executable = host::instantiate(host::capture(other, || counter.add(other, 1)));
        cu!(cuGraphUpload(executable, other)).check();
        let gate = Gate::hold(counter.stream);
        cu!(cuGraphLaunch(executable, counter.stream)).check();
        cu!(cuGraphLaunch(executable, other)).check();
        (0..100).for_each(|_| assert_eq!(cu!(cuStreamQuery(other)), CUDA_ERROR_NOT_READY));
        gate.open();
        assert_eq!(counter.value_after(other), 2);
    }

    /// Nothing promises this, so the simulator refuses it.
    #[needs(RealGpu)]
    fn an_executable_launches_on_its_own_stream_with_no_context_current() {
        let counter = Counter::new();
        let executable = host::instantiate(host::capture(counter.stream, || counter.add(counter.stream, 1)));
        host::set_current(0);
        cu!(cuGraphLaunch(executable, counter.stream)).check();
        assert_eq!(counter.value_after(counter.stream), 1);
    }

    fn a_user_object_lives_until_its_graph_executable_and_launches_are_gone() {
        let (counter, graph, object) = (Counter::new(), new_graph(), user_object());
        add_addition(&counter, graph, &[], 1);
        cu!(cuGraphRetainUserObject(graph, object, 1, 0)).check();
        cu!(cuUserObjectRelease(object, 1)).check();
        assert_alive();
        let executable = host::instantiate(graph);
        cu!(cuGraphDestroy(graph)).check();
        assert_alive();
        cu!(cuGraphUpload(executable, counter.stream)).check();
        let gate = Gate::hold(counter.stream);
        cu!(cuGraphLaunch(executable, counter.stream)).check();
        cu!(cuGraphExecDestroy(executable)).check();
        assert_alive();
        gate.open();
        assert_eq!(counter.value_after(counter.stream), 1);
        assert_destroyed();
    }

    fn a_user_object_can_be_moved_into_a_graph_during_its_capture() {
        let counter = Counter::new();
        let graph = host::capture(counter.stream, || {
            let graph: Handle = get(|graph| cu!(cuStreamGetCaptureInfo_v2(counter.stream, &mut 0, 0, graph, 0, 0)));
            cu!(cuGraphRetainUserObject(graph, user_object(), 1, 1)).check();
            counter.add(counter.stream, 1);
        });
        assert_alive();
        cu!(cuGraphDestroy(graph)).check();
        assert_destroyed();
    }
);
