//! Writes a program's [`Signature`], which no interface of the library states.
//!
//! The evidence is taken in this order: the library's own input checks, the bounds that a method states, the generated
//! source or else dry runs, the signature that the exporter states, and the caller's declarations.

mod bounds;
mod narrowing;
mod order;
mod probe;
pub mod reads;
mod trials;
mod walks;
mod wrapper;

use self::probe::probe_inputs;
use super::link::Container;
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::format::TensorSpec;
use crate::format::library::Library as Elf;
use crate::format::pte::Method;
use crate::ops::Resources;
use crate::signature::{Input, Signature, Spec};

/// As much as is known before the first dry run.
pub fn outline(
    gpu: &Gpu,
    resources: &Resources,
    container: &mut Container,
    elf: &Elf,
    method: Option<&Method>,
) -> Result<Signature> {
    let probed = probe_inputs(gpu, resources, container, elf)?;
    let Some(method) = method else { return Ok(Signature::new(probed, vec![None; container.output_count])) };
    if (method.delegate_inputs.len(), method.delegate_output_count) != (probed.len(), container.output_count) {
        fail!(DEVBOUND_ERROR_INVALID_FILE, "the method and its library disagree on the number of tensors");
    }
    let outputs = method.outputs.iter().map(|stated| Some(Spec::stated(stated)));
    Ok(Signature::new(method_inputs(method, probed)?, outputs.collect()))
}

/// The method's inputs: what the library's checks say, within the bounds that the file states.
fn method_inputs(method: &Method, probed: Vec<Input>) -> Result<Vec<Input>> {
    let unused = |stated: &TensorSpec| {
        Input::new(Spec::stated(stated), stated.dim_order.clone(), vec![None; stated.dims.len()], false)
    };
    let mut inputs: Vec<Input> = method.inputs.iter().map(unused).collect();
    for (&index, mut input) in method.delegate_inputs.iter().zip(probed) {
        let stated = &inputs[index].spec;
        if stated.dtype != input.spec.dtype || stated.max.len() != input.spec.max.len() {
            fail!(
                DEVBOUND_ERROR_INVALID_FILE,
                "input {index} is {stated} in the method, but {} in its library",
                input.spec
            );
        }
        input.spec.max.iter_mut().zip(&stated.max).for_each(|(max, &bound)| *max = bound.min(*max));
        inputs[index] = input;
    }
    Ok(inputs)
}
