//! Short forms for the Rust interface.

use devbound::{DType, ErrorKind, Gpu, Program, Stream, TensorView};

use super::*;

/// The last GPU, and a stream on it.
pub fn open_gpu() -> (Gpu, Stream) {
    let gpu = Gpu::open(devbound::device_count().unwrap() - 1).unwrap();
    let stream = Stream::new(&gpu).unwrap();
    (gpu, stream)
}

pub fn load_fixture(gpu: &Gpu, name: &str) -> (Program, Fixture) {
    let fixture = Fixture::load(name);
    (Program::load(gpu, &fixture.model).unwrap(), fixture)
}

pub fn views_of(tensors: &mut [fixture::Tensor]) -> Vec<TensorView<'_>> {
    Vec::from_iter(tensors.iter_mut().map(|fixture::Tensor { bytes, shape, dtype, .. }| {
        TensorView::of_mut_slice(bytes, shape).with_dtype(DType::from_name(dtype).unwrap())
    }))
}

/// The first output, which is `float32`, for a fixture's call.
#[track_caller]
pub fn answer(program: &Program, call: &fixture::Call, stream: &Stream) -> Vec<f32> {
    let mut copies = call.inputs.clone();
    program.run(&views_of(&mut copies), stream).unwrap().remove(0).unwrap().to_vec().unwrap()
}

#[track_caller]
pub fn check_answer(program: &Program, call: &fixture::Call, stream: &Stream) {
    call.outputs[0].assert_close(&answer(program, call, stream), 1e-2);
}

/// Asserts the kind of error, and that its message has `phrase`.
#[track_caller]
pub fn fails<T>(outcome: devbound::Result<T>, kind: ErrorKind, phrase: &str) {
    let Err(error) = outcome else { panic!("it succeeded, instead of saying {phrase:?}") };
    assert!(error.kind() == kind && error.to_string().contains(phrase), "{:?}: {error}", error.kind());
}
