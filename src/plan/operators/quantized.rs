//! A product with weights of 8 or 4 bits, as our kernels do it.

use crate::format::DType;
use crate::plan::Role;

/// The left factor and the result are row-major and of one type.
#[derive(Clone, Hash)]
pub struct QuantizedProduct {
    pub dtype: DType,
    pub rows: i64,
    pub columns: i64,
    pub inner: i64,
    pub packing: Packing,
}

impl QuantizedProduct {
    /// In the order of the kernels' pointers.
    pub const ROLES: [Role; 4] = [Role::Out, Role::Left, Role::Right, Role::RightScale];

    /// Of the operand in that role.
    pub fn bytes(&self, role: Role) -> usize {
        let [rows, columns, inner] = [self.rows, self.columns, self.inner].map(|size| size as usize);
        match (role, self.packing) {
            (Role::Out, _) => rows * columns * self.dtype.size(),
            (Role::Left, _) => rows * inner * self.dtype.size(),
            (Role::Right, Packing::Bytes { .. }) => columns * inner,
            (Role::Right, Packing::Nibbles { .. }) => columns * inner / 2,
            (_, Packing::Bytes { scale }) => columns * scale.size(),
            (_, Packing::Nibbles { group, .. }) => columns * (inner / group as usize) * 2 * self.dtype.size(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Packing {
    /// A line of `int8` for each column, and one scale of that type.
    Bytes { scale: DType },
    /// As `_convert_weight_to_int4pack` leaves them. Each `group` of a line shares a scale and a zero.
    Nibbles { words_for_a_lane: i64, group: i64 },
}
