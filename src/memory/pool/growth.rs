//! When the pool asks the driver for memory, and when it gives some back.
//!
//! Freeing to the driver and waiting for fences both block, so neither happens under the pool's lock.

use std::sync::Weak;

use super::{Backing, Holder, Pool, Request, Served, State};
use crate::device::Gpu;
use crate::error::{Error, Result, error};
use crate::memory::arena::CLEAN;
use crate::status::DEVBOUND_ERROR_CAPTURE;

/// The driver maps memory in pages of this size.
const PAGE: usize = 2 << 20;
/// A segment is at least this share of the pool, so that a large pool has few seams that blocks cannot cross.
const GROWTH_SHARE: usize = 16;
const LARGEST_SPARE_SEGMENT: usize = 256 << 20;
/// The same for weights and the like. They stay where they are, so seams cost them nothing, and spare room is only lost.
const LARGEST_LASTING_SEGMENT: usize = 32 << 20;
/// Up to this share above the peak in use, growing is better than making one stream wait for another.
const SLACK_SHARE: usize = 8;

fn segment_bytes(reserved_bytes: usize, request: Request) -> usize {
    let share = (reserved_bytes / GROWTH_SHARE).min(LARGEST_SPARE_SEGMENT);
    let is_lasting = request.stream.is_none() && matches!(request.holder, Holder::Library);
    let wanted = match share {
        // A model's layers are alike, so more blocks of this size will follow.
        LARGEST_LASTING_SEGMENT.. if is_lasting => LARGEST_LASTING_SEGMENT / request.padded() * request.padded(),
        _ => share,
    };
    request.padded().max(wanted).next_multiple_of(PAGE)
}

impl State {
    fn segment_bytes(&self, request: Request) -> usize {
        segment_bytes(self.statistics.reserved_bytes, request)
    }

    fn may_grow_freely(&self, request: Request) -> bool {
        let statistics = &self.statistics;
        let peak = statistics.peak_in_use_bytes.max(statistics.in_use_bytes + request.rounded());
        statistics.reserved_bytes + self.segment_bytes(request) <= peak + peak / SLACK_SHARE + 2 * PAGE
    }
}

impl Pool {
    pub(super) fn serve_miss(&self, gpu: &Gpu, request: Request) -> Result<Served> {
        if let Some(served) = self.serve_without_trimming(gpu, request)? {
            return Ok(served);
        }
        let _alone = self.in_transit.write();
        self.give_back(gpu)?;
        let cached = self.state.lock().try_allocate(request);
        let served = cached.map_or_else(|| self.grow(gpu, request, request.padded()), |served| Ok(Some(served)))?;
        served.ok_or_else(|| self.out_of_memory(gpu, request))
    }

    fn serve_without_trimming(&self, gpu: &Gpu, request: Request) -> Result<Option<Served>> {
        let _in_transit = self.in_transit.read();
        gpu.reap();
        let (segment_bytes, may_grow_freely) = {
            let state = &mut *self.state.lock();
            state.lanes.collect(gpu, &mut state.blocks)?;
            if let Some(served) = state.try_allocate(request) {
                return Ok(Some(served));
            }
            (state.segment_bytes(request), state.may_grow_freely(request))
        };
        if !may_grow_freely && let Some(served) = self.serve_without_growing(gpu, request)? {
            return Ok(Some(served));
        }
        if let Some(served) = self.grow(gpu, request, segment_bytes)? {
            return Ok(Some(served));
        }
        if may_grow_freely { self.serve_without_growing(gpu, request) } else { Ok(None) }
    }

    /// Failing that, it gives back the empty segments, all of which are too small.
    fn serve_without_growing(&self, gpu: &Gpu, request: Request) -> Result<Option<Served>> {
        if let Some(served) = self.borrow(gpu, request) {
            return Ok(Some(served));
        }
        self.clean_quarantine(gpu)?;
        let served = self.state.lock().try_allocate(request);
        if served.is_none() {
            self.release_empty_segments();
        }
        Ok(served)
    }

    fn borrow(&self, gpu: &Gpu, request: Request) -> Option<Served> {
        let stream = request.stream.filter(|stream| !stream.is_capturing())?;
        let state = &mut *self.state.lock();
        let whole = state.lanes.borrow(gpu, &state.blocks, stream, request.padded());
        let id = whole.or_else(|| state.lanes.gather(gpu, &mut state.blocks, stream, request.padded()))?;
        state.hand_out(id, request)
    }

    /// `None` if the limit or the driver says no.
    fn grow(&self, gpu: &Gpu, request: Request, wanted: usize) -> Result<Option<Served>> {
        // Counted before it is made, so that two threads cannot pass the limit together.
        let bytes = {
            let statistics = &mut self.state.lock().statistics;
            let room =
                statistics.limit_bytes.map_or(usize::MAX, |limit| limit.saturating_sub(statistics.reserved_bytes));
            let Some(bytes) = [wanted, request.padded()].into_iter().find(|&bytes| bytes <= room) else {
                return Ok(None);
            };
            statistics.reserved_bytes += bytes;
            bytes
        };
        let allocation = match self.backing {
            Backing::Device => gpu.allocate(bytes),
            Backing::Pinned => gpu.allocate_pinned(bytes),
        };
        let state = &mut *self.state.lock();
        match allocation {
            Ok(allocation) => {
                state.statistics.driver_allocations += 1;
                state.statistics.peak_reserved_bytes =
                    state.statistics.peak_reserved_bytes.max(state.statistics.reserved_bytes);
                let id = state.blocks.add_segment(allocation.address(), bytes, allocation);
                Ok(state.hand_out(id, request))
            }
            Err(error) => {
                state.statistics.reserved_bytes -= bytes;
                if error.is_out_of_memory() { Ok(None) } else { Err(error) }
            }
        }
    }

    /// Gives back all that is not in use, idle replay plans included. Waits for the work that freed blocks await.
    pub fn trim(&self, gpu: &Gpu) -> Result<()> {
        let _in_transit = self.in_transit.read();
        self.give_back(gpu)
    }

    fn give_back(&self, gpu: &Gpu) -> Result<()> {
        let reclaimers: Vec<_> = self.reclaimers.lock().iter().filter_map(Weak::upgrade).collect();
        reclaimers.into_iter().for_each(|reclaimer| reclaimer.release_idle_memory());
        gpu.reap_waiting();
        let lanes_cleaned = self.clean_lanes(gpu);
        // First, because cleaning the quarantine needs a little free memory.
        self.release_empty_segments();
        lanes_cleaned.and(self.clean_quarantine(gpu))?;
        self.release_empty_segments();
        Ok(())
    }

    /// Limits the bytes reserved from the driver. Blocks in use stay, even above it.
    pub fn set_limit(&self, gpu: &Gpu, limit: Option<usize>) -> Result<()> {
        let mut state = self.state.lock();
        state.statistics.limit_bytes = limit;
        let is_over = limit.is_some_and(|limit| state.statistics.reserved_bytes > limit);
        drop(state);
        if is_over { self.trim(gpu) } else { Ok(()) }
    }

    fn clean_lanes(&self, gpu: &Gpu) -> Result<()> {
        let (batches, mut result) = (self.state.lock().lanes.take_all(), Ok(()));
        for mut batch in batches {
            let waited = batch.fence.wait(gpu);
            let state = &mut *self.state.lock();
            state.blocks.close_list(batch.list, if waited.is_ok() { CLEAN } else { state.quarantine });
            // A stream that is being captured takes no fence, and the quarantine does without one.
            result = result
                .and(waited.or_else(|error| (error.status() == DEVBOUND_ERROR_CAPTURE).then_some(()).ok_or(error)));
        }
        result
    }

    fn clean_quarantine(&self, gpu: &Gpu) -> Result<()> {
        let list = {
            let state = &mut *self.state.lock();
            if state.blocks.bytes_on(state.quarantine) == 0 {
                return Ok(());
            }
            std::mem::replace(&mut state.quarantine, state.blocks.open_list())
        };
        let drained = gpu.drain();
        let state = &mut *self.state.lock();
        state.blocks.close_list(list, if drained.is_ok() { CLEAN } else { state.quarantine });
        drained.or_else(|error| error.is_out_of_memory().then_some(()).ok_or(error))
    }

    /// Gives back the segments that are wholly clean.
    pub fn release_empty_segments(&self) {
        let mut state = self.state.lock();
        let segments = state.blocks.remove_empty_segments();
        state.statistics.reserved_bytes -= segments.iter().map(|(bytes, _)| bytes).sum::<usize>();
        state.statistics.driver_frees += segments.len() as u64;
        // Before the segments, since freeing one waits for the GPU.
        drop(state);
    }

    pub(super) fn out_of_memory(&self, gpu: &Gpu, request: Request) -> Error {
        let statistics = self.statistics();
        let (requested, in_use, cached) =
            (request.bytes, statistics.in_use_bytes, statistics.reserved_bytes - statistics.in_use_bytes);
        let counts = format!("{requested} bytes requested, {in_use} in use, {cached} cached");
        if self.backing == Backing::Pinned {
            return error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "out of pinned CPU memory: {counts}");
        }
        let limit = statistics.limit_bytes.map(|limit| format!(", with a limit of {limit}")).unwrap_or_default();
        let report = |free| {
            error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "GPU {} is out of memory: {counts}, {free} free{limit}", gpu.ordinal())
        };
        gpu.free_bytes().map_or_else(|error| error, report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_pool_grows_by_little_more_than_its_weights_need() {
        const MIB: usize = 1 << 20;
        let request = |mib: usize| Request { bytes: mib * MIB, alignment: 256, stream: None, holder: Holder::Library };
        let segments = |reserved: usize| [1, 9, 20, 90].map(|mib| segment_bytes(reserved * MIB, request(mib)) / MIB);
        assert_eq!(segments(160), [10, 10, 20, 90]);
        assert_eq!(segments(4096), [32, 28, 20, 90]);
    }
}
