//! A library's launches, taken out of a capture, so that they can be queued again without the library.

use cudarc::driver::sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
use cudarc::driver::sys::CUlaunchAttributeID::*;
use cudarc::driver::sys::{CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, CUDA_KERNEL_NODE_PARAMS, CUgraphEdgeData};
use smallvec::SmallVec;

use super::table::Handle;
use super::{Current, Node, RawStream};
use crate::error::Result;
use crate::plan::{Attribute, Geometry};

/// It is good for as long as the library keeps the kernel, as a graph's node is.
pub struct CapturedLaunch {
    function: Handle,
    geometry: Geometry,
    attributes: Box<[Attribute]>,
    /// One after another, and where each starts.
    arguments: Box<[u8]>,
    starts: SmallVec<[u16; 8]>,
}

/// Lets a kernel start while the one before it on the stream still runs. Its code must then wait for that itself.
pub const STARTS_EARLY: Attribute =
    Attribute { id: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION as u32, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// Those on which a kernel's result may depend.
const KEPT_ATTRIBUTES: [u32; 2] =
    [CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION as u32, CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32];

impl Current<'_> {
    /// What leads from `before` to `last`, in order. `None` unless that is one chain of kernels.
    pub fn launches_between(&self, before: Node, last: Node) -> Result<Option<Vec<CapturedLaunch>>> {
        let (mut launches, mut node) = (Vec::with_capacity(1), last);
        while node != before {
            let Some((earlier, starts_early)) = self.only_dependency(node)? else { return Ok(None) };
            let Some(launch) = self.launch_of(node, starts_early)? else { return Ok(None) };
            launches.insert(0, launch);
            node = earlier;
        }
        Ok(Some(launches))
    }

    /// Also says whether the node may start before that has ended.
    fn only_dependency(&self, node: Node) -> Result<Option<(Node, bool)>> {
        let plain = CUgraphEdgeData { from_port: 0, to_port: 0, type_: 0, reserved: [0; 5] };
        let (driver, mut nodes, mut edges, mut count) = (self.relaxed()?, [0; 2], [plain; 2], 2);
        // SAFETY: the node is of a live graph, and each list has room for `count` entries.
        unsafe {
            call!(driver, cuGraphNodeGetDependencies_v2(node.0, nodes.as_mut_ptr(), edges.as_mut_ptr(), &mut count))
        }?;
        let starts_early = edges[0].type_ == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8
            && edges[0].from_port == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8;
        Ok((count == 1).then_some((Node(nodes[0]), starts_early)))
    }

    fn launch_of(&self, node: Node, starts_early: bool) -> Result<Option<CapturedLaunch>> {
        if !self.is_kernel(node)? {
            return Ok(None);
        }
        let driver = self.relaxed()?;
        // SAFETY: it has only numbers and pointers.
        let mut call: CUDA_KERNEL_NODE_PARAMS = unsafe { std::mem::zeroed() };
        // SAFETY: the node is a kernel of a live graph, and the pointer is to a local.
        unsafe { call!(driver, cuGraphKernelNodeGetParams_v2(node.0, &mut call)) }?;
        if call.func.is_null() || call.kernelParams.is_null() {
            return Ok(None);
        }
        let parameters = self.parameters_of(call.func as Handle)?;
        let mut arguments = vec![0; parameters.last().map_or(0, |last| last.end)];
        for (index, range) in parameters.iter().enumerate() {
            // SAFETY: the node has a pointer for each parameter, to as many bytes as that has.
            let value = unsafe { std::slice::from_raw_parts((*call.kernelParams.add(index)).cast(), range.len()) };
            arguments[range.clone()].copy_from_slice(value);
        }
        let mut attributes = Vec::from_iter(starts_early.then_some(STARTS_EARLY));
        for id in KEPT_ATTRIBUTES {
            let mut value = [0; 8];
            // SAFETY: the value has the size of the driver's union.
            unsafe { call!(driver, cuGraphKernelNodeGetAttribute(node.0, id, &mut value)) }?;
            attributes.extend((value[0] as u32 != 0).then_some(Attribute { id, value }));
        }
        Ok(Some(CapturedLaunch {
            function: call.func as Handle,
            geometry: Geometry {
                grid: [call.gridDimX, call.gridDimY, call.gridDimZ],
                block: [call.blockDimX, call.blockDimY, call.blockDimZ],
                shared_bytes: call.sharedMemBytes,
            },
            attributes: attributes.into(),
            arguments: arguments.into(),
            starts: parameters.iter().map(|range| range.start as u16).collect(),
        }))
    }

    pub fn launch_again(&self, launch: &CapturedLaunch, stream: RawStream) -> Result<()> {
        let pointers = launch.starts.iter().map(|&start| launch.arguments[start.into()..].as_ptr());
        let pointers = SmallVec::<[_; 32]>::from_iter(pointers);
        // SAFETY: they are the arguments with which the library launched the function.
        unsafe { self.launch_raw(launch.function, launch.geometry, &launch.attributes, pointers.as_ptr(), stream) }
    }
}
