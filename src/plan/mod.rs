//! The work of one call as plain data, and the passes that rewrite it. Nothing here touches a GPU.
#![forbid(unsafe_code)]

mod address;
mod check;
mod emitted;
mod graphviz;
mod ids;
mod launch;
mod layout;
pub mod operators;
mod optimization;
mod order;
pub mod passes;
mod spacing;
mod step;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use index_vec::IndexVec;

pub use self::address::{Address, Base};
pub use self::emitted::{Emitter, Recipe};
pub use self::graphviz::Graphviz;
pub use self::ids::{BufferId, CodeId, StepId, WeightId};
pub use self::launch::{Attribute, Geometry, KernelArgument, KernelCall, Tiling};
pub use self::layout::{Dims, Layout, MAX_RANK, measure};
use self::operators::LibraryCall;
pub use self::optimization::{Optimization, Optimizations};
pub use self::spacing::{Spacing, WeightPlace};
pub use self::step::{Access, Operand, Role, Step, Work};

/// What every buffer's address and every block's size is a multiple of.
pub const GRANULE: usize = 256;

/// The steps of one run, for one set of input shapes. Every pointer in them is a buffer or a weight, and an offset.
#[derive(Clone, Default)]
pub struct Plan {
    /// The size of each buffer.
    pub buffers: IndexVec<BufferId, usize>,
    /// The inputs, then the outputs.
    pub arguments: Vec<Argument>,
    pub input_count: usize,
    /// In an order in which they can run.
    pub steps: IndexVec<StepId, Step>,
    /// How many of the first steps give the same on every call. Their buffers keep that, so they need to run only once.
    pub constant_steps: usize,
    /// Sorted. Steps that no path of edges joins may run side by side.
    pub edges: Vec<Edge>,
    /// Where each buffer lies in the scratch memory. Empty until the plan is packed.
    pub offsets: IndexVec<BufferId, usize>,
    pub scratch_bytes: usize,
    /// What it assumes about where the weights lie. [`Plan::fits`] checks that.
    pub spacings: Vec<Spacing>,
    pub changed_by: Optimizations,
    /// Those changes in words, for people.
    pub notes: Vec<String>,
}

/// An input or an output. It fills a buffer of its own, which a caller's memory can stand in for.
#[derive(Clone)]
pub struct Argument {
    pub buffer: BufferId,
    pub layout: Layout,
}

/// Step `to` starts when step `from`, an earlier one, has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub to: StepId,
    pub from: StepId,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// One of the two may write bytes that the other uses, or both are the host's.
    Memory,
    /// They could run side by side, and a pass chose otherwise.
    Schedule,
}

impl Plan {
    pub fn inputs(&self) -> &[Argument] {
        &self.arguments[..self.input_count]
    }

    pub fn outputs(&self) -> &[Argument] {
        &self.arguments[self.input_count..]
    }

    pub fn is_argument(&self, buffer: BufferId) -> bool {
        self.arguments.iter().any(|argument| argument.buffer == buffer)
    }

    /// The steps that are not constant.
    pub fn varying_steps(&self) -> impl Iterator<Item = StepId> + use<> {
        (self.constant_steps..self.steps.len()).map(StepId::new)
    }

    /// Gives a library's step room for that much workspace, in place of what it has.
    pub fn set_workspace(&mut self, step: StepId, bytes: usize) {
        self.steps[step].operands.retain(|operand| operand.role != Role::Workspace);
        if let Some(bytes) = LibraryCall::workspace_buffer_bytes(bytes) {
            let whole = Operand::whole(self.buffers.push(bytes).into(), Access::Write);
            self.steps[step].operands.push(Operand { role: Role::Workspace, bytes: 0..bytes, ..whole });
        }
    }

    /// Every operand, with its step.
    pub fn operands(&self) -> impl Iterator<Item = (StepId, &Operand)> {
        self.steps.iter_enumerated().flat_map(|(id, step)| step.operands.iter().map(move |operand| (id, operand)))
    }

    /// The operands in a buffer, each with its step.
    pub fn uses_of(&self, buffer: BufferId) -> impl Iterator<Item = (StepId, &Operand)> {
        self.operands().filter(move |(_, operand)| operand.buffer() == Some(buffer))
    }

    /// The most that any step does to a buffer.
    pub fn access_to(&self, buffer: BufferId) -> Access {
        self.uses_of(buffer).map(|(_, operand)| operand.access).max().unwrap_or(Access::Read)
    }

    /// The weights that a step may write, and how sure that is.
    pub fn written_weights(&self) -> BTreeMap<WeightId, Access> {
        let mut written = BTreeMap::new();
        for (_, operand) in self.operands().filter(|(_, operand)| operand.may_write()) {
            if let Some(weight) = operand.weight() {
                let access = written.entry(weight).or_insert(operand.access);
                *access = operand.access.max(*access);
            }
        }
        written
    }

    /// The weights that the constant steps read, and so assume never to change.
    pub fn constant_weights(&self) -> impl Iterator<Item = WeightId> {
        self.steps.iter().take(self.constant_steps).flat_map(|step| &step.operands).filter_map(Operand::weight)
    }

    /// Equal for two runs that do the same, whatever the sizes of their first `input_count` buffers.
    pub fn fingerprint(&self, input_count: usize) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.buffers.raw[input_count..].hash(&mut hasher);
        for step in &self.steps {
            step.work.hash(&mut hasher);
            for operand in &step.operands {
                operand.address.hash(&mut hasher);
            }
        }
        hasher.finish()
    }
}
