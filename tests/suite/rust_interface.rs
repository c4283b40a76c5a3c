//! The safe Rust interface: what its types own, order and refuse.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use devbound::{
    Buffer, DType, ErrorKind, Event, Geometry, Gpu, KernelArgument, LoadOptions, Module, OutputInfo, Program, Stream,
    Tensor, TensorView,
};

use crate::support::*;

fn open() -> (Gpu, Stream) {
    let gpu = Gpu::open(host::gpu_count() - 1).unwrap();
    let stream = Stream::new(&gpu).unwrap();
    (gpu, stream)
}

fn load(gpu: &Gpu, name: &str) -> (Program, Vec<fixture::Call>) {
    let fixture = Fixture::load(name);
    (Program::load(gpu, &fixture.model).unwrap(), fixture.calls)
}

fn view(tensor: &fixture::Tensor) -> TensorView<'_> {
    TensorView::of_slice(&tensor.bytes, &tensor.shape).with_dtype(DType::from_name(&tensor.dtype).unwrap())
}

#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: devbound::Result<T>, kind: ErrorKind, phrase: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(phrase), "{error:?}");
}

const fn is_shareable<T: Send + Sync>() {}
const _: () =
    is_shareable::<(Gpu, Stream, Event, Buffer, Tensor, Program, Module, devbound::Kernel, devbound::Error)>();

cases!(
    #[needs(Sm90)]
    fn a_model_runs_on_slices_and_on_tensors() {
        let (gpu, stream) = open();
        let (program, calls) = load(&gpu, "et16-mlp");
        let ([input], [expected]) = (&calls[0].inputs[..], &calls[0].outputs[..]) else { unreachable!() };
        let mut scores = [f32::NAN; 4];
        program.run_into(&[view(input)], &[TensorView::of_mut_slice(&mut scores, &[1, 4])], &stream).unwrap();
        expected.assert_close(&scores, 1e-5);

        let on_device = Tensor::from_slice(&stream, &input.values::<f32>(), &input.shape).unwrap();
        let output = program.run(&[on_device.view()], &stream).unwrap().remove(0).unwrap();
        assert_eq!((output.shape(), output.to_vec::<f32>().unwrap()), (&[1, 4][..], scores.into()));
        fails(output.to_vec::<i32>(), ErrorKind::TensorMismatch, "is float32, and cannot be read as int32");
        assert_eq!((program.info().unwrap().replays, host::current()), (2, 0));
    }

    #[needs(Sm90)]
    fn a_view_that_does_not_fit_its_memory_is_refused_by_number() {
        let (gpu, stream) = open();
        let (program, _) = load(&gpu, "et16-mlp");
        let (values, small) = ([0f32; 9], Buffer::new(&stream, 16).unwrap());
        let eight = || TensorView::of_slice(&values[..8], &[1, 8]);
        for (input, phrase) in [
            (
                TensorView::of_slice(&values[..7], &[1, 8]),
                "input 0 is float32 [1, 8] in the bytes 0..32, but its memory has 28",
            ),
            (TensorView::of_slice(&values, &[1, 8]), "but its memory has 36"),
            (eight().with_strides(&[1, 2]), "in the bytes 0..60"),
            (eight().with_strides(&[1, -1]), "in the bytes -28..4"),
            (eight().with_strides(&[1]), "input 0 has the strides [1] for the shape [1, 8]"),
            (TensorView::of_buffer(&small, DType::Float32, &[1, 8]), "but its memory has 16"),
            (TensorView::discard(), "input 0 is discarded"),
        ] {
            fails(program.run(&[input], &stream), ErrorKind::InvalidArgument, phrase);
        }
        let read_only = TensorView::of_slice(&values[..4], &[1, 4]);
        fails(program.run_into(&[eight()], &[read_only], &stream), ErrorKind::InvalidArgument, "output 0 is read-only");
        fails(program.run(&[], &stream), ErrorKind::TensorMismatch, "the number of inputs is 0");
    }

    #[needs(Sm90)]
    fn an_error_starts_with_the_function_that_was_called_and_advises_in_rusts_terms() {
        let (gpu, stream) = open();
        let (program, _) = load(&gpu, "pt2default-no-groups");
        let starts = |error: devbound::Error, start: &str| assert!(error.to_string().starts_with(start), "{error}");
        starts(devbound::device_info(99).unwrap_err(), "devbound::device_info: ");
        starts(program.run(&[], &stream).unwrap_err(), "Program::run: the number of inputs is 0");
        // Each of these fails inside another public function.
        starts(program.submit(&[], &stream).unwrap_err(), "Program::submit: the number of inputs is 0");
        starts(Program::load(&gpu, "absent.pt2").unwrap_err(), "Program::load: program absent.pt2: ");
        starts(Tensor::from_slice(&stream, &[0f32], &[2]).unwrap_err(), "Tensor::from_slice: the buffer has 8 bytes");

        let advice = "with LoadOptions::declare, or allow all such sizes with LoadOptions::allow_sizes_below_2";
        fails(program.output_shapes(&[&[6, 8], &[0, 8]]), ErrorKind::TensorMismatch, advice);
    }

    #[needs(Sm90)]
    fn only_a_mutable_slice_is_changed_in_place() {
        let (gpu, stream) = open();
        for name in ["pt2-inplace", "pt2default-counted"] {
            let (program, calls) = load(&gpu, name);
            let (call, mut given) = (&calls[0], calls[0].inputs.clone());
            let refusal = program.run(&Vec::from_iter(given.iter().map(view)), &stream);
            fails(refusal, ErrorKind::InvalidArgument, "in place, but it is read-only");
            assert!(given.iter().zip(&call.inputs).all(|(now, before)| now.bytes == before.bytes));

            let views = Vec::from_iter(given.iter_mut().map(|it| {
                TensorView::of_mut_slice(&mut it.bytes, &it.shape).with_dtype(DType::from_name(&it.dtype).unwrap())
            }));
            let outputs = program.run(&views, &stream).unwrap();
            given.iter().zip(&call.inputs_after).for_each(|(now, expected)| Array::assert_close(&now.bytes, expected));
            Array::assert_close(&outputs[0].as_ref().unwrap().to_bytes().unwrap(), &call.outputs[0]);
        }
    }

    #[needs(Sm90)]
    fn an_output_that_is_none_or_discarded_holds_no_memory() {
        let (gpu, stream) = open();
        let (program, calls) = load(&gpu, "pt2default-python-values");
        let inputs = Vec::from_iter(calls[0].inputs.iter().map(view));
        let is_none = Vec::from_iter(program.run(&inputs, &stream).unwrap().iter().map(Option::is_none));
        assert_eq!(is_none, [false, false, true, false, false]);
        assert_eq!(program.outputs().unwrap()[2], OutputInfo::None);

        let discard = || {
            program.run_into(&inputs, &Vec::from_iter((0..5).map(|_| TensorView::discard())), &stream).unwrap();
            stream.synchronize().and_then(|()| gpu.memory_stats()).unwrap().blocks_in_use
        };
        assert_eq!(discard(), discard());
    }

    #[needs(Sm90)]
    fn options_state_and_shapes_work_as_in_c() {
        let (gpu, stream) = open();
        let (fixture, uploaded) = (Fixture::load("et16-stateful"), AtomicUsize::new(0));
        let progress = |done, _| uploaded.store(done, Relaxed);
        let program = LoadOptions::new().replay(false).progress(&progress).load(&gpu, &fixture.model).unwrap();
        assert!(uploaded.into_inner() > 0 && program.why_not_replayed().unwrap().is_some());
        let check = |program: &Program, call: usize| {
            let outputs = program.run(&[view(&fixture.calls[call].inputs[0])], &stream).unwrap();
            Array::assert_close(&outputs[0].as_ref().unwrap().to_bytes().unwrap(), &fixture.calls[call].outputs[0]);
        };
        check(&program, 0);
        check(&program.try_clone().unwrap(), 0);
        check(&program, 1);
        program.reset(&stream).unwrap();
        check(&program, 0);

        let (dynamic, _) = load(&gpu, "et16-dynamic");
        let mut first = dynamic.inputs().unwrap()[0].min_shape.clone();
        first[0] = 5;
        let shapes = dynamic.input_shapes(&[Some(&first), None]).unwrap();
        let shapes = Vec::from_iter(shapes.iter().map(Vec::as_slice));
        assert_eq!((shapes[1][0], dynamic.output_shapes(&shapes).unwrap()[0].as_ref().unwrap().shape[0]), (5, 5));
        dynamic.prepare(&shapes, 2).unwrap();
        assert!(dynamic.info().unwrap().scratch_bytes > 0);
    }

    #[needs(Simulator)]
    fn the_last_handle_to_go_closes_the_gpu_and_nothing_is_left() {
        capture_log(DEVBOUND_LOG_WARNING);
        let (gpu, stream) = open();
        let ordinal = gpu.ordinal();
        let (program, calls) = load(&gpu, "et16-mlp");
        let kernel = Module::from_bytes(&gpu, host::KERNELS.as_bytes()).unwrap().kernel("add").unwrap();
        let (event, outputs) = (Event::new(&gpu).unwrap(), program.run(&[view(&calls[0].inputs[0])], &stream).unwrap());
        drop((gpu, stream, program, kernel, event));
        calls[0].outputs[0].assert_close(&outputs[0].as_ref().unwrap().to_vec().unwrap(), 1e-5);
        drop(outputs);
        refused(devbound_health(ordinal), DEVBOUND_ERROR_NOT_INITIALIZED, &[]);
        assert!(!host::has_context(ordinal) && take_log().is_empty());
    }

    fn a_buffer_that_another_stream_uses_is_ordered_with_its_own_both_ways() {
        let (gpu, own) = open();
        let other = Stream::new(&gpu).unwrap();
        let kernel = Module::from_bytes(&gpu, host::KERNELS.as_bytes()).unwrap().kernel("add").unwrap();
        let buffer = Buffer::from_slice(&own, &[1u32]).unwrap();
        let add = |addend: u32, stream| {
            let arguments =
                [KernelArgument::buffer(&buffer), KernelArgument::buffer(&buffer), KernelArgument::value(&addend)];
            let geometry = Geometry { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
            unsafe { kernel.launch(geometry, &arguments, stream) }.unwrap();
        };
        add(0, &own);
        gpu.while_current(|| {
            for (held, waiting) in [(&own, &other), (&other, &own)] {
                let gate = host::Gate::hold(held.as_raw() as usize);
                add(10, &other);
                fails(waiting.synchronize_for(Duration::from_millis(20)), ErrorKind::Timeout, "still running");
                gate.open();
                waiting.synchronize().unwrap();
            }
        })
        .unwrap();
        let mut sum = [0u32];
        buffer.read(&mut sum).unwrap();
        assert_eq!((sum, host::current()), ([21], 0));
        fails(buffer.write(&[0u64]), ErrorKind::InvalidArgument, "the buffer has 4 bytes, but the other side has 8");
    }

    #[needs(Gpus(2), Sm90)]
    fn what_belongs_to_another_gpu_is_refused_and_can_be_copied() {
        let ((gpu, stream), elsewhere) = (open(), Stream::new(&Gpu::open(0).unwrap()).unwrap());
        let (program, calls) = load(&gpu, "et16-mlp");
        let far = Tensor::from_slice(&elsewhere, &calls[0].inputs[0].values::<f32>(), &[1, 8]).unwrap();
        fails(program.run(&[far.view()], &stream), ErrorKind::WrongDevice, "input 0 is in the memory of GPU 0");
        fails(program.run(&[far.view()], &stream), ErrorKind::WrongDevice, "copy it with Buffer::copy_from");
        fails(
            program.run(&[view(&calls[0].inputs[0])], &elsewhere),
            ErrorKind::WrongDevice,
            "the stream belongs to GPU 0",
        );

        let near = Tensor::new(&stream, DType::Float32, &[1, 8]).unwrap();
        near.buffer().copy_from(far.buffer()).unwrap();
        let outputs = program.run(&[near.view()], &stream).unwrap();
        calls[0].outputs[0].assert_close(&outputs[0].as_ref().unwrap().to_vec().unwrap(), 1e-5);
    }

    fn handles_from_before_a_reset_never_touch_what_is_made_after_it() {
        let (gpu, stream) = open();
        let lost = Buffer::from_slice(&stream, &[1u32]).unwrap();
        cu!(cuDevicePrimaryCtxReset_v2(gpu.ordinal())).check();
        let (fresh, fresh_stream) = open();
        let kept = Buffer::from_slice(&fresh_stream, &[7u32]).unwrap();
        fails(stream.synchronize(), ErrorKind::ContextReset, "open the GPU and make it again");
        fails(kept.copy_from(&lost), ErrorKind::ContextReset, "was lost");
        drop((gpu, stream, lost));
        let mut word = [0u32];
        kept.read(&mut word).unwrap();
        assert_eq!((word, fresh.memory_stats().unwrap().blocks_in_use), ([7], 1));
    }

    fn the_hosts_panic_hook_stays_its_own() {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let hook: Box<dyn Fn(&std::panic::PanicHookInfo) + Send + Sync> = {
            let weight = 1;
            Box::new(move |_| _ = CALLS.fetch_add(weight, Relaxed))
        };
        let installed = std::ptr::from_ref(&*hook).addr();
        std::panic::set_hook(hook);
        let (gpu, _stream) = open();
        let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| gpu.while_current(|| panic!())));
        let hook = std::panic::take_hook();
        assert!(unwound.is_err() && host::current() == 0);
        assert_eq!((CALLS.load(Relaxed), std::ptr::from_ref(&*hook).addr()), (1, installed));
    }
);
