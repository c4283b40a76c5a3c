//! A plan as text, a line for each argument, buffer and step.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Access, Base, Operand, Plan, Reason, Role, Spacing, Step, Work};

impl Display for Base {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Buffer(buffer) => buffer.fmt(out),
            Self::Weight(weight) => weight.fmt(out),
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
            Self::Generated(name, _) => out.write_str(name),
            Self::Copy(layout) => write!(out, "copy of {layout}"),
            Self::Lines(products) => {
                let columns = products.parts.iter().map(|part| part.columns).join(" + ");
                write!(out, "product of {} into {} rows of {columns}", products.dtype, products.rows)
            }
            Self::Attention(single) => write!(out, "attention of one query to {} keys", single.keys),
            Self::Library(call) => call.fmt(out),
            Self::Host(call) => write!(out, "operator {}", call.name),
        }
    }
}

/// Its name in snake case.
impl Display for Role {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::LogSums => out.write_str("log_sums"),
            Self::KeyRanges => out.write_str("key_ranges"),
            Self::LeftScale => out.write_str("left_scale"),
            Self::RightScale => out.write_str("right_scale"),
            one_word => out.write_str(&format!("{one_word:?}").to_lowercase()),
        }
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
            Work::Library(_) if operand.part == 0 => format!("{}={operand}", operand.role),
            _ => operand.to_string(),
        };
        for (access, verb) in [(Access::Read, "reads"), (Access::Unknown, "may write"), (Access::Write, "writes")] {
            let operands = self.operands.iter().filter(|operand| operand.access == access).map(named).join(" ");
            phrases.extend((!operands.is_empty()).then(|| format!("{verb} {operands}")));
        }
        phrases.extend(self.draw().map(|draw| format!("seed {draw}")));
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
            writeln!(out, "{}: {} in {}", self.name_of_argument(index), argument.layout, argument.buffer)?;
        }
        for (index, step) in self.steps.iter_enumerated() {
            let mut phrases = step.phrases();
            for (reason, verb) in [(Reason::Memory, "needs"), (Reason::Schedule, "follows")] {
                let earlier =
                    self.edges_into(index).iter().filter(|it| it.reason == reason).map(|it| it.from).join(" ");
                phrases.extend((!earlier.is_empty()).then(|| format!("{verb} {earlier}")));
            }
            phrases.extend((index < self.constant_steps).then(|| "runs once".into()));
            writeln!(out, "step {index}: {}", phrases.join("; "))?;
        }
        for Spacing { parts, stride } in &self.spacings {
            let parts = parts.iter().map(|(weight, offset)| format!("{weight}+{offset}")).join(" ");
            writeln!(out, "assumes: {parts} lie {stride} bytes apart")?;
        }
        for note in &self.notes {
            writeln!(out, "{note}")?;
        }
        if !self.offsets.is_empty() {
            writeln!(out, "scratch: {} bytes", self.scratch_bytes)?;
        }
        for (buffer, offset) in self.offsets.iter_enumerated() {
            writeln!(out, "{buffer}: {} bytes at {offset}", self.buffers[buffer])?;
        }
        Ok(())
    }
}
