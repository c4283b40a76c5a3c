//! A launch of a kernel.

use std::sync::Arc;

#[derive(Clone, Hash)]
pub struct KernelCall {
    pub name: Arc<str>,
    pub geometry: Geometry,
    pub attributes: Vec<Attribute>,
    /// Packed, with stand-ins for pointers.
    pub arguments: Box<[u8]>,
    /// The slots at which a descriptor of the operand goes, in place of its address and of a mask for its second word.
    pub tensor_maps: Vec<(usize, Tiling)>,
    pub seed: Option<SeedSlot>,
    pub guard: Option<GuardSlot>,
}

impl KernelCall {
    pub fn new(name: Arc<str>, geometry: Geometry, arguments: &[u8]) -> Self {
        let (attributes, tensor_maps, seed, guard) = Default::default();
        Self { name, geometry, attributes, arguments: arguments.into(), tensor_maps, seed, guard }
    }
}

/// The place in a kernel's arguments of a random seed, which each call patches as it does an address.
#[derive(Clone, Copy, Hash)]
pub struct SeedSlot {
    pub slot: usize,
    /// How many seeds the run has drawn before this one.
    pub draw: u64,
}

/// The place in a kernel's arguments through which it notes a failed check, and learns of an earlier one.
#[derive(Clone, Hash)]
pub struct GuardSlot {
    pub slot: usize,
    /// What each of its checks says when it fails.
    pub checks: Arc<[String]>,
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
