//! An engine and its settings as plain numbers, so that a graph of other sizes can have the same.

use super::plan::tolerate;
use super::{Graph, Handle, Plan, TYPE_BACKEND_DESCRIPTOR, TYPE_INT64, Value, with};
use crate::device::Gpu;
use crate::error::Result;
use crate::nvidia::on_demand::Descriptor;

// Kinds of descriptor.
pub(super) const ENGINE: u32 = 2;
pub(super) const CONFIGURATION: u32 = 3;
const KNOB_CHOICE: u32 = 7;
// Attributes.
pub(super) const ITS_ENGINE: u32 = 300;
const ITS_KNOBS: u32 = 302;
const KNOB_KIND: u32 = 600;
const KNOB_VALUE: u32 = 601;
const ITS_GRAPH: u32 = 1300;
pub(super) const GLOBAL_INDEX: u32 = 1301;

const TYPE_KNOB_KIND: u32 = 9;

#[derive(Clone, PartialEq)]
pub struct Engine {
    pub(super) index: i64,
    /// Each one's kind and value.
    knobs: Vec<(u32, i64)>,
}

impl Plan {
    /// `None` if cuDNN does not tell.
    pub fn engine(&self, gpu: &Gpu) -> Result<Option<Engine>> {
        const MOST_KNOBS: usize = 64;
        let Some((index, configuration)) = self.engine else { return Ok(None) };
        // SAFETY: the descriptors are alive, and each attribute has the type that it is asked for with.
        let knobs = with(gpu, |table, _| unsafe {
            let choices = (0..MOST_KNOBS).map(|_| table.blank(KNOB_CHOICE)).collect::<Result<Vec<_>>>()?;
            let mut handles = Vec::from_iter(choices.iter().map(|choice| choice.raw));
            let count = table.get(configuration, ITS_KNOBS, TYPE_BACKEND_DESCRIPTOR, &mut handles)?;
            let read = |&choice: &Handle| {
                let (mut kind, mut value) = ([0u32], [0i64]);
                table.get(choice, KNOB_KIND, TYPE_KNOB_KIND, &mut kind)?;
                table.get(choice, KNOB_VALUE, TYPE_INT64, &mut value).map(|_| (kind[0], value[0]))
            };
            handles.iter().take(count).map(read).collect()
        });
        Ok(tolerate(knobs)?.map(|knobs| Engine { index, knobs }))
    }
}

impl Graph<'_> {
    /// It fails if the engine cannot do those operations so.
    pub(super) fn configure(&mut self, operations: Handle, Engine { index, knobs }: &Engine) -> Result<Descriptor> {
        let attributes = [(ITS_GRAPH, Value::Descriptors(&[operations])), (GLOBAL_INDEX, Value::Integers(&[*index]))];
        let engine = self.describe(ENGINE, &attributes)?;
        let choose = |&(kind, value): &(u32, i64)| {
            let attributes =
                [(KNOB_KIND, Value::Member(TYPE_KNOB_KIND, kind)), (KNOB_VALUE, Value::Integers(&[value]))];
            self.describe(KNOB_CHOICE, &attributes)
        };
        let choices = knobs.iter().map(choose).collect::<Result<Vec<_>>>()?;
        let attributes = [(ITS_ENGINE, Value::Descriptors(&[engine])), (ITS_KNOBS, Value::Descriptors(&choices))];
        // SAFETY: the graph keeps those descriptors.
        unsafe { self.table.make(CONFIGURATION, &attributes[..1 + usize::from(!choices.is_empty())]) }
    }
}
