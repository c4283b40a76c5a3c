//! Many threads and streams at once.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::scope;

use crate::support::*;

const PLACES: [Place; 2] = [Place::Host, Place::Device];

cases!(
    #[needs(Sm90)]
    fn many_threads_run_one_program_from_its_very_first_call() {
        for (name, max_concurrency) in [("et16-mlp", 0), ("et16-dynamic", 0), ("et16-mlp", 2), ("pt2-branch", 0)] {
            let (model, barrier) = (
                &Model::load_with(start(), name, devbound_load_options { max_concurrency, ..options() }),
                &Barrier::new(8),
            );
            scope(|scope| {
                for thread in 0..8 {
                    scope.spawn(move || {
                        let stream =
                            [stream(model.gpu), host_stream(model.gpu), host::PER_THREAD_STREAM as Pointer][thread % 3];
                        barrier.wait();
                        (0..4).for_each(|round| model.check_all(PLACES[(thread + round) % 2], stream));
                    });
                }
            });
            assert_eq!(model.info().failures, 0);
        }
    }

    #[needs(Sm90)]
    fn a_program_with_state_loses_no_update_between_threads() {
        let (shared, alone) = (Model::load(start(), "et16-stateful"), Model::load(start(), "et16-stateful"));
        let run = |model: &Model, calls: usize, place: Place| {
            let (stream, (inputs, outputs)) = (stream(model.gpu), model.arrays(0, place));
            (0..calls).for_each(|_| ok(model.execute(&inputs, &outputs, stream)));
            outputs[0].values(stream)
        };
        scope(|scope| {
            [0, 1, 0, 1]
                .map(|index| (&shared, PLACES[index]))
                .into_iter()
                .for_each(|(model, place)| _ = scope.spawn(move || run(model, 25, place)))
        });
        assert_eq!(run(&shared, 1, Place::Host), run(&alone, 101, Place::Host));
    }

    #[needs(Sm90)]
    fn a_model_is_replaced_under_traffic_from_the_same_path() {
        let (gpu, folder, names) = (start(), tempfile::tempdir().unwrap(), ["et16-mlp", "et12-mlp", "et16-variants"]);
        let publish = |version: usize| {
            let source = Fixture::load(names[version % 3]).folder;
            for file in ["model.pte", "aoti_cuda_blob.ptd"] {
                std::fs::copy(source.join(file), folder.path().join("next")).unwrap();
                std::fs::rename(folder.path().join("next"), folder.path().join(file)).unwrap();
            }
            get(|handle| unsafe {
                devbound_load(gpu, c_path(&folder.path().join("model.pte")).as_ptr(), std::ptr::null(), handle)
            })
        };
        let (serving, served, is_over) =
            (std::sync::Mutex::new((publish(0), 0)), AtomicU64::new(0), AtomicBool::new(false));
        let serve = |place: Place| {
            let stream = stream(gpu);
            while !is_over.load(SeqCst) {
                let (handle, version) = *serving.lock().unwrap();
                let model = Model { gpu, handle, fixture: Fixture::load(names[version % 3]) };
                let (inputs, outputs) = model.arrays(0, place);
                match model.execute(&inputs, &outputs, stream) {
                    DEVBOUND_OK => model.assert_outputs(0, &outputs, stream),
                    status => refused(status, DEVBOUND_ERROR_INVALID_HANDLE, &["already destroyed"]),
                }
                served.fetch_add(1, SeqCst);
            }
        };
        scope(|scope| {
            let servers = [0, 1, 1].map(|index| scope.spawn(move || serve(PLACES[index])));
            for version in 1..=12 {
                let (goal, next) = (served.load(SeqCst) + 6, publish(version));
                host::eventually("calls are served", || {
                    served.load(SeqCst) >= goal || servers.iter().any(|server| server.is_finished())
                });
                let (old, _) = std::mem::replace(&mut *serving.lock().unwrap(), (next, version));
                ok(devbound_destroy(gpu, old));
            }
            is_over.store(true, SeqCst);
        });
        ok(devbound_destroy(gpu, serving.lock().unwrap().0));
        assert_eq!(stats(gpu).in_use_bytes, 0);
    }

    fn a_launch_that_races_an_unload_either_runs_or_is_refused() {
        let gpu = start();
        for _ in 0..20 {
            let (kernel, launched) = (Kernel::adder(gpu), AtomicU64::new(0));
            let launch_until_refused = || {
                let (stream, mut count) = (stream(gpu), 0);
                let word = alloc(gpu, 4, stream);
                fill(gpu, word, 0, 4, stream);
                let status = loop {
                    match kernel.add(word, word, 1, stream) {
                        DEVBOUND_OK => count += 1,
                        status => break status,
                    }
                    launched.fetch_add(1, SeqCst);
                };
                refused(status, DEVBOUND_ERROR_INVALID_HANDLE, &["kernel is stale"]);
                assert_eq!(read_word(gpu, word, stream), count);
            };
            scope(|scope| {
                (0..2).for_each(|_| drop(scope.spawn(launch_until_refused)));
                host::eventually("kernels are launched", || launched.load(SeqCst) > 10);
                ok(devbound_module_unload(gpu, kernel.module));
            });
        }
    }

    #[needs(Sm90)]
    fn destroy_does_not_wait_for_queued_work_which_still_comes_out_right() {
        for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
            let model = Model::load_with(start(), "et16-convnet", devbound_load_options { flags, ..options() });
            let (stream, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
            model.check_call(1, Place::Device, stream);
            let (gate, weight_bytes) = (host::Gate::hold(stream as usize), model.info().weight_bytes);
            ok(model.execute(&inputs, &outputs, stream));
            ok(devbound_destroy(model.gpu, model.handle));
            assert!(stats(model.gpu).in_use_bytes > weight_bytes);
            gate.open();
            synchronize(model.gpu, stream);
            model.assert_outputs(0, &outputs, stream);
            assert_eq!(stats(model.gpu).blocks_in_use, 2);
        }
    }

    #[needs(Sm90)]
    fn host_outputs_are_complete_on_return_however_long_the_stream_is_held() {
        let model = Model::load(start(), "et16-mlp");
        let stream = host_stream(model.gpu);
        model.check_call(0, Place::Host, stream);
        for (microseconds, call) in [0, 200, 900, 1100, 30_000].into_iter().zip([1, 0].into_iter().cycle()) {
            let gate = host::Gate::hold(stream as usize);
            scope(|scope| {
                scope.spawn(move || {
                    std::thread::sleep(std::time::Duration::from_micros(microseconds));
                    gate.open();
                });
                model.check_call(call, Place::Host, stream);
            });
        }
    }

    #[needs(Sm90)]
    fn no_call_returns_the_host_outputs_of_the_one_before() {
        let model = Model::load(start(), "et16-mlp");
        for stream in [stream(model.gpu), host_stream(model.gpu), NULL] {
            (0..200).for_each(|_| model.check_all(Place::Host, stream));
        }
    }

    #[needs(Sm90, Gpus(2))]
    fn one_gpu_is_served_while_the_other_is_stuck_in_its_last_shutdown() {
        let (stuck, entered) = (host_stream(init(0)), Barrier::new(2));
        let gate = host::Gate::hold(stuck as usize);
        scope(|scope| {
            let shutdown = scope.spawn(|| (entered.wait(), ok(devbound_shutdown(0))));
            entered.wait();
            let model = Model::load(init(1), "et16-mlp");
            model.check_all(Place::Device, NULL);
            model.destroy();
            ok(devbound_shutdown(1));
            assert!(!shutdown.is_finished());
            gate.open();
        });
    }

    #[needs(Sm90)]
    fn a_host_kernel_and_two_models_chain_on_one_stream_with_no_wait() {
        let (first, second) = (Model::load(start(), "et16-device-io"), Model::load(start(), "et16-variants"));
        let (gpu, call) = (first.gpu, |index: usize| &first.fixture.calls[index % 2]);
        let expected = [0, 1].map(|index| {
            let (input, (_, outputs)) =
                (Array::new(gpu, Place::Host, &call(index).outputs[0]), second.arrays(0, Place::Host));
            ok(second.execute(&[input], &outputs, NULL));
            fixture::Tensor { bytes: outputs[0].values(NULL), ..call(0).outputs[0].clone() }
        });
        let streams =
            [stream(gpu), host_stream(gpu), NULL, host::LEGACY_STREAM as Pointer, host::PER_THREAD_STREAM as Pointer];
        let (kernel, sources) = (host::Kernel::add(), [0, 1].map(|index| host::upload(&call(index).inputs[0].bytes)));
        for stream in streams {
            let (input, between) = first.arrays(0, Place::Device);
            let results: Vec<_> = (0..20).map(|_| second.arrays(0, Place::Device).1).collect();
            for (index, result) in results.iter().enumerate() {
                kernel.launch(stream as usize, 64, &[input[0].descriptor.data as usize, sources[index % 2], 0]).check();
                ok(first.execute(&input, &between, stream));
                ok(second.execute(&between, result, stream));
            }
            results
                .iter()
                .enumerate()
                .for_each(|(index, result)| result[0].assert_matches(&expected[index % 2], stream));
        }
    }

    #[needs(Simulator)]
    fn memory_that_another_thread_is_waiting_for_is_not_reported_as_lacking() {
        const HALF: usize = 1 << 20;
        let gpu = start();
        let (busy, idle) = (host_stream(gpu), stream(gpu));
        let ways: [&dyn Fn(Pointer); 3] =
            [&|block| free(gpu, block, busy), &|block| ok(devbound_free_unordered(gpu, block)), &|block| {
                (ok(unsafe { devbound_record_use(gpu, block, busy) }), free(gpu, block, idle)).1
            }];
        ok(devbound_set_memory_limit(gpu, 2 * HALF));
        for give_back in ways {
            let (block, gate) = (alloc(gpu, 2 * HALF, busy), host::Gate::hold(busy as usize));
            give_back(block);
            scope(|scope| {
                let take = || get(|half| unsafe { devbound_alloc_unordered(gpu, HALF, 0, half) }) as usize;
                let takers = [scope.spawn(take), scope.spawn(take)];
                // Gives both every chance to give up early.
                unsafe { devbound_synchronize_for(gpu, busy, 100_000) };
                gate.open();
                takers.map(|taker| taker.join().unwrap()).into_iter().for_each(|half| free(gpu, half as Pointer, idle));
            });
            ok(devbound_trim(gpu));
        }
    }

    /// A lock that needs the system's barrier has no sound way on where a sandbox forbids it.
    #[needs(Simulator)]
    fn no_call_needs_the_membarrier_system_call() {
        let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_membarrier as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }, 0);
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) }, 0);
        let model = Model::load(start(), "et16-mlp");
        model.check_all(Place::Host, NULL);
        ok(devbound_shutdown(model.gpu));
    }
);
