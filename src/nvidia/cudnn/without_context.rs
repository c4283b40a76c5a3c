//! Compiles a plan from the GPU's properties alone, so that a reset of its context meanwhile does no harm.

use std::sync::Arc;

use super::graph::{Arguments, Device};
use super::plan::{PLAN, PLANS_HANDLE, tolerate, with_own_stream};
use super::{Graph, LIBRARY, Plan, TYPE_CHAR, Table, Value, Wish};
use crate::device::Gpu;
use crate::driver::Driver;
use crate::error::Result;
use crate::nvidia::on_demand::Descriptor;

const FIRST_VERSION: usize = 90800;
// A kind of descriptor.
const PROPERTIES: u32 = 38;
// Attributes.
const PROPERTIES_ORDINAL: u32 = 2700;
const PLANS_JSON: u32 = 405;

/// For a thread of our own. It holds nothing of the GPU's.
pub struct Compiler {
    ordinal: i32,
    driver: &'static Driver,
}

pub struct UnloadedPlan {
    /// It has the kernel's machine code.
    json: Vec<u8>,
    arguments: Arguments,
}

impl Table {
    fn text(&self, descriptor: &Descriptor, attribute: u32) -> Result<Vec<u8>> {
        // SAFETY: the descriptor is alive, and cuDNN refuses an attribute of another type.
        let get = |room: &mut [u8]| unsafe { self.get(descriptor.raw, attribute, TYPE_CHAR, room) };
        let mut text = vec![0; get(&mut [])?];
        get(&mut text).map(|_| text)
    }
}

impl Compiler {
    pub fn of(gpu: &Gpu) -> Self {
        Self { ordinal: gpu.ordinal(), driver: gpu.driver() }
    }

    /// Even with no context, the library makes calls that would break another thread's capture.
    fn library(&self) -> Result<&'static Table> {
        self.driver.exempt_thread()?;
        LIBRARY.table(self.driver.version)
    }

    pub fn version(&self) -> Result<usize> {
        // SAFETY: it takes nothing.
        self.library().map(|table| unsafe { (table.cudnnGetVersion)() })
    }

    /// `None` if no such engine can do the graph that `describe` builds, or if cuDNN is too old to do without a context.
    pub fn compile(&self, wish: Wish, describe: impl FnOnce(&mut Graph) -> Result<()>) -> Result<Option<UnloadedPlan>> {
        if self.version()? < FIRST_VERSION {
            return Ok(None);
        }
        let table = self.library()?;
        // SAFETY: there are no handles.
        let properties = unsafe { table.make(PROPERTIES, &[(PROPERTIES_ORDINAL, Value::Int32(self.ordinal))]) }?;
        let mut graph = Graph::new(table, Device::Properties(properties.raw));
        describe(&mut graph)?;
        let Some(choice) = graph.choose(wish)? else { return Ok(None) };
        Ok(Some(UnloadedPlan { json: table.text(&choice.plan, PLANS_JSON)?, arguments: graph.arguments.clone() }))
    }
}

impl UnloadedPlan {
    /// `None` if cuDNN declines it.
    pub fn load(self, gpu: &Gpu) -> Result<Option<Arc<Plan>>> {
        with_own_stream(gpu, |table, handle| {
            let attributes = [(PLANS_HANDLE, Value::Handle(handle)), (PLANS_JSON, Value::Text(&self.json))];
            // SAFETY: the handle is alive.
            let plan = tolerate(unsafe { table.make(PLAN, &attributes) })?;
            plan.map(|plan| Plan::keep(gpu, table, plan, self.arguments).map(Arc::new)).transpose()
        })
    }
}
