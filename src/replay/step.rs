//! A step with real addresses: on a stream, or as nodes of a graph.

use smallvec::smallvec;

use crate::device::{Gpu, Stream};
use crate::driver::{Executable, Graph, Launch, Node, Nodes, RawStream};
use crate::error::Result;
use crate::kernel::{Guard, Kernel, Packed};
use crate::ops::Code;
use crate::plan::{Address, KernelArgument, KernelCall, Step, Work};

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

impl<'s> Runnable<'s> {
    fn launch(self) -> Option<(&'s KernelCall, &'s Kernel)> {
        match (&self.step.work, self.code) {
            (Work::Kernel(call), Code::Kernel(kernel)) => Some((call, kernel)),
            _ => None,
        }
    }

    pub fn note_queued(self, gpu: &Gpu, stream: Stream) {
        if let Code::Kernel(kernel) = self.code {
            gpu.note_queued(&kernel.label, stream);
        }
    }

    fn with_launch<T>(
        self,
        gpu: &Gpu,
        resolve: impl Fn(Address) -> usize,
        patches: Patches,
        then: impl FnOnce(&Launch) -> Result<T>,
    ) -> Result<T> {
        let (call, kernel) = self.launch().expect("only a kernel is launched");
        let address_of = |operand: usize| resolve(self.step.operands[operand].address);
        let mut packed = Packed::new();
        for argument in &call.arguments {
            match argument {
                KernelArgument::Scalars(bytes) => packed.extend_from_slice(bytes),
                KernelArgument::Pointer { operand } => packed.extend_from_slice(&address_of(*operand).to_ne_bytes()),
                KernelArgument::Seed { draw } => packed.extend_from_slice(&patches.seeds.of(*draw).to_ne_bytes()),
                KernelArgument::Guard => packed.extend_from_slice(bytemuck::bytes_of(&patches.guard)),
                KernelArgument::TensorMap { operand, tiling, mask } => {
                    let mut map = gpu.encode_tensor_map(address_of(*operand), tiling)?;
                    for (byte, kept) in map.0[size_of::<u64>()..].iter_mut().zip(mask) {
                        *byte &= kept;
                    }
                    packed.extend_from_slice(&map.0);
                }
            }
        }
        let mut launch = Launch::new(&kernel.function, call.geometry, &call.attributes);
        launch.add_packed(&packed);
        then(&launch)
    }

    /// For a step that is not a launch.
    fn call(self, gpu: &Gpu, resolve: impl Fn(Address) -> usize, stream: RawStream) -> Result<()> {
        match (&self.step.work, self.code) {
            (Work::Library(call), code) => {
                let address_of = |role| self.step.operand(role).map_or(0, |operand| resolve(operand.address));
                // SAFETY: the operator made the call, its code and its operands from the same tensors.
                unsafe { code.queue_library(gpu, call, address_of, stream) }
            }
            (Work::Host(call), Code::Host(operator)) => operator.queue(gpu, call, &self.addresses(resolve), stream),
            _ => unreachable!("a step with code is a launch, a library's or the host's"),
        }
    }

    fn addresses(self, resolve: impl Fn(Address) -> usize) -> Vec<usize> {
        self.step.operands.iter().map(|operand| resolve(operand.address)).collect()
    }

    pub fn queue(self, gpu: &Gpu, resolve: impl Fn(Address) -> usize, patches: Patches, stream: Stream) -> Result<()> {
        if let Some((_, kernel)) = self.launch() {
            return self.with_launch(gpu, resolve, patches, |launch| kernel.queue(gpu, launch, stream));
        }
        let queue = || self.call(gpu, &resolve, stream.raw);
        if gpu.device.debug && !stream.is_capturing() {
            let describe = || format!("{}, with operands {:x?}", self.step.work, self.addresses(&resolve));
            return gpu.isolate(stream, queue, describe);
        }
        queue()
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
        let Some((_, kernel)) = self.launch() else {
            return gpu.add_captured(graph, after, |stream| self.call(gpu, resolve, stream));
        };
        let early = match *after {
            [only] if kernel.waits() && gpu.is_kernel(only)? => Some(only),
            _ => None,
        };
        let after = if early.is_some() { &[] } else { after };
        let node = self.with_launch(gpu, resolve, patches, |launch| gpu.add_kernel(graph, after, launch))?;
        early.map_or(Ok(()), |before| gpu.add_early_edge(graph, before, node)).map(|()| smallvec![node])
    }

    /// For a kernel, and the node that it was given.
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
