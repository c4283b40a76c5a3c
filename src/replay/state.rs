//! The state that a program keeps in some of its weights.
//!
//! What was uploaded is never written. A weight that a step writes gets a private copy first, so clones can share the
//! rest and a reset has something to go back to. A weight of zeros, such as an empty cache, is not uploaded at all
//! and exists only as that copy.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, MutexGuard};

use super::{Seeds, Weight};
use crate::device::{Fence, Gpu, Stream, Urgency};
use crate::error::Result;
use crate::ledger::Soundness;
use crate::memory::Block;
use crate::ops::Resources;
use crate::plan::Access;
use crate::sync::Mutex;

struct Private {
    weight: Arc<Weight>,
    block: Block,
    is_written: bool,
}

/// The private copies of one program, or of several methods that share their buffers.
pub struct State {
    pub(super) resources: Arc<Resources>,
    /// By the address of the [`Weight`].
    copies: Mutex<HashMap<usize, Private>>,
    /// Grows when a weight moves to a private copy, which outdates every address taken before.
    epoch: AtomicU64,
    is_written: AtomicBool,
    /// After the last call. A lock alone would not order two streams.
    turn: Mutex<Fence>,
    seed: AtomicU64,
    pub soundness: Soundness,
}

/// What a state holds at one moment.
pub struct Values {
    /// Each written weight, and the address of its bytes.
    pub buffers: Vec<(Arc<Weight>, usize)>,
    pub seed: u64,
}

impl Private {
    fn restore(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        // SAFETY: the block was made for the weight, and the state outlives its work.
        unsafe { self.weight.copy_to(gpu, self.block.address, stream) }
    }
}

impl State {
    pub fn new(resources: Arc<Resources>) -> Arc<Self> {
        Arc::new(Self {
            resources,
            copies: Mutex::default(),
            epoch: AtomicU64::new(0),
            is_written: AtomicBool::new(false),
            turn: Mutex::default(),
            seed: RandomState::new().hash_one(()).into(),
            soundness: Soundness::default(),
        })
    }

    pub fn seed(&self, seed: u64) {
        self.seed.store(seed, Ordering::Relaxed);
    }

    pub fn take_seeds(&self, draws: usize) -> Seeds {
        Seeds(self.seed.fetch_add((draws as u64).wrapping_mul(Seeds::STRIDE), Ordering::Relaxed))
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub fn is_written(&self) -> bool {
        self.is_written.load(Ordering::Acquire)
    }

    /// Waits for other threads' calls, and orders `stream` after their work. The holder moves the fence on.
    pub fn take_turn(&self, gpu: &Gpu, stream: Stream) -> Result<MutexGuard<'_, Fence>> {
        let mut turn = self.turn.lock();
        turn.order(gpu, stream).map(|()| turn)
    }

    /// Where `weight` is for this state. Zeros, and a weight that is to be written, get their copy now.
    pub fn address(&self, gpu: &Gpu, weight: &Arc<Weight>, access: Access) -> Result<usize> {
        let writes = weight.becomes_state(access);
        self.place(gpu, weight, writes, writes)
    }

    pub(super) fn place(&self, gpu: &Gpu, weight: &Arc<Weight>, needs_copy: bool, writes: bool) -> Result<usize> {
        let mut copies = self.copies.lock();
        let key = Arc::as_ptr(weight).addr();
        let copy = match (copies.get_mut(&key), weight.uploaded()) {
            (Some(copy), _) => copy,
            (None, Some(uploaded)) if !needs_copy => return Ok(uploaded),
            (None, _) => {
                let block = self.resources.memory.device.block(gpu, weight.bytes, None)?;
                let copy = Private { weight: weight.clone(), block, is_written: false };
                let stream = gpu.service_stream();
                if let Err(error) = copy.restore(gpu, stream).and_then(|()| gpu.wait_for_stream(stream.raw)) {
                    copy.block.free_on(gpu, stream);
                    return Err(error);
                }
                self.epoch.fetch_add(u64::from(weight.uploaded().is_some()), Ordering::AcqRel);
                copies.entry(key).or_insert(copy)
            }
        };
        if writes {
            copy.is_written = true;
            self.is_written.store(true, Ordering::Release);
        }
        Ok(copy.block.address)
    }

    /// Lets `read` queue work on `stream` that reads the present values, in order with the calls before and after.
    pub fn read<T>(&self, gpu: &Gpu, stream: Stream, read: impl FnOnce(Values) -> Result<T>) -> Result<T> {
        let mut turn = self.take_turn(gpu, stream)?;
        self.soundness.check(gpu, stream)?;
        let copies = self.copies.lock();
        let written = copies.values().filter(|copy| copy.is_written);
        let buffers = written.map(|copy| (copy.weight.clone(), copy.block.address)).collect();
        drop(copies);
        let outcome = read(Values { buffers, seed: self.seed.load(Ordering::Relaxed) });
        // Also after a failure, since some of the work may be queued.
        let passed_on = turn.place_or_wait(gpu, stream);
        outcome.and_then(|result| passed_on.map(|()| result))
    }

    /// Puts every written weight back as it was loaded.
    pub fn reset(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        stream.refuse_capture("a reset", "reset before the capture begins")?;
        // SAFETY: there is no address.
        unsafe { self.put_back(gpu, stream, &[], None) }
    }

    /// Gives a new state the present values of `source`.
    pub fn copy_from(&self, gpu: &Gpu, stream: Stream, source: &Self) -> Result<()> {
        source.read(gpu, stream, |Values { buffers, seed }| {
            self.make_writable(gpu, &buffers)?;
            // SAFETY: the source keeps its copies until the work that reads them is done.
            unsafe { self.put_back(gpu, stream, &buffers, Some(seed)) }
        })
    }

    /// Takes those values, and puts any other written weight back as it was loaded. It waits for that.
    ///
    /// # Safety
    /// Each address must have its weight's bytes.
    pub unsafe fn restore(&self, gpu: &Gpu, stream: Stream, Values { buffers, seed }: &Values) -> Result<()> {
        let took_no_turns = !self.is_written();
        self.make_writable(gpu, buffers)?;
        // Their queued work may read what is now to be written, and left no fence for it.
        if took_no_turns && self.is_written() {
            gpu.drain()?;
        }
        // SAFETY: the addresses are good until the wait is over.
        let queued = unsafe { self.put_back(gpu, stream, buffers, Some(*seed)) };
        queued.and(gpu.synchronize(stream, None))
    }

    fn make_writable(&self, gpu: &Gpu, buffers: &[(Arc<Weight>, usize)]) -> Result<()> {
        buffers.iter().try_for_each(|(weight, _)| self.address(gpu, weight, Access::Write).map(drop))
    }

    /// The one way in which all of the state is replaced, in order with the calls before and after. A written weight
    /// that is not in `buffers` becomes as it was loaded.
    ///
    /// # Safety
    /// Each address must have its weight's bytes until the work has run.
    unsafe fn put_back(
        &self,
        gpu: &Gpu,
        stream: Stream,
        buffers: &[(Arc<Weight>, usize)],
        seed: Option<u64>,
    ) -> Result<()> {
        let sources = HashMap::<_, _>::from_iter(buffers.iter().map(|(weight, from)| (Arc::as_ptr(weight), *from)));
        let put_back = |copy: &Private| match sources.get(&Arc::as_ptr(&copy.weight)).filter(|_| copy.weight.bytes > 0)
        {
            // SAFETY: the block was made for the weight, and the caller vouches for the source.
            Some(&from) => unsafe { gpu.copy(copy.block.address, from, copy.weight.bytes, stream.raw) },
            None => copy.restore(gpu, stream),
        };
        let mut turn = self.take_turn(gpu, stream)?;
        if let Some(seed) = seed {
            self.seed(seed);
        }
        let queued = self.copies.lock().values().filter(|copy| copy.is_written).try_for_each(put_back);
        // Calls that write no state never spoil it, and read its flag without taking a turn.
        let queued = queued.and_then(|()| if self.is_written() { self.soundness.reset(gpu, stream) } else { Ok(()) });
        queued.and(turn.place_or_wait(gpu, stream))
    }

    /// Frees the copies of weights that an update has replaced. Queued work holds the weights that it uses.
    pub fn drop_unused_copies(&self) {
        self.copies.lock().retain(|_, copy| copy.is_written || Arc::strong_count(&copy.weight) > 1);
    }

    pub fn has_written(&self, weight: &Arc<Weight>) -> bool {
        self.copies.lock().get(&Arc::as_ptr(weight).addr()).is_some_and(|copy| copy.is_written)
    }

    pub(super) fn has_copy_of(&self, weight: &Arc<Weight>) -> bool {
        self.copies.lock().contains_key(&Arc::as_ptr(weight).addr())
    }

    pub fn written_bytes(&self) -> usize {
        self.copies.lock().values().filter(|copy| copy.is_written).map(|copy| copy.weight.bytes).sum()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let copies = std::mem::take(&mut *self.copies.lock());
        let fence = std::mem::take(&mut *self.turn.lock());
        if !fence.is_clear() {
            self.resources.device.retire((copies, std::mem::take(&mut self.soundness)), fence, Urgency::Soon);
        }
    }
}
