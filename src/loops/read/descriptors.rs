//! Accesses through tensor-memory descriptors, which move a whole tile at a time.
//!
//! A tile is followed through its changes of shape until it is used. Each point then finds its own element in it.

use itertools::izip;

use super::Reading;
use super::statements::Reader;
use super::symbols::Symbol;
use crate::format::DType;
use crate::loops::{Access, Binary, Op, Origin, ParameterId, ValueId};

const UNKNOWN: &str = "uses a descriptor in a way that is not known";
/// Of a tile's dimensions, and of its changes of shape.
const MOST_PARTS: usize = 16;

#[derive(Clone)]
pub struct Descriptor {
    tensor: ParameterId,
    sizes: Vec<ValueId>,
    strides: Vec<ValueId>,
    tile: Vec<i64>,
}

#[derive(Clone)]
enum Change {
    Reshape,
    Broadcast,
    Permute(Vec<i64>),
}

#[derive(Clone)]
pub struct Tile {
    descriptor: Descriptor,
    corner: Vec<ValueId>,
    /// Each with the shape before it.
    changes: Vec<(Change, Vec<i64>)>,
    shape: Vec<i64>,
}

fn parts<'a, 's>(list: &'a Symbol<'s>) -> Reading<&'a [Symbol<'s>]> {
    match list {
        Symbol::Tuple(parts) if parts.len() <= MOST_PARTS => Ok(parts),
        _ => Err(UNKNOWN.into()),
    }
}

fn constants(list: &Symbol) -> Reading<Vec<i64>> {
    let constant = |part: &Symbol| match *part {
        Symbol::Integer(number @ 0..=0xffff) => Ok(number as i64),
        _ => Err(UNKNOWN.into()),
    };
    parts(list)?.iter().map(constant).collect()
}

impl Tile {
    fn changed(&self, change: Change, shape: Vec<i64>) -> Reading<Symbol<'static>> {
        let elements = |shape: &[i64]| shape.iter().try_fold(1i32, |all, &size| all.checked_mul(size as i32));
        let fits = match change {
            Change::Broadcast => shape.len() == self.shape.len(),
            _ => elements(&shape) == elements(&self.shape),
        };
        if !fits || elements(&shape).unwrap_or(0) == 0 || self.changes.len() == MOST_PARTS {
            return Err(UNKNOWN.into());
        }
        let changes = self.changes.iter().cloned().chain([(change, self.shape.clone())]).collect();
        Ok(Symbol::Tile(Self { changes, shape, ..self.clone() }.into()))
    }

    /// For `tl.reshape`, `tl.broadcast_to` and `tl.trans`.
    pub fn apply(&self, function: &str, list: &Symbol) -> Reading<Symbol<'static>> {
        let list = constants(list)?;
        match function {
            "reshape" => self.changed(Change::Reshape, list),
            "broadcast_to" => self.changed(Change::Broadcast, list),
            _ => {
                let shape = list.iter().map(|&dim| self.shape.get(dim as usize).copied()).collect::<Option<_>>();
                self.changed(Change::Permute(list), shape.ok_or(UNKNOWN)?)
            }
        }
    }

    /// For a subscript, which has a new dimension of size 1 wherever it does not keep one.
    pub fn with_new_dimensions(&self, keeps: impl Iterator<Item = bool>) -> Reading<Symbol<'static>> {
        let mut sizes = self.shape.iter().copied();
        self.changed(Change::Reshape, keeps.map(|keeps| if keeps { sizes.next().unwrap_or(0) } else { 1 }).collect())
    }
}

impl<'s> Reader<'s> {
    fn indices(&mut self, list: &Symbol) -> Reading<Vec<ValueId>> {
        parts(list)?.iter().map(|part| self.value_as(part, DType::Int64)).collect()
    }

    fn by_number(&mut self, binary: Binary, index: ValueId, number: i64) -> ValueId {
        let number = self.build.integer(number, self.build.dtype(index), Origin::Index);
        self.build.binary(binary, index, number)
    }

    pub(super) fn descriptor(
        &mut self,
        pointer: &Symbol,
        [sizes, strides, tile]: [Option<&Symbol>; 3],
    ) -> Reading<Symbol<'s>> {
        let (&Symbol::Pointer(tensor, None), Some(sizes), Some(strides), Some(tile)) = (pointer, sizes, strides, tile)
        else {
            return Err(UNKNOWN.into());
        };
        self.build.kernel.has_descriptors = true;
        let descriptor =
            Descriptor { tensor, sizes: self.indices(sizes)?, strides: self.indices(strides)?, tile: constants(tile)? };
        if [descriptor.sizes.len(), descriptor.strides.len()] != [descriptor.tile.len(); 2]
            || descriptor.tile.contains(&0)
        {
            return Err(UNKNOWN.into());
        }
        Ok(Symbol::Descriptor(descriptor.into()))
    }

    /// A point's place in its block along the axis, and where the block starts.
    pub(super) fn place_in_block(&mut self, axis: usize) -> Reading<(ValueId, ValueId)> {
        let (length, block) = (self.build.kernel.axes[axis].length, self.build.kernel.axes[axis].block.ok_or(UNKNOWN)?);
        let index = self.build.add(Op::Index(axis), self.build.dtype(length));
        let place = self.by_number(Binary::Remainder, index, block);
        Ok((place, self.build.binary(Binary::Subtract, index, place)))
    }

    pub(super) fn tile(&mut self, descriptor: &Descriptor, corner: &Symbol) -> Reading<Tile> {
        let corner = Some(self.indices(corner)?).filter(|it| it.len() == descriptor.tile.len()).ok_or(UNKNOWN)?;
        Ok(Tile { descriptor: descriptor.clone(), corner, changes: Vec::new(), shape: descriptor.tile.clone() })
    }

    /// The place before a change of shape, from the one after it.
    fn undo(&mut self, change: &Change, [before, after]: [&[i64]; 2], place: &[ValueId]) -> Vec<ValueId> {
        let zero = self.build.integer(0, DType::Int64, Origin::Index);
        let mut earlier = vec![zero; before.len()];
        match change {
            Change::Broadcast => {
                for (earlier, &place, _) in izip!(&mut earlier, place, before).filter(|it| *it.2 > 1) {
                    *earlier = place;
                }
            }
            Change::Permute(order) => {
                for (&dim, &place) in order.iter().zip(place) {
                    earlier[dim as usize] = place;
                }
            }
            Change::Reshape => {
                let mut flat = zero;
                for (&size, &place) in after.iter().zip(place) {
                    let outer = self.by_number(Binary::Multiply, flat, size);
                    flat = self.build.binary(Binary::Add, outer, place);
                }
                for (earlier, &size) in earlier.iter_mut().zip(before).rev() {
                    *earlier = self.by_number(Binary::Remainder, flat, size);
                    flat = self.by_number(Binary::Divide, flat, size);
                }
            }
        }
        earlier
    }

    /// For a tile that has the shape of a block. The hardware leaves out what is beyond the descriptor's sizes.
    pub(super) fn access_in(&mut self, tile: &Tile) -> Reading<Access> {
        let axes = &self.build.kernel.axes;
        if tile.shape.len() != axes.len()
            || izip!(&tile.shape, axes).any(|(&size, axis)| size > 1 && Some(size) != axis.block)
        {
            return Err(UNKNOWN.into());
        }
        let mut place = Vec::new();
        for (axis, &size) in tile.shape.iter().enumerate() {
            let along = if size > 1 {
                self.place_in_block(axis)?.0
            } else {
                self.build.integer(0, DType::Int64, Origin::Index)
            };
            place.push(self.build.convert(along, DType::Int64));
        }
        let mut shape = &tile.shape;
        for (change, before) in tile.changes.iter().rev() {
            place = self.undo(change, [before, shape], &place);
            shape = before;
        }
        let build = &mut self.build;
        let mut offset = build.integer(0, DType::Int64, Origin::Index);
        let mut mask = build.truth(true);
        for (&start, &place, &size, &stride) in
            izip!(&tile.corner, &place, &tile.descriptor.sizes, &tile.descriptor.strides)
        {
            let index = build.binary(Binary::Add, start, place);
            let (is_inside, part) =
                (build.binary(Binary::Less, index, size), build.binary(Binary::Multiply, index, stride));
            mask = build.binary(Binary::And, mask, is_inside);
            offset = build.binary(Binary::Add, offset, part);
        }
        Ok(build.access(tile.descriptor.tensor, offset, Some(mask)))
    }

    pub(super) fn dtype_of_tile(&self, tile: &Tile) -> DType {
        self.build.kernel.parameters[tile.descriptor.tensor].dtype
    }
}
