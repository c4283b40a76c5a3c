//! Running programs, and the rest of their lives once they are loaded.

use std::ffi::c_void;
use std::sync::Arc;

use smallvec::SmallVec;

use super::arguments::{self, result, slice};
use super::barrier::entry;
use super::{devbound_program, devbound_tensor};
use crate::device::Gpu;
use crate::error::{Error, Result, fail};
use crate::memory::Tensor;
use crate::plan::Layout;
use crate::program::{Call, Program};
use crate::runtime::{self, Runtime};
use crate::signature::Signature;
use crate::status::devbound_status;

#[inline]
pub(super) fn with_program<T>(
    device: i32,
    program: devbound_program,
    work: impl FnOnce(&Runtime, &Gpu, &Program) -> Result<T>,
) -> Result<T> {
    runtime::with(device, |runtime, gpu| work(runtime, gpu, &*runtime.handles.get(program)?))
}

/// Up to this many tensors, a call allocates nothing.
type Tensors<'a> = SmallVec<[Tensor<'a>; 32]>;

/// Adds the checked inputs and outputs to `tensors`, and the places of those to allocate to `wanted`.
///
/// # Safety
/// The sizes and strides of each tensor must stay readable for as long as `tensors` is used.
#[inline]
unsafe fn gather(
    runtime: &Runtime,
    gpu: &Gpu,
    (inputs, outputs): (&[devbound_tensor], &[devbound_tensor]),
    (tensors, wanted): (&mut Tensors, &mut Vec<usize>),
) -> Result<()> {
    for (role, given) in [("input", inputs), ("output", outputs)] {
        for (index, given) in given.iter().enumerate() {
            if tensors.len() >= inputs.len() && given.asks_for_allocation() {
                wanted.push(tensors.len());
                tensors.push(Tensor::ABSENT);
                continue;
            }
            let name = |error: Error| error.of(format_args!("{role} {index}"));
            // SAFETY: passed on from the caller.
            let (tensor, claim) = unsafe { given.parse() }.map_err(name)?;
            runtime.memory().check_program_argument(gpu, &tensor, claim).map_err(name)?;
            tensors.push(tensor);
        }
    }
    Ok(())
}

/// Runs the program. Tensors may be in host or device memory, with any strides. Host inputs are read during the call,
/// and host outputs are complete when it returns; device tensors are ordered on `stream`. An input that the model
/// changes in place is changed for the caller.
///
/// An output with NULL `data` and NULL `shape` is allocated on the device, row-major, for `devbound_tensor_release`.
/// Any other must match the result, and its descriptor is never written. Where the model returns Python's `None`, pass
/// such an empty descriptor, which stays empty. A refused call changes nothing.
///
/// Calls of a program with state run one at a time, in order across streams. A call that the host captures is outside
/// that order: the host orders its graph's launches against other calls and resets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_execute(
    device: i32,
    program: devbound_program,
    inputs: *const devbound_tensor,
    input_count: usize,
    outputs: *mut devbound_tensor,
    output_count: usize,
    stream: *mut c_void,
) -> devbound_status {
    let run = |runtime: &Runtime, gpu: &Gpu, program: &Program| {
        let (mut tensors, mut wanted) = (Tensors::new(), Vec::new());
        Signature::check_count("inputs", input_count, program.signature().inputs.len())?;
        Signature::check_count("outputs", output_count, program.signature().outputs.len())?;
        // SAFETY: here and below, the header states what each pointer must be.
        unsafe {
            let given = (slice(inputs, input_count, "inputs")?, slice(outputs, output_count, "outputs")?);
            gather(runtime, gpu, given, (&mut tensors, &mut wanted))?;
            let stream = arguments::stream(gpu, stream)?;
            program.execute(gpu, &mut Call { tensors: &mut tensors, input_count, wanted: &wanted, stream })?;
            for place in wanted.into_iter().filter(|place| !program.is_none(place - input_count)) {
                outputs.add(place - input_count).write(devbound_tensor::allocated(runtime, device, &tensors[place]));
            }
        }
        Ok(())
    };
    entry("devbound_execute", || {
        runtime::with(device, |runtime, gpu| {
            let outcome =
                runtime.handles.get::<Program>(program).and_then(|program| program.count(run(runtime, gpu, &program)));
            gpu.reap_if_due();
            outcome
        })
    })
}

/// Ends the handle at once. The memory is released when queued work, calls on other threads and any host graph are
/// done with it.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_destroy(device: i32, program: devbound_program) -> devbound_status {
    entry("devbound_destroy", || {
        runtime::clean_up(device, |runtime, gpu| {
            drop(runtime.handles.remove::<Program>(program)?);
            gpu.inspect(|gpu| gpu.reap());
            Ok(())
        })
    })
}

/// # Safety
/// `inputs` must be null or point to `count` tensors, whose sizes are readable.
pub(super) unsafe fn layouts(program: &Program, inputs: *const devbound_tensor, count: usize) -> Result<Vec<Layout>> {
    Signature::check_count("inputs", count, program.signature().inputs.len())?;
    let parse = |(index, input): (usize, &devbound_tensor)| {
        // SAFETY: passed on from the caller.
        unsafe { input.layout() }.map_err(|error| error.of(format_args!("input {index}")))
    };
    // SAFETY: passed on from the caller.
    unsafe { slice(inputs, count, "inputs") }?.iter().enumerate().map(parse).collect()
}

/// Allocates now all that `concurrency` calls at once will need for such inputs, whose `data` and `device` are not
/// looked at. That memory is never evicted or trimmed, and further calls at once wait their turn. It runs nothing, and
/// is only for programs that replay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_program_prepare(
    device: i32,
    program: devbound_program,
    inputs: *const devbound_tensor,
    input_count: usize,
    concurrency: usize,
) -> devbound_status {
    const MOST: usize = 1024;
    entry("devbound_program_prepare", || {
        if !(1..=MOST).contains(&concurrency) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "concurrency is {concurrency}, but must be 1 to {MOST}");
        }
        with_program(device, program, |_, gpu, program| {
            // SAFETY: here and below, the header states what each pointer must be.
            program.prepare(gpu, &unsafe { layouts(program, inputs, input_count) }?, concurrency)
        })
    })
}

/// Another program over the same weights, with its state as it was at load. Either may be destroyed first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_program_clone(
    device: i32,
    program: devbound_program,
    clone: *mut devbound_program,
) -> devbound_status {
    entry("devbound_program_clone", || {
        // SAFETY: as above.
        let clone = unsafe { result(clone, "clone", 0) }?;
        with_program(device, program, |runtime, gpu, program| {
            runtime.handles.insert(Arc::new(program.duplicate(gpu)?)).map(|handle| *clone = handle)
        })
    })
}

/// Puts the state, with that of methods which share it, back as it was at load. It is ordered with the calls before
/// and after it on any stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn devbound_program_reset(
    device: i32,
    program: devbound_program,
    stream: *mut c_void,
) -> devbound_status {
    entry("devbound_program_reset", || {
        // SAFETY: as above.
        with_program(device, program, |_, gpu, program| program.reset(gpu, unsafe { arguments::stream(gpu, stream) }?))
    })
}

/// Makes the random numbers of later calls repeatable, here and in methods that share the state. They are not the ones
/// that PyTorch draws from the same seed. Without this, each load and clone has a seed of its own.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_program_seed(device: i32, program: devbound_program, seed: u64) -> devbound_status {
    entry("devbound_program_seed", || {
        with_program(device, program, |_, _, program| {
            program.seed(seed);
            Ok(())
        })
    })
}
