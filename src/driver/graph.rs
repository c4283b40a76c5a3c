//! Graphs of ours, and the lifetime of a host's.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Weak};

use cudarc::driver::sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
use cudarc::driver::sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
use cudarc::driver::sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC;
use cudarc::driver::sys::{CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, CUDA_KERNEL_NODE_PARAMS, CUgraphEdgeData};
use smallvec::SmallVec;

use super::context::Owned;
use super::table::Handle;
use super::{Current, Event, Launch, OwnedStream, RawStream, code};
use crate::error::{Result, fail};

/// With the stream on which libraries are captured into it, once there has been one.
pub struct Graph(Owned, Option<OwnedStream>);

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Node(pub(super) Handle);

pub type Nodes = SmallVec<[Node; 1]>;

pub struct Executable {
    executable: Owned,
    /// Updates name their node through the graph, so it must live on.
    _graph: Graph,
}

/// Tells when a host's graph, its executables and their launches are all gone.
#[derive(Clone)]
pub struct GraphLifetime(Weak<()>);

impl GraphLifetime {
    pub fn has_ended(&self) -> bool {
        self.0.strong_count() == 0
    }
}

fn node_parameters(launch: &Launch) -> CUDA_KERNEL_NODE_PARAMS {
    let geometry = launch.geometry;
    CUDA_KERNEL_NODE_PARAMS {
        func: launch.function.raw as _,
        gridDimX: geometry.grid[0],
        gridDimY: geometry.grid[1],
        gridDimZ: geometry.grid[2],
        blockDimX: geometry.block[0],
        blockDimY: geometry.block[1],
        blockDimZ: geometry.block[2],
        sharedMemBytes: geometry.shared_bytes,
        kernelParams: launch.pointers() as _,
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

impl Current<'_> {
    pub fn create_graph(&self) -> Result<Graph> {
        let (driver, mut raw) = (self.relaxed()?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuGraphCreate(&mut raw, 0)) }?;
        Ok(Graph(self.own(raw, driver.table.cuGraphDestroy), None))
    }

    pub fn add_kernel(&self, graph: &mut Graph, after: &[Node], launch: &Launch) -> Result<Node> {
        let (driver, mut node, parameters) = (self.relaxed()?, 0, node_parameters(launch));
        // SAFETY: the graph is ours alone, and the driver copies the arguments.
        unsafe {
            call!(
                driver,
                cuGraphAddKernelNode_v2(&mut node, graph.0.raw, after.as_ptr().cast(), after.len(), &parameters)
            )
        }?;
        for attribute in launch.attributes {
            // SAFETY: the node was just made, and the value has the size of the driver's union.
            unsafe { call!(driver, cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value)) }?;
        }
        Ok(Node(node))
    }

    /// Each launch records the event, which must outlive the graph, once those nodes have ended.
    pub fn add_event(&self, graph: &mut Graph, after: &[Node], event: &Event) -> Result<()> {
        let (driver, nodes) = (self.relaxed()?, after.as_ptr().cast());
        // SAFETY: the graph is ours alone, and the nodes are its own.
        unsafe { call!(driver, cuGraphAddEventRecordNode(&mut 0, graph.0.raw, nodes, after.len(), event.0.raw)) }
    }

    pub fn node_count(&self, graph: &Graph) -> Result<usize> {
        let (driver, mut count) = (self.relaxed()?, 0);
        // SAFETY: the graph is ours alone, and without a list the driver only counts.
        unsafe { call!(driver, cuGraphGetNodes(graph.0.raw, std::ptr::null_mut(), &mut count)) }.map(|()| count)
    }

    pub fn is_kernel(&self, node: Node) -> Result<bool> {
        let (driver, mut kind) = (self.relaxed()?, 0);
        // SAFETY: the node is of a live graph, and the pointer is to a local.
        unsafe { call!(driver, cuGraphNodeGetType(node.0, &mut kind)) }
            .map(|()| kind == CU_GRAPH_NODE_TYPE_KERNEL as u32)
    }

    /// Lets the kernel `to` start before the kernel `from` has ended. Its code must then wait for that itself.
    pub fn add_early_edge(&self, graph: &mut Graph, from: Node, to: Node) -> Result<()> {
        let (from_port, type_) =
            (CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8);
        let (driver, data) = (self.relaxed()?, CUgraphEdgeData { from_port, to_port: 0, type_, reserved: [0; 5] });
        // SAFETY: the graph is ours alone, and each list has one entry.
        unsafe { call!(driver, cuGraphAddDependencies_v2(graph.0.raw, &from.0, &to.0, &data, 1)) }
    }

    /// Adds whatever `queue` puts on the stream that it is given: the only way to get a library's kernels. They go
    /// straight into the graph, and not into a child, so that one may start while the kernel before it ends. Returns
    /// the nodes with which that work ends.
    pub fn add_captured(
        &self,
        graph: &mut Graph,
        after: &[Node],
        queue: impl FnOnce(RawStream) -> Result<()>,
    ) -> Result<Nodes> {
        const MODE: u32 = CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        let (driver, owned) = (self.relaxed()?, graph.1.take().map_or_else(|| self.create_stream(), Ok)?);
        let (stream, raw) = (owned.raw(), graph.0.raw);
        // SAFETY: the stream and the graph are ours alone, and the nodes are the graph's.
        unsafe {
            call!(driver, cuStreamBeginCaptureToGraph(stream.0, raw, after.as_ptr().cast(), null(), after.len(), MODE))
        }?;
        let queued = queue(stream).and_then(|()| {
            let (mut status, mut nodes, mut count) = (0, null(), 0);
            // SAFETY: the pointers are to locals, and the driver's list lasts until the next call on the stream.
            unsafe {
                call!(
                    driver,
                    cuStreamGetCaptureInfo_v2(stream.0, &mut status, &mut 0, &mut 0, &mut nodes, &mut count)
                )?;
                Ok((0..count).map(|index| Node(*nodes.add(index))).collect())
            }
        });
        // SAFETY: ends the capture begun above.
        let ended = unsafe { call!(driver, cuStreamEndCapture(stream.0, &mut 0)) };
        queued.and_then(|last| ended.map(|()| last)).inspect(|_| graph.1 = Some(owned))
    }

    pub fn instantiate(&self, mut graph: Graph) -> Result<Executable> {
        graph.1 = None;
        let (driver, mut raw) = (self.relaxed()?, 0);
        // SAFETY: the graph is ours alone.
        unsafe { call!(driver, cuGraphInstantiateWithFlags(&mut raw, graph.0.raw, 0)) }?;
        Ok(Executable { executable: self.own(raw, driver.table.cuGraphExecDestroy), _graph: graph })
    }

    /// Does now the set-up that the first launch would otherwise do.
    pub fn upload_graph(&self, executable: &mut Executable, stream: RawStream) -> Result<()> {
        let driver = self.relaxed()?;
        // SAFETY: the executable is ours alone, and the stream is alive.
        unsafe { call!(driver, cuGraphUpload(executable.executable.raw, stream.0)) }
    }

    /// Affects later launches only.
    pub fn update_kernel(&self, executable: &mut Executable, node: Node, launch: &Launch) -> Result<()> {
        let (driver, parameters) = (self.bound()?, node_parameters(launch));
        // SAFETY: the executable is ours alone, and the driver copies the arguments.
        unsafe { call!(driver, cuGraphExecKernelNodeSetParams_v2(executable.executable.raw, node.0, &parameters)) }
    }

    pub fn launch_graph(&self, executable: &mut Executable, stream: RawStream) -> Result<()> {
        let driver = self.bound()?;
        // SAFETY: the executable is ours alone, and the stream is alive.
        unsafe { call!(driver, cuGraphLaunch(executable.executable.raw, stream.0)) }
    }

    /// Watches the graph that the host is capturing on `stream`.
    pub fn watch_capture(&self, stream: RawStream) -> Result<GraphLifetime> {
        // The driver runs this on a thread of its own, where no CUDA call is allowed.
        unsafe extern "C" fn end(alive: *const c_void) {
            // SAFETY: the pointer came from `Arc::into_raw` below, and the driver calls this once.
            drop(unsafe { Arc::from_raw(alive.cast::<()>()) });
        }

        let (driver, mut status, mut graph, mut object) = (self.relaxed()?, 0, 0, 0);
        // SAFETY: the stream is alive, and the other results are optional.
        unsafe {
            call!(driver, cuStreamGetCaptureInfo_v2(stream.0, &mut status, &mut 0, &mut graph, null_mut(), null_mut()))
        }?;
        if status != CU_STREAM_CAPTURE_STATUS_ACTIVE as u32 {
            fail!(DEVBOUND_ERROR_CAPTURE, "the stream's capture was already invalid before this call; end it");
        }
        let alive = Arc::new(());
        let lifetime = GraphLifetime(Arc::downgrade(&alive));
        let (alive, flags) = (Arc::into_raw(alive).cast(), CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32);
        // SAFETY: the object takes over `alive`; if there is no object, `end` takes it back.
        unsafe { call!(driver, cuUserObjectCreate(&mut object, alive, end, 1, flags)).inspect_err(|_| end(alive)) }?;
        // SAFETY: a capture's graph may be given objects, and it takes a reference of its own.
        let retained = unsafe { call!(driver, cuGraphRetainUserObject(graph, object, 1, 0)) };
        // SAFETY: gives back the reference that we made.
        code::release(|| unsafe { (driver.table.cuUserObjectRelease)(object, 1) });
        retained.map(|()| lifetime)
    }
}
