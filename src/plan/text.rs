//! A plan as text, a line for each argument, buffer and step.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::operators::LibraryCall;
use super::{Access, Base, Note, Operand, Plan, Reason, Step, Work};

impl Display for Base {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Buffer(index) => write!(out, "b{index}"),
            Self::Weight(index) => write!(out, "w{index}"),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match (&self.bytes, self.address.offset) {
            (&Self::WHOLE, 0) => write!(out, "{}", self.address.base),
            (&Self::WHOLE, offset) => write!(out, "{}+{offset}", self.address.base),
            (bytes, _) => write!(out, "{}[{bytes:?}]", self.address.base),
        }
    }
}

/// Its name alone.
impl Display for Work {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Kernel(call) => out.write_str(&call.name),
            Self::Copy(layout) => write!(out, "copy of {layout}"),
            Self::Lines(products) => {
                let columns = products.parts.iter().map(|part| part.columns).join(" + ");
                write!(out, "product of {} into {} rows of {columns}", products.dtype, products.rows)
            }
            Self::Library(call) => call.fmt(out),
            Self::Host(call) => write!(out, "operator {}", call.name),
        }
    }
}

impl Display for Note {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "pass {}: {}: {}", self.pass, self.what, self.count)
    }
}

impl Step {
    /// The work, and then a phrase for each kind of access.
    pub(super) fn phrases(&self) -> Vec<String> {
        let mut phrases = vec![match &self.work {
            Work::Kernel(call) => {
                format!("{} grid {:?} block {:?}", call.name, call.geometry.grid, call.geometry.block)
            }
            work => work.to_string(),
        }];
        let named = |operand: &Operand| match &self.work {
            Work::Library(_) if operand.slot == LibraryCall::WORKSPACE => format!("workspace={operand}"),
            Work::Library(call) if let Some(role) = call.roles().get(operand.slot) => format!("{role}={operand}"),
            _ => operand.to_string(),
        };
        for (access, verb) in [(Access::Read, "reads"), (Access::Unknown, "may write"), (Access::Write, "writes")] {
            let operands = self.operands.iter().filter(|operand| operand.access == access).map(named).join(" ");
            phrases.extend((!operands.is_empty()).then(|| format!("{verb} {operands}")));
        }
        phrases.extend(self.seed().map(|seed| format!("seed {}", seed.draw)));
        phrases
    }
}

impl Plan {
    /// As in `input 0`.
    pub(super) fn name_of_argument(&self, index: usize) -> String {
        index.checked_sub(self.input_count).map_or_else(|| format!("input {index}"), |index| format!("output {index}"))
    }
}

impl Display for Plan {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, argument) in self.arguments.iter().enumerate() {
            writeln!(out, "{}: {} in b{}", self.name_of_argument(index), argument.layout, argument.buffer)?;
        }
        for (index, step) in self.steps.iter().enumerate() {
            let mut phrases = step.phrases();
            for (reason, verb) in [(Reason::Memory, "needs"), (Reason::Schedule, "follows")] {
                let earlier =
                    self.edges_into(index).iter().filter(|it| it.reason == reason).map(|it| it.from).join(" ");
                phrases.extend((!earlier.is_empty()).then(|| format!("{verb} {earlier}")));
            }
            phrases.extend((index < self.constant_steps).then(|| "runs once".into()));
            writeln!(out, "step {index}: {}", phrases.join("; "))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "{note}"))?;
        if !self.offsets.is_empty() {
            writeln!(out, "scratch: {} bytes", self.scratch_bytes)?;
        }
        for (buffer, (bytes, offset)) in self.buffers.iter().zip(&self.offsets).enumerate() {
            writeln!(out, "b{buffer}: {bytes} bytes at {offset}")?;
        }
        Ok(())
    }
}
