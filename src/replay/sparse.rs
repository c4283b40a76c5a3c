//! The first values of a state that is zeros but for a few places, such as a cache in which the exporter's run left a token.

use std::ops::Range;
use std::sync::Arc;

use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::memory::{Block, Pool};
use crate::plan::GRANULE;

/// A reset queues a copy for each.
const MOST_RUNS: usize = 64;

pub(super) struct Sparse {
    /// The bytes that are not zeros, in order.
    runs: Vec<Range<usize>>,
    /// Those, one run after another.
    packed: Block,
}

/// `None` once there are too many, or they have more than `most_bytes`.
pub(super) fn runs_in(
    chunks: impl Iterator<Item = Result<Vec<u8>>>,
    most_bytes: usize,
) -> Result<Option<Vec<Range<usize>>>> {
    let mut runs = Vec::<Range<usize>>::new();
    let (mut end, mut bytes) = (0, 0);
    for chunk in chunks {
        for granule in chunk?.chunks(GRANULE) {
            let start = end;
            end += granule.len();
            if *granule == [0; GRANULE][..granule.len()] {
                continue;
            }
            match runs.last_mut() {
                Some(run) if run.end == start => run.end = end,
                _ => runs.push(start..end),
            }
            bytes += granule.len();
            if runs.len() > MOST_RUNS || bytes > most_bytes {
                return Ok(None);
            }
        }
    }
    Ok(Some(runs))
}

impl Sparse {
    /// # Safety
    /// The runs must lie in the memory at `whole`.
    pub unsafe fn new(gpu: &Gpu, pool: &Arc<Pool>, whole: usize, runs: Vec<Range<usize>>) -> Result<Self> {
        let stream = gpu.service_stream().raw;
        let sparse = Self { packed: pool.block(gpu, runs.iter().map(Range::len).sum(), None)?, runs };
        // SAFETY: the block has room for every run, and the copies are waited for.
        let queued =
            sparse.places().try_for_each(|(run, to)| unsafe { gpu.copy(to, whole + run.start, run.len(), stream) });
        queued.and(gpu.wait_for_stream(stream)).map(|()| sparse)
    }

    /// Each run, with its address.
    fn places(&self) -> impl Iterator<Item = (&Range<usize>, usize)> {
        self.runs.iter().scan(self.packed.address, |next, run| Some((run, std::mem::replace(next, *next + run.len()))))
    }

    /// # Safety
    /// The runs must lie in the memory at `whole`, and both must outlive the work.
    pub unsafe fn copy_to(&self, gpu: &Gpu, whole: usize, stream: Stream) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.places().try_for_each(|(run, from)| unsafe { gpu.copy(whole + run.start, from, run.len(), stream.raw) })
    }

    /// `zeros` stand for the bytes from `start` on.
    pub fn download(&self, gpu: &Gpu, zeros: &mut [u8], start: usize) -> Result<()> {
        for (run, address) in self.places() {
            let (first, end) = (run.start.max(start), run.end.min(start + zeros.len()));
            if first < end {
                gpu.download(
                    &mut zeros[first - start..end - start],
                    address + first - run.start,
                    gpu.service_stream().raw,
                )?;
            }
        }
        Ok(())
    }
}
