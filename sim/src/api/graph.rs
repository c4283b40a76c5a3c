//! Building, updating and launching graphs, and the user objects that they keep alive.

use std::mem::discriminant;
use std::sync::Arc;

use super::launch::KernelCall;
use super::{Array, Out};
use crate::driver::graph::{Executable, Graph, Node};
use crate::driver::stream::Record;
use crate::driver::thread::Callback;
use crate::driver::user_object::{Held, UserObject};
use crate::driver::work::{End, Launch, Work};
use crate::driver::{Handle, Locked};
use crate::status::{Error, Status, require};

const MOVE_REFERENCES: u32 = 1;
const NO_DESTRUCTOR_SYNC: u32 = 1;

/// The source or the destination half of `CUDA_MEMCPY3D`.
#[repr(C)]
struct CopyEnd {
    x: u64,
    y_z_and_level: [u64; 3],
    memory_type: u32,
    host: u64,
    device: u64,
    array_and_pitches: [u64; 4],
}

#[repr(C)]
struct CopyParameters {
    from: CopyEnd,
    to: CopyEnd,
    extent: [u64; 3],
}

#[repr(C)]
struct FillParameters {
    to: u64,
    pitch: u64,
    value: u32,
    element_bytes: u32,
    width: u64,
    height: u64,
}

impl CopyEnd {
    fn address(&self) -> Status<u64> {
        const HOST: u32 = 1;
        const DEVICE: u32 = 2;
        const UNIFIED: u32 = 4;
        require(self.y_z_and_level == [0; 3], Error::NotSupported)?;
        match self.memory_type {
            HOST => Ok(self.host.wrapping_add(self.x)),
            DEVICE | UNIFIED => Ok(self.device.wrapping_add(self.x)),
            _ => Err(Error::InvalidValue),
        }
    }
}

fn kernel_work(driver: &mut Locked, call: Option<&KernelCall>) -> Status<Work> {
    call.ok_or(Error::InvalidValue)?.prepare(driver).map(Work::Launch)
}

fn copy_work(driver: &mut Locked, parameters: Option<&CopyParameters>, context: Handle) -> Status<Work> {
    driver.usable(context)?;
    let CopyParameters { from, to, extent } = parameters.ok_or(Error::InvalidValue)?;
    require(!extent.contains(&0), Error::InvalidValue).and(require(extent[1..] == [1, 1], Error::NotSupported))?;
    Work::copy(&driver.memory.space, to.address()?, from.address()?, extent[0])
}

fn fill_work(driver: &mut Locked, parameters: Option<&FillParameters>, context: Handle) -> Status<Work> {
    driver.usable(context)?;
    let &FillParameters { to, value, element_bytes, width, height, .. } = parameters.ok_or(Error::InvalidValue)?;
    require(matches!(element_bytes, 1 | 2 | 4) && width > 0, Error::InvalidValue)
        .and(require(height == 1, Error::NotSupported))?;
    Work::fill(&driver.memory.space, to, &value.to_le_bytes()[..element_bytes as usize], width)
}

/// What an update may not change: the device of a kernel, and whose memory a copy or a fill touches.
fn placement(driver: &Locked, work: &Work) -> Vec<Option<(usize, bool)>> {
    let home = |end| match end {
        End::Known(address) => driver.memory.space.find(address).map(|region| (region.device, region.is_pinned())),
        End::Pageable(_) => Some((usize::MAX, false)),
    };
    match *work {
        Work::Launch(ref launch) => vec![Some((launch.function.module.owner.device, false))],
        Work::Copy { to, from, .. } => vec![home(to), home(from)],
        Work::Fill { to, .. } => vec![home(End::Known(to))],
        _ => Vec::new(),
    }
}

fn update(driver: &mut Locked, executable: Handle, node: Handle, work: Work) -> Status {
    require(driver.graphs.values().any(|graph| graph.index(node).is_ok()), Error::InvalidValue)?;
    let index = driver.executable(executable)?.graph.index(node)?;
    let old = &driver.executables[&executable].graph.nodes[index].work;
    let mut placements = placement(driver, old).into_iter().zip(placement(driver, &work));
    let stays = placements.all(|(old, new)| old.is_none() || old == new);
    require(discriminant(old) == discriminant(&work) && stays, Error::InvalidValue)?;
    Arc::make_mut(&mut driver.executable(executable)?.graph).nodes[index].work = work;
    Ok(())
}

fn add(driver: &mut Locked, node: Out<Handle>, graph: Handle, after: Vec<Handle>, work: Work) -> Status {
    node.set_with(|| driver.add_node(graph, &after, work))
}

fn find_node(driver: &Locked, node: Handle) -> Status<(&Graph, &Node)> {
    let found = driver.graphs.values().find_map(|graph| Some((graph, &graph.nodes[graph.index(node).ok()?])));
    found.ok_or(Error::InvalidValue)
}

fn launch_of(driver: &Locked, node: Handle) -> Status<&Launch> {
    if let Work::Launch(launch) = &find_node(driver, node)?.1.work { Ok(launch) } else { Err(Error::InvalidValue) }
}

/// The device whose resource count an object of no context adds to.
fn current_device(driver: &mut Locked) -> usize {
    driver.alive(0).map_or(0, |owner| owner.device)
}

fn take_references(driver: &mut Locked, object: Handle, count: u32) -> Status<Vec<Arc<UserObject>>> {
    let references = &mut driver.user_objects.get_mut(&object).ok_or(Error::InvalidValue)?.references;
    let kept = references.len().checked_sub(count as usize).filter(|_| count > 0).ok_or(Error::InvalidValue)?;
    Ok(references.split_off(kept))
}

export!(
    fn cuGraphCreate(driver: &mut Locked, graph: Out<Handle>, flags: u32) -> Status {
        require(flags == 0, Error::InvalidValue)?;
        let device = current_device(driver);
        graph.set_with(|| Ok(driver.add_graph(device)))
    }

    fn cuGraphDestroy(driver: &mut Locked, graph: Handle) -> Status {
        require(!driver.captures.values().any(|capture| capture.graph == graph), Error::IllegalState)?;
        driver.graphs.remove(&graph).map(drop).ok_or(Error::InvalidValue)
    }

    fn cuGraphAddKernelNode_v2(
        driver: &mut Locked,
        node: Out<Handle>,
        graph: Handle,
        after: Array<Handle>,
        count: usize,
        call: Option<&KernelCall>,
    ) -> Status {
        driver.current()?;
        let work = kernel_work(driver, call)?;
        add(driver, node, graph, after.read(count)?, work)
    }

    fn cuGraphAddMemcpyNode(
        driver: &mut Locked,
        node: Out<Handle>,
        graph: Handle,
        after: Array<Handle>,
        count: usize,
        parameters: Option<&CopyParameters>,
        context: Handle,
    ) -> Status {
        let work = copy_work(driver, parameters, context)?;
        add(driver, node, graph, after.read(count)?, work)
    }

    fn cuGraphAddMemsetNode(
        driver: &mut Locked,
        node: Out<Handle>,
        graph: Handle,
        after: Array<Handle>,
        count: usize,
        parameters: Option<&FillParameters>,
        context: Handle,
    ) -> Status {
        let work = fill_work(driver, parameters, context)?;
        add(driver, node, graph, after.read(count)?, work)
    }

    fn cuGraphAddEmptyNode(
        driver: &mut Locked,
        node: Out<Handle>,
        graph: Handle,
        after: Array<Handle>,
        count: usize,
    ) -> Status {
        add(driver, node, graph, after.read(count)?, Work::Nothing)
    }

    fn cuGraphAddEventRecordNode(
        driver: &mut Locked,
        node: Out<Handle>,
        graph: Handle,
        after: Array<Handle>,
        count: usize,
        event: Handle,
    ) -> Status {
        driver.event(event)?;
        add(driver, node, graph, after.read(count)?, Work::Nothing)?;
        driver.graph(graph).map(|graph| graph.events.push(event))
    }

    fn cuGraphAddChildGraphNode(
        driver: &mut Locked,
        node: Out<Handle>,
        graph: Handle,
        after: Array<Handle>,
        count: usize,
        child: Handle,
    ) -> Status {
        let work = Work::Graph(Arc::new(driver.graph(child)?.clone()));
        add(driver, node, graph, after.read(count)?, work)
    }

    fn cuGraphGetNodes(driver: &mut Locked, graph: Handle, nodes: Array<Handle>, count: Option<&mut usize>) -> Status {
        let count = count.ok_or(Error::InvalidValue)?;
        let mut handles = Vec::from_iter(driver.graph(graph)?.nodes.iter().map(|node| node.handle));
        let capacity = std::mem::replace(count, handles.len());
        if nodes.0.is_null() {
            return Ok(());
        }
        *count = capacity.min(*count);
        handles.resize(capacity, 0);
        nodes.write(&handles)
    }

    fn cuGraphNodeGetType(driver: &mut Locked, node: Handle, kind: Out<u32>) -> Status {
        kind.set(match find_node(driver, node)?.1.work {
            Work::Launch(_) => 0,
            Work::Copy { .. } => 1,
            Work::Fill { .. } => 2,
            Work::Graph(_) => 4,
            Work::Nothing => 5,
            _ => return Err(Error::NotSupported),
        })
    }

    fn cuGraphAddDependencies_v2(
        driver: &mut Locked,
        graph: Handle,
        from: Array<Handle>,
        to: Array<Handle>,
        data: Array<[u8; 8]>,
        count: usize,
    ) -> Status {
        let data = if data.0.is_null() { vec![[0; 8]; count] } else { data.read(count)? };
        let graph = driver.graph(graph)?;
        for ((from, to), data) in from.read(count)?.into_iter().zip(to.read(count)?).zip(data) {
            // An edge that lets a kernel start early is kept as one that does not.
            let (from, to) = (graph.index(from)?, graph.index(to)?);
            let joins_kernels = [from, to].iter().all(|&node| matches!(graph.nodes[node].work, Work::Launch(_)));
            require(data == [0; 8] || joins_kernels, Error::InvalidValue)?;
            graph.add_edge(from, to)?;
        }
        Ok(())
    }

    fn cuGraphKernelNodeSetAttribute(driver: &mut Locked, node: Handle, _attribute: u32, value: usize) -> Status {
        // The attributes only affect scheduling, so the call is checked and no more.
        launch_of(driver, node).and(require(value != 0, Error::InvalidValue))
    }

    fn cuGraphKernelNodeGetAttribute(
        driver: &mut Locked,
        node: Handle,
        _attribute: u32,
        value: Out<[u64; 8]>,
    ) -> Status {
        launch_of(driver, node).and_then(|_| value.set([0; 8]))
    }

    fn cuGraphKernelNodeGetParams_v2(driver: &mut Locked, node: Handle, call: Out<KernelCall>) -> Status {
        call.set(KernelCall::of(launch_of(driver, node)?))
    }

    fn cuGraphNodeGetDependencies_v2(
        driver: &mut Locked,
        node: Handle,
        nodes: Array<Handle>,
        data: Array<[u8; 8]>,
        count: Option<&mut usize>,
    ) -> Status {
        let ((graph, node), count) = (find_node(driver, node)?, count.ok_or(Error::InvalidValue)?);
        let handles = Vec::from_iter(node.after.iter().take(*count).map(|&index| graph.nodes[index].handle));
        *count = handles.len();
        nodes.write(&handles).and(data.write(&vec![[0; 8]; handles.len()]))
    }

    fn cuGraphInstantiateWithFlags(driver: &mut Locked, executable: Out<Handle>, graph: Handle, _flags: u64) -> Status {
        let (owner, handle) = (driver.current()?, driver.fresh());
        driver.forbid_unsafe_call()?;
        let graph = Arc::new(driver.graph(graph)?.clone());
        let is_foreign = |work: &Work| matches!(work, Work::Launch(launch) if launch.function.module.owner != owner);
        require(!graph.nodes.iter().any(|node| is_foreign(&node.work)), Error::InvalidValue)?;
        executable.set(handle)?;
        driver.executables.insert(handle, Executable { owner, graph, last_launch: 0 });
        Ok(())
    }

    fn cuGraphUpload(driver: &mut Locked, executable: Handle, stream: Handle) -> Status {
        let (key, _) = driver.resolve(stream)?;
        driver.forbid_on_captured(key)?;
        driver.executable(executable).map(drop)
    }

    fn cuGraphLaunch(driver: &mut Locked, executable: Handle, stream: Handle) -> Status {
        let (key, stream_owner) = driver.resolve(stream)?;
        driver.forbid_on_captured(key)?;
        let Executable { owner, ref graph, last_launch } = *driver.executable(executable)?;
        require(owner == stream_owner, Error::InvalidHandle)?;
        let graph = graph.clone();
        driver.require_current(owner)?;
        let launch = driver.submit(key, Work::Graph(graph.clone()), last_launch)?;
        driver.executable(executable)?.last_launch = launch;
        graph
            .events
            .iter()
            .try_for_each(|&event| driver.events.find(event).map(|it| it.record = Record::Queued(launch)))
    }

    fn cuGraphExecDestroy(driver: &mut Locked, executable: Handle) -> Status {
        driver.executable(executable)?;
        driver.forbid_unsafe_call()?;
        driver.executables.take(executable).map(drop)
    }

    fn cuGraphExecKernelNodeSetParams_v2(
        driver: &mut Locked,
        executable: Handle,
        node: Handle,
        call: Option<&KernelCall>,
    ) -> Status {
        let work = kernel_work(driver, call)?;
        update(driver, executable, node, work)
    }

    fn cuGraphExecMemcpyNodeSetParams(
        driver: &mut Locked,
        executable: Handle,
        node: Handle,
        parameters: Option<&CopyParameters>,
        context: Handle,
    ) -> Status {
        let work = copy_work(driver, parameters, context)?;
        update(driver, executable, node, work)
    }

    fn cuGraphExecMemsetNodeSetParams(
        driver: &mut Locked,
        executable: Handle,
        node: Handle,
        parameters: Option<&FillParameters>,
        context: Handle,
    ) -> Status {
        let work = fill_work(driver, parameters, context)?;
        update(driver, executable, node, work)
    }

    fn cuUserObjectCreate(
        driver: &mut Locked,
        object: Out<Handle>,
        data: usize,
        destructor: Option<extern "C" fn(usize)>,
        references: u32,
        flags: u32,
    ) -> Status {
        let destructor = Callback(destructor.ok_or(Error::InvalidValue)?, data);
        require(references > 0 && flags == NO_DESTRUCTOR_SYNC, Error::InvalidValue)?;
        let (handle, device) = (driver.fresh(), current_device(driver));
        object.set(handle)?;
        driver.user_objects.retain(|_, held| held.object.strong_count() > 0);
        driver.user_objects.insert(handle, Held::new(destructor, device, references as usize));
        Ok(())
    }

    fn cuUserObjectRelease(driver: &mut Locked, object: Handle, count: u32) -> Status {
        take_references(driver, object, count).map(drop)
    }

    fn cuGraphRetainUserObject(driver: &mut Locked, graph: Handle, object: Handle, count: u32, flags: u32) -> Status {
        driver.graph(graph)?;
        require(count > 0 && flags <= MOVE_REFERENCES, Error::InvalidValue)?;
        let reference =
            driver.user_objects.get(&object).and_then(|held| held.object.upgrade()).ok_or(Error::InvalidValue)?;
        if flags == MOVE_REFERENCES {
            take_references(driver, object, count)?;
        }
        driver.graph(graph)?.user_objects.push(reference);
        Ok(())
    }
);
