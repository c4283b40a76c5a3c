//! Address ranges cut into blocks, with splitting and coalescing. It knows nothing of streams or the driver.
//!
//! A free block is on one of several lists, and merges only with neighbours on the same list.

mod classes;

use std::collections::BTreeMap;
use std::iter::successors;

use derive_more::{Index, IndexMut};
use slab::Slab;

use self::classes::{Heads, class_of};
use crate::plan::GRANULE;

pub type BlockId = usize;
const NONE: BlockId = BlockId::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListId(usize);

/// The list that new segments join.
pub const CLEAN: ListId = ListId(0);

#[derive(Clone, Copy)]
pub struct Block<U> {
    pub address: usize,
    pub bytes: usize,
    /// Meaningful while the block is taken.
    pub user: U,
    pub list: Option<ListId>,
    /// Neighbours in the segment.
    below: BlockId,
    above: BlockId,
    /// Neighbours in the size class.
    previous: BlockId,
    next: BlockId,
}

impl<U> Block<U> {
    pub fn is_free(&self) -> bool {
        self.list.is_some()
    }
}

#[derive(Default)]
struct List {
    heads: Heads,
    bytes: usize,
}

struct Segment<B> {
    address: usize,
    bytes: usize,
    backing: B,
}

/// `U` is what the user notes about a taken block, and `B` keeps a segment's memory alive.
#[derive(Index, IndexMut)]
pub struct Arena<U, B> {
    #[index]
    #[index_mut]
    blocks: Slab<Block<U>>,
    by_address: BTreeMap<usize, BlockId>,
    lists: Slab<List>,
    segments: Vec<Segment<B>>,
}

impl<U: Copy + Default, B> Arena<U, B> {
    pub fn new() -> Self {
        let lists = Slab::from_iter([(CLEAN.0, List::default())]);
        Self { blocks: Slab::new(), by_address: BTreeMap::new(), lists, segments: Vec::new() }
    }

    pub fn open_list(&mut self) -> ListId {
        ListId(self.lists.insert(List::default()))
    }

    /// Moves the list's blocks to `into`, and ends the list.
    pub fn close_list(&mut self, list: ListId, into: ListId) {
        while let Some(id) = self.lists[list.0].heads.at_least(0) {
            self.transfer(id, into);
        }
        self.lists.remove(list.0);
    }

    pub fn bytes_on(&self, list: ListId) -> usize {
        self.lists[list.0].bytes
    }

    /// Returns the segment's one block, which is clean.
    pub fn add_segment(&mut self, address: usize, bytes: usize, backing: B) -> BlockId {
        self.segments.push(Segment { address, bytes, backing });
        let id = self.create(address, bytes, NONE, NONE);
        self.link(id, CLEAN);
        id
    }

    /// Removes the segments that are one clean block, and returns their sizes and backings.
    pub fn remove_empty_segments(&mut self) -> Vec<(usize, B)> {
        let mut removed = Vec::new();
        for segment in std::mem::take(&mut self.segments) {
            let id = self.by_address[&segment.address];
            if self[id].list == Some(CLEAN) && self[id].above == NONE {
                self.unlink(id);
                self.destroy(id);
                removed.push((segment.bytes, segment.backing));
            } else {
                self.segments.push(segment);
            }
        }
        removed
    }

    /// The block of this size class that joined `list` last, if it has exactly `bytes`.
    pub fn exact_fit(&self, list: ListId, bytes: usize) -> Option<BlockId> {
        Some(self.lists[list.0].heads.get(class_of(bytes))).filter(|&id| id != NONE && self[id].bytes == bytes)
    }

    /// A block on `list` that holds `bytes` with little to spare.
    pub fn fit(&self, list: ListId, bytes: usize) -> Option<BlockId> {
        // The request's own class may hold smaller blocks, so only a few are tried.
        const TRIES: usize = 8;
        let (heads, class) = (&self.lists[list.0].heads, class_of(bytes));
        let found = self.class_from(heads.get(class)).take(TRIES).find(|&id| self[id].bytes >= bytes);
        found.or_else(|| heads.at_least(class + 1))
    }

    /// Free neighbours on lists that `may_join` allows, one of them on `list`, that together hold `bytes`. Only the
    /// largest few blocks on `list` are tried.
    pub fn run(&self, list: ListId, bytes: usize, may_join: impl Fn(ListId) -> bool) -> Option<Vec<BlockId>> {
        const TRIES: usize = 32;
        let joinable = |id: BlockId| (id != NONE && self[id].list.is_some_and(&may_join)).then_some(id);
        let around = |id: BlockId| {
            let above = successors(Some(id), |&id| joinable(self[id].above));
            let (mut run, mut total) = (Vec::new(), 0);
            for id in above.chain(successors(joinable(self[id].below), |&id| joinable(self[id].below))) {
                run.push(id);
                total += self[id].bytes;
                if total >= bytes {
                    return Some(run);
                }
            }
            None
        };
        self.largest_first(list).take(TRIES).find_map(around)
    }

    /// Moves a free block to `list`.
    pub fn transfer(&mut self, id: BlockId, list: ListId) {
        self.unlink(id);
        self.give(id, list);
    }

    /// Takes `bytes` at a multiple of `alignment` out of a free block that has room. The rest stays on its list.
    pub fn take(&mut self, mut id: BlockId, bytes: usize, alignment: usize) -> BlockId {
        let padding = self[id].address.wrapping_neg() & (alignment - 1);
        let list = self.unlink(id);
        if padding > 0 {
            let aligned = self.split(id, padding);
            self.link(std::mem::replace(&mut id, aligned), list);
        }
        if self[id].bytes > bytes {
            let rest = self.split(id, bytes);
            self.link(rest, list);
        }
        id
    }

    pub fn give(&mut self, mut id: BlockId, list: ListId) {
        let Block { below, above, .. } = self[id];
        if self.is_on(above, list) {
            self.join(id, above);
        }
        if self.is_on(below, list) {
            self.join(below, below);
            id = below;
        }
        self.link(id, list);
    }

    fn is_on(&self, id: BlockId, list: ListId) -> bool {
        self.blocks.get(id).is_some_and(|block| block.list == Some(list))
    }

    /// The block, free or taken, that holds `address`.
    pub fn find(&self, address: usize) -> Option<BlockId> {
        let (&start, &id) = self.by_address.range(..=address).next_back()?;
        (address - start < self[id].bytes).then_some(id)
    }

    pub fn taken(&self) -> impl Iterator<Item = BlockId> {
        self.by_address.values().copied().filter(|&id| !self[id].is_free())
    }

    pub fn largest_free(&self) -> usize {
        let largest_classes = self.lists.iter().filter_map(|(_, list)| list.heads.descending().next());
        largest_classes.flat_map(|first| self.class_from(first)).map(|id| self[id].bytes).max().unwrap_or(0)
    }

    fn largest_first(&self, list: ListId) -> impl Iterator<Item = BlockId> {
        self.lists[list.0].heads.descending().flat_map(|first| self.class_from(first))
    }

    fn class_from(&self, first: BlockId) -> impl Iterator<Item = BlockId> {
        let some = |id| (id != NONE).then_some(id);
        successors(some(first), move |&id| some(self[id].next))
    }

    fn create(&mut self, address: usize, bytes: usize, below: BlockId, above: BlockId) -> BlockId {
        let block = Block { address, bytes, user: U::default(), list: None, below, above, previous: NONE, next: NONE };
        let id = self.blocks.insert(block);
        self.by_address.insert(address, id);
        id
    }

    fn destroy(&mut self, id: BlockId) {
        self.by_address.remove(&self.blocks.remove(id).address);
    }

    /// Cuts the block down to `bytes`, and returns the part above.
    fn split(&mut self, id: BlockId, bytes: usize) -> BlockId {
        let whole = self[id];
        let rest = self.create(whole.address + bytes, whole.bytes - bytes, id, whole.above);
        self[id].bytes = bytes;
        self[id].above = rest;
        if whole.above != NONE {
            self[whole.above].below = rest;
        }
        rest
    }

    /// Makes one block of `id` and the one above it. `listed` is the one of them that is on a list.
    fn join(&mut self, id: BlockId, listed: BlockId) {
        self.unlink(listed);
        let absorbed = self[id].above;
        let Block { bytes, above, .. } = self[absorbed];
        self[id].bytes += bytes;
        self[id].above = above;
        if above != NONE {
            self[above].below = id;
        }
        self.destroy(absorbed);
    }

    fn link(&mut self, id: BlockId, list: ListId) {
        let (block, owner) = (&mut self.blocks[id], &mut self.lists[list.0]);
        let class = class_of(block.bytes);
        let next = owner.heads.get(class);
        owner.heads.set(class, id);
        owner.bytes += block.bytes;
        (block.list, block.previous, block.next) = (Some(list), NONE, next);
        if next != NONE {
            self[next].previous = id;
        }
    }

    fn unlink(&mut self, id: BlockId) -> ListId {
        let Block { bytes, previous, next, .. } = self[id];
        let list = self[id].list.take().expect("only a free block is unlinked");
        self.lists[list.0].bytes -= bytes;
        match previous {
            NONE => self.lists[list.0].heads.set(class_of(bytes), next),
            _ => self[previous].next = next,
        }
        if next != NONE {
            self[next].previous = previous;
        }
        list
    }
}
