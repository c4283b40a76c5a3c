//! Learns a library's inputs from its own input checks.
//!
//! No interface lists them, but each failed check names what it expected. So an input starts out wrong in every way
//! and is corrected one message at a time. Its device is checked last and stays wrong, so the model never runs.

use std::cmp::Reverse;
use std::ffi::CString;

use crate::aoti::file::obstacles::{LAST_CHECK, require_input_checks};
use crate::aoti::link::{Caller, Container};
use crate::device::Gpu;
use crate::error::{Error, Result, error, fail};
use crate::format::DType;
use crate::format::library::Library as Elf;
use crate::ops::{Place, Resources, Storage, Tensor};
use crate::plan::{Dims, Layout, MAX_RANK};
use crate::replay::Recorder;
use crate::signature::{Input, Spec};

enum Complaint {
    Type(DType),
    Size(usize, i64),
    TooSmall(usize, i64),
    TooLarge(usize, i64),
    Stride(usize, i64),
    Device { wants_cpu: bool },
}

fn parse(message: &str, input: usize) -> Option<Complaint> {
    let (_, text) = message.split_once(&format!("input_handles[{input}]: "))?;
    let mut numbers =
        text.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse::<i64>().ok());
    let first = numbers.next()?;
    let mut at = |make: fn(usize, i64) -> Complaint| {
        Some(make(Some(first as usize).filter(|&dim| dim < MAX_RANK)?, numbers.next()?))
    };
    match text {
        _ if text.starts_with("unmatched dtype") => DType::from_torch(first as i32).map(Complaint::Type),
        _ if text.starts_with("unmatched dim value") => at(Complaint::Size),
        _ if text.starts_with("dim value is too small") => at(Complaint::TooSmall),
        _ if text.starts_with("dim value is too large") => at(Complaint::TooLarge),
        _ if text.starts_with("unmatched stride value") => at(Complaint::Stride),
        _ => text.starts_with(LAST_CHECK).then(|| Complaint::Device { wants_cpu: text.contains("(cpu)") }),
    }
}

pub fn probe_inputs(gpu: &Gpu, resources: &Resources, container: &mut Container, elf: &Elf) -> Result<Vec<Input>> {
    let names = container.input_names()?;
    if !names.is_empty() {
        require_input_checks(elf)?;
    }
    let unknown =
        Layout { dtype: DType::Complex128, shape: [i64::MAX; MAX_RANK][..].into(), strides: [-1; MAX_RANK][..].into() };
    let mut tensors = vec![Tensor::whole(Storage::at(0, 0, Place::Nowhere), unknown); names.len()];
    let mut complain = |tensors: &[Tensor], index: usize| {
        let mut caller = Caller { gpu, resources, executor: &mut Recorder::default(), own_weights: None };
        let failure = container.run(&mut caller, tensors.iter().cloned()).err();
        let message = failure.as_ref().map(Error::to_string).unwrap_or_default();
        parse(&message, index)
            .ok_or_else(|| error!(DEVBOUND_ERROR_UNSUPPORTED, "cannot tell what input {index} is ({message})"))
    };
    names.iter().enumerate().map(|(index, name)| probe(&mut tensors, index, name, &mut complain)).collect()
}

/// Leaves `tensors[index]` such that it passes, so that the checks reach the next input.
fn probe(
    tensors: &mut [Tensor],
    index: usize,
    name: &str,
    complain: &mut impl FnMut(&[Tensor], usize) -> Result<Complaint>,
) -> Result<Input> {
    let mut min = [0; MAX_RANK];
    let mut max = [i64::MAX; MAX_RANK];
    let mut strides = [None; MAX_RANK];
    let mut rank = 0;
    let mut found_upper_bounds = false;
    let mut on_cpu = None;
    // A type, and two bounds and a stride per dimension, and the device twice.
    for _ in 0..3 * MAX_RANK + 3 {
        let complaint = complain(tensors, index)?;
        let layout = &mut tensors[index].layout;
        match complaint {
            Complaint::Type(dtype) => layout.dtype = dtype,
            Complaint::Size(dim, size) | Complaint::TooSmall(dim, size) | Complaint::TooLarge(dim, size) => {
                if !matches!(complaint, Complaint::TooLarge(..)) {
                    min[dim] = size;
                }
                if !matches!(complaint, Complaint::TooSmall(..)) {
                    max[dim] = size;
                }
                layout.shape[dim] = size;
                rank = rank.max(dim + 1);
            }
            Complaint::Stride(dim, stride) => {
                strides[dim] = Some(stride);
                layout.strides[dim] = stride;
                rank = rank.max(dim + 1);
            }
            Complaint::Device { wants_cpu } if found_upper_bounds => {
                on_cpu = Some(wants_cpu);
                break;
            }
            Complaint::Device { .. } => {
                found_upper_bounds = true;
                layout.shape = min[..].into();
            }
        }
    }
    let Some(on_cpu) = on_cpu else {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "the checks of input {index} contradict each other")
    };
    tensors[index].storage = Storage::at(0, 0, if on_cpu { Place::Cpu } else { Place::Device });

    if (0..rank).any(|dim| strides[dim] == Some(0) && max[dim] > 1) {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "input {index} was a broadcast view at export; export with a contiguous example"
        );
    }
    // A stride is compiled in unless a dynamic dimension lies inside it. The order of the others is settled later.
    let mut order: Vec<usize> = (0..rank).collect();
    order.sort_by_key(|&dim| (Reverse(strides[dim].unwrap_or(i64::MAX)), max[dim] == 1));
    let name = CString::new(name).unwrap_or_default();
    let dtype = tensors[index].layout.dtype;
    let spec = Spec { name, dtype, min: Dims::from_slice(&min[..rank]), max: Dims::from_slice(&max[..rank]) };
    Ok(Input::new(spec, order, strides[..rank].into(), on_cpu))
}
