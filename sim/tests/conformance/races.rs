//! The mistakes in ordering that hardware forgives by luck, and the simulator reports.

use std::process::Command;

use testkit::driver::{Handle, get};
use testkit::host::{self, Gate, KERNELS, Kernel};
use testkit::{cases, child, code::*, cu, sim};

use crate::{Counter, try_alloc};

/// `add` under another name.
fn other_kernel() -> Kernel {
    Kernel::load(&KERNELS.replace("entry add", "entry other"), c"other")
}

#[track_caller]
fn assert_race(parties: [&str; 2]) {
    assert_eq!(cu!(cuCtxSynchronize()), CUDA_ERROR_LAUNCH_FAILED);
    let report = sim::fault_report(0).unwrap();
    assert!(report.starts_with("a race") && parties.iter().all(|party| report.contains(party)), "{report}");
}

/// Two kernels on two streams of one capture, the second after the first only if `is_ordered`.
fn launch_forked_graph(is_ordered: bool) -> Counter {
    let (counter, branch, other) = (Counter::new(), host::stream(), other_kernel());
    let spare = host::alloc(4);
    let graph = host::capture(counter.stream, || {
        let before = host::record(counter.stream);
        counter.add(counter.stream, 1);
        cu!(cuStreamWaitEvent(branch, if is_ordered { host::record(counter.stream) } else { before }, 0)).check();
        other.launch(branch, 1, &[counter.address, counter.address, 2]).check();
        counter.kernel.launch(counter.stream, 1, &[spare, spare, 0]).check();
        cu!(cuStreamWaitEvent(counter.stream, host::record(branch), 0)).check();
    });
    cu!(cuGraphLaunch(host::instantiate(graph), counter.stream)).check();
    counter
}

fn pool_word(stream: Handle) -> Handle {
    get(|address| cu!(cuMemAllocAsync(address, 4, stream)))
}

fn fill_large_allocation() {
    host::use_gpu(0);
    cu!(cuMemsetD32Async(host::alloc(1 << 30), 0, 1, 0)).check();
    cu!(cuCtxSynchronize()).check();
}

cases!(
    #[needs(Simulator)]
    fn two_streams_race_even_if_the_host_waits_for_the_right_one_first() {
        let (counter, reader, seen) = (Counter::new(), host::stream(), host::alloc(4));
        counter.add(counter.stream, 1);
        other_kernel().launch(reader, 1, &[seen, counter.address, 0]).check();
        host::synchronize(counter.stream);
        assert_race(["kernel add writes", "kernel other reads"]);
    }

    #[needs(Simulator)]
    fn a_write_races_with_a_copy_that_reads() {
        let (counter, reader, seen) = (Counter::new(), host::stream(), host::alloc(4));
        cu!(cuMemcpyAsync(seen, counter.address, 4, reader)).check();
        counter.add(counter.stream, 1);
        host::synchronize(reader);
        assert_race(["a copy reads", "kernel add writes"]);
    }

    fn an_event_a_wait_by_the_host_or_a_value_orders_two_streams() {
        let (counter, other, flag) = (Counter::new(), host::stream(), host::pinned(&[0u32]));
        let idle = Gate::hold(host::stream());
        counter.add(counter.stream, 1);
        cu!(cuStreamWaitEvent(other, host::record(counter.stream), 0)).check();
        counter.add(other, 2);
        host::synchronize(other);
        counter.add(counter.stream, 4);
        cu!(cuStreamWriteValue32_v2(counter.stream, flag, 1, 0)).check();
        cu!(cuStreamWaitValue32_v2(other, flag, 1, 0)).check();
        counter.add(other, 8);
        idle.open();
        assert_eq!(counter.value_after(other), 15);
    }

    #[needs(Simulator)]
    fn a_wait_for_a_value_orders_work_that_was_queued_before_the_writer() {
        let (counter, other, flag) = (Counter::new(), host::stream(), host::pinned(&[0u32]));
        cu!(cuStreamWaitValue32_v2(other, flag, 1, 0)).check();
        counter.add(other, 1);
        counter.add(counter.stream, 2);
        cu!(cuStreamWriteValue32_v2(counter.stream, flag, 1, 0)).check();
        assert_eq!(counter.value_after(other), 3);
    }

    fn streams_may_read_one_word_and_write_neighbouring_bytes() {
        let (counter, streams, words) = (Counter::new(), [host::stream(), host::stream()], host::pinned(&[0u32; 3]));
        for (index, stream) in streams.into_iter().enumerate() {
            counter.kernel.launch(stream, 1, &[words + 4 * index, counter.address, 1]).check();
            cu!(cuMemsetD8Async(words + 8 + index, 7, 1, stream)).check();
        }
        cu!(cuCtxSynchronize()).check();
        assert_eq!(host::download::<u32>(words, 3), [1, 1, 0x0707]);
    }

    #[needs(Simulator)]
    fn nodes_that_no_path_joins_race() {
        launch_forked_graph(false);
        assert_race(["kernel add", "kernel other"]);
    }

    fn nodes_that_a_path_joins_do_not() {
        let counter = launch_forked_graph(true);
        assert_eq!(counter.value_after(counter.stream), 3);
    }

    #[needs(Simulator)]
    fn a_node_races_with_another_stream() {
        let counter = launch_forked_graph(true);
        cu!(cuMemsetD32Async(counter.address, 0, 1, host::stream())).check();
        assert_race(["kernel ", "a fill"]);
    }

    #[needs(Simulator)]
    fn pool_memory_is_not_another_streams_without_a_wait() {
        let (counter, other) = (Counter::new(), host::stream());
        let word = pool_word(counter.stream);
        counter.kernel.launch(other, 1, &[word, counter.address, 1]).check();
        assert_eq!(cu!(cuStreamSynchronize(other)), CUDA_ERROR_LAUNCH_FAILED);
        assert_race(["cuMemAllocAsync", "kernel add"]);
    }

    #[needs(Simulator)]
    fn pool_memory_is_not_freed_under_another_stream() {
        let (counter, other) = (Counter::new(), host::stream());
        let word = pool_word(other);
        counter.kernel.launch(other, 1, &[word, counter.address, 1]).check();
        cu!(cuMemFreeAsync(word, counter.stream)).check();
        host::synchronize(other);
        assert_race(["cuMemFreeAsync", "kernel add"]);
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_RACES", "0"))]
    fn without_the_reports_unordered_streams_run_in_the_least_convenient_order() {
        let (counter, other) = (Counter::new(), host::stream());
        cu!(cuMemsetD32Async(counter.address, 1, 1, counter.stream)).check();
        cu!(cuMemsetD32Async(counter.address, 2, 1, other)).check();
        cu!(cuCtxSynchronize()).check();
        assert_eq!(counter.value(), 1);
    }

    #[needs(Simulator)]
    fn a_copy_that_overlaps_itself_is_refused() {
        let (_, address) = (host::use_gpu(0), host::alloc(16));
        assert_eq!(cu!(cuMemcpyAsync(address + 4, address, 8, 0)), CUDA_ERROR_INVALID_VALUE);
        cu!(cuMemcpyAsync(address + 8, address, 8, 0)).check();
    }

    #[needs(Simulator)]
    fn an_overrun_does_not_land_in_the_next_allocation() {
        let counter = Counter::new();
        let first = host::alloc(512);
        try_alloc(512).check();
        counter.kernel.launch(counter.stream, 129, &[first, first, 1]).check();
        assert_eq!(cu!(cuCtxSynchronize()), CUDA_ERROR_ILLEGAL_ADDRESS);
    }

    #[needs(Simulator)]
    fn it_runs_with_16_gb_of_address_space() {
        let part = child::part(fill_large_allocation);
        let mut limited = Command::new("sh");
        limited.args(["-c", "ulimit -v 16000000 && exec \"$0\""]).arg(part.get_program());
        child::succeed(limited.envs(part.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    }
);
