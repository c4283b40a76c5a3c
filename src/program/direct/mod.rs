//! The executor that launches each step as the model asks for it, for runs that are not replayed whole.

mod buffers;
mod staging;

use std::sync::Arc;

use index_vec::IndexVec;

use self::buffers::Buffer;
pub use self::buffers::Standing;
use super::Program;
use super::direct_runs::Lent;
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::kernel;
use crate::ledger::Guard;
use crate::memory::{Block, RealTensor};
use crate::ops::{Code, Executor, Haste, Resources, Storage};
use crate::plan::{Access, Address, Argument, Base, BufferId, KernelCall, Operand, Step, WeightId};
use crate::replay::{Entry, Runnable, Weights};

pub struct Direct<'e, 'd> {
    gpu: &'e Gpu<'d>,
    resources: &'e Resources,
    program: &'e Program,
    weights: &'e Weights,
    stream: Stream,
    /// Among its program's calls.
    number: u64,
    effects: Effects,
    /// Whether a call that is still queued may spoil the state.
    doubts_state: bool,
    weight_addresses: IndexVec<WeightId, usize>,
    buffers: IndexVec<BufferId, Option<Buffer>>,
    /// The lowest last.
    free_ids: Vec<BufferId>,
    /// While the call may still be refused: what state and inputs held before they were first written.
    backups: Option<Vec<(usize, Block)>>,
}

/// What a run has queued so far.
#[derive(Default)]
pub struct Effects {
    /// From the first guarded step on, or earlier. It must be given back.
    pub lent: Option<Lent>,
    pub checks_indices: bool,
    pub writes_state: bool,
}

impl<'e, 'd> Direct<'e, 'd> {
    pub fn new(gpu: &'e Gpu<'d>, program: &'e Program, stream: Stream, number: u64, backs_up: bool) -> Result<Self> {
        let weights = &*program.weights;
        let (weight_addresses, _) = weights.addresses(gpu, &Default::default())?;
        Ok(Self {
            gpu,
            resources: &program.compiled.resources,
            program,
            number,
            effects: Effects::default(),
            doubts_state: weights.state.soundness.is_in_doubt(),
            weights,
            stream,
            weight_addresses,
            buffers: IndexVec::new(),
            free_ids: Vec::new(),
            backups: backs_up.then(Vec::new),
        })
    }

    pub fn finish(mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    fn borrow_guard(&mut self) -> Result<&mut Guard> {
        let lent = match self.effects.lent.take() {
            Some(lent) => lent,
            None => {
                self.program.direct_runs.lend(self.gpu, &self.program.compiled, &self.weights.state, self.stream)?
            }
        };
        Ok(&mut self.effects.lent.insert(lent).guard)
    }

    /// The guard for work that may check indices.
    fn guard(&mut self, checks_indices: bool) -> Result<&Guard> {
        let (gpu, stream) = (self.gpu, self.stream);
        if checks_indices && !self.effects.checks_indices {
            self.borrow_guard()?.begin(gpu, stream)?;
            self.effects.checks_indices = true;
        }
        self.borrow_guard().map(|guard| &*guard)
    }

    fn guard_for(&mut self, launch: &KernelCall, checks_indices: bool) -> Result<kernel::Guard> {
        // Asking holds up a kernel that starts with a loop.
        let may_follow_failure = self.effects.checks_indices || self.doubts_state;
        Ok(self.guard(checks_indices)?.argument(launch, may_follow_failure))
    }

    /// Runs a plan on those buffers, and on outputs at those addresses. Says whether it did so as a graph.
    pub fn run_piece(&mut self, entry: &Entry, inputs: &[BufferId], outputs: Vec<usize>) -> Result<bool> {
        let (gpu, stream, linked) = (self.gpu, self.stream, entry.newest());
        let changed = inputs.iter().zip(linked.accesses()).filter(|(_, access)| *access != Access::Read);
        let weights = linked.written_weights.iter().map(|(&weight, &access)| (Base::Weight(weight), access));
        for (base, access) in changed.map(|(&buffer, access)| (Base::Buffer(buffer), access)).chain(weights) {
            self.before_write(base, access)?;
        }
        let addresses = inputs.iter().map(|&buffer| self.address_of(buffer)).chain(outputs);
        // SAFETY: each has its argument's bytes, and is freed in stream order.
        let tensor = |(address, it): (usize, &Argument)| unsafe { RealTensor::with_layout(address, &it.layout, false) };
        let tensors = Vec::from_iter(addresses.zip(&linked.plan.arguments).map(tensor));
        if !self.program.compiled.settings.is_guarded() {
            self.wait_for_checks()?;
        }
        let pace = self.program.cache.pace(entry, self.number);
        let checks_indices = linked.plan.steps.iter().any(Step::checks_indices);
        let guard = if linked.needs_guard() { Some(self.guard(checks_indices)?) } else { None };
        entry.lease(gpu, stream, false)?.run_piece(gpu, &tensors, stream, guard, pace)
    }

    /// Fails if a kernel has stopped, or the state is spoiled. The stream must have been waited for.
    fn verdict(&mut self) -> Result<()> {
        if std::mem::take(&mut self.doubts_state) {
            self.weights.state.soundness.check_so_far(self.gpu)?;
        }
        match &self.effects.lent {
            Some(lent) if self.effects.checks_indices => lent.guard.verdict(self.number),
            _ => Ok(()),
        }
    }

    /// For work that has no guard, and so must not run on what a stopped kernel has left.
    fn wait_for_checks(&mut self) -> Result<()> {
        if !self.effects.checks_indices && !self.doubts_state {
            return Ok(());
        }
        self.gpu.synchronize(self.stream, None).and_then(|()| self.verdict())
    }

    /// The host's code must never see what a stopped kernel has left, since it may size a tensor by that.
    fn download(&mut self, to: &mut [u8], from: usize) -> Result<()> {
        self.gpu.download(to, from, self.stream.raw).and_then(|()| self.verdict())
    }

    fn resolve(&self, address: Address) -> usize {
        address.offset
            + match address.base {
                Base::Buffer(index) => self.address_of(index),
                Base::Weight(index) => self.weight_addresses[index],
            }
    }

    fn before_write(&mut self, base: Base, access: Access) -> Result<()> {
        let outlives_call = match base {
            Base::Weight(index) => {
                let weight = &self.weights.all[index];
                self.weight_addresses[index] = self.weights.state.address(self.gpu, weight, access)?;
                self.effects.writes_state |= weight.becomes_state(access);
                weight.becomes_state(access).then_some((self.weight_addresses[index], weight.bytes))
            }
            Base::Buffer(index) => self.buffers[index].as_mut().and_then(|buffer| {
                buffer.access = buffer.access.max(access);
                buffer.address.filter(|_| buffer.block.is_none()).map(|address| (address, buffer.bytes))
            }),
        };
        let is_new = |(address, _): &(usize, usize)| {
            self.backups.as_ref().is_some_and(|all| all.iter().all(|(saved, _)| saved != address))
        };
        if let Some((address, bytes)) = outlives_call.filter(is_new) {
            let block = self.block(bytes)?;
            // SAFETY: both hold `bytes`, and the block is freed in stream order.
            unsafe { self.gpu.copy(block.address, address, bytes, self.stream.raw) }?;
            self.backups.get_or_insert_default().push((address, block));
        }
        Ok(())
    }

    /// Takes back what the run did to the state and to the caller's inputs, and says whether it could.
    pub fn undo(&mut self) -> bool {
        let put_back = |(address, block): &(usize, Block)| {
            // SAFETY: the reverse of the copy that made the backup.
            unsafe { self.gpu.copy(*address, block.address, block.bytes, self.stream.raw) }
        };
        self.backups.as_ref().is_some_and(|backups| backups.iter().try_for_each(put_back).is_ok())
    }
}

impl Executor for Direct<'_, '_> {
    fn allocate(&mut self, bytes: usize) -> Result<Arc<Storage>> {
        self.add(bytes, None)
    }

    fn enlarge(&mut self, buffer: BufferId, bytes: usize) -> Result<()> {
        self.grow(buffer, bytes)
    }

    fn bytes_of(&self, base: Base) -> Option<usize> {
        match base {
            Base::Buffer(index) => self.buffers.get(index)?.as_ref().map(|buffer| buffer.bytes),
            Base::Weight(index) => self.weights.all.get(index).map(|weight| weight.bytes),
        }
    }

    /// A piece that is launched ahead must be the one that the wrapper then asks for.
    fn haste(&self) -> Haste {
        if self.program.signature().is_fixed() { Haste::None } else { Haste::Repeatable }
    }

    fn submit(&mut self, step: Step, code: Code) -> Result<()> {
        step.operands.iter().filter_map(Operand::buffer).try_for_each(|buffer| self.place(buffer).map(drop))?;
        for operand in step.operands.iter().filter(|operand| operand.may_write()) {
            self.before_write(operand.address.base, operand.access)?;
        }
        let seeds = step.draw().map(|_| self.weights.state.take_seeds(1)).unwrap_or_default();
        let launch = step.guarded().filter(|_| self.program.compiled.settings.is_guarded());
        let guard = launch.map(|launch| self.guard_for(launch, step.checks_indices())).transpose()?;
        // A kernel that could not be guarded has only now come to light, and must not run after a stop.
        if !self.program.compiled.settings.is_guarded() {
            self.wait_for_checks()?;
        }
        let resolve = |address| self.resolve(address);
        let runnable = Runnable { step: &step, code: &code, resolve, seeds, guard: guard.unwrap_or_default() };
        let queued = runnable.queue(self.gpu, self.stream);
        if let Code::Kernel(kernel) = &code {
            self.gpu.note_queued(&kernel.label, self.stream);
        }
        queued
    }

    fn read(&mut self, to: &mut [u8], from: Address) -> Result<()> {
        if !self.knows(from.base) {
            fail!(DEVBOUND_ERROR_MODEL, "the model reads a tensor that it has freed");
        }
        // This costs nothing while the GPU is yet to give the value, and would hold up the first launch after that.
        if self.program.direct_runs.has_idle_guard() {
            self.borrow_guard()?;
        }
        self.download(to, self.resolve(from))
    }

    fn write(&mut self, to: Address, from: &[u8]) -> Result<()> {
        self.before_write(to.base, Access::Write)?;
        // SAFETY: the target is the model's tensor, and the driver has read a pageable source when it returns.
        unsafe { self.gpu.copy(self.resolve(to), from.as_ptr() as usize, from.len(), self.stream.raw) }
    }

    fn stream_for_host(&mut self, takes_any_values: bool) -> Result<Stream> {
        if !takes_any_values {
            self.wait_for_checks()?;
        }
        Ok(self.stream)
    }

    fn expose(&mut self, address: Address, access: Access) -> Result<usize> {
        if access != Access::Read {
            self.before_write(address.base, access)?;
        }
        Ok(self.resolve(address))
    }
}

impl Drop for Direct<'_, '_> {
    fn drop(&mut self) {
        let backups = self.backups.take().into_iter().flatten().map(|(_, block)| block);
        for block in self.buffers.drain(..).flatten().filter_map(|buffer| buffer.block).chain(backups) {
            block.free_on(self.gpu, self.stream);
        }
    }
}
