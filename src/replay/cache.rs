//! A program's plans, one per set of input shapes or piece of a call. Finding, adding and evicting one take about the same time however
//! many there are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use hashbrown::HashTable;
use rustc_hash::FxHasher;

use super::entry::Common;
use super::instances::Instances;
use super::{Entry, Limits, Linked, Pace, Weights};
use crate::device::Gpu;
use crate::error::Result;
use crate::format::DType;
use crate::host;
use crate::memory::Reclaim;
use crate::sync::Mutex;

pub struct Cache {
    entries: Mutex<Entries>,
    pub limits: Limits,
    pub evictions: AtomicU64,
    common: Arc<Common>,
}

struct Slot {
    entry: Arc<Entry>,
    hash: u64,
    added: u64,
    last_used: u64,
}

#[derive(Default)]
struct Entries {
    slots: HashTable<Slot>,
    /// A time at which each slot was used, its hash and when it was added. A use leaves this alone, to stay quick, so a
    /// slot that comes first too early is put back.
    oldest_first: BinaryHeap<Reverse<(u64, u64, u64)>>,
    clock: u64,
}

fn hash_of<'s>(inputs: impl Iterator<Item = (DType, &'s [i64])>) -> u64 {
    let mut hasher = FxHasher::default();
    for (_, shape) in inputs {
        shape.hash(&mut hasher);
    }
    hasher.finish()
}

impl Entries {
    fn find(&mut self, hash: u64, is_meant: impl Fn(&Entry) -> bool) -> Option<Arc<Entry>> {
        let slot = self.slots.find_mut(hash, |slot| is_meant(&slot.entry))?;
        self.clock += 1;
        slot.last_used = self.clock;
        Some(slot.entry.clone())
    }

    fn reserve(&mut self, count: usize) -> Result<()> {
        self.slots.try_reserve(count, |slot| slot.hash).map_err(|_| host::out_of_memory("another plan"))?;
        Ok(self.oldest_first.try_reserve(count)?)
    }

    /// Whether there was one to evict.
    fn evict_oldest(&mut self) -> bool {
        while let Some(Reverse((used, hash, added))) = self.oldest_first.pop() {
            let Ok(slot) = self.slots.find_entry(hash, |slot| slot.added == added) else { continue };
            if slot.get().last_used != used {
                self.oldest_first.push(Reverse((slot.get().last_used, hash, added)));
            } else if slot.get().entry.evict() {
                slot.remove();
                return true;
            }
        }
        false
    }
}

impl Cache {
    pub fn new(limits: Limits, weights: Arc<Weights>) -> Result<Arc<Self>> {
        let memory = weights.resources().memory.clone();
        let (entries, evictions, evictable) = Default::default();
        let common = Arc::new(Common { instances: Instances::new(Some(limits), &weights), evictable, weights });
        let cache = Arc::new(Self { entries, limits, evictions, common });
        memory.device.add_reclaimer(Arc::downgrade(&cache) as _).map(|()| cache)
    }

    pub fn find<'s>(&self, inputs: impl Iterator<Item = (DType, &'s [i64])> + Clone) -> Option<Arc<Entry>> {
        self.entries.lock().find(hash_of(inputs.clone()), |entry| entry.is_for(inputs.clone()))
    }

    pub fn find_piece(&self, piece: u64) -> Option<Arc<Entry>> {
        self.entries.lock().find(piece, |entry| entry.linked.piece == Some(piece))
    }

    /// Makes room by evicting the plans that were used least recently. If another thread was first, its plan stays.
    pub fn insert(&self, linked: Arc<Linked>) -> Result<Arc<Entry>> {
        let arguments = linked.plan.inputs().iter();
        let inputs = arguments.map(|argument| (argument.layout.dtype, &argument.layout.shape[..]));
        let hash = linked.piece.unwrap_or_else(|| hash_of(inputs.clone()));
        let is_same = |entry: &Entry| match linked.piece {
            None => entry.is_for(inputs.clone()),
            piece => entry.linked.piece == piece,
        };
        let entries = &mut *self.entries.lock();
        if let Some(entry) = entries.find(hash, is_same) {
            return Ok(entry);
        }
        entries.reserve(1)?;
        Ok(self.add(entries, hash, linked))
    }

    /// Fills a new cache with those plans of another that fit its weights, in the order of their last use.
    pub fn adopt_plans(&self, other: &Self) -> Result<()> {
        let slot = |slot: &Slot| (slot.last_used, slot.hash, slot.entry.clone());
        let mut slots = Vec::from_iter(other.entries.lock().slots.iter().map(slot));
        slots.retain(|(.., entry)| self.common.weights.suit(&entry.newest().plan));
        slots.sort_unstable_by_key(|&(last_used, ..)| last_used);
        let entries = &mut *self.entries.lock();
        entries.reserve(slots.len())?;
        for (_, hash, entry) in slots {
            self.add(entries, hash, entry.newest().clone());
        }
        Ok(())
    }

    fn add(&self, entries: &mut Entries, hash: u64, linked: Arc<Linked>) -> Arc<Entry> {
        while self.common.evictable.load(Relaxed) >= self.limits.plans_like(&linked) && entries.evict_oldest() {
            self.evictions.fetch_add(1, Relaxed);
        }
        let entry = Arc::new(Entry::new(linked, &self.common));
        entries.clock += 1;
        let now = entries.clock;
        let slot = Slot { entry: entry.clone(), hash, added: now, last_used: now };
        entries.slots.insert_unique(hash, slot, |slot| slot.hash);
        entries.oldest_first.push(Reverse((now, hash, now)));
        entry
    }

    pub fn plan_count(&self) -> usize {
        self.entries.lock().slots.len()
    }

    /// Counts a call of that entry, which has that number among its program's.
    pub fn pace(&self, entry: &Entry, number: u64) -> Pace {
        let plans = self.common.evictable.load(Relaxed) + self.evictions.load(Relaxed) as usize;
        if entry.promised() > 0 { Pace::Graph } else { entry.demand.note_call(number, plans) }
    }

    /// Readies `count` of the shared instances for those plans, as far as there is time.
    pub fn warm(&self, gpu: &Gpu, plans: &[Arc<Linked>], count: usize, deadline: Instant) -> Result<()> {
        self.common.instances.warm(gpu, plans, count, deadline)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.common.instances.scratch_bytes() + self.entries().iter().map(|entry| entry.scratch_bytes()).sum::<usize>()
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.entries.lock().slots.iter().map(|slot| slot.entry.clone()).collect()
    }
}

impl Reclaim for Cache {
    fn release_idle_memory(&self) {
        self.common.instances.retire_idle(|_| true);
    }
}
