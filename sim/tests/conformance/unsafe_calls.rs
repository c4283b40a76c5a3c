//! Calls on unrelated objects while another thread captures in global mode. Relaxed mode makes each harmless.

use testkit::driver::{Code, Handle};
use testkit::host;
use testkit::sys::CUstreamCaptureMode::{self, *};
use testkit::{cases, code::*, cu};

use crate::capture::{capturing, try_end};
use crate::{Counter, try_alloc};

/// Made before the capture begins, and no part of it.
struct Unrelated {
    memory: Handle,
    pinned: Handle,
    module: Handle,
    graph: Handle,
    executable: Handle,
    stream: Handle,
    event: Handle,
}

/// The code of `call` on a thread in the given mode, and then the code that ends the capture.
fn during_capture(mode: CUstreamCaptureMode, call: fn(&Unrelated) -> Code) -> [Code; 2] {
    let other = Counter::new();
    let (stream, graph) = (other.stream, host::capture(other.stream, || other.add(other.stream, 1)));
    other.add(stream, 1);
    let unrelated = Unrelated {
        memory: host::alloc(4 << 20),
        pinned: host::pinned(&[0u32]),
        module: host::Kernel::add().module,
        graph,
        executable: host::instantiate(graph),
        stream,
        event: host::record(stream),
    };
    host::synchronize(stream);
    let counter = capturing(CU_STREAM_CAPTURE_MODE_GLOBAL);
    let code = host::on_another_thread(|| {
        host::set_current(counter.context);
        cu!(cuThreadExchangeStreamCaptureMode(&mut (mode as u32))).check();
        call(&unrelated)
    });
    [code, try_end(counter.stream)]
}

macro_rules! forbidden_unless_relaxed {
    ($($name:ident: $call:expr;)*) => {$(
        mod $name {
            use super::*;

            cases!(
                fn leaves_the_capture_valid_in_relaxed_mode() {
                    assert_eq!(during_capture(CU_STREAM_CAPTURE_MODE_RELAXED, $call), [CUDA_SUCCESS; 2]);
                }

                fn invalidates_the_capture_in_global_mode() {
                    let broken = [CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED];
                    assert_eq!(during_capture(CU_STREAM_CAPTURE_MODE_GLOBAL, $call), broken);
                }
            );
        }
    )*};
}

forbidden_unless_relaxed! {
    allocating: |_| try_alloc(4 << 20);
    freeing: |unrelated| cu!(cuMemFree_v2(unrelated.memory));
    allocating_pinned_memory: |_| cu!(cuMemHostAlloc(&mut 0usize, 4096, 0));
    freeing_pinned_memory: |unrelated| cu!(cuMemFreeHost(unrelated.pinned));
    unloading_a_module: |unrelated| cu!(cuModuleUnload(unrelated.module));
    instantiating_a_graph: |unrelated| cu!(cuGraphInstantiateWithFlags(&mut 0usize, unrelated.graph, 0));
    destroying_an_executable: |unrelated| cu!(cuGraphExecDestroy(unrelated.executable));
    waiting_for_a_stream: |unrelated| cu!(cuStreamSynchronize(unrelated.stream));
    querying_a_stream: |unrelated| cu!(cuStreamQuery(unrelated.stream));
    waiting_for_an_event: |unrelated| cu!(cuEventSynchronize(unrelated.event));
    querying_an_event: |unrelated| cu!(cuEventQuery(unrelated.event));
}

cases!(
    fn launching_a_graph_on_another_stream_is_harmless_in_global_mode() {
        let launch = |unrelated: &Unrelated| cu!(cuGraphLaunch(unrelated.executable, unrelated.stream));
        assert_eq!(during_capture(CU_STREAM_CAPTURE_MODE_GLOBAL, launch), [CUDA_SUCCESS; 2]);
    }

    fn writing_a_word_on_another_stream_is_harmless_in_global_mode() {
        let write = |unrelated: &Unrelated| cu!(cuStreamWriteValue32_v2(unrelated.stream, unrelated.pinned, 1, 0));
        assert_eq!(during_capture(CU_STREAM_CAPTURE_MODE_GLOBAL, write), [CUDA_SUCCESS; 2]);
    }
);
