//! Stream ordering: which free blocks may still be touched by which stream's queued work.
//!
//! A stream's frees gather in an open batch behind one fence, which moves with each free. A busy stream would never
//! let that fence pass, so the batch is sealed when somebody else wants memory, and a new one opens.

use rustc_hash::FxHashMap;

use super::Blocks;
use crate::device::{Fence, Gpu, Stream};
use crate::error::Result;
use crate::memory::arena::{BlockId, CLEAN, ListId};

pub struct Batch {
    pub list: ListId,
    pub fence: Fence,
}

#[derive(Default)]
struct Lane {
    open: Option<Batch>,
    sealed: Option<Batch>,
}

impl Lane {
    fn batches(&mut self) -> impl Iterator<Item = &mut Batch> {
        self.open.iter_mut().chain(&mut self.sealed)
    }
}

#[derive(Default)]
pub struct Lanes {
    /// By stream id, because a destroyed stream's handle can come round again.
    lanes: FxHashMap<u64, Lane>,
    survivors: usize,
    /// Fences that have passed, kept for their events.
    spare: Vec<Fence>,
}

impl Lanes {
    /// The list for a block that `stream` frees now.
    pub fn list_for_free(&mut self, gpu: &Gpu, blocks: &mut Blocks, stream: Stream, id: u64) -> Result<ListId> {
        let batch = match self.lanes.get_mut(&id).and_then(|lane| lane.open.as_mut()) {
            Some(batch) => batch,
            None => self.open_batch(gpu, blocks, id)?,
        };
        batch.fence.place(gpu, stream).map(|()| batch.list)
    }

    fn open_batch(&mut self, gpu: &Gpu, blocks: &mut Blocks, id: u64) -> Result<&mut Batch> {
        // A host that makes a stream per request must not grow the table without end.
        const FEW: usize = 32;
        if self.lanes.len() >= 2 * self.survivors + FEW {
            self.collect(gpu, blocks)?;
        }
        let batch = Batch { list: blocks.open_list(), fence: self.spare.pop().unwrap_or_default() };
        Ok(self.lanes.entry(id).or_default().open.insert(batch))
    }

    /// The tightest block that work on stream `id` may use at once.
    pub fn fit(&self, blocks: &Blocks, id: Option<u64>, bytes: usize) -> Option<BlockId> {
        let lane = id.and_then(|id| self.lanes.get(&id));
        let latest = lane.and_then(|lane| blocks.exact_fit(lane.open.as_ref()?.list, bytes));
        latest.or_else(|| Self::tightest(lane, blocks, bytes))
    }

    fn tightest(lane: Option<&Lane>, blocks: &Blocks, bytes: usize) -> Option<BlockId> {
        let own = lane.into_iter().flat_map(|lane| lane.open.iter().chain(&lane.sealed)).map(|batch| batch.list);
        own.chain([CLEAN]).filter_map(|list| blocks.fit(list, bytes)).min_by_key(|&block| blocks[block].bytes)
    }

    /// Makes `stream` wait for the stream that freed the tightest block, and returns that block.
    pub fn borrow(&mut self, gpu: &Gpu, blocks: &Blocks, stream: Stream, bytes: usize) -> Option<BlockId> {
        let batches = self.lanes.values_mut().flat_map(Lane::batches);
        let candidates = batches.filter_map(|batch| Some((blocks.fit(batch.list, bytes)?, batch)));
        let (block, batch) = candidates.min_by_key(|&(block, _)| blocks[block].bytes)?;
        batch.fence.order(gpu, stream).ok().map(|()| block)
    }

    /// Joins neighbours that different streams freed into one block for `stream`, which waits for those streams.
    pub fn gather(&mut self, gpu: &Gpu, blocks: &mut Blocks, stream: Stream, bytes: usize) -> Option<BlockId> {
        let own = self.list_for_free(gpu, blocks, stream, stream.id?).ok()?;
        let lists: Vec<ListId> = self.lanes.values_mut().flat_map(Lane::batches).map(|batch| batch.list).collect();
        let run =
            lists.iter().find_map(|&list| blocks.run(list, bytes, |other| other == CLEAN || lists.contains(&other)))?;
        let is_in_run = |batch: &&mut Batch| run.iter().any(|&id| blocks[id].list == Some(batch.list));
        for batch in self.lanes.values_mut().flat_map(Lane::batches).filter(is_in_run) {
            batch.fence.order(gpu, stream).ok()?;
        }
        // What the request leaves of the run stays in this lane, whose fence must come after those waits.
        self.lanes.get_mut(&stream.id?)?.open.as_mut()?.fence.place(gpu, stream).ok()?;
        let (start, others) = (blocks[run[0]].address, run.iter().filter(|&&id| blocks[id].list != Some(own)));
        others.copied().collect::<Vec<_>>().into_iter().for_each(|id| blocks.transfer(id, own));
        blocks.find(start)
    }

    /// Cleans every batch whose fence has passed. Does not block.
    pub fn collect(&mut self, gpu: &Gpu, blocks: &mut Blocks) -> Result<()> {
        for lane in self.lanes.values_mut() {
            loop {
                lane.sealed = lane.sealed.take().or_else(|| lane.open.take());
                let Some(batch) = &mut lane.sealed else { break };
                if blocks.bytes_on(batch.list) > 0 && !batch.fence.has_passed(gpu)? {
                    break;
                }
                blocks.close_list(batch.list, CLEAN);
                self.spare.extend(lane.sealed.take().map(|batch| batch.fence));
            }
        }
        self.lanes.retain(|_, lane| lane.sealed.is_some());
        self.survivors = self.lanes.len();
        Ok(())
    }

    /// Hands over every batch, so that their fences can be waited for without the pool's lock.
    pub fn take_all(&mut self) -> Vec<Batch> {
        self.lanes.drain().flat_map(|(_, lane)| lane.open.into_iter().chain(lane.sealed)).collect()
    }
}
