//! The work of one call as plain data, and the passes that rewrite it. Nothing here touches a GPU.
#![forbid(unsafe_code)]

mod address;
mod check;
mod graphviz;
mod launch;
mod layout;
pub mod operators;
mod order;
pub mod passes;
mod step;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use itertools::Itertools;

pub use self::address::{Address, Base};
pub use self::graphviz::Graphviz;
pub use self::launch::{Attribute, Geometry, GuardSlot, KernelCall, SeedSlot, Tiling};
pub use self::layout::{Dims, Layout, MAX_RANK, measure};
use self::operators::LibraryCall;
pub use self::step::{Access, Operand, Step, Work};

/// What every buffer's address and every block's size is a multiple of.
pub const GRANULE: usize = 256;

/// The steps of one run, for one set of input shapes. Every pointer in them is a buffer or a weight, and an offset.
#[derive(Clone, Default)]
pub struct Plan {
    /// The size of each buffer.
    pub buffers: Vec<usize>,
    /// The inputs, then the outputs.
    pub arguments: Vec<Argument>,
    pub input_count: usize,
    /// In an order in which they can run.
    pub steps: Vec<Step>,
    /// How many of the first steps give the same on every call. Their buffers keep that, so they need to run only once.
    pub constant_steps: usize,
    /// Sorted. Steps that no path of edges joins may run side by side.
    pub edges: Vec<Edge>,
    /// Where each buffer lies in the scratch memory. Empty until the plan is packed.
    pub offsets: Vec<usize>,
    pub scratch_bytes: usize,
    /// What the optional passes changed.
    pub notes: Vec<Note>,
    /// What its batches take for granted about where the weights lie.
    pub spacings: Vec<Spacing>,
}

/// Parts of weights that lie in one block, each `stride` bytes after the one before.
#[derive(Clone)]
pub struct Spacing {
    /// A weight, and an offset in it.
    pub parts: Vec<(usize, usize)>,
    pub stride: usize,
}

/// Reads as "pass constants: steps that run only once: 17".
#[derive(Clone, Copy)]
pub struct Note {
    pub pass: &'static str,
    pub count: usize,
    pub what: &'static str,
}

/// An input or an output. It fills a buffer of its own, which a caller's memory can stand in for.
#[derive(Clone)]
pub struct Argument {
    pub buffer: usize,
    pub layout: Layout,
}

/// Step `to` starts when step `from`, an earlier one, has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub to: usize,
    pub from: usize,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// One of the two may write bytes that the other uses, or both are the host's.
    Memory,
    /// They could run side by side, and a pass chose otherwise.
    Schedule,
}

impl Spacing {
    /// `None` unless the parts are evenly spaced. `place_of` gives a weight's block, and where in that it starts.
    pub fn of(parts: Vec<(usize, usize)>, place_of: impl Fn(usize) -> Option<(usize, usize)>) -> Option<Self> {
        let place = |&(weight, offset): &(usize, usize)| place_of(weight).map(|(block, at)| (block, at + offset));
        let places = parts.iter().map(place).collect::<Option<Vec<_>>>()?;
        let mut strides =
            places.iter().tuple_windows().map(|(one, next)| next.1.checked_sub(one.1).filter(|_| one.0 == next.0));
        Some(Self { parts, stride: strides.all_equal_value().ok()?? })
    }

    pub fn holds(&self, place_of: impl Fn(usize) -> Option<(usize, usize)>) -> bool {
        Self::of(self.parts.clone(), place_of).is_some_and(|now| now.stride == self.stride)
    }
}

impl Plan {
    pub fn inputs(&self) -> &[Argument] {
        &self.arguments[..self.input_count]
    }

    pub fn outputs(&self) -> &[Argument] {
        &self.arguments[self.input_count..]
    }

    pub fn is_argument(&self, buffer: usize) -> bool {
        self.arguments.iter().any(|argument| argument.buffer == buffer)
    }

    /// Returns the new buffer's index.
    pub fn add_buffer(&mut self, bytes: usize) -> usize {
        self.buffers.push(bytes);
        self.buffers.len() - 1
    }

    /// Gives a library's step room for that much workspace, in place of what it has.
    pub fn set_workspace(&mut self, step: usize, bytes: usize) {
        self.steps[step].operands.retain(|operand| operand.slot != LibraryCall::WORKSPACE);
        if let Some(bytes) = LibraryCall::workspace_buffer_bytes(bytes) {
            let (address, slot) =
                (Address { base: Base::Buffer(self.add_buffer(bytes)), offset: 0 }, LibraryCall::WORKSPACE);
            self.steps[step].operands.push(Operand { address, access: Access::Write, bytes: 0..bytes, slot });
        }
    }

    pub fn note(&mut self, pass: &'static str, count: usize, what: &'static str) {
        self.notes.extend((count > 0).then_some(Note { pass, count, what }));
    }

    /// Every operand, with the index of its step.
    pub fn operands(&self) -> impl Iterator<Item = (usize, &Operand)> {
        self.steps.iter().enumerate().flat_map(|(index, step)| step.operands.iter().map(move |it| (index, it)))
    }

    /// The operands in a buffer, each with the index of its step.
    pub fn uses_of(&self, buffer: usize) -> impl Iterator<Item = (usize, &Operand)> {
        self.operands().filter(move |(_, operand)| operand.address.base == Base::Buffer(buffer))
    }

    /// The most that any step does to a buffer.
    pub fn access_to(&self, buffer: usize) -> Access {
        self.uses_of(buffer).map(|(_, operand)| operand.access).max().unwrap_or(Access::Read)
    }

    /// The weights that a step may write, and how sure that is.
    pub fn written_weights(&self) -> Vec<(usize, Access)> {
        let mut written = BTreeMap::new();
        for (_, operand) in self.operands().filter(|(_, operand)| operand.may_write()) {
            if let Base::Weight(weight) = operand.address.base {
                let access = written.entry(weight).or_insert(operand.access);
                *access = operand.access.max(*access);
            }
        }
        written.into_iter().collect()
    }

    /// Tells whether no step may write a weight.
    pub fn unwritten_weights(&self) -> impl Fn(usize) -> bool + use<> {
        let written = self.written_weights();
        move |weight| written.binary_search_by_key(&weight, |&(written, _)| written).is_err()
    }

    /// Equal for two runs that do the same, whatever the sizes of their first `input_count` buffers.
    pub fn fingerprint(&self, input_count: usize) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.buffers[input_count..].hash(&mut hasher);
        self.steps.iter().for_each(|step| step.work.hash(&mut hasher));
        hasher.finish()
    }
}
