//! A host's stream captures: taking part in them, and never breaking them.

use crate::support::*;

/// A host's graph, of what `work` queues on `stream` in global mode.
pub struct HostGraph {
    graph: usize,
    executable: usize,
    stream: Pointer,
}

impl HostGraph {
    pub fn capture(stream: Pointer, work: impl FnOnce()) -> Self {
        let graph = host::capture(stream as usize, work);
        Self { graph, executable: host::instantiate(graph), stream }
    }

    pub fn launch(&self) {
        cu!(cuGraphLaunch(self.executable, self.stream)).check();
    }

    pub fn destroy(self) {
        host::synchronize(self.stream as usize);
        cu!(cuGraphExecDestroy(self.executable)).check();
        cu!(cuGraphDestroy(self.graph)).check();
    }
}

fn eventually_empty(gpu: i32) {
    host::eventually("the memory is returned", || (ok(devbound_trim(gpu)), stats(gpu).reserved_bytes == 0).1);
}

/// Takes and spoils all the memory that the pool has to spare.
fn spoil_the_cache(gpu: i32, stream: Pointer) {
    ok(devbound_trim(gpu));
    let mut blocks = Vec::new();
    while let bytes @ 1.. = stats(gpu).largest_free_block_bytes {
        blocks.push(alloc(gpu, bytes, stream));
        fill(gpu, blocks[blocks.len() - 1], 0xff, bytes, stream);
    }
    blocks.into_iter().for_each(|block| free(gpu, block, stream));
}

cases!(
    #[needs(Sm90)]
    fn a_captured_first_call_replays_even_after_destroy() {
        for (name, make) in [("et16-convnet", stream as fn(i32) -> Pointer), ("pt2-views", host_stream)] {
            let model = Model::load(start(), name);
            host::use_gpu(model.gpu);
            let (stream, (inputs, outputs)) = (make(model.gpu), model.arrays(0, Place::Device));
            let graph = HostGraph::capture(stream, || ok(model.execute(&inputs, &outputs, stream)));
            ok(devbound_destroy(model.gpu, model.handle));
            for (index, call) in model.fixture.calls.iter().enumerate() {
                spoil_the_cache(model.gpu, stream);
                for (input, values) in inputs.iter().zip(&call.inputs) {
                    ok(unsafe {
                        devbound_copy(
                            model.gpu,
                            input.descriptor.data,
                            values.bytes.as_ptr().cast(),
                            values.bytes.len(),
                            stream,
                        )
                    });
                }
                graph.launch();
                model.assert_outputs(index, &outputs, stream);
            }
            graph.destroy();
            drop((inputs, outputs));
            eventually_empty(model.gpu);
        }
    }

    #[needs(Sm90)]
    fn a_captured_call_updates_the_state_once_per_replay() {
        let model = Model::load(start(), "et16-stateful");
        let (stream, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
        HostGraph::capture(stream, || ok(model.execute(&inputs, &outputs, stream))).launch();
        model.assert_outputs(0, &outputs, stream);
        model.check_call(1, Place::Host, stream);
    }

    #[needs(Sm90)]
    fn a_captured_call_replays_after_the_last_shutdown() {
        let model = Model::load(start(), "et16-mlp");
        let (stream, (inputs, outputs)) = (host_stream(model.gpu), model.arrays(0, Place::Device));
        let graph = HostGraph::capture(stream, || ok(model.execute(&inputs, &outputs, stream)));
        ok(devbound_shutdown(model.gpu));
        graph.launch();
        host::synchronize(stream as usize);
        model.fixture.calls[0].outputs[0].assert_close(&host::download(outputs[0].descriptor.data as usize, 4), 1e-4);
        graph.destroy();
        let is_released = || (ok(devbound_shutdown(init(model.gpu))), sim::resources(model.gpu).modules == 0).1;
        host::eventually("the kernels are unloaded", || !sim::is_simulated() || is_released());
    }

    fn blocks_allocated_freed_or_used_in_a_capture_stay_with_the_graph() {
        let (kernel, gpu) = (Kernel::adder(start()), start());
        let stream = host_stream(gpu);
        let [freed_inside, freed_after, result] = [(); 3].map(|()| alloc(gpu, 4, stream));
        [freed_inside, freed_after].into_iter().for_each(|block| fill(gpu, block, 0, 4, stream));
        let graph = HostGraph::capture(stream, || {
            let temporary = alloc(gpu, 4, stream);
            ok(kernel.add(temporary, freed_inside, 1, stream));
            ok(kernel.add(freed_inside, freed_after, 0, stream));
            ok(kernel.add(result, temporary, 1, stream));
            [temporary, freed_inside].into_iter().for_each(|block| free(gpu, block, stream));
        });
        free(gpu, freed_after, stream);
        ok(devbound_module_unload(gpu, kernel.module));
        for _ in 0..2 {
            spoil_the_cache(gpu, stream);
            graph.launch();
            assert_eq!(read_word(gpu, result, stream), 2);
        }
        graph.destroy();
        free(gpu, result, stream);
        eventually_empty(gpu);
    }

    #[needs(Sm90)]
    fn what_cannot_be_captured_is_refused_and_the_capture_stays_valid() {
        let (gpu, capture) = (start(), DEVBOUND_ERROR_CAPTURE);
        let (mlp, branch, stream) = (Model::load(gpu, "et16-mlp"), Model::load(gpu, "pt2-branch"), host_stream(gpu));
        let (on_host, branching, word) =
            (mlp.arrays(0, Place::Host), branch.arrays(0, Place::Device), alloc(gpu, 4, stream));
        let event = get(|event| unsafe { devbound_event_create(gpu, event) });
        let graph = HostGraph::capture(stream, || unsafe {
            refused(mlp.execute(&on_host.0, &on_host.1, stream), capture, &["CPU tensors", "pass device tensors"]);
            refused(branch.execute(&branching.0, &branching.1, stream), capture, &["reads a value from the GPU"]);
            refused(devbound_synchronize(gpu, stream), capture, &["a wait"]);
            refused(devbound_copy(gpu, word, (&raw const gpu).cast(), 4, stream), capture, &["pageable"]);
            refused(devbound_event_record(gpu, event, stream), capture, &["event"]);
            refused(devbound_stream_wait_event(gpu, stream, event), capture, &["event"]);
            refused(devbound_program_reset(gpu, mlp.handle, stream), capture, &["reset"]);
            fill(gpu, word, 3, 4, stream);
        });
        graph.launch();
        assert_eq!(read_word(gpu, word, stream), 0x03030303);
    }

    fn the_default_stream_is_refused_while_a_blocking_stream_is_captured() {
        let gpu = start();
        host::use_gpu(gpu);
        host::capture(host::blocking_stream(), || {
            refused(
                unsafe { devbound_alloc(gpu, 4, NULL, &mut { NULL }) },
                DEVBOUND_ERROR_CAPTURE,
                &["default stream"],
            );
        });
    }

    #[needs(Sm90)]
    fn no_call_on_this_thread_or_another_breaks_a_capture() {
        let gpu = start();
        let everything = || {
            let stream = stream(gpu);
            for name in ["et16-mlp", "et16-dynamic", "pt2-views", "pt2-branch", "et16-stateful"] {
                let model = Model::load(gpu, name);
                model.check_all(Place::Host, stream);
                model.reset(stream);
                model.check_all(Place::Device, stream);
                model.destroy();
            }
            free(gpu, alloc(gpu, 64 << 20, stream), stream);
            ok(devbound_host_free(gpu, get(|pointer| unsafe { devbound_host_alloc(gpu, 8 << 20, pointer) })));
            ok(devbound_module_unload(gpu, Kernel::adder(gpu).module));
            ok(devbound_health(gpu));
            ok(devbound_trim(gpu));
            ok(devbound_stream_destroy(gpu, stream));
            ok(devbound_shutdown(gpu));
            init(gpu);
        };
        host::use_gpu(gpu);
        let (captured, word, kernel) = (host::blocking_stream(), host::upload(&[0u32]), host::Kernel::add());
        let graph = HostGraph::capture(captured as Pointer, || {
            kernel.launch(captured, 1, &[word, word, 1]).check();
            host::on_another_thread(everything);
            everything();
            kernel.launch(captured, 1, &[word, word, 1]).check();
        });
        graph.launch();
        assert_eq!(read_word(gpu, word as Pointer, captured as Pointer), 2);
    }

    fn frees_that_are_pending_on_a_captured_stream_of_ours_are_left_alone() {
        let gpu = start();
        let (captured, other) = (stream(gpu), stream(gpu));
        host::use_gpu(gpu);
        free(gpu, alloc(gpu, 8 << 20, captured), captured);
        host::capture(captured as usize, || {
            free(gpu, alloc(gpu, 8 << 20, other), other);
            ok(devbound_trim(gpu));
        });
        eventually_empty(gpu);
    }

    #[needs(Sm90)]
    fn a_captured_reader_sees_what_a_method_loaded_later_writes() {
        let mut model = 0;
        let peek = crate::serving::delegate(c"peek", &mut model);
        let (stream, (inputs, outputs)) = (host_stream(peek.gpu), peek.arrays(2, Place::Device));
        let graph = HostGraph::capture(stream, || ok(peek.execute(&inputs, &outputs, stream)));
        crate::serving::delegate(c"forward", &mut model).check_call(1, Place::Device, stream);
        graph.launch();
        peek.assert_outputs(2, &outputs, stream);
    }

    #[needs(Simulator)]
    fn a_block_freed_in_a_capture_waits_for_its_use_between_captures() {
        let gpu = start();
        let (stream, other, mut block) = (host_stream(gpu), host_stream(gpu), NULL);
        let first = host::capture(stream as usize, || block = alloc(gpu, 2 << 20, stream));
        fill(gpu, block, 1, 4, stream);
        let second = host::capture(stream as usize, || free(gpu, block, stream));
        [first, second].into_iter().for_each(|graph| cu!(cuGraphDestroy(graph)).check());
        host::eventually("both graphs have ended", || sim::resources(gpu).user_objects == 0);
        let next = alloc(gpu, 2 << 20, other);
        fill(gpu, next, 2, 4, other);
        synchronize(gpu, other);
        assert_eq!(read(gpu, next, 4, stream), [2; 4]);
    }
);
