//! The memory through which guarded kernels stop a call and tell of it. `kernel/builtin/guard.cuh` has its layout.

use std::sync::Arc;

use super::State;
use crate::device::failures::{AlarmOwner, Heir, LOG_BYTES, LOGGED_CALLS, QueuedCall, Tally, Turn, Watch};
use crate::device::{Device, Gpu, Stream};
use crate::driver::Event;
use crate::error::Result;
use crate::kernel;
use crate::memory::Block;
use crate::ops::Resources;
use crate::plan::KernelCall;

const WORD: usize = size_of::<u64>();
/// A `Record`, a word that stays zero, and one that nobody reads. The counters come after them.
const HEAD_BYTES: usize = 4 * WORD;

/// Which call is being queued, and who hears if it fails on the GPU.
#[derive(Clone)]
pub struct Ticket<'t> {
    pub tally: &'t Arc<Tally>,
    pub number: u64,
    pub heir: Heir,
    /// Once it has been admitted to a state.
    pub admitted: Option<(QueuedCall, Turn)>,
}

impl Ticket<'_> {
    fn queued(&self, gpu: &Gpu, stream: Stream) -> QueuedCall {
        let (order, heir) = (gpu.device.failures.next_order(), self.heir.clone());
        QueuedCall { tally: self.tally.clone(), number: self.number, stream: stream.id, order, heir }
    }

    /// For the holder of the state's turn. Refuses the call if that state is known to be spoiled.
    pub fn admit(&mut self, gpu: &Gpu, state: &State, stream: Stream) -> Result<()> {
        gpu.device.failures.collect();
        let call = self.queued(gpu, stream);
        state.soundness.admit(&call).map(|turn| self.admitted = Some((call, turn)))
    }

    /// For a call that has been waited for.
    #[inline]
    pub fn verdict(&self, gpu: &Gpu, guard: Option<&Guard>) -> Result<()> {
        if guard.is_none() && self.admitted.is_none() {
            return Ok(());
        }
        gpu.device.failures.collect();
        let outcome = self.admitted.as_ref().map_or(Ok(()), |(_, turn)| turn.check());
        let outcome = outcome.and_then(|()| guard.and_then(|guard| guard.watch.failure()).map_or(Ok(()), Err));
        outcome.inspect_err(|_| gpu.device.failures.withdraw(self.tally, self.number))
    }
}

/// What a run does with its program's state.
#[derive(Clone, Copy, PartialEq)]
pub enum StateUse {
    None,
    Reads,
    Writes,
}

/// How a launch knows which call it is in.
pub enum Counting {
    /// It is only for the call that has begun.
    None,
    /// It is a part of every call, and each block counts those.
    Own,
    /// In every call, a launch that counts has ended before it starts. This is that one's argument.
    After(kernel::Guard),
}

/// For calls that run one after another. Whoever drops it must know that no queued work uses it.
pub struct Guard {
    watch: Arc<Watch>,
    device: Arc<Device>,
    /// What every kernel is given, but for its counters and its number.
    common: kernel::Guard,
    pub state_use: StateUse,
    used_bytes: usize,
    calls: usize,
    is_before_first_launch: bool,
    /// Before the last call that was a multiple of half the log.
    milestone: Option<Event>,
    words: Block,
    _log: Block,
    _alarm: AlarmOwner,
}

fn zeroed_pinned(gpu: &Gpu, resources: &Resources, bytes: usize) -> Result<Block> {
    let block = resources.memory.pinned.block(gpu, bytes, None)?;
    // SAFETY: the block is pinned host memory that nothing else uses.
    unsafe { (block.address as *mut u64).write(0) };
    Ok(block)
}

impl Guard {
    /// With counters for that many blocks. It is ready for work that comes later on `stream`.
    pub fn new(
        gpu: &Gpu,
        (state, state_use): (&State, StateUse),
        program: Arc<str>,
        blocks: u64,
        stream: Stream,
    ) -> Result<Self> {
        let (resources, failures) = (&*state.resources, &gpu.device.failures);
        let spoil_flag = (state_use != StateUse::None).then(|| state.spoil_flag(gpu)).transpose()?;
        let (alarm, alarm_address) = failures.alarm(|| {
            let word = zeroed_pinned(gpu, resources, WORD)?;
            let address = word.address;
            Ok((Arc::new(word) as _, address))
        })?;
        let log = zeroed_pinned(gpu, resources, LOG_BYTES)?;
        let bytes = HEAD_BYTES + WORD * blocks as usize;
        let words = resources.memory.device.block(gpu, bytes, None)?;
        // SAFETY: the block has that size, and its owner keeps it for the work on that stream.
        unsafe { gpu.fill(words.address, 0, bytes, stream.raw) }?;

        let writes = state_use == StateUse::Writes;
        let is_spoiled = spoil_flag.unwrap_or(words.address + 2 * WORD);
        let spoils = if writes { is_spoiled } else { words.address + 3 * WORD };
        let common =
            kernel::Guard([0, words.address, is_spoiled, spoils, log.address, alarm_address, 0, 0].map(|it| it as u64));
        let watch = Watch::new(log.address, program, writes.then(|| state.soundness.clone()));
        // SAFETY: the guard holds both, and removes the watch before it lets go of them.
        unsafe { failures.add(&watch) };
        let (used_bytes, calls, milestone) = (HEAD_BYTES, 0, None);
        Ok(Self {
            watch,
            device: gpu.device.clone(),
            common,
            state_use,
            used_bytes,
            calls,
            is_before_first_launch: false,
            milestone,
            words,
            _log: log,
            _alarm: alarm,
        })
    }

    /// The argument for a guarded launch.
    pub fn enlist(&mut self, launch: &KernelCall, counting: Counting) -> kernel::Guard {
        const STRIDE_OF_1: u64 = 1 << u32::BITS;
        let checks = &launch.guard.as_ref().expect("the launch is guarded").checks;
        let (mut argument, is_first) = (self.common, std::mem::take(&mut self.is_before_first_launch));
        argument.0[6] = self.watch.add_kernel(&launch.name, checks);
        argument.0[7] = self.calls as u64;
        match counting {
            // A kernel that starts with a loop would wait for the answer.
            Counting::None if is_first && self.state_use == StateUse::None => argument.0[2] = 0,
            Counting::None => {}
            Counting::After(earlier) => argument.0[0] = earlier.0[0],
            Counting::Own => {
                argument.0[0] = (self.words.address + self.used_bytes) as u64;
                argument.0[6] |= STRIDE_OF_1;
                self.used_bytes += WORD * launch.geometry.blocks() as usize;
                assert!(self.used_bytes <= self.words.bytes, "there is a counter for every block");
            }
        }
        argument
    }

    /// Before each call's kernels are queued.
    pub fn begin(&mut self, gpu: &Gpu, ticket: &Ticket, stream: Stream) -> Result<()> {
        (self.calls, self.is_before_first_launch) = (self.calls + 1, true);
        // A thread that is this far ahead of the GPU waits, so that the log cannot overflow.
        if self.calls.is_multiple_of(LOGGED_CALLS / 2) {
            let event = self.milestone.take().map_or_else(|| gpu.create_event(), Ok)?;
            gpu.wait_for_event(&event)?;
            gpu.device.failures.collect();
            gpu.record(self.milestone.insert(event), stream.raw)?;
        }
        let (call, turn) = ticket.admitted.clone().unzip();
        if self.watch.add_call(call.unwrap_or_else(|| ticket.queued(gpu, stream)), turn) {
            // Forgetting an old failure spares the kernels asking whether it is their own call's.
            // SAFETY: the word is ours, and this comes between two calls.
            unsafe { gpu.fill(self.words.address, 0, WORD, stream.raw) }?;
        }
        Ok(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // A reset of the context takes the log with it.
        self.device.failures.remove(&self.watch, self.device.enter().is_ok());
    }
}
