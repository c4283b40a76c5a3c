//! What a name or an expression of the source stands for.

use std::rc::Rc;

use super::Reading;
use super::descriptors::{Descriptor, Tile};
use super::statements::Reader;
use crate::format::DType;
use crate::loops::types::{self, Kind};
use crate::loops::{Axes, Origin, ParameterId, ValueId};

#[derive(Clone)]
pub enum Symbol<'s> {
    Value(ValueId),
    /// Python's own numbers, which take the type of what they meet.
    Integer(i128),
    Real(f64),
    Truth(bool),
    /// A condition that also keeps to the domain along those axes.
    Mask(Axes, ValueId),
    Pointer(ParameterId, Option<ValueId>),
    /// A number that depends on how the domain is cut into blocks.
    Tiling(DType),
    /// A variable that a loop changes, with its value before the loop.
    Carried(ValueId),
    /// An accumulator that has taken in its part of a reduction, with the result of all of it.
    Partial(ValueId),
    Descriptor(Rc<Descriptor>),
    Tile(Rc<Tile>),
    Tuple(Vec<Self>),
    Type(DType),
    Text(&'s str),
    /// `None`, a shape, or anything else that has no bearing on the values.
    Other,
}

impl Symbol<'_> {
    fn is_literal(&self) -> bool {
        matches!(self, Self::Integer(_) | Self::Real(_) | Self::Truth(_))
    }
}

impl Reader<'_> {
    /// For a literal, the type that it has when it stands alone.
    pub(super) fn dtype(&self, symbol: &Symbol) -> Reading<DType> {
        Ok(match *symbol {
            Symbol::Value(value) | Symbol::Carried(value) | Symbol::Partial(value) => self.build.dtype(value),
            Symbol::Integer(number) => {
                let holds = |&dtype: &DType| (types::limits(dtype).0..=types::limits(dtype).1).contains(&number);
                let narrowest = [DType::Int32, DType::Uint32, DType::Int64, DType::Uint64].into_iter().find(holds);
                narrowest.ok_or("has an integer of over 64 bits")?
            }
            Symbol::Real(number) if number.is_normal() && !(number as f32).is_normal() => DType::Float64,
            Symbol::Real(_) => DType::Float32,
            Symbol::Truth(_) | Symbol::Mask(..) => DType::Bool,
            Symbol::Tiling(dtype) => dtype,
            Symbol::Tile(ref tile) => self.dtype_of_tile(tile),
            _ => return Err("computes with what is not a number".into()),
        })
    }

    /// The type in which the two are combined. A literal has a say only if it is of a higher kind.
    pub(super) fn common_dtype(&self, one: &Symbol, other: &Symbol) -> Reading<DType> {
        let (first, second) = (self.dtype(one)?, self.dtype(other)?);
        Ok(match (one.is_literal(), other.is_literal()) {
            (true, false) if types::kind(first) <= types::kind(second) => second,
            (false, true) if types::kind(second) <= types::kind(first) => first,
            _ => types::common(first, second),
        })
    }

    pub(super) fn value(&mut self, symbol: &Symbol) -> Reading<ValueId> {
        self.value_as(symbol, self.dtype(symbol)?)
    }

    pub(super) fn value_as(&mut self, symbol: &Symbol, dtype: DType) -> Reading<ValueId> {
        let value = match *symbol {
            Symbol::Integer(number) if types::kind(dtype) == Kind::Float => self.build.real(number as f64, dtype),
            Symbol::Integer(number) => self.build.integer(number as i64, dtype, Origin::Index),
            Symbol::Real(number) => self.build.real(number, dtype),
            Symbol::Truth(is_true) => self.build.truth(is_true),
            Symbol::Value(value) | Symbol::Mask(_, value) => value,
            Symbol::Tile(ref tile) => self.access_in(tile).map(|access| self.build.load(access, None))?,
            Symbol::Tiling(own) => self.build.unknown("its place among the blocks", Vec::new(), own),
            Symbol::Carried(value) | Symbol::Partial(value) => {
                self.build.unknown("a value from its loop's last round", vec![value], self.build.dtype(value))
            }
            _ => return Err("computes with what is not a number".into()),
        };
        Ok(self.build.convert(value, dtype))
    }

    /// Both in their common type.
    pub(super) fn values(&mut self, one: &Symbol, other: &Symbol) -> Reading<(ValueId, ValueId)> {
        let dtype = self.common_dtype(one, other)?;
        Ok((self.value_as(one, dtype)?, self.value_as(other, dtype)?))
    }
}
