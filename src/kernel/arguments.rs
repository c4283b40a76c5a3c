//! A host's launch: its arguments checked against the kernel's parameters and the device's memory.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::Kernel;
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
}

impl Kernel {
    pub fn launch(
        self: &Arc<Self>,
        gpu: &Gpu,
        memory: &Memory,
        geometry: Geometry,
        arguments: &[impl Given],
        stream: Stream,
    ) -> Result<()> {
        let (name, wanted, given) = (&self.name, self.function.parameters.len(), arguments.len());
        if given != wanted {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "kernel {name} takes {wanted} arguments, but {given} were given");
        }
        self.admit(gpu, geometry)?;
        let mut addresses: SmallVec<[_; 32]> = smallvec![[0; size_of::<usize>()]; given];
        let mut used: SmallVec<[usize; 32]> = SmallVec::new();
        let mut launch = Launch::new(&self.function, geometry, &[]);
        for (index, (argument, slot)) in arguments.iter().zip(&mut addresses).enumerate() {
            let added = argument.read(gpu, memory).and_then(|argument| match argument {
                Argument::Value(bytes) => launch.add(bytes),
                Argument::Pointer { address, start, bytes } => {
                    *slot = address.to_ne_bytes();
                    launch.add(slot)?;
                    if (address, bytes) == (0, 0) {
                        return Ok(());
                    }
                    used.push(start);
                    memory.check_reachable(gpu, start, bytes)
                }
            });
            added.map_err(|error| error.of(format_args!("argument {index} of kernel {name}")))?;
        }
        if stream.is_capturing() {
            memory.hold_if_captured(gpu, stream, used)?;
            gpu.keep_for(stream, self.clone())?;
        }
        let queued = self.queue(gpu, &launch, stream);
        gpu.note_queued(&self.label, stream);
        queued
    }
}
