//! A host's launch: its arguments checked against the kernel's parameters and the device's memory.

use std::sync::Arc;

use super::{Kernel, Packed};
use crate::device::{Gpu, Stream};
use crate::driver::Launch;
use crate::error::{Result, fail};
use crate::memory::{Claim, Memory, RealTensor};
use crate::plan::Geometry;

pub enum Argument<'a> {
    Value(&'a [u8]),
    /// The `bytes` from `start` on must be there. NULL passes if there are none.
    Pointer {
        address: usize,
        start: usize,
        bytes: usize,
    },
}

/// An argument as the host gives it.
pub trait Given {
    /// Errors are predicates.
    fn read(&self, gpu: &Gpu, memory: &Memory) -> Result<Argument<'_>>;
}

impl Argument<'_> {
    /// Errors are predicates.
    pub fn of_tensor(gpu: &Gpu, memory: &Memory, tensor: &RealTensor, claim: Claim) -> Result<Self> {
        memory.check_label(gpu, tensor, claim)?;
        Ok(Self::Pointer { address: tensor.address, start: tensor.range.start, bytes: tensor.range.len() })
    }

    /// Fills `slot`, and returns the address if the argument is one. Errors are predicates.
    #[inline]
    fn pack(self, gpu: &Gpu, memory: &Memory, slot: &mut [u8]) -> Result<Option<usize>> {
        match self {
            Self::Value(bytes) => fill(slot, bytes).map(|()| None),
            Self::Pointer { address: 0, bytes: 0, .. } => fill(slot, &0usize.to_ne_bytes()).map(|()| None),
            Self::Pointer { address, start, bytes } => {
                fill(slot, &address.to_ne_bytes())?;
                memory.check_reachable(gpu, start, bytes).map(|()| Some(start))
            }
        }
    }
}

#[inline]
fn fill(slot: &mut [u8], bytes: &[u8]) -> Result<()> {
    if bytes.len() != slot.len() {
        let (given, wanted) = (bytes.len(), slot.len());
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has {given} bytes, but the kernel's parameter has {wanted}");
    }
    slot.copy_from_slice(bytes);
    Ok(())
}

impl Kernel {
    #[inline]
    pub fn launch(
        self: &Arc<Self>,
        gpu: &Gpu,
        memory: &Memory,
        geometry: Geometry,
        arguments: &[impl Given],
        stream: Stream,
    ) -> Result<()> {
        let (name, parameters) = (&self.name, &self.function.parameters);
        if arguments.len() != parameters.len() {
            let (wanted, given) = (parameters.len(), arguments.len());
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "kernel {name} takes {wanted} arguments, but {given} were given");
        }
        self.admit(gpu, geometry)?;
        let (mut packed, mut captured) = (Packed::from_elem(0, self.function.argument_bytes()), Vec::new());
        for (index, (argument, range)) in arguments.iter().zip(parameters).enumerate() {
            let packing =
                argument.read(gpu, memory).and_then(|read| read.pack(gpu, memory, &mut packed[range.clone()]));
            let address = packing.map_err(|error| error.of(format_args!("argument {index} of kernel {name}")))?;
            if stream.is_capturing() {
                captured.extend(address);
            }
        }
        if stream.is_capturing() {
            memory.hold_if_captured(gpu, stream, captured)?;
            gpu.keep_for(stream, self.clone())?;
        }
        let launch = Launch { function: &self.function, geometry, attributes: &[], arguments: &packed };
        let queued = self.queue(gpu, launch, stream);
        gpu.note_queued(&self.label, stream);
        queued
    }
}
