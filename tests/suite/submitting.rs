//! Calls that do not wait for their outputs on the host.

use std::sync::mpsc;

use devbound::{ErrorKind, TensorView};

use crate::bad_indices::LOOKUP;
use crate::support::*;

/// A call of the fixture, with every tensor in pinned memory.
struct Pinned {
    tensors: Vec<devbound_tensor>,
    arrays: Vec<Array>,
    input_count: usize,
    event: devbound_event,
}

impl Pinned {
    fn new(model: &Model, call: usize) -> Self {
        let (mut arrays, outputs) = model.arrays(call, Place::Host);
        let input_count = arrays.len();
        arrays.extend(outputs);
        let pin = |array: &Array| {
            let values = array.values(NULL);
            let data: Pointer = get(|data| unsafe { devbound_host_alloc(model.gpu, values.len(), data) });
            unsafe { data.cast::<u8>().copy_from(values.as_ptr(), values.len()) };
            devbound_tensor { data, byte_offset: 0, ..array.descriptor }
        };
        Self { tensors: arrays.iter().map(pin).collect(), arrays, input_count, event: event(model.gpu) }
    }

    fn submit(&mut self, model: &Model, stream: Pointer, told: &Told) -> devbound_status {
        let (inputs, outputs) = self.tensors.split_at_mut(self.input_count);
        submit((model.gpu, model.handle), inputs, outputs, stream, self.event, Some(told))
    }

    fn assert_matches(&self, model: &Model, call: usize) {
        let call = &model.fixture.calls[call];
        let expected =
            call.inputs_after.iter().zip(&self.tensors).chain(call.outputs.iter().rev().zip(self.tensors.iter().rev()));
        for (expected, tensor) in expected {
            let actual = unsafe { std::slice::from_raw_parts(tensor.data.cast(), expected.bytes.len()) };
            Array::assert_within(actual, expected, call.tolerance);
        }
    }
}

/// Gives outputs the blocks of `next`, and notes each question.
struct Allocator<'a> {
    next: &'a dyn Fn(usize) -> Pointer,
    asked: Vec<(usize, Vec<i64>, Pointer)>,
}

unsafe extern "C" fn allocate(user: Pointer, index: usize, shape: *const devbound_shape) -> Pointer {
    let (allocator, shape) = unsafe { (&mut *user.cast::<Allocator>(), &*shape) };
    let sizes = shape.shape[..shape.ndim as usize].to_vec();
    let block = (allocator.next)(sizes.iter().product::<i64>() as usize * usize::from(shape.dtype.bits) / 8);
    allocator.asked.push((index, sizes, block));
    block
}

fn submit_with(
    model: &Model,
    on: Pointer,
    next: &dyn Fn(usize) -> Pointer,
) -> (devbound_status, Vec<(usize, Vec<i64>, Pointer)>) {
    let (call, mut allocator) = (&model.fixture.calls[0], Allocator { next, asked: Vec::new() });
    let inputs = Vec::from_iter(call.inputs.iter().map(|input| Array::new(model.gpu, Place::Device, input)));
    let from = Vec::from_iter(inputs.iter().map(|input| input.descriptor));
    let mut to = vec![devbound_tensor::default(); call.outputs.len()];
    let (user, gpu, handle) = ((&raw mut allocator).cast(), model.gpu, model.handle);
    let status = unsafe {
        devbound_submit_with_allocator(
            gpu,
            handle,
            from.as_ptr(),
            from.len(),
            to.as_mut_ptr(),
            to.len(),
            on,
            0,
            Some(allocate),
            user,
        )
    };
    assert!(to.iter().all(|output| output.data.is_null() && output.shape.is_null()));
    ok(unsafe { devbound_synchronize(gpu, on) });
    (status, allocator.asked)
}

cases!(
    #[needs(Sm90)]
    fn an_allocator_is_asked_once_for_each_output_but_none_and_may_use_the_pool() {
        for (name, flags) in
            [("pt2-index", 0), ("pt2-dynamic", DEVBOUND_LOAD_NO_REPLAY), ("pt2default-python-values", 0)]
        {
            let model = Model::load_with(start(), name, devbound_load_options { flags, ..options() });
            let (gpu, on) = (model.gpu, stream(model.gpu));
            let (status, asked) = submit_with(&model, on, &|bytes| alloc(gpu, bytes, on));
            ok(status);
            let expected = model.fixture.calls[0].outputs.iter().enumerate().filter(|(_, it)| !it.file.is_empty());
            assert_eq!(asked.len(), expected.clone().count());
            for ((index, shape, block), (place, expected)) in asked.into_iter().zip(expected) {
                assert_eq!((index, &shape), (place, &expected.shape));
                let mut values = vec![0u8; expected.bytes.len()];
                ok(unsafe { devbound_copy(gpu, values.as_mut_ptr().cast(), block, values.len(), on) });
                Array::assert_within(&values, expected, None);
                free(gpu, block, on);
            }
        }
    }

    #[needs(Sm90)]
    fn what_an_allocator_gives_is_checked_and_stays_the_callers() {
        let model = Model::load(start(), "pt2-dynamic");
        let (gpu, on) = (model.gpu, stream(model.gpu));
        let (small, large) = (alloc(gpu, 4, on), alloc(gpu, 1 << 16, on));
        for (block, status, phrase) in [
            (NULL, DEVBOUND_ERROR_OUT_OF_MEMORY, "the allocator gave no memory for output 0"),
            (small, DEVBOUND_ERROR_INVALID_POINTER, "output 0"),
            (large, DEVBOUND_ERROR_INVALID_ARGUMENT, "outputs 0 and 1 overlap"),
        ] {
            refused(submit_with(&model, on, &|_| block).0, status, &[phrase]);
        }
        [small, large].into_iter().for_each(|block| free(gpu, block, on));
    }

    #[needs(Sm90, Seconds(300))]
    fn a_submitted_call_returns_while_its_stream_is_held_and_is_then_right() {
        for (name, flags) in
            [("et16-mlp", 0), ("et16-mlp", DEVBOUND_LOAD_NO_REPLAY), ("et16-convnet", 0), ("pt2-inplace", 0)]
        {
            let model = Model::load_with(start(), name, devbound_load_options { flags, ..options() });
            let (gpu, on, told) = (model.gpu, host_stream(model.gpu), Told::default());
            // The first call loads kernels, for which the driver may wait.
            ok(Pinned::new(&model, 0).submit(&model, on, &told));
            synchronize(gpu, on);
            let (mut calls, gate) = ([0, 1].map(|call| Pinned::new(&model, call)), host::Gate::hold(on as _));
            calls.iter_mut().for_each(|call| ok(call.submit(&model, on, &told)));
            refused(devbound_event_wait(gpu, calls[0].event, 0), DEVBOUND_ERROR_TIMEOUT, &[]);
            assert_eq!(told.lock().unwrap().len(), 1);
            gate.open();
            for (number, call) in calls.iter().enumerate() {
                ok(devbound_event_wait(gpu, call.event, DEVBOUND_FOREVER));
                call.assert_matches(&model, number);
            }
            synchronize(gpu, on);
            assert_eq!(*told.lock().unwrap(), vec![(DEVBOUND_OK, String::new()); 3]);
        }
    }

    #[needs(Sm90)]
    fn each_event_and_callback_has_its_own_calls_status() {
        let model = Model::load(start(), LOOKUP);
        let (gpu, on, told) = (model.gpu, stream(model.gpu), Told::default());
        let mut calls = [0, 1, 2].map(|call| Pinned::new(&model, call));
        unsafe { calls[1].tensors[0].data.cast::<i64>().write(100) };
        calls.iter_mut().for_each(|call| ok(call.submit(&model, on, &told)));
        synchronize(gpu, on);
        let statuses = [DEVBOUND_OK, DEVBOUND_ERROR_BAD_INDEX, DEVBOUND_OK];
        assert_eq!(calls.each_ref().map(|call| devbound_event_wait(gpu, call.event, 0)), statuses);
        let (told, messages): (Vec<_>, Vec<_>) = told.into_inner().unwrap().into_iter().unzip();
        assert!(told == statuses && messages[1].starts_with("call 2 of program"), "{messages:?}");
        [0, 2].into_iter().for_each(|good| calls[good].assert_matches(&model, good));
        assert_eq!(model.info().failures, 1);
    }

    #[needs(Sm90)]
    fn a_pageable_output_a_stale_event_and_a_capture_are_refused_before_anything_is_queued() {
        let model = Model::load(start(), "et16-stateful");
        let (gpu, on, told) = (model.gpu, host_stream(model.gpu), Told::default());
        let mut call = Pinned::new(&model, 0);
        let pinned = std::mem::replace(&mut call.tensors[1], call.arrays[1].descriptor);
        refused(call.submit(&model, on, &told), DEVBOUND_ERROR_INVALID_POINTER, &["output 0 is not pinned"]);
        call.tensors[1] = pinned;
        host::capture(on as _, || {
            refused(call.submit(&model, on, &told), DEVBOUND_ERROR_CAPTURE, &["a submitted call"])
        });
        ok(devbound_event_destroy(gpu, call.event));
        refused(call.submit(&model, on, &told), DEVBOUND_ERROR_INVALID_HANDLE, &["event"]);
        model.check_all(Place::Host, on);
        assert!(told.lock().unwrap().is_empty());
    }

    #[needs(Sm90)]
    fn rust_gets_outputs_or_the_failure_and_may_drop_a_pending_call() {
        let (gpu, stream) = open_gpu();
        let ((program, fixture), (sender, told)) = (load_fixture(&gpu, LOOKUP), mpsc::channel());
        let submit = |indices: &[i64]| {
            let sender = sender.clone();
            let done = move |outcome: devbound::Result<()>| sender.send(outcome.is_ok()).unwrap();
            program.submit_and_notify(&[TensorView::of_slice(indices, &[2, 5])], &stream, done).unwrap()
        };
        drop(submit(&[0; 10]));
        let (bad, good) = (submit(&[100; 10]), submit(&fixture.calls[0].inputs[0].values()));
        host::eventually("the call ends", || good.has_ended());
        fails(bad.wait(), ErrorKind::BadIndex, "call 2 of");
        let output = good.wait().unwrap().remove(0).unwrap();
        fixture.calls[0].outputs[0].assert_close(&output.to_vec().unwrap(), 1e-6);
        fails(output.to_vec::<i32>(), ErrorKind::TensorMismatch, "float32");
        stream.synchronize().unwrap();
        assert_eq!(Vec::from_iter(told.try_iter()), [true, false, true]);
    }
);
