//! A kernel as text, a line for each value.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Access, Kernel, Op, ValueId};

impl Kernel {
    /// Constants, arguments and indices stand for themselves, and get no line.
    fn leaf(&self, id: ValueId) -> Option<String> {
        match self.values[id].op {
            Op::Integer(number) => Some(number.to_string()),
            Op::Real(bits) if self.values[id].dtype.size() == 4 => Some(format!("{:?}", f64::from_bits(bits) as f32)),
            Op::Real(bits) => Some(format!("{:?}", f64::from_bits(bits))),
            Op::Argument(parameter) => Some(self.parameters[parameter].name.clone()),
            Op::Index(axis) => Some(self.axes[axis].name.clone()),
            _ => None,
        }
    }

    fn name_of(&self, id: ValueId) -> String {
        self.leaf(id).unwrap_or_else(|| id.to_string())
    }

    fn place(&self, access: &Access) -> String {
        format!("{}[{}]", self.parameters[access.tensor].name, self.name_of(access.offset))
    }

    fn line(&self, id: ValueId) -> String {
        let value = &self.values[id];
        let lowercase = |name: &dyn fmt::Debug| format!("{name:?}").to_lowercase();
        let defined = |text: String| format!("{id}: {} = {text}", value.dtype);
        let call = |name: &str| {
            let operands = value.op.operands().into_iter().map(|operand| self.name_of(operand)).join(", ");
            defined(format!("{name}({operands})"))
        };
        let line = match &value.op {
            Op::Unary(unary, _) => call(&lowercase(unary)),
            Op::Binary(binary, ..) => call(&lowercase(binary)),
            Op::Reduce(combine, _) => call(&format!("reduce_{}", lowercase(combine))),
            Op::Math(name, _) => call(name),
            Op::Unknown(name, _) => call(&format!("unknown {name}")),
            Op::Select(..) => call("select"),
            Op::Convert(_) => call("convert"),
            Op::Bitcast(_) => call("bitcast"),
            Op::Load(access) => defined(self.place(access)),
            Op::Store(access, stored) => format!("{} = {}", self.place(access), self.name_of(*stored)),
            Op::AtomicAdd(access, added) => format!("{} += {}", self.place(access), self.name_of(*added)),
            Op::Assert(condition, message) => format!("assert {}, {message:?}", self.name_of(*condition)),
            Op::Integer(_) | Op::Real(_) | Op::Argument(_) | Op::Index(_) => defined(self.name_of(id)),
        };
        let conditions = value.op.access().into_iter().flat_map(Access::conditions);
        match conditions.map(|condition| self.name_of(condition)).join(" and ") {
            none if none.is_empty() => line,
            conditions => format!("{line} if {conditions}"),
        }
    }
}

impl Display for Kernel {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let star = |is_pointer| if is_pointer { "*" } else { "" };
        let mut parameters =
            self.parameters.iter().map(|it| format!("{}: {}{}", it.name, star(it.is_pointer), it.dtype));
        writeln!(out, "kernel {}({})", self.name, parameters.join(", "))?;
        for axis in &self.axes {
            let verb = if axis.is_reduced { "reducing" } else { "for" };
            writeln!(out, "  {verb} {} < {}", axis.name, self.name_of(axis.length))?;
        }
        for id in self.values.indices().filter(|&id| self.leaf(id).is_none()) {
            writeln!(out, "    {}", self.line(id))?;
        }
        Ok(())
    }
}
