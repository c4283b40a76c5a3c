//! Choosing an engine for a graph, and running it.

use std::sync::Arc;

use super::engine::{CONFIGURATION, ENGINE, Engine, GLOBAL_INDEX, ITS_ENGINE};
use super::{Graph, Handle, TYPE_BACKEND_DESCRIPTOR, TYPE_INT64, Value, errata, with};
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

/// Fields drop in order: the plan goes before what it was made of.
pub struct Plan {
    plan: Owned,
    /// The first is its engine's configuration.
    pub(super) descriptors: Vec<Owned>,
    pub(super) engine_index: i64,
    in_memory: Vec<i64>,
    scalars: Vec<(i64, f32)>,
    pub workspace_bytes: usize,
}

impl Graph<'_, '_> {
    /// The configurations of engines that a mode of the heuristic suggests, best first.
    fn suggestions(&mut self, operations: Handle, mode: u32) -> Result<Vec<Owned>> {
        const HEURISTIC: u32 = 4;
        let [heuristic_mode, graph, results] = [200, 201, 202];
        let attributes = [(graph, Value::Descriptors(&[operations])), (heuristic_mode, Value::Member(8, mode))];
        let heuristic = self.describe(HEURISTIC, &attributes)?;
        // SAFETY: the descriptors are alive, and are of the kind that the attribute holds.
        let get = |room: &mut [Handle]| unsafe { self.table.get(heuristic, results, TYPE_BACKEND_DESCRIPTOR, room) };
        let mut all = (0..get(&mut [])?).map(|_| self.blank(CONFIGURATION)).collect::<Result<Vec<_>>>()?;
        all.truncate(get(&mut Vec::from_iter(all.iter().map(|configuration| configuration.raw)))?);
        Ok(all)
    }

    fn engine_of(&self, configuration: &Owned) -> Result<Owned> {
        let engine = self.blank(ENGINE)?;
        // SAFETY: the descriptors are alive, and of the kinds that the attribute relates.
        unsafe { self.table.get(configuration.raw, ITS_ENGINE, TYPE_BACKEND_DESCRIPTOR, &mut [engine.raw]) }?;
        Ok(engine)
    }

    fn index_of(&self, engine: &Owned) -> Result<i64> {
        let mut index = [0i64];
        // SAFETY: the engine is alive, and the attribute has that type.
        unsafe { self.table.get(engine.raw, GLOBAL_INDEX, TYPE_INT64, &mut index) }.map(|_| index[0])
    }

    /// `list` is an attribute of the engine, with its type.
    fn has_any(&self, engine: &Owned, list: [u32; 2], is_meant: impl Fn(u32) -> bool) -> Result<bool> {
        let mut notes = [u32::MAX; 10];
        // SAFETY: the engine is alive, and the list has the attribute's type.
        let count = unsafe { self.table.get(engine.raw, list[0], list[1], &mut notes) }?;
        Ok(notes.iter().take(count).any(|&note| is_meant(note)))
    }

    /// The plan, and its workspace in bytes.
    fn build(&self, handle: Handle, configuration: &Owned) -> Result<(Owned, usize)> {
        const PLAN: u32 = 5;
        let ([its_handle, its_configuration, workspace], plan, mut bytes) =
            ([400, 401, 402], self.blank(PLAN)?, [0i64]);
        let attributes =
            [(its_handle, Value::Handle(handle)), (its_configuration, Value::Descriptors(&[configuration.raw]))];
        // SAFETY: as above.
        unsafe {
            self.table.complete(plan.raw, &attributes)?;
            self.table.get(plan.raw, workspace, TYPE_INT64, &mut bytes)?;
        }
        Ok((plan, bytes[0] as usize))
    }

    fn choose(
        mut self,
        handle: Handle,
        Wish { unwanted, setting, most_workspace, pick }: Wish,
    ) -> Result<Option<Plan>> {
        const OPERATION_GRAPH: u32 = 15;
        const MODES: [u32; 2] = [0, 2];
        const NUMERICAL_NOTES: [u32; 2] = [1303, 11];
        const BEHAVIOR_NOTES: [u32; 2] = [1305, 19];
        const COMPILED_ON_DEMAND: u32 = 0;
        let ([its_handle, its_operations], operations) = ([800, 801], self.operations.clone());
        let attributes = [(its_operations, Value::Descriptors(&operations)), (its_handle, Value::Handle(handle))];
        let operations = self.describe(OPERATION_GRAPH, &attributes)?;
        if let Pick::Given(engine) = pick {
            let configuration = self.configure(operations, engine)?;
            let built = Some(self.build(handle, &configuration)?).filter(|&(_, bytes)| bytes <= most_workspace);
            return Ok(built.map(|built| self.into_plan(built, configuration, engine.index)));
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
                    && let Some(built @ (_, bytes)) = tolerate(self.build(handle, &configuration))?
                    && bytes <= most_workspace
                {
                    log_line!(Debug, "cuDNN will use its engine {index}");
                    return Ok(Some(self.into_plan(built, configuration, index)));
                }
                if rank.is_some() {
                    return Ok(None);
                }
            }
        }
        Ok(None)
    }

    fn into_plan(self, (plan, workspace_bytes): (Owned, usize), configuration: Owned, engine_index: i64) -> Plan {
        let Self { mut descriptors, in_memory, scalars, .. } = self;
        descriptors.push(configuration);
        descriptors.reverse();
        Plan { plan, descriptors, engine_index, in_memory, scalars, workspace_bytes }
    }
}

/// cuDNN says what it cannot do by failing.
pub(super) fn tolerate<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| {
        log_line!(Info, "cuDNN declines: {error}");
        if error.is_out_of_memory() { Err(error) } else { Ok(None) }
    })
}

impl Plan {
    /// `None` if no such engine can do the graph that `describe` builds.
    pub fn new(gpu: &Gpu, wish: Wish, describe: impl FnOnce(&mut Graph) -> Result<()>) -> Result<Option<Arc<Self>>> {
        with(gpu, |table, handle| {
            // The handle's last stream may be gone, or be one that the host is capturing.
            // SAFETY: the handle is ours alone, and the stream is alive.
            unsafe { call!(table, cudnnSetStream(handle, gpu.service_stream().raw.handle())) }?;
            let (descriptors, operations, in_memory, scalars) = Default::default();
            let mut graph = Graph { table, gpu, descriptors, operations, in_memory, scalars };
            let chosen = describe(&mut graph).and_then(|()| graph.choose(handle, wish));
            Ok(tolerate(chosen)?.flatten().map(Arc::new))
        })
    }

    /// # Safety
    /// The addresses that are not 0 must be those of the graph's tensors in memory.
    pub unsafe fn queue(&self, gpu: &Gpu, addresses: &[usize], workspace: usize, stream: RawStream) -> Result<()> {
        const VARIANT_PACK: u32 = 16;
        let [unique_ids, data_pointers, its_workspace] = [1000, 1001, 1003];
        let in_memory = self.in_memory.iter().copied().zip(addresses.iter().copied().filter(|&address| address != 0));
        let scalars = self.scalars.iter().map(|(id, value)| (*id, std::ptr::from_ref(value) as usize));
        let (ids, pointers): (Vec<_>, Vec<_>) = in_memory.chain(scalars).unzip();
        let attributes = [
            (data_pointers, Value::Pointers(&pointers)),
            (unique_ids, Value::Integers(&ids)),
            (its_workspace, Value::Pointers(&[workspace])),
        ];
        // SAFETY: passed on from the caller. The library has read the scalars and the pack when it returns.
        with(gpu, |table, handle| unsafe {
            let create = |raw: &mut Handle| call!(table, cudnnBackendCreateDescriptor(VARIANT_PACK, raw));
            let pack = Descriptor::new(create, table.cudnnBackendDestroyDescriptor)?;
            table.complete(pack.raw, &attributes)?;
            call!(table, cudnnSetStream(handle, stream.handle()))?;
            call!(table, cudnnBackendExecute(handle, self.plan.raw, pack.raw))
        })
    }
}
