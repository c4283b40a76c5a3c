//! A host's launch: its arguments checked against the kernel's parameters and the device's memory.

use std::sync::Arc;

use super::Kernel;
use crate::device::{Gpu, Stream};
use crate::driver::{Geometry, Launch};
use crate::error::{Error, Result, error, fail};
use crate::memory::{Claim, Memory, Tensor};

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
    pub fn of_tensor(gpu: &Gpu, memory: &Memory, tensor: &Tensor, claim: Claim) -> Result<Self> {
        memory.check_label(gpu, tensor, claim)?;
        Ok(Self::Pointer { address: tensor.address, start: tensor.range.start, bytes: tensor.range.len() })
    }

    /// Fills `slot`, and returns the address if the argument is one. Errors are predicates.
    #[inline(always)]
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

#[inline(always)]
fn fill(slot: &mut [u8], bytes: &[u8]) -> Result<()> {
    if bytes.len() != slot.len() {
        let (given, wanted) = (bytes.len(), slot.len());
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has {given} bytes, but the kernel's parameter has {wanted}");
    }
    slot.copy_from_slice(bytes);
    Ok(())
}

impl Kernel {
    #[inline(always)]
    pub fn launch(
        self: &Arc<Self>,
        gpu: &Gpu,
        memory: &Memory,
        geometry: Geometry,
        arguments: &[impl Given],
        stream: Stream,
    ) -> Result<()> {
        if arguments.len() != self.function.parameters.len() {
            return Err(self.blame_count(arguments.len()));
        }
        self.admit(gpu, geometry)?;
        // Not a `Packed`, which takes longer to zero than the checks take.
        match [0; 128].get_mut(..self.function.argument_bytes()).filter(|_| !stream.is_capturing()) {
            Some(packed) => {
                self.pack(gpu, memory, arguments, packed, drop)?;
                self.queue_packed(gpu, geometry, packed, stream)
            }
            None => self.launch_large_or_captured(gpu, memory, geometry, arguments, stream),
        }
    }

    #[cold]
    #[inline(never)]
    fn launch_large_or_captured(
        self: &Arc<Self>,
        gpu: &Gpu,
        memory: &Memory,
        geometry: Geometry,
        arguments: &[impl Given],
        stream: Stream,
    ) -> Result<()> {
        let (mut packed, mut used) = (vec![0; self.function.argument_bytes()], Vec::new());
        self.pack(gpu, memory, arguments, &mut packed, |address| used.push(address))?;
        if stream.is_capturing() {
            memory.hold_if_captured(gpu, stream, used)?;
            gpu.keep_for(stream, self.clone())?;
        }
        self.queue_packed(gpu, geometry, &packed, stream)
    }

    #[inline(always)]
    fn pack(
        &self,
        gpu: &Gpu,
        memory: &Memory,
        arguments: &[impl Given],
        packed: &mut [u8],
        mut note_pointer: impl FnMut(usize),
    ) -> Result<()> {
        for (index, (argument, range)) in arguments.iter().zip(&self.function.parameters).enumerate() {
            let packing = match argument.read(gpu, memory) {
                Ok(argument) => argument.pack(gpu, memory, &mut packed[range.clone()]),
                Err(error) => Err(error),
            };
            match packing {
                Ok(address) => address.into_iter().for_each(&mut note_pointer),
                Err(error) => return Err(self.blame_argument(index, error)),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn queue_packed(&self, gpu: &Gpu, geometry: Geometry, arguments: &[u8], stream: Stream) -> Result<()> {
        let queued = self.queue(gpu, Launch { function: &self.function, geometry, attributes: &[], arguments }, stream);
        gpu.note_queued(&self.label, stream);
        queued
    }

    #[cold]
    #[inline(never)]
    fn blame_count(&self, given: usize) -> Error {
        let (name, wanted) = (&self.name, self.function.parameters.len());
        error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "kernel {name} takes {wanted} arguments, but {given} were given")
    }

    #[cold]
    fn blame_argument(&self, index: usize, error: Error) -> Error {
        error.of(format_args!("argument {index} of kernel {}", self.name))
    }
}
