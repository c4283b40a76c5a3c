//! A host's launch: its arguments checked against the kernel's parameters and the device's memory.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Kernel, Packed};
use crate::device::{Gpu, Stream};
use crate::driver::{Launch, RawStream};
use crate::error::{Result, fail};
use crate::memory::{Claim, Memory, Tensor};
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

/// An argument whose parameter the driver can read where the host has it.
pub enum Plain<'a> {
    Value { start: NonNull<u8>, bytes: usize },
    Pointer { address: &'a *const c_void, bytes: usize },
}

/// An argument as the host gives it.
pub trait Given {
    fn plain(&self) -> Option<Plain<'_>>;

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

fn fill(slot: &mut [u8], bytes: &[u8]) -> Result<()> {
    if bytes.len() != slot.len() {
        let (given, wanted) = (bytes.len(), slot.len());
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has {given} bytes, but the kernel's parameter has {wanted}");
    }
    slot.copy_from_slice(bytes);
    Ok(())
}

#[cold]
#[inline(never)]
fn is_usable(gpu: &Gpu, memory: &Memory, address: usize, bytes: usize) -> bool {
    (address, bytes) == (0, 0) || memory.check_reachable(gpu, address, bytes).is_ok()
}

const MOST_PLAIN_ARGUMENTS: usize = 32;

impl Kernel {
    /// `geometry` is a function so that it is read when needed, and not carried across the checks.
    #[inline(always)]
    pub fn launch(
        self: &Arc<Self>,
        gpu: &Gpu,
        memory: &Memory,
        geometry: impl Fn() -> Geometry,
        arguments: &[impl Given],
        stream: RawStream,
    ) -> Result<()> {
        let mut pointers = [MaybeUninit::uninit(); MOST_PLAIN_ARGUMENTS];
        let is_plainly_right = !gpu.device.debug
            && self.is_admitted(gpu, geometry())
            && self.point_to_plain(gpu, memory, arguments, &mut pointers);
        // Asked last: the loads above miss the cache, and can overlap only while no driver call comes between them.
        let stream = gpu.stream(stream)?;
        if !is_plainly_right || stream.is_capturing() {
            return self.check_and_launch(gpu, memory, geometry(), arguments, stream);
        }
        // SAFETY: there is a pointer for each parameter, to as many bytes as that has.
        let queued = unsafe { gpu.launch_unpacked(&self.function, geometry(), pointers.as_ptr().cast(), stream.raw) };
        gpu.note_queued(&self.label, stream);
        queued
    }

    /// True if every argument is plain and right. What is wrong with one is for `check_and_launch` to say.
    #[inline(always)]
    fn point_to_plain(
        &self,
        gpu: &Gpu,
        memory: &Memory,
        arguments: &[impl Given],
        pointers: &mut [MaybeUninit<*const u8>],
    ) -> bool {
        let (parameters, recent) = (&self.function.parameters[..], &*memory.recent);
        if arguments.len() != parameters.len() || arguments.len() > pointers.len() {
            return false;
        }
        for ((argument, range), pointer) in arguments.iter().zip(parameters).zip(pointers) {
            let (start, bytes) = match argument.plain() {
                Some(Plain::Value { start, bytes }) => (start, bytes),
                Some(Plain::Pointer { address, bytes })
                    if recent.has(address.addr(), bytes) || is_usable(gpu, memory, address.addr(), bytes) =>
                {
                    (NonNull::from_ref(address).cast(), size_of_val(address))
                }
                _ => return false,
            };
            if bytes != range.end - range.start {
                return false;
            }
            pointer.write(start.as_ptr());
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn check_and_launch(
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
            captured.extend(address.filter(|_| stream.is_capturing()));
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
