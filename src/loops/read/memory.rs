//! Loads, stores and assertions.

use itertools::Itertools;

use super::Reading;
use super::statements::Reader;
use super::symbols::Symbol;
use crate::format::DType;
use crate::loops::types::{Kind, kind};
use crate::loops::{Access, Axis, Binary, Op, Origin, ParameterId, ValueId};

impl<'s> Reader<'s> {
    pub(super) fn advance(&mut self, tensor: ParameterId, offset: Option<ValueId>, by: &Symbol) -> Reading<Symbol<'s>> {
        if kind(self.dtype(by)?) != Kind::Integer {
            return Err("moves a pointer by what is not an integer".into());
        }
        if matches!(by, Symbol::Tiling(_)) {
            self.escape(tensor);
        }
        let offset = match offset {
            None => self.value(by)?,
            Some(offset) => {
                let (offset, by) = (self.build.convert(offset, DType::Int64), self.value_as(by, DType::Int64)?);
                self.build.binary(Binary::Add, offset, by)
            }
        };
        Ok(Symbol::Pointer(tensor, Some(offset)))
    }

    /// The kernel may do anything through the pointer.
    pub(super) fn escape(&mut self, tensor: ParameterId) {
        self.build.kernel.parameters[tensor].escapes = true;
    }

    fn access(&mut self, pointer: &Symbol, mask: Option<&Symbol>) -> Reading<Access> {
        let &Symbol::Pointer(tensor, offset) = pointer else { return Err("uses a pointer of an unknown form".into()) };
        let offset = offset.unwrap_or_else(|| self.build.integer(0, DType::Int32, Origin::Index));
        let (kept, mask) = match mask {
            None | Some(Symbol::Other) => (0, None),
            Some(&Symbol::Mask(axes, condition)) => (axes, Some(condition)),
            Some(condition) => (0, Some(self.value_as(condition, DType::Bool)?)),
        };
        // Such an access would also happen beyond the domain, in the rest of the last block.
        let kernel = &self.build.kernel;
        let unkept = kernel.values[offset].axes & !kept;
        let may_overshoot = |axis: &Axis| axis.is_masked && axis.block != Some(1);
        if kernel.axes.iter().enumerate().any(|(index, axis)| may_overshoot(axis) && unkept >> index & 1 == 1) {
            return Err("has an access without the mask of its axis".into());
        }
        Ok(self.build.access(tensor, offset, mask))
    }

    pub(super) fn load(&mut self, pointer: &Symbol, mask: Option<&Symbol>, other: Option<&Symbol>) -> Reading<ValueId> {
        let access = self.access(pointer, mask)?;
        let other = other.map(|other| self.value(other)).transpose()?;
        Ok(self.build.load(access, other))
    }

    pub(super) fn store(
        &mut self,
        op: fn(Access, ValueId) -> Op,
        pointer: &Symbol,
        value: &Symbol,
        mask: Option<&Symbol>,
    ) -> Reading<()> {
        let access = self.access(pointer, mask)?;
        let value = self.value(value)?;
        self.build.store(op, access, value);
        Ok(())
    }

    pub(super) fn assert(&mut self, condition: &Symbol, message: &str) -> Reading<()> {
        let condition = self.value_as(condition, DType::Bool)?;
        self.build.assert(condition, &plain_message(message));
        Ok(())
    }
}

/// What an assertion says, with "index" for the temporary by whose name Inductor calls it.
pub fn plain_message(message: &str) -> String {
    let is_temporary = |word: &str| word.strip_prefix("tmp").is_some_and(|number| number.parse::<u32>().is_ok());
    message.split(' ').map(|word| if is_temporary(word) { "index" } else { word }).join(" ")
}
