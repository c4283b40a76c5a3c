//! A launch of a kernel.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::operators::Purpose;
use crate::loops::Call;

#[derive(Clone, Hash)]
pub struct KernelCall {
    pub name: Arc<str>,
    pub geometry: Geometry,
    pub attributes: Vec<Attribute>,
    /// One after another, they fill the bytes of the kernel's parameters.
    pub arguments: Vec<KernelArgument>,
    /// What each of its index checks says when it fails. `None` if the kernel has no guard.
    pub checks: Option<Arc<[String]>>,
    /// What the launch does, if the kernel's source could be read.
    pub generated: Option<Call>,
    pub purpose: Option<Box<Purpose>>,
    /// For a kernel that a pass has emitted, and that is yet to be compiled.
    pub ptx: Option<Arc<str>>,
    /// Whether it may be launched while the kernel before it still runs. Its code then waits for that one.
    pub starts_early: bool,
}

/// All but scalars get their bytes when the launch is queued.
#[derive(Clone, Hash)]
pub enum KernelArgument {
    /// The numbers between two other arguments, with their padding.
    Scalars(SmallVec<[u8; 24]>),
    /// The address of the step's operand with that index.
    Pointer { operand: usize },
    /// A tensor-memory descriptor of that operand. The bits that are clear in `mask` are cleared in its second word.
    TensorMap { operand: usize, tiling: Box<Tiling>, mask: [u8; 8] },
    /// A random seed. The run has drawn `draw` others before it.
    Seed { draw: u64 },
    /// Where the kernel notes a failed check, and learns of an earlier one.
    Guard,
}

impl KernelCall {
    /// Takes `packed` arguments apart. `known` says which of its bytes are not scalars, and what they are.
    pub fn new(
        name: Arc<str>,
        geometry: Geometry,
        packed: &[u8],
        mut known: Vec<(Range<usize>, KernelArgument)>,
    ) -> Self {
        let scalars = |bytes: &[u8]| (!bytes.is_empty()).then(|| KernelArgument::Scalars(bytes.into()));
        known.sort_by_key(|(bytes, _)| bytes.start);
        let mut arguments = Vec::with_capacity(known.len() + 1);
        let mut done = 0;
        for (bytes, argument) in known {
            arguments.extend(scalars(&packed[done..bytes.start]));
            arguments.push(argument);
            done = bytes.end;
        }
        arguments.extend(scalars(&packed[done..]));
        Self {
            name,
            geometry,
            attributes: Vec::new(),
            arguments,
            checks: None,
            generated: None,
            purpose: None,
            ptx: None,
            starts_early: false,
        }
    }
}

/// The size of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// In blocks, each at least 1.
    pub grid: [u32; 3],
    /// In threads, each at least 1.
    pub block: [u32; 3],
    /// Dynamic shared memory. The opt-in above 48 KiB happens by itself.
    pub shared_bytes: u32,
}

impl Geometry {
    pub fn blocks(&self) -> u64 {
        self.grid.iter().map(|&size| u64::from(size)).product()
    }
}

/// The layout of `CUlaunchAttribute`.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
#[repr(C)]
pub struct Attribute {
    pub id: u32,
    pub value: [u64; 8],
}

/// The arguments of `cuTensorMapEncodeTiled` but the address. Lists start with the innermost dimension, and the
/// other fields hold the numbers of the enums in `cuda.h`.
#[derive(Clone, Debug, Hash)]
pub struct Tiling {
    pub data_type: u32,
    pub sizes: Vec<u64>,
    /// In bytes, for each dimension but the innermost.
    pub strides: Vec<u64>,
    pub box_sizes: Vec<u32>,
    pub element_strides: Vec<u32>,
    pub interleave: u32,
    pub swizzle: u32,
    pub l2_promotion: u32,
    pub out_of_bounds_fill: u32,
}
