//! Asking about a program: its counters, its inputs and outputs, and its metadata.

use std::ffi::c_char;
use std::ptr::null;

use super::arguments::{Growing, result, slice, write_growing};
use super::barrier::c_function;
use super::load::PRECISIONS;
use super::program::{borrowed, layouts};
use super::{DEVBOUND_MAX_RANK, devbound_dtype, devbound_precision, devbound_program, devbound_tensor};
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::format::DType;
use crate::program::{Program, Record};
use crate::signature::{Change, Signature, Spec};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct devbound_program_info {
    /// Set this to `sizeof(devbound_program_info)`.
    pub size: usize,
    pub input_count: usize,
    pub output_count: usize,
    /// NULL if a whole call can be replayed as a CUDA graph, and otherwise why not. It lasts as long as the program.
    pub why_not_replayed: *const c_char,
    /// With those that it shares with clones and other methods.
    pub weight_bytes: usize,
    /// The buffers that calls have been seen to update.
    pub state_bytes: usize,
    pub scratch_bytes: usize,
    /// How many sets of input shapes have a plan now.
    pub plans: usize,
    pub calls: u64,
    /// The calls that ran as one graph.
    pub replays: u64,
    pub evictions: u64,
    pub failures: u64,
    /// The one in force, and so never the default.
    pub precision: devbound_precision,
    /// Whether the program has been seen to leave such work to cuDNN or cuBLASLt, so that the precision matters. For a
    /// program that cannot be recorded, that is known after a call.
    pub has_float32_convolutions: u32,
    pub has_float32_products: u32,
    /// 1 if it was compiled for the CPU, and so computes there.
    pub runs_on_cpu: u64,
    /// For `devbound_program_get_metadata`.
    pub metadata_count: usize,
    /// NULL if a bad index fails only its call, and otherwise why it would end the GPU's context. For a program that cannot
    /// be recorded, that is known after a call. It lasts as long as the program.
    pub why_unguarded: *const c_char,
    /// The same for two loads of one model, and different once its files hold another. NULL after an update of its
    /// weights. It lasts as long as the program. Compare only those from one version of devbound.
    pub fingerprint: *const c_char,
    /// The kernels in the file, and how many of them are proved to stay inside their tensors at each call's sizes.
    pub generated_kernels: usize,
    pub proved_kernels: usize,
    /// NULL if all are, and otherwise a line for each reason why not. It lasts as long as the program.
    pub why_unproved: *const c_char,
    /// The calls that had a plan and no graph, and were launched kernel by kernel.
    pub launched: u64,
    /// The calls that had to make their plan first.
    pub planned: u64,
    /// In a program that cannot be replayed whole: how often a piece of a call ran as a graph.
    pub replayed_pieces: u64,
    /// NULL unless the program could be replayed, and most of its calls were not. It lasts as long as the program.
    pub why_few_replays: *const c_char,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_program_info {}

/// Whether calls change an input in place.
pub type devbound_change = u64;
/// They only read it.
pub const DEVBOUND_CHANGE_NEVER: devbound_change = 0;
/// Only a run can tell, as for a program that cannot be recorded.
pub const DEVBOUND_CHANGE_POSSIBLE: devbound_change = 1;
/// They write to it.
pub const DEVBOUND_CHANGE_CERTAIN: devbound_change = 2;

/// An input or output of a program. Its pointers last as long as the program.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct devbound_tensor_info {
    /// Set this to `sizeof(devbound_tensor_info)`.
    pub size: usize,
    /// As the compiled code has it.
    pub name: *const c_char,
    /// The range of each size; they are equal where it is fixed. `INT64_MAX` means no bound.
    pub min_shape: *const i64,
    pub max_shape: *const i64,
    /// -1, and the type all zero, for an output that is `None` or that only running the model reveals.
    pub ndim: i32,
    pub dtype: devbound_dtype,
    /// 1 for an output that is Python's `None`. For a program that cannot be recorded, that is known after a call.
    pub is_none: u64,
    /// The keywords, keys and positions that lead to it in the Python call, with dots between them, as in
    /// "attention_mask" or "past.0.key". If no key leads to it, it is "input0", "output1" and so on, by its index. No
    /// two inputs have one path, nor two outputs.
    pub path: *const c_char,
    /// For an input, one of `DEVBOUND_CHANGE_*`.
    pub change: devbound_change,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_tensor_info {}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct devbound_shape {
    pub ndim: i32,
    pub dtype: devbound_dtype,
    pub shape: [i64; DEVBOUND_MAX_RANK],
}

impl devbound_shape {
    pub(super) fn new(dtype: DType, sizes: &[i64]) -> Self {
        let shape = std::array::from_fn(|dim| sizes.get(dim).copied().unwrap_or(0));
        Self { ndim: sizes.len() as i32, dtype: dtype.into(), shape }
    }
}

fn info_of(program: &Program) -> devbound_program_info {
    let info = program.info();
    let proofs = program.kernel_proofs();
    let why_unproved = Some(proofs.why_unproved.join("\n")).filter(|lines| !lines.is_empty());
    devbound_program_info {
        size: 0,
        input_count: program.signature().inputs.len(),
        output_count: program.signature().outputs.len(),
        why_not_replayed: program
            .why_not_replayed()
            .map_or(null(), |reason| program.record.keep_text(reason.to_bytes())),
        weight_bytes: info.weight_bytes,
        state_bytes: info.state_bytes,
        scratch_bytes: info.scratch_bytes,
        plans: info.plans,
        calls: info.calls,
        replays: info.replays,
        launched: info.launched,
        planned: info.planned,
        replayed_pieces: info.replayed_pieces,
        why_few_replays: info.why_few_replays.map_or(null(), |reason| program.record.keep_text(reason)),
        evictions: info.evictions,
        failures: info.failures,
        precision: PRECISIONS.iter().find(|(_, it)| *it == info.precision).map_or(0, |&(number, _)| number),
        has_float32_convolutions: info.has_float32_convolutions.into(),
        has_float32_products: info.has_float32_products.into(),
        runs_on_cpu: info.runs_on_cpu.into(),
        fingerprint: program.fingerprint().map_or(null(), |text| program.record.keep_text(text)),
        generated_kernels: proofs.generated,
        proved_kernels: proofs.proved,
        why_unproved: why_unproved.map_or(null(), |lines| program.record.keep_text(lines)),
        metadata_count: program.interface().metadata.len(),
        why_unguarded: program.why_unguarded().map_or(null(), |reason| program.record.keep_text(reason.to_bytes())),
    }
}

/// It does not wait for the GPU, and also answers after a fatal fault.
#[c_function]
pub unsafe fn devbound_program_get_info(
    device: i32,
    program: devbound_program,
    info: *mut devbound_program_info,
) -> Result<()> {
    let read = || borrowed(device, program).with_counters(info_of);
    write_growing(info, "info", read)
}

/// An entry of the exporter's metadata, in the order of the keys: a .pt2's own, or a .pte's compile specs and the
/// values of its constant methods. "in_spec" and "out_spec" have the whole nesting of the inputs and outputs, as
/// PyTorch writes it. The strings last as long as the program.
#[c_function]
pub unsafe fn devbound_program_get_metadata(
    device: i32,
    program: devbound_program,
    index: usize,
    key: *mut *const c_char,
    value: *mut *const c_char,
) -> Result<()> {
    let (key, value) = (result(key, "key", null())?, result(value, "value", null())?);
    (*key, *value) = borrowed(device, program).with(|_, program| {
        let (key, value) = nth("entry", index, program.interface().metadata.iter())?;
        Ok((program.record.keep_text(key), program.record.keep_text(value)))
    })?;
    Ok(())
}

fn nth<T>(what: &str, index: usize, mut all: impl ExactSizeIterator<Item = T>) -> Result<T> {
    let count = all.len();
    all.nth(index)
        .ok_or_else(|| error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "there is no {what} {index}: the program has {count}"))
}

fn describe(record: &Record, spec: Option<&Spec>, path: &str) -> devbound_tensor_info {
    let unknown =
        devbound_tensor_info { name: c"".as_ptr(), ndim: -1, path: record.keep_text(path), ..Default::default() };
    spec.map_or(unknown, |spec| devbound_tensor_info {
        name: record.keep_text(spec.name.to_bytes()),
        min_shape: record.keep_sizes(&spec.min),
        max_shape: record.keep_sizes(&spec.max),
        ndim: spec.min.len() as i32,
        dtype: spec.dtype.into(),
        ..unknown
    })
}

#[c_function]
pub unsafe fn devbound_program_get_input(
    device: i32,
    program: devbound_program,
    index: usize,
    info: *mut devbound_tensor_info,
) -> Result<()> {
    let read = |_: &Gpu, program: &Program| {
        let input = nth("input", index, program.signature().inputs.iter())?;
        let info = describe(&program.record, Some(&input.spec), &program.interface().input_paths[index]);
        let change = match input.change {
            Change::Never => DEVBOUND_CHANGE_NEVER,
            Change::Possible => DEVBOUND_CHANGE_POSSIBLE,
            Change::Certain => DEVBOUND_CHANGE_CERTAIN,
        };
        Ok(devbound_tensor_info { change, ..info })
    };
    write_growing(info, "info", || borrowed(device, program).with(read))
}

/// For dynamic shapes the ranges are a guide; `devbound_program_output_shapes` is exact.
#[c_function]
pub unsafe fn devbound_program_get_output(
    device: i32,
    program: devbound_program,
    index: usize,
    info: *mut devbound_tensor_info,
) -> Result<()> {
    let read = |_: &Gpu, program: &Program| {
        let output = nth("output", index, program.signature().outputs.iter())?;
        let info = describe(&program.record, output.spec.as_ref(), &program.interface().output_paths[index]);
        Ok(devbound_tensor_info { is_none: output.is_none().into(), ..info })
    };
    write_growing(info, "info", || borrowed(device, program).with(read))
}

/// What the outputs would be for such inputs, whose `data` and `device` are not looked at. It launches nothing. It is
/// `DEVBOUND_ERROR_UNSUPPORTED` where only running the model tells. An output that is `None` gets an `ndim` of -1.
#[c_function]
pub unsafe fn devbound_program_output_shapes(
    device: i32,
    program: devbound_program,
    inputs: *const devbound_tensor,
    input_count: usize,
    shapes: *mut devbound_shape,
    output_count: usize,
) -> Result<()> {
    borrowed(device, program).with(|gpu, program| {
        Signature::check_count("outputs", output_count, program.signature().outputs.len())?;
        let outputs = program.output_layouts(gpu, &layouts(program.signature(), inputs, input_count)?)?;
        for (index, layout) in outputs.iter().enumerate() {
            let none = devbound_shape { ndim: -1, ..Default::default() };
            let described = layout.as_ref().map_or(none, |layout| devbound_shape::new(layout.dtype, &layout.shape));
            result(shapes.wrapping_add(index), "shapes", described)?;
        }
        Ok(())
    })
}

/// Completes the shapes of a call's inputs. A size of -1, or every size of an input whose `ndim` is -1, is chosen: as the
/// given sizes demand, or else as its least, from 2. The types are filled in too. Sizes that the program would not take
/// are `DEVBOUND_ERROR_TENSOR_MISMATCH`, and then nothing is written.
#[c_function]
pub unsafe fn devbound_program_input_shapes(
    device: i32,
    program: devbound_program,
    shapes: *mut devbound_shape,
    input_count: usize,
) -> Result<()> {
    borrowed(device, program).with(|_, program| {
        let signature = program.signature();
        Signature::check_count("inputs", input_count, signature.inputs.len())?;
        let given = slice(shapes, input_count, "shapes")?.iter();
        let sizes =
            signature.complete_given(given.map(|it| (it.ndim != -1).then_some((it.ndim.into(), &it.shape[..]))))?;
        for (index, (input, sizes)) in signature.inputs.iter().zip(&sizes).enumerate() {
            shapes.add(index).write(devbound_shape::new(input.spec.dtype, sizes));
        }
        Ok(())
    })
}
