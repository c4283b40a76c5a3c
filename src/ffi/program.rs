//! Running programs, and the rest of their lives once they are loaded.

use std::ffi::{c_char, c_void};

use super::arguments::{self, Promised, is_null, result};
use super::barrier::c_function;
use super::{devbound_event, devbound_program, devbound_shape, devbound_tensor};
use crate::api::{Completion, Event, Gpu, Manner, Program};
use crate::error::{Result, Wording};
use crate::host::c_string;
use crate::memory::RealTensor;
use crate::plan::Layout;
use crate::runtime::Runtime;
use crate::signature::Signature;
use crate::status::devbound_status;

pub(super) fn borrowed(device: i32, handle: devbound_program) -> Program {
    Program { gpu: Gpu::borrowed(device), handle }
}

/// Runs the program. Tensors may be in CPU or device memory, with any strides. CPU inputs are read during the call,
/// and CPU outputs are complete when it returns; device tensors are ordered on `stream`. An input that the model
/// changes in place is changed for the caller.
///
/// An output with NULL `data` and NULL `shape` is allocated on the device, row-major, for `devbound_tensor_release`.
/// Any other must match the result, and its descriptor is never written. Where the model returns Python's `None`, pass
/// such an empty descriptor, which stays empty. A refused call changes nothing.
///
/// An index out of range is this call's own `DEVBOUND_ERROR_BAD_INDEX`. So it waits until its last kernel that checks an
/// index has ended, and leaves the others queued. A model that checks none does not wait. A call that fails while it runs,
/// or finds its state spoiled, has every bit of its outputs set, which is NaN or -1. In a captured graph a bad index is a
/// fatal fault, unless the program was loaded with `DEVBOUND_LOAD_CHECK_CAPTURED_CALLS`.
///
/// Calls of a program with state run one at a time, in order across streams. A call that the host captures is outside
/// that order: the host orders its graph's launches against other calls and resets.
#[c_function]
pub unsafe fn devbound_execute(
    device: i32,
    program: devbound_program,
    inputs: *const devbound_tensor,
    input_count: usize,
    outputs: *mut devbound_tensor,
    output_count: usize,
    stream: *mut c_void,
) -> Result<()> {
    call(device, program, (inputs, input_count), (outputs, output_count), stream, Manner::Plain)
}

unsafe fn call(
    device: i32,
    program: devbound_program,
    (inputs, input_count): (*const devbound_tensor, usize),
    (outputs, output_count): (*mut devbound_tensor, usize),
    stream: *mut c_void,
    manner: Manner,
) -> Result<()> {
    let given =
        || Ok([Promised::slice(inputs, input_count, "inputs")?, Promised::slice(outputs, output_count, "outputs")?]);
    let adopt = |runtime: &Runtime, index, made: &RealTensor| {
        outputs.add(index).write(devbound_tensor::allocated(runtime, device, made))
    };
    let stream = arguments::stream(device, stream);
    borrowed(device, program).execute([input_count, output_count], given, &stream, manner, adopt)
}

/// Told how a submitted call has ended, on a thread of the driver's. The stream waits for it, and it must not call CUDA or
/// devbound. `message` lasts until it returns, and is empty for `DEVBOUND_OK`.
pub type devbound_done_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, status: devbound_status, message: *const c_char)>;

/// As `devbound_execute`, but it does not wait for outputs on the host, which must be pinned. Every pinned tensor is read
/// and written on `stream`, so leave it alone until the call has ended. Other CPU inputs are read during this function.
///
/// If this returns `DEVBOUND_OK`, the call's verdict comes through `event` and `callback`, and through nothing else.
/// `event`, unless it is 0, is recorded after the call. `callback`, unless it is NULL, is called once, before the GPU's last
/// shutdown returns, unless the GPU has a fatal fault first. With neither, this waits for the index checks and returns the
/// verdict, as `devbound_execute` does.
#[c_function]
pub unsafe fn devbound_submit(
    device: i32,
    program: devbound_program,
    inputs: *const devbound_tensor,
    input_count: usize,
    outputs: *mut devbound_tensor,
    output_count: usize,
    stream: *mut c_void,
    event: devbound_event,
    callback: devbound_done_callback,
    user: *mut c_void,
) -> Result<()> {
    let (event, user) = (event_if_any(device, event), user as usize);
    let callback = callback.map(|callback| {
        Box::new(move |outcome: Result<()>| {
            let (status, message) =
                outcome.err().map(|it| (it.status(), c_string(it.worded_for(Wording::C)))).unwrap_or_default();
            callback(user as *mut c_void, status, message.as_ptr())
        }) as _
    });
    let manner = Manner::Submitted(Completion { event: event.as_ref(), callback, allocator: None });
    call(device, program, (inputs, input_count), (outputs, output_count), stream, manner)
}

fn event_if_any(device: i32, handle: devbound_event) -> Option<Event> {
    (handle != 0).then(|| Event { gpu: Gpu::borrowed(device), handle })
}

/// Returns device memory for output `index`, row-major, that the call's stream may use. NULL fails the call, unless the
/// output is empty. It runs on the calling thread with the GPU's context current, and may call what an operator may.
pub type devbound_output_allocator =
    Option<unsafe extern "C" fn(user: *mut c_void, index: usize, shape: *const devbound_shape) -> *mut c_void>;

/// As `devbound_submit`, but the memory for each output with an empty descriptor comes from `allocator`, which is asked
/// once its shape is known, and not for a `None`. No descriptor is written, and nothing is ours to release. If only
/// running the model tells the shapes, a failure of the allocator comes after the model has run.
#[c_function]
pub unsafe fn devbound_submit_with_allocator(
    device: i32,
    program: devbound_program,
    inputs: *const devbound_tensor,
    input_count: usize,
    outputs: *mut devbound_tensor,
    output_count: usize,
    stream: *mut c_void,
    event: devbound_event,
    allocator: devbound_output_allocator,
    user: *mut c_void,
) -> Result<()> {
    let (allocator, event) = (allocator.ok_or_else(|| is_null("allocator"))?, event_if_any(device, event));
    let ask =
        |index, layout: &Layout| allocator(user, index, &devbound_shape::new(layout.dtype, &layout.shape)) as usize;
    let manner = Manner::Submitted(Completion { event: event.as_ref(), callback: None, allocator: Some(&ask) });
    call(device, program, (inputs, input_count), (outputs, output_count), stream, manner)
}

/// For a program loaded with `DEVBOUND_LOAD_CHECK_CAPTURED_CALLS`. Gives the status and message of the next failed launch of
/// a graph that has captured one of its calls, and stores that call's number, from 1. Each is given once. With none left
/// the number is 0, and the status says whether the state is known to be spoiled. It does not wait, so wait for the
/// launches first. `number` may be NULL.
#[c_function]
pub unsafe fn devbound_program_check(device: i32, program: devbound_program, number: *mut u64) -> Result<()> {
    let mut unwanted = 0;
    let number = if number.is_null() { &mut unwanted } else { result(number, "number", 0)? };
    let Some((call, error)) = borrowed(device, program).take_failure()? else { return Ok(()) };
    *number = call;
    Err(error)
}

/// Ends the handle at once. The memory is released when queued work, calls on other threads and any host graph are
/// done with it.
#[c_function]
pub fn devbound_destroy(device: i32, program: devbound_program) -> Result<()> {
    borrowed(device, program).owner().destroy()
}

/// # Safety
/// `inputs` must be null or point to `count` tensors, whose sizes are readable.
pub(super) unsafe fn layouts(
    signature: &Signature,
    inputs: *const devbound_tensor,
    count: usize,
) -> Result<Vec<Layout>> {
    Signature::check_count("inputs", count, signature.inputs.len())?;
    let inputs = Promised::slice(inputs, count, "inputs")?.iter().enumerate();
    inputs.map(|(index, input)| input.layout().map_err(|error| error.of(format_args!("input {index}")))).collect()
}

/// Allocates now all that `concurrency` calls at once will need for such inputs, whose `data` and `device` are not
/// looked at. That memory is never evicted or trimmed, and further calls at once wait their turn. It also tunes the plan,
/// which takes seconds the first time on a machine. It touches no state. Of a program that replays in pieces, it
/// prepares the first.
#[c_function]
pub unsafe fn devbound_program_prepare(
    device: i32,
    program: devbound_program,
    inputs: *const devbound_tensor,
    input_count: usize,
    concurrency: usize,
) -> Result<()> {
    borrowed(device, program).prepare_for(|signature| layouts(signature, inputs, input_count), concurrency)
}

/// Gets ready for `concurrency` calls at once whose shapes keep changing, in at most 10 seconds. `ranges` is like
/// `input0[0] = 1..8; input0[1] = 16..384 by 8`, or NULL. A size that it leaves out goes up to the file's bound or 512.
/// Calls of other shapes still work. A program whose shapes are fixed is prepared as by `devbound_program_prepare`.
#[c_function]
pub unsafe fn devbound_program_prepare_range(
    device: i32,
    program: devbound_program,
    ranges: *const c_char,
    concurrency: usize,
) -> Result<()> {
    let ranges = arguments::optional_text(ranges).unwrap_or_default().to_string_lossy();
    borrowed(device, program).prepare_range(&ranges, concurrency)
}

/// Another program over the same weights, with its state as it was at load. Either may be destroyed first.
#[c_function]
pub unsafe fn devbound_program_clone(
    device: i32,
    program: devbound_program,
    clone: *mut devbound_program,
) -> Result<()> {
    let clone = result(clone, "clone", 0)?;
    borrowed(device, program).try_clone().map(|made| *clone = made.handle)
}

/// As `devbound_program_clone`, with a copy of the present state and seed. The copy is queued on `stream`, in order
/// with the calls of both programs on any stream.
#[c_function]
pub unsafe fn devbound_program_fork(
    device: i32,
    program: devbound_program,
    stream: *mut c_void,
    fork: *mut devbound_program,
) -> Result<()> {
    let fork = result(fork, "fork", 0)?;
    borrowed(device, program).fork(&arguments::stream(device, stream)).map(|made| *fork = made.handle)
}

/// Makes `program` run what `replacement` does, with its weights and its state, and ends the handle `replacement`.
/// Other threads may go on calling: each call runs one or the other. The replacement is first prepared as the program
/// was. The counters go on, and pointers that last as long as the program still do. After a failure both handles are as
/// they were.
///
/// The replacement must take all inputs that the program takes, and give the same kind of outputs. Programs that share
/// a state are replaced only together, with `devbound_model_replace`.
#[c_function]
pub fn devbound_program_replace(device: i32, program: devbound_program, replacement: devbound_program) -> Result<()> {
    borrowed(device, program).replace(borrowed(device, replacement))
}

/// Puts the state, with that of methods which share it, back as it was at load. It is ordered with the calls before
/// and after it on any stream.
#[c_function]
pub unsafe fn devbound_program_reset(device: i32, program: devbound_program, stream: *mut c_void) -> Result<()> {
    borrowed(device, program).reset(&arguments::stream(device, stream))
}

/// Makes the random numbers of later calls repeatable, here and in methods that share the state. They are not the ones
/// that PyTorch draws from the same seed. Without this, each load and clone has a seed of its own.
#[c_function]
pub fn devbound_program_seed(device: i32, program: devbound_program, seed: u64) -> Result<()> {
    borrowed(device, program).seed(seed)
}
