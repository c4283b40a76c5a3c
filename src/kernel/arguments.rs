//! A host's launch: its arguments checked against the kernel's parameters and the device's memory.

use std::sync::Arc;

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
    /// `stream` is asked for last: the loads of the checks miss the cache, and can overlap only while no driver call
    /// comes between them.
    pub fn launch(
        self: &Arc<Self>,
        gpu: &Gpu,
        memory: &Memory,
        geometry: Geometry,
        arguments: &[impl Given],
        stream: impl FnOnce() -> Result<Stream>,
    ) -> Result<()> {
        let (name, wanted, given) = (&self.name, self.function.parameters.len(), arguments.len());
        if given != wanted {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "kernel {name} takes {wanted} arguments, but {given} were given");
        }
        self.admit(gpu, geometry)?;
        // A `SmallVec` would add a fifteenth to the instructions of a launch.
        let (mut few, mut many) = ([[0; size_of::<usize>()]; 32], Vec::new());
        if given > few.len() {
            many.resize(given, few[0]);
        }
        let addresses = if many.is_empty() { &mut few[..] } else { &mut many };
        let mut launch = Launch::new(&self.function, geometry, &[]);
        for (index, (argument, slot)) in arguments.iter().zip(addresses).enumerate() {
            let added = argument.read(gpu, memory).and_then(|argument| match argument {
                Argument::Value(bytes) => launch.add(bytes),
                Argument::Pointer { address, start, bytes } => {
                    *slot = address.to_ne_bytes();
                    launch.add(slot)?;
                    if (address, bytes) == (0, 0) { Ok(()) } else { memory.check_reachable(gpu, start, bytes) }
                }
            });
            added.map_err(|error| error.of(format_args!("argument {index} of kernel {name}")))?;
        }
        let stream = stream()?;
        if stream.is_capturing() {
            self.keep_for_graph(gpu, memory, arguments, stream)?;
        }
        let queued = self.queue(gpu, &launch, stream);
        gpu.note_queued(&self.label, stream);
        queued
    }

    #[cold]
    fn keep_for_graph(
        self: &Arc<Self>,
        gpu: &Gpu,
        memory: &Memory,
        arguments: &[impl Given],
        stream: Stream,
    ) -> Result<()> {
        let start = |argument| match argument {
            Ok(Argument::Pointer { start, .. }) if start != 0 => Some(start),
            _ => None,
        };
        memory.hold_if_captured(gpu, stream, arguments.iter().filter_map(|it| start(it.read(gpu, memory))))?;
        gpu.keep_for(stream, self.clone())
    }
}
