//! One piece of GPU work whose pointers are still stand-ins.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use super::Address;
use crate::device::{Gpu, Stream};
use crate::driver::{Attribute, Executable, Geometry, Graph, Launch, Node, RawStream, Tiling};
use crate::error::Result;
use crate::kernel::{Kernel, Packed, Ready};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    /// The kernel's code could not be read.
    Unknown,
    Write,
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub address: Address,
    pub access: Access,
}

/// Work that an NVIDIA library queues for us.
pub trait LibraryCall: Send + Sync {
    fn name(&self) -> &str;

    /// `addresses` are those of the step's operands. It must allocate nothing, since `stream` may be capturing.
    fn queue(&self, gpu: &Gpu, addresses: &[usize], stream: RawStream) -> Result<()>;
}

enum Work {
    Kernel(KernelWork),
    Library(Box<dyn LibraryCall>),
}

struct KernelWork {
    kernel: Arc<Kernel>,
    geometry: Geometry,
    attributes: Vec<Attribute>,
    arguments: Box<[u8]>,
    /// Where in `arguments` each operand goes.
    slots: SmallVec<[usize; 6]>,
    /// The slots at which a descriptor of the operand goes, in place of its address and of a mask for its second word.
    tensor_maps: Vec<(usize, Tiling)>,
}

pub struct Step {
    work: Work,
    pub operands: SmallVec<[Operand; 6]>,
}

const WORD: usize = size_of::<usize>();

impl Step {
    /// Every word of `arguments` that is a stand-in becomes an operand. `access` is given the word's place and value.
    pub fn kernel(
        kernel: Arc<Kernel>,
        geometry: Geometry,
        attributes: Vec<Attribute>,
        arguments: &[u8],
        access: impl Fn(usize, Address) -> Option<Access>,
    ) -> Self {
        let words = arguments.as_chunks::<WORD>().0.iter().enumerate();
        let (slots, operands) = words
            .filter_map(|(index, word)| {
                let address = Address::of(usize::from_ne_bytes(*word))?;
                Some((index * WORD, Operand { address, access: access(index * WORD, address)? }))
            })
            .unzip();
        let (arguments, tensor_maps) = (arguments.into(), Vec::new());
        Self {
            work: Work::Kernel(KernelWork { kernel, geometry, attributes, arguments, slots, tensor_maps }),
            operands,
        }
    }

    pub fn with_tensor_maps(mut self, tensor_maps: Vec<(usize, Tiling)>) -> Self {
        if let Work::Kernel(work) = &mut self.work {
            work.tensor_maps = tensor_maps;
        }
        self
    }

    pub fn builtin(Ready { kernel, geometry, arguments }: Ready) -> Self {
        let access = |offset, _| {
            let pointer = arguments.pointers.iter().find(|pointer| pointer.offset == offset)?;
            Some(if pointer.is_written { Access::Write } else { Access::Read })
        };
        Self::kernel(kernel, geometry, Vec::new(), &arguments.bytes, access)
    }

    pub fn library(call: Box<dyn LibraryCall>, operands: impl IntoIterator<Item = Operand>) -> Self {
        Self { work: Work::Library(call), operands: operands.into_iter().collect() }
    }

    pub fn name(&self) -> &str {
        match &self.work {
            Work::Kernel(work) => &work.kernel.name,
            Work::Library(call) => call.name(),
        }
    }

    pub fn note_queued(&self, gpu: &Gpu, stream: Stream) {
        if let Work::Kernel(work) = &self.work {
            gpu.note_queued(&work.kernel.label, stream);
        }
    }

    /// The addresses in a library's kernels cannot be changed once they are in a graph.
    pub(super) fn can_be_updated(&self) -> bool {
        matches!(self.work, Work::Kernel(_))
    }

    pub(super) fn fingerprint(&self, hasher: &mut impl Hasher) {
        self.name().hash(hasher);
        if let Work::Kernel(work) = &self.work {
            (work.geometry.grid, &work.arguments, &work.tensor_maps).hash(hasher);
        }
    }

    #[inline]
    fn with_launch<T>(
        &self,
        gpu: &Gpu,
        work: &KernelWork,
        resolve: impl Fn(Address) -> usize,
        then: impl FnOnce(Launch) -> Result<T>,
    ) -> Result<T> {
        let mut arguments = Packed::new();
        arguments.extend_from_slice(&work.arguments);
        for (&slot, operand) in work.slots.iter().zip(&self.operands) {
            arguments[slot..slot + WORD].copy_from_slice(&resolve(operand.address).to_ne_bytes());
        }
        for (slot, tiling) in &work.tensor_maps {
            let place = &mut arguments[*slot..];
            let (address, mask) = (usize::from_ne_bytes(place.as_chunks().0[0]), &place[WORD..2 * WORD]);
            let mut map = gpu.encode_tensor_map(address, tiling)?;
            map.0[WORD..].iter_mut().zip(mask).for_each(|(byte, kept)| *byte &= kept);
            place[..map.0.len()].copy_from_slice(&map.0);
        }
        let KernelWork { kernel, geometry, attributes, .. } = work;
        then(Launch { function: &kernel.function, geometry: *geometry, attributes, arguments: &arguments })
    }

    fn addresses(&self, resolve: impl Fn(Address) -> usize) -> SmallVec<[usize; 8]> {
        self.operands.iter().map(|operand| resolve(operand.address)).collect()
    }

    pub fn queue(&self, gpu: &Gpu, resolve: impl Fn(Address) -> usize, stream: Stream) -> Result<()> {
        match &self.work {
            Work::Kernel(work) => self.with_launch(gpu, work, resolve, |launch| work.kernel.queue(gpu, launch, stream)),
            Work::Library(call) => {
                let addresses = self.addresses(resolve);
                let queue = || call.queue(gpu, &addresses, stream.raw);
                if gpu.device.debug && !stream.is_capturing() {
                    return gpu.isolate(stream, queue, || format!("{}, with operands {addresses:x?}", call.name()));
                }
                queue()
            }
        }
    }

    /// Returns the node if it can be updated.
    pub(super) fn append(
        &self,
        gpu: &Gpu,
        resolve: impl Fn(Address) -> usize,
        graph: &mut Graph,
    ) -> Result<Option<Node>> {
        match &self.work {
            Work::Kernel(work) => {
                self.with_launch(gpu, work, resolve, |launch| gpu.append_kernel(graph, launch)).map(Some)
            }
            Work::Library(call) => {
                gpu.append_captured(graph, |stream| call.queue(gpu, &self.addresses(resolve), stream)).map(|()| None)
            }
        }
    }

    #[inline]
    pub(super) fn update(
        &self,
        gpu: &Gpu,
        resolve: impl Fn(Address) -> usize,
        graph: &mut Executable,
        node: Node,
    ) -> Result<()> {
        let Work::Kernel(work) = &self.work else { unreachable!("only a kernel has a node") };
        self.with_launch(gpu, work, resolve, |launch| gpu.update_kernel(graph, node, launch))
    }
}
