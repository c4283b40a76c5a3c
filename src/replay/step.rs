//! A step with real addresses: on a stream, or as nodes of a graph.

use smallvec::smallvec;

use crate::device::{Gpu, Stream};
use crate::driver::{Executable, Graph, Launch, Node, Nodes, RawStream, STARTS_EARLY};
use crate::error::Result;
use crate::kernel::{Guard, Packed};
use crate::nvidia::in_host_capture;
use crate::ops::Code;
use crate::plan::{Address, KernelArgument, Step, Work};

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

/// A step with all that it needs to be queued.
pub struct Runnable<'s, Resolve> {
    pub step: &'s Step,
    /// Chosen for that step.
    pub code: &'s Code,
    /// Gives the real address.
    pub resolve: Resolve,
    pub seeds: Seeds,
    /// With the default, a failed check is a fault.
    pub guard: Guard,
}

impl<Resolve: Fn(Address) -> usize> Runnable<'_, Resolve> {
    fn address_of(&self, operand: usize) -> usize {
        (self.resolve)(self.step.operands[operand].address)
    }

    fn addresses(&self) -> Vec<usize> {
        (0..self.step.operands.len()).map(|operand| self.address_of(operand)).collect()
    }

    fn with_launch<T>(&self, gpu: &Gpu, then: impl FnOnce(&Launch) -> Result<T>) -> Result<T> {
        let (Work::Kernel(call), Code::Kernel(kernel)) = (&self.step.work, self.code) else {
            unreachable!("only a kernel is launched")
        };
        let mut packed = Packed::new();
        for argument in &call.arguments {
            match argument {
                KernelArgument::Scalars(bytes) => packed.extend_from_slice(bytes),
                KernelArgument::Pointer { operand } => {
                    packed.extend_from_slice(&self.address_of(*operand).to_ne_bytes())
                }
                KernelArgument::Seed { draw } => packed.extend_from_slice(&self.seeds.of(*draw).to_ne_bytes()),
                KernelArgument::Guard => packed.extend_from_slice(bytemuck::bytes_of(&self.guard)),
                KernelArgument::TensorMap { operand, tiling, mask } => {
                    let mut map = gpu.encode_tensor_map(self.address_of(*operand), tiling)?;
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
    fn call(&self, gpu: &Gpu, stream: RawStream) -> Result<()> {
        match (&self.step.work, self.code) {
            (Work::Library(call), code) => {
                let address_of = |role| self.step.operand(role).map_or(0, |operand| (self.resolve)(operand.address));
                // SAFETY: the operator made the call, its code and its operands from the same tensors.
                unsafe { code.queue_library(gpu, call, address_of, stream) }
            }
            (Work::Host(call), Code::Host(operator)) => operator.queue(gpu, call, &self.addresses(), stream),
            _ => unreachable!("a step with code is a launch, a library's or the host's"),
        }
    }

    pub fn queue(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        if let Code::Kernel(kernel) = self.code {
            return self.with_launch(gpu, |launch| kernel.queue(gpu, launch, stream));
        }
        let queue = || self.call(gpu, stream.raw);
        if stream.is_capturing() && matches!(self.code, Code::Cudnn(_)) {
            return in_host_capture(queue);
        }
        if gpu.device.debug && !stream.is_capturing() {
            return gpu.isolate(stream, queue, || format!("{}, with operands {:x?}", self.step.work, self.addresses()));
        }
        queue()
    }

    /// For a kernel without attributes, whose code waits for the one before it.
    pub(super) fn queue_early(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        self.with_launch(gpu, |launch| gpu.launch_with(launch, &[STARTS_EARLY], stream.raw))
    }

    /// Returns the nodes with which the step ends. A kernel has one.
    pub(super) fn add_to(&self, gpu: &Gpu, graph: &mut Graph, after: &[Node]) -> Result<Nodes> {
        self.add_after(gpu, graph, after, true)
    }

    /// Unless it `may_be_early`, it starts only once those nodes have ended.
    pub(super) fn add_after(&self, gpu: &Gpu, graph: &mut Graph, after: &[Node], may_be_early: bool) -> Result<Nodes> {
        let Work::Kernel(call) = &self.step.work else {
            return self.code.capture(gpu, graph, after, |stream| self.call(gpu, stream));
        };
        let early = match *after {
            [only] if may_be_early && call.starts_early && gpu.is_kernel(only)? => Some(only),
            _ => None,
        };
        let after = if early.is_some() { &[] } else { after };
        let node = self.with_launch(gpu, |launch| gpu.add_kernel(graph, after, launch))?;
        early.map_or(Ok(()), |before| gpu.add_early_edge(graph, before, node)).map(|()| smallvec![node])
    }

    /// For a kernel, and the node that it was given.
    pub(super) fn patch(&self, gpu: &Gpu, graph: &mut Executable, node: Node) -> Result<()> {
        self.with_launch(gpu, |launch| gpu.update_kernel(graph, node, launch))
    }
}
