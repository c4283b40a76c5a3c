//! Prints the parsed form as PTX, a statement to a line.

use std::fmt::{Display, Formatter, Result};

use crate::lexer::NOTE;
use crate::{Directive, Function, Instruction, Item, Module, Predicate, Statement, Variable, Version};

/// Writes the text and a blank, unless it is empty.
fn prefix(out: &mut Formatter, text: &str) -> Result {
    if text.is_empty() { Ok(()) } else { write!(out, "{text} ") }
}

/// Writes a blank and the text, unless it is empty.
fn suffix(out: &mut Formatter, text: &str) -> Result {
    if text.is_empty() { Ok(()) } else { write!(out, " {text}") }
}

fn parameters(out: &mut Formatter, variables: &[Variable]) -> Result {
    out.write_str("(")?;
    for (index, variable) in variables.iter().enumerate() {
        write!(out, "{}{variable}", if index == 0 { "" } else { ", " })?;
    }
    out.write_str(")")
}

/// Outside a function's body, only some directives end with a semicolon.
fn outer_directive(out: &mut Formatter, directive: &Directive) -> Result {
    writeln!(out, "{directive}{}", if matches!(directive.name, ".pragma" | ".alias") { ";" } else { "" })
}

impl Display for Version {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

impl Display for Module<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        writeln!(out, ".version {}\n.target {}", self.header.version, self.header.target.join(", "))?;
        self.items.iter().try_for_each(|item| match item {
            Item::Variable(variable) => writeln!(out, "{variable};"),
            Item::Function(function) => function.fmt(out),
            Item::Directive(directive) => outer_directive(out, directive),
        })
    }
}

impl Display for Function<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        prefix(out, self.linkage)?;
        prefix(out, if self.is_entry { ".entry" } else { ".func" })?;
        if !self.results.is_empty() {
            parameters(out, &self.results)?;
            out.write_str(" ")?;
        }
        out.write_str(self.name)?;
        parameters(out, &self.parameters)?;
        writeln!(out)?;
        self.directives.iter().try_for_each(|directive| outer_directive(out, directive))?;
        let Some(body) = &self.body else { return writeln!(out, ";") };
        writeln!(out, "{{")?;
        body.iter().try_for_each(|statement| writeln!(out, "{statement}"))?;
        writeln!(out, "}}")
    }
}

impl Display for Directive<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_str(self.name)?;
        suffix(out, self.values)
    }
}

impl Display for Variable<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        prefix(out, self.linkage)?;
        write!(out, "{} {}", self.attributes, self.name)?;
        if let Some(count) = self.numbered {
            write!(out, "<{count}>")?;
        }
        for length in &self.lengths {
            match length {
                Some(length) => write!(out, "[{length}]")?,
                None => out.write_str("[]")?,
            }
        }
        self.initializer.map_or(Ok(()), |initializer| write!(out, " = {initializer}"))
    }
}

impl Display for Statement<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self {
            Self::OpenScope => out.write_str("{"),
            Self::CloseScope => out.write_str("}"),
            Self::Declare(variable) => write!(out, "{variable};"),
            Self::Label(name) => write!(out, "{name}:"),
            Self::Directive(directive) => write!(out, "{directive};"),
            Self::Instruction(instruction) => instruction.fmt(out),
            Self::Note(text) => write!(out, "{NOTE} {text}"),
        }
    }
}

impl Display for Instruction<'_> {
    fn fmt(&self, out: &mut Formatter) -> Result {
        if let Some(Predicate { register, is_negated }) = self.predicate {
            write!(out, "@{}{register} ", if is_negated { "!" } else { "" })?;
        }
        out.write_str(&self.opcode)?;
        suffix(out, &self.operands)?;
        out.write_str(";")
    }
}
