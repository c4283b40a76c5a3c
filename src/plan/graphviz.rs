//! A plan in Graphviz's DOT language.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Edge, Plan, Reason};

/// Steps are boxes and arguments ovals. An edge that only a pass's choice made is dashed.
pub struct Graphviz<'p>(pub &'p Plan);

/// A kernel's name comes from the model's file, and must stay text.
fn quoted(lines: impl IntoIterator<Item = String>) -> String {
    let escaped = |line: String| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", lines.into_iter().map(escaped).join("\\n"))
}

impl Display for Graphviz<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let plan = self.0;
        writeln!(out, "digraph plan {{\n  node [shape=box]")?;
        for (index, step) in plan.steps.iter_enumerated() {
            let label = quoted([format!("step {index}")].into_iter().chain(step.phrases()));
            writeln!(out, "  s{index} [label={label}]")?;
        }
        for Edge { to, from, reason } in &plan.edges {
            let style = if *reason == Reason::Schedule { " [style=dashed]" } else { "" };
            writeln!(out, "  s{from} -> s{to}{style}")?;
        }
        for (index, argument) in plan.arguments.iter().enumerate() {
            let label = quoted([plan.name_of_argument(index), argument.layout.to_string()]);
            writeln!(out, "  a{index} [shape=oval, label={label}]")?;
            let uses = plan.uses_of(argument.buffer).filter(|(_, it)| index < plan.input_count || it.may_write());
            for (step, is_written) in uses.map(|(step, operand)| (step, operand.may_write())).dedup() {
                match is_written {
                    true => writeln!(out, "  s{step} -> a{index}")?,
                    false => writeln!(out, "  a{index} -> s{step}")?,
                }
            }
        }
        writeln!(out, "}}")
    }
}
