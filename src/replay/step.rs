//! A step with real addresses: on a stream, or as nodes of a graph.

use smallvec::smallvec;

use crate::device::{Gpu, Stream};
use crate::driver::{Executable, Graph, Launch, Node, Nodes, RawStream};
use crate::error::Result;
use crate::kernel::{Guard, Kernel, Packed};
use crate::ops::{Code, Slots};
use crate::plan::operators::LibraryCall;
use crate::plan::{Address, KernelCall, Step, Work};

const WORD: usize = size_of::<usize>();

/// The seeds of a run's draws, given by the first.
#[derive(Clone, Copy, Default)]
pub struct Seeds(pub u64);

impl Seeds {
    /// Large and odd, so that nearby seeds do not give each other's draws.
    pub(super) const STRIDE: u64 = 0x9E37_79B9_7F4A_7C15;

    fn of(self, draw: u64) -> u64 {
        self.0.wrapping_add(draw.wrapping_mul(Self::STRIDE))
    }
}

/// What a launch is given beside its addresses. With the default, a failed check is a fault.
#[derive(Clone, Copy, Default)]
pub struct Patches {
    pub seeds: Seeds,
    pub guard: Guard,
}

#[derive(Clone, Copy)]
pub struct Runnable<'s> {
    pub step: &'s Step,
    /// Chosen for that step.
    pub code: &'s Code,
}

enum Kind<'s> {
    Kernel(&'s KernelCall, &'s Kernel),
    Library(&'s LibraryCall),
}

impl<'s> Runnable<'s> {
    #[inline]
    fn kind(self) -> Kind<'s> {
        match (&self.step.work, self.code) {
            (Work::Kernel(call), Code::Kernel(kernel)) => Kind::Kernel(call, kernel),
            (Work::Library(call), _) => Kind::Library(call),
            _ => unreachable!("a step with code is a launch or a library's"),
        }
    }

    pub fn note_queued(self, gpu: &Gpu, stream: Stream) {
        if let Code::Kernel(kernel) = self.code {
            gpu.note_queued(&kernel.label, stream);
        }
    }

    #[inline]
    fn with_launch<T>(
        self,
        gpu: &Gpu,
        resolve: impl Fn(Address) -> usize,
        patches: Patches,
        then: impl FnOnce(&Launch) -> Result<T>,
    ) -> Result<T> {
        let Kind::Kernel(call, kernel) = self.kind() else { unreachable!("only a kernel is launched") };
        let mut arguments = Packed::from_slice(&call.arguments);
        for operand in &self.step.operands {
            arguments[operand.slot..][..WORD].copy_from_slice(&resolve(operand.address).to_ne_bytes());
        }
        if let Some(seed) = call.seed {
            arguments[seed.slot..][..WORD].copy_from_slice(&patches.seeds.of(seed.draw).to_ne_bytes());
        }
        if let Some(guard) = &call.guard {
            let bytes = bytemuck::bytes_of(&patches.guard.0);
            arguments[guard.slot..][..bytes.len()].copy_from_slice(bytes);
        }
        for (slot, tiling) in &call.tensor_maps {
            let place = &mut arguments[*slot..];
            let (address, mask) = (usize::from_ne_bytes(place.as_chunks().0[0]), &place[WORD..2 * WORD]);
            let mut map = gpu.encode_tensor_map(address, tiling)?;
            map.0[WORD..].iter_mut().zip(mask).for_each(|(byte, kept)| *byte &= kept);
            place[..map.0.len()].copy_from_slice(&map.0);
        }
        let mut launch = Launch::new(&kernel.function, call.geometry, &call.attributes);
        launch.add_packed(&arguments);
        then(&launch)
    }

    fn slots(self, resolve: impl Fn(Address) -> usize) -> Slots {
        let mut slots = Slots::default();
        self.step.operands.iter().for_each(|operand| slots[operand.slot] = resolve(operand.address));
        slots
    }

    fn call_library(self, gpu: &Gpu, call: &LibraryCall, slots: Slots, stream: RawStream) -> Result<()> {
        // SAFETY: the operator made the call, its code and its operands from the same tensors.
        unsafe { self.code.queue_library(gpu, call, slots, stream) }
    }

    pub fn queue(self, gpu: &Gpu, resolve: impl Fn(Address) -> usize, patches: Patches, stream: Stream) -> Result<()> {
        match self.kind() {
            Kind::Kernel(_, kernel) => {
                self.with_launch(gpu, resolve, patches, |launch| kernel.queue(gpu, launch, stream))
            }
            Kind::Library(call) => {
                let slots = self.slots(resolve);
                let queue = || self.call_library(gpu, call, slots, stream.raw);
                if gpu.device.debug && !stream.is_capturing() {
                    return gpu.isolate(stream, queue, || format!("{call}, with operands {slots:x?}"));
                }
                queue()
            }
        }
    }

    /// Returns the nodes with which the step ends. A kernel has one.
    pub(super) fn add_to(
        self,
        gpu: &Gpu,
        resolve: impl Fn(Address) -> usize,
        patches: Patches,
        graph: &mut Graph,
        after: &[Node],
    ) -> Result<Nodes> {
        match self.kind() {
            Kind::Kernel(_, kernel) => {
                let early = match *after {
                    [only] if kernel.waits && gpu.is_kernel(only)? => Some(only),
                    _ => None,
                };
                let after = if early.is_some() { &[] } else { after };
                let node = self.with_launch(gpu, resolve, patches, |launch| gpu.add_kernel(graph, after, launch))?;
                early.map_or(Ok(()), |before| gpu.add_early_edge(graph, before, node)).map(|()| smallvec![node])
            }
            Kind::Library(call) => {
                gpu.add_captured(graph, after, |stream| self.call_library(gpu, call, self.slots(resolve), stream))
            }
        }
    }

    /// For a kernel, and the node that it was given.
    #[inline]
    pub(super) fn patch(
        self,
        gpu: &Gpu,
        resolve: impl Fn(Address) -> usize,
        patches: Patches,
        graph: &mut Executable,
        node: Node,
    ) -> Result<()> {
        self.with_launch(gpu, resolve, patches, |launch| gpu.update_kernel(graph, node, launch))
    }
}
