//! Choosing an engine for a graph, and running it.

use std::slice::from_ref;
use std::sync::Arc;

use super::engine::{CONFIGURATION, ENGINE, Engine, GLOBAL_INDEX, ITS_ENGINE};
use super::graph::{Arguments, Device};
use super::{Graph, Handle, TYPE_BACKEND_DESCRIPTOR, TYPE_INT64, Table, Value, errata, with};
use crate::device::Gpu;
use crate::driver::{Owned, RawStream};
use crate::error::Result;
use crate::logging::log_line;
use crate::nvidia::on_demand::Descriptor;

/// What cuDNN says of an engine's arithmetic.
#[derive(Clone, Copy)]
pub enum Note {
    /// For `float32`, that means TF32.
    TensorCores = 0,
    NarrowsInputs = 1,
    NarrowSums = 2,
    Fourier = 3,
    Nondeterministic = 4,
    Winograd = 5,
}

/// Which engine to take.
#[derive(Clone, Copy)]
pub struct Wish<'w> {
    pub unwanted: &'w [Note],
    /// For a convolution.
    pub setting: Option<errata::Setting>,
    pub most_workspace: usize,
    pub pick: Pick<'w>,
}

/// Among the suggestions that are neither banned nor have unwanted notes.
#[derive(Clone, Copy, PartialEq)]
pub enum Pick<'p> {
    /// The first that can be built, as in PyTorch.
    First,
    /// The first that needs no compiling.
    Ready,
    /// Never one that must be compiled, since that can take seconds in every process.
    Rank(usize),
    /// No suggestion is asked for, which saves milliseconds.
    Given(&'p Engine),
}

// A kind of descriptor, and its attribute.
pub(super) const PLAN: u32 = 5;
pub(super) const PLANS_HANDLE: u32 = 400;

pub struct Plan {
    /// The plan's own is the first, since it must go before what it was made of.
    descriptors: Vec<Owned>,
    /// Its index and configuration, if it was chosen here.
    pub(super) engine: Option<(i64, Handle)>,
    arguments: Arguments,
    pub workspace_bytes: usize,
}

/// A finished plan of a graph that is still alive. Fields drop in order.
pub(super) struct Choice {
    pub plan: Descriptor,
    configuration: Descriptor,
    engine_index: i64,
}

impl Table {
    fn workspace_bytes(&self, plan: &Descriptor) -> Result<usize> {
        const WORKSPACE: u32 = 402;
        let mut bytes = [0i64];
        // SAFETY: the plan is alive, and the attribute has that type.
        unsafe { self.get(plan.raw, WORKSPACE, TYPE_INT64, &mut bytes) }.map(|_| bytes[0] as usize)
    }
}

impl Graph<'_> {
    /// The configurations of engines that a mode of the heuristic suggests, best first.
    fn suggestions(&mut self, operations: Handle, mode: u32) -> Result<Vec<Descriptor>> {
        const HEURISTIC: u32 = 4;
        let ([heuristic_mode, graph, results, its_properties], operations) = ([200, 201, 202, 204], [operations]);
        let device = self.device;
        let mut attributes = vec![(graph, Value::Descriptors(&operations)), (heuristic_mode, Value::Member(8, mode))];
        if let Device::Properties(properties) = &device {
            attributes.push((its_properties, Value::Descriptors(from_ref(properties))));
        }
        let heuristic = self.describe(HEURISTIC, &attributes)?;
        // SAFETY: the descriptors are alive, and are of the kind that the attribute holds.
        let get = |room: &mut [Handle]| unsafe { self.table.get(heuristic, results, TYPE_BACKEND_DESCRIPTOR, room) };
        let mut all = (0..get(&mut [])?).map(|_| self.table.blank(CONFIGURATION)).collect::<Result<Vec<_>>>()?;
        all.truncate(get(&mut Vec::from_iter(all.iter().map(|configuration| configuration.raw)))?);
        Ok(all)
    }

    fn engine_of(&self, configuration: &Descriptor) -> Result<Descriptor> {
        let engine = self.table.blank(ENGINE)?;
        // SAFETY: the descriptors are alive, and of the kinds that the attribute relates.
        unsafe { self.table.get(configuration.raw, ITS_ENGINE, TYPE_BACKEND_DESCRIPTOR, &mut [engine.raw]) }?;
        Ok(engine)
    }

    fn index_of(&self, engine: &Descriptor) -> Result<i64> {
        let mut index = [0i64];
        // SAFETY: the engine is alive, and the attribute has that type.
        unsafe { self.table.get(engine.raw, GLOBAL_INDEX, TYPE_INT64, &mut index) }.map(|_| index[0])
    }

    /// `list` is an attribute of the engine, with its type.
    fn has_any(&self, engine: &Descriptor, list: [u32; 2], is_meant: impl Fn(u32) -> bool) -> Result<bool> {
        let mut notes = [u32::MAX; 10];
        // SAFETY: the engine is alive, and the list has the attribute's type.
        let count = unsafe { self.table.get(engine.raw, list[0], list[1], &mut notes) }?;
        Ok(notes.iter().take(count).any(|&note| is_meant(note)))
    }

    /// `None` if the plan needs more workspace.
    fn build(&self, configuration: Descriptor, engine_index: i64, most_workspace: usize) -> Result<Option<Choice>> {
        let [its_configuration, its_properties] = [401, 407];
        let device = match &self.device {
            Device::Handle(handle) => (PLANS_HANDLE, Value::Handle(*handle)),
            Device::Properties(properties) => (its_properties, Value::Descriptors(from_ref(properties))),
        };
        let attributes = [device, (its_configuration, Value::Descriptors(&[configuration.raw]))];
        // SAFETY: the descriptors are alive.
        let plan = unsafe { self.table.make(PLAN, &attributes) }?;
        let choice = Choice { plan, configuration, engine_index };
        Ok((self.table.workspace_bytes(&choice.plan)? <= most_workspace).then_some(choice))
    }

    pub(super) fn choose(&mut self, Wish { unwanted, setting, most_workspace, pick }: Wish) -> Result<Option<Choice>> {
        const OPERATION_GRAPH: u32 = 15;
        const MODES: [u32; 2] = [0, 2];
        const NUMERICAL_NOTES: [u32; 2] = [1303, 11];
        const BEHAVIOR_NOTES: [u32; 2] = [1305, 19];
        const COMPILED_ON_DEMAND: u32 = 0;
        let ([its_handle, its_operations], operations) = ([800, 801], self.operations.clone());
        let mut attributes = vec![(its_operations, Value::Descriptors(&operations))];
        if let Device::Handle(handle) = self.device {
            attributes.push((its_handle, Value::Handle(handle)));
        }
        let operations = self.describe(OPERATION_GRAPH, &attributes)?;
        if let Pick::Given(engine) = pick {
            let configuration = self.configure(operations, engine)?;
            return self.build(configuration, engine.index, most_workspace);
        }
        let (mut ranks, rank) = (0.., if let Pick::Rank(rank) = pick { Some(rank) } else { None });
        for mode in MODES {
            for configuration in tolerate(self.suggestions(operations, mode))?.unwrap_or_default() {
                let engine = self.engine_of(&configuration)?;
                let index = self.index_of(&engine)?;
                if setting.is_some_and(|setting| setting.bans(index))
                    || self.has_any(&engine, NUMERICAL_NOTES, |note| unwanted.iter().any(|&it| it as u32 == note))?
                    || (rank.is_some() && ranks.next() != rank)
                {
                    continue;
                }
                if (pick == Pick::First || !self.has_any(&engine, BEHAVIOR_NOTES, |note| note == COMPILED_ON_DEMAND)?)
                    && let Some(choice) = tolerate(self.build(configuration, index, most_workspace))?.flatten()
                {
                    log_line!(Debug, "cuDNN will use its engine {index}");
                    return Ok(Some(choice));
                }
                if rank.is_some() {
                    return Ok(None);
                }
            }
        }
        Ok(None)
    }
}

/// cuDNN says what it cannot do by failing.
pub(super) fn tolerate<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| {
        log_line!(Info, "cuDNN declines: {error}");
        if error.is_out_of_memory() { Err(error) } else { Ok(None) }
    })
}

/// For making a plan. The handle's last stream may be gone, or be one that the host is capturing.
pub(super) fn with_own_stream<T>(gpu: &Gpu, work: impl FnOnce(&Table, Handle) -> Result<T>) -> Result<T> {
    with(gpu, |table, handle| {
        // SAFETY: the handle is ours alone, and the stream is alive.
        unsafe { call!(table, cudnnSetStream(handle, gpu.service_stream().raw.handle())) }?;
        work(table, handle)
    })
}

impl Plan {
    /// `None` if no such engine can do the graph that `describe` builds.
    pub fn new(gpu: &Gpu, wish: Wish, describe: impl FnOnce(&mut Graph) -> Result<()>) -> Result<Option<Arc<Self>>> {
        with_own_stream(gpu, |table, handle| {
            let mut graph = Graph::new(table, Device::Handle(handle));
            let chosen = describe(&mut graph).and_then(|()| graph.choose(wish));
            let Some(Choice { plan, configuration, engine_index }) = tolerate(chosen)?.flatten() else {
                return Ok(None);
            };
            let engine = Some((engine_index, configuration.raw));
            let mut kept = Self::keep(gpu, table, plan, graph.arguments)?;
            let parts = graph.descriptors.into_iter().chain([configuration]).rev();
            kept.descriptors.extend(parts.map(|part| part.tie_to(gpu)));
            Ok(Some(Arc::new(Self { engine, ..kept })))
        })
    }

    pub(super) fn keep(gpu: &Gpu, table: &Table, plan: Descriptor, arguments: Arguments) -> Result<Self> {
        let workspace_bytes = table.workspace_bytes(&plan)?;
        Ok(Self { descriptors: vec![plan.tie_to(gpu)], engine: None, arguments, workspace_bytes })
    }

    /// # Safety
    /// The addresses that are not 0 must be those of the graph's tensors in memory.
    pub unsafe fn queue(&self, gpu: &Gpu, addresses: &[usize], workspace: usize, stream: RawStream) -> Result<()> {
        const VARIANT_PACK: u32 = 16;
        let [unique_ids, data_pointers, its_workspace] = [1000, 1001, 1003];
        let Arguments { in_memory, scalars } = &self.arguments;
        let in_memory = in_memory.iter().copied().zip(addresses.iter().copied().filter(|&address| address != 0));
        let scalars = scalars.iter().map(|(id, value)| (*id, std::ptr::from_ref(value) as usize));
        let (ids, pointers): (Vec<_>, Vec<_>) = in_memory.chain(scalars).unzip();
        let attributes = [
            (data_pointers, Value::Pointers(&pointers)),
            (unique_ids, Value::Integers(&ids)),
            (its_workspace, Value::Pointers(&[workspace])),
        ];
        // SAFETY: passed on from the caller. The library has read the scalars and the pack when it returns.
        with(gpu, |table, handle| unsafe {
            let pack = table.make(VARIANT_PACK, &attributes)?;
            call!(table, cudnnSetStream(handle, stream.handle()))?;
            call!(table, cudnnBackendExecute(handle, self.descriptors[0].raw, pack.raw))
        })
    }
}
