//! Streams, events, and the order of work.

use std::sync::atomic::{AtomicU32, Ordering};

use testkit::driver::{Handle, get};
use testkit::host::{self, Gate, LEGACY_STREAM, PER_THREAD_STREAM};
use testkit::{cases, code::*, cu};

use crate::Counter;

fn stream_id(stream: Handle) -> u64 {
    get(|id| cu!(cuStreamGetId(stream, id)))
}

/// Checks that work on `second` stays queued for as long as `first` is held, once `order` has had its turn.
#[track_caller]
fn assert_follows(counter: &Counter, first: Handle, second: Handle, order: impl FnOnce()) {
    let (before, gate) = (counter.value(), Gate::hold(first));
    counter.add(first, 1);
    order();
    counter.add(second, 1);
    for _ in 0..100 {
        assert_eq!(cu!(cuStreamQuery(second)), CUDA_ERROR_NOT_READY);
    }
    gate.open();
    assert_eq!(counter.value_after(second), before + 2);
}

cases!(
    fn polling_a_stream_or_an_event_comes_to_an_end() {
        let counter = Counter::new();
        counter.add(counter.stream, 1);
        host::eventually("the stream was idle", || cu!(cuStreamQuery(counter.stream)) == CUDA_SUCCESS);
        counter.add(counter.stream, 1);
        let event = host::record(counter.stream);
        host::eventually("the event had passed", || cu!(cuEventQuery(event)) == CUDA_SUCCESS);
        assert_eq!(counter.value(), 2);
    }

    fn a_written_word_shows_with_no_further_call_and_after_the_work_before_it() {
        let (counter, flag) = (Counter::new(), host::pinned(&[0u32]));
        for (stream, round) in [counter.stream, LEGACY_STREAM, PER_THREAD_STREAM].into_iter().cycle().zip(1..=300) {
            counter.add(stream, 1);
            cu!(cuStreamWriteValue32_v2(stream, flag, round, 0)).check();
            host::eventually("the word was written", || host::word(flag).load(Ordering::SeqCst) == round);
            assert_eq!(counter.value(), round);
        }
    }

    fn an_event_that_was_never_recorded_has_passed() {
        host::use_gpu(0);
        assert_eq!(cu!(cuEventQuery(host::event())), CUDA_SUCCESS);
        assert_eq!(cu!(cuStreamWaitEvent(0, host::event(), 0)), CUDA_SUCCESS);
    }

    fn a_wait_is_for_what_the_event_had_recorded_at_the_time() {
        let (counter, other, idle) = (Counter::new(), host::stream(), host::stream());
        assert_follows(&counter, counter.stream, other, || {
            let event = host::record(counter.stream);
            cu!(cuStreamWaitEvent(other, event, 0)).check();
            cu!(cuEventRecord(event, idle)).check();
            cu!(cuEventDestroy_v2(event)).check();
        });
    }

    fn the_legacy_stream_and_blocking_streams_wait_for_each_other() {
        let counter = Counter::new();
        for blocking in [host::blocking_stream(), PER_THREAD_STREAM] {
            assert_follows(&counter, blocking, LEGACY_STREAM, || ());
            assert_follows(&counter, 0, blocking, || ());
        }
    }

    fn a_non_blocking_stream_does_not_wait_for_the_legacy_stream() {
        let (counter, _gate) = (Counter::new(), Gate::hold(0));
        counter.add(counter.stream, 1);
        assert_eq!(counter.value_after(counter.stream), 1);
        assert_eq!(cu!(cuStreamQuery(0)), CUDA_ERROR_NOT_READY);
    }

    fn a_thread_that_waits_does_not_hold_up_another() {
        let (counter, held) = (Counter::new(), host::stream());
        let gate = Gate::hold(held);
        let waiter = std::thread::spawn(move || cu!(cuStreamSynchronize(held)));
        for expected in 1..=100 {
            counter.add(counter.stream, 1);
            assert_eq!(counter.value_after(counter.stream), expected);
        }
        assert!(!waiter.is_finished());
        gate.open();
        waiter.join().unwrap().check();
    }

    fn a_destroyed_streams_work_still_runs() {
        let counter = Counter::new();
        let gate = Gate::hold(counter.stream);
        counter.add(counter.stream, 1);
        cu!(cuStreamDestroy_v2(counter.stream)).check();
        gate.open();
        cu!(cuCtxSynchronize()).check();
        assert_eq!(counter.value(), 1);
    }

    fn stream_handles_come_round_again_but_ids_do_not() {
        host::use_gpu(0);
        let (mut handles, mut ids) = (std::collections::HashSet::new(), std::collections::HashSet::new());
        for _ in 0..100 {
            let stream = host::stream();
            handles.insert(stream);
            assert!(ids.insert(stream_id(stream)));
            cu!(cuStreamDestroy_v2(stream)).check();
        }
        assert!(handles.len() < ids.len());
    }

    fn the_default_streams_have_ids_of_their_context_and_thread() {
        let context = host::use_gpu(0);
        let ids = || [0, LEGACY_STREAM, PER_THREAD_STREAM].map(stream_id);
        let [null, legacy, per_thread] = ids();
        assert_eq!(null, legacy);
        assert_ne!(legacy, per_thread);
        let [_, shared, own] = host::on_another_thread(|| {
            host::set_current(context);
            ids()
        });
        assert_eq!(shared, legacy);
        assert_ne!(own, per_thread);
        host::create_context(0);
        assert_ne!(stream_id(0), legacy);
    }

    fn a_created_stream_answers_with_no_context_current() {
        let Counter { context, stream, .. } = Counter::new();
        let id = stream_id(stream);
        host::set_current(0);
        assert_eq!(get::<Handle>(|owner| cu!(cuStreamGetCtx(stream, owner))), context);
        assert_eq!(get::<u32>(|status| cu!(cuStreamIsCapturing(stream, status))), 0);
        assert_eq!(stream_id(stream), id);
        assert_eq!(cu!(cuStreamQuery(stream)), CUDA_SUCCESS);
    }

    fn a_default_stream_needs_a_current_context() {
        host::init();
        for stream in [0, LEGACY_STREAM, PER_THREAD_STREAM] {
            assert_eq!(cu!(cuStreamIsCapturing(stream, &mut 0)), CUDA_ERROR_INVALID_CONTEXT);
            assert_eq!(cu!(cuStreamGetCtx(stream, &mut 0usize)), CUDA_ERROR_INVALID_CONTEXT);
        }
    }

    fn an_event_is_recorded_in_its_own_context_and_waited_for_in_any() {
        let counter = Counter::new();
        counter.add(counter.stream, 1);
        let event = host::record(counter.stream);
        host::create_context(0);
        let stream = host::stream();
        assert_eq!(cu!(cuEventRecord(event, stream)), CUDA_ERROR_INVALID_HANDLE);
        cu!(cuStreamWaitEvent(stream, event, 0)).check();
        assert_eq!(counter.value_after(stream), 1);
    }

    fn a_host_function_runs_in_stream_order() {
        extern "C" fn double(word: &AtomicU32) {
            word.store(2 * word.load(Ordering::SeqCst), Ordering::SeqCst);
        }
        let counter = Counter::new();
        counter.add(counter.stream, 3);
        cu!(cuLaunchHostFunc(counter.stream, double as *const (), counter.address)).check();
        counter.add(counter.stream, 1);
        assert_eq!(counter.value_after(counter.stream), 7);
    }
);
