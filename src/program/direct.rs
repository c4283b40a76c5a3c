//! The executor that launches each step as the model asks for it, for runs that are not replayed.

use std::sync::{Arc, Weak};

use index_vec::IndexVec;

use super::Program;
use super::direct_runs::Lent;
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::host;
use crate::kernel;
use crate::ledger::Guard;
use crate::memory::{Block, RealTensor, StridedCopy};
use crate::ops::{self, Code, Executor, Place, Resources, Storage};
use crate::plan::{Access, Address, Base, BufferId, KernelCall, Layout, Step, WeightId};
use crate::replay::{Runnable, Weights, copy_on_device, is_aligned_on_device};
use crate::signature::Input;

struct Buffer {
    storage: Weak<Storage>,
    address: usize,
    bytes: usize,
    /// `None` for the caller's own memory.
    block: Option<Block>,
    access: Access,
}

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

/// An input as the model sees it.
pub struct Staged {
    pub tensor: ops::Tensor,
    /// For one on the host, its bytes before the run.
    before: Vec<u8>,
}

fn bytes_of(tensor: &ops::Tensor) -> &[u8] {
    // SAFETY: only called on CPU tensors of ours, while no model runs on them.
    unsafe { std::slice::from_raw_parts(tensor.pointer() as *const u8, tensor.layout.span_bytes()) }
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

    fn guard_for(&mut self, launch: &KernelCall, checks_indices: bool) -> Result<kernel::Guard> {
        let (gpu, stream) = (self.gpu, self.stream);
        // Asking holds up a kernel that starts with a loop.
        let may_follow_failure = self.effects.checks_indices || self.doubts_state;
        let is_first_check = checks_indices && !self.effects.checks_indices;
        let guard = self.borrow_guard()?;
        if is_first_check {
            guard.begin(gpu, stream)?;
        }
        let argument = guard.argument(launch, may_follow_failure);
        self.effects.checks_indices |= checks_indices;
        Ok(argument)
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

    /// Frees what the model has let go of, and returns a free place in the list.
    fn sweep(&mut self) -> BufferId {
        for slot in &mut self.buffers {
            if let Some(block) =
                slot.take_if(|buffer| buffer.storage.strong_count() == 0).and_then(|buffer| buffer.block)
            {
                block.free_on(self.gpu, self.stream);
            }
        }
        self.buffers.position(Option::is_none).unwrap_or_else(|| self.buffers.push(None))
    }

    /// A new buffer: the caller's memory at `borrowed`, or else a block.
    fn add(&mut self, bytes: usize, borrowed: Option<usize>) -> Result<Arc<Storage>> {
        let index = self.sweep();
        let storage = Storage::at(Base::Buffer(index).pointer(bytes)?, bytes, Place::Device);
        let (address, block) = match borrowed {
            Some(address) => (address, None),
            None => self.block(bytes).map(|block| (block.address, Some(block)))?,
        };
        self.buffers[index] =
            Some(Buffer { storage: Arc::downgrade(&storage), address, bytes, block, access: Access::Read });
        Ok(storage)
    }

    fn block(&self, bytes: usize) -> Result<Block> {
        self.resources.memory.device.block(self.gpu, bytes, Some(self.stream))
    }

    fn buffer(&self, index: BufferId) -> &Buffer {
        self.buffers[index].as_ref().expect("a buffer lasts as long as the model's tensors on it")
    }

    fn resolve(&self, address: Address) -> usize {
        address.offset
            + match address.base {
                Base::Buffer(index) => self.buffer(index).address,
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
                buffer.block.is_none().then_some((buffer.address, buffer.bytes))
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

    fn real(&self, tensor: &ops::Tensor) -> RealTensor<'static> {
        let address = Address::of(tensor.pointer()).map_or(tensor.pointer(), |address| self.resolve(address));
        // SAFETY: a tensor lies in its storage, which is freed in stream order.
        unsafe { RealTensor::with_layout(address, &tensor.layout, tensor.on_cpu()) }
    }

    /// Copies between tensors of one type and shape, wherever they are.
    fn transfer(&mut self, to: &RealTensor, from: &RealTensor) -> Result<()> {
        let (gpu, stream, to_layout, from_layout) = (self.gpu, self.stream, to.layout(), from.layout());
        assert!(to_layout.describes(from.dtype, &from.shape), "a copy is between like tensors");
        // SAFETY: the two have one shape. Temporaries on the device are freed in stream order.
        unsafe {
            match (to.on_cpu, from.on_cpu) {
                _ if to_layout.is_empty() => {}
                (true, true) => StridedCopy::new(&to_layout, &from_layout).changes_on_cpu(to.address, from.address),
                (false, false) => {
                    copy_on_device(gpu, self.resources, (to.address, &to_layout), (from.address, &from_layout), stream)?
                }
                // Only row-major bytes cross the bus.
                (to_host, _) => {
                    let layout = Layout::row_major(to.dtype, &to.shape);
                    let (mut bytes, on_device) = (host::zeroed(layout.span_bytes())?, if to_host { from } else { to });
                    let near = RealTensor::with_layout(bytes.as_mut_ptr() as usize, &layout, true);
                    let spare = (!on_device.is_row_major()).then(|| self.allocate(bytes.len())).transpose()?;
                    let far = spare.as_ref().map(|spare| self.real(&ops::Tensor::whole(spare.clone(), layout)));
                    let address = far.as_ref().map_or(on_device.address, |far| far.address);
                    if to_host {
                        far.map_or(Ok(()), |far| self.transfer(&far, from))?;
                        self.download(&mut bytes, address)?;
                        self.transfer(to, &near)?;
                    } else {
                        self.transfer(&near, from)?;
                        gpu.copy(address, near.address, bytes.len(), stream.raw)?;
                        far.map_or(Ok(()), |far| self.transfer(to, &far))?;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn stage(&mut self, input: &Input, given: &RealTensor, needs_copy: bool) -> Result<Staged> {
        let layout = input.layout(&given.shape)?;
        let in_place = !(input.on_cpu || given.is_remote || needs_copy)
            && is_aligned_on_device(given)
            && given.layout().is_like(&layout);
        let storage = match input.on_cpu {
            true => Storage::on_cpu(layout.span_bytes())?,
            false => self.add(layout.span_bytes(), in_place.then_some(given.address))?,
        };
        let tensor = ops::Tensor::whole(storage, layout);
        if !in_place {
            self.transfer(&self.real(&tensor), given)?;
        }
        let mut before = Vec::new();
        if input.on_cpu {
            before.try_reserve_exact(bytes_of(&tensor).len())?;
            before.extend_from_slice(bytes_of(&tensor));
        }
        Ok(Staged { before, tensor })
    }

    /// Whether the run may have changed a copy of the caller's input.
    pub fn access_to_copy(&self, staged: &Staged) -> Access {
        match Address::of(staged.tensor.pointer()).map(|address| address.base) {
            Some(Base::Buffer(index)) if self.buffer(index).block.is_some() => self.buffer(index).access,
            None if bytes_of(&staged.tensor) != staged.before => Access::Write,
            _ => Access::Read,
        }
    }

    /// The memory of a result that fills a buffer of its own, as a block of the caller's.
    pub fn give_away(&mut self, result: &ops::Tensor) -> Option<usize> {
        let Address { base: Base::Buffer(index), .. } = Address::of(result.pointer())? else { return None };
        let is_exact = |block: &mut Block| block.bytes == result.layout.span_bytes() && block.bytes > 0;
        self.buffers[index].as_mut()?.block.take_if(is_exact).map(Block::give_to_caller)
    }

    pub fn deliver(&mut self, to: &RealTensor, from: &ops::Tensor) -> Result<()> {
        self.transfer(to, &self.real(from))
    }
}

impl Executor for Direct<'_, '_> {
    fn allocate(&mut self, bytes: usize) -> Result<Arc<Storage>> {
        self.add(bytes, None)
    }

    fn enlarge(&mut self, buffer: BufferId, bytes: usize) -> Result<()> {
        let (gpu, stream, larger) = (self.gpu, self.stream, self.block(bytes)?);
        let Some(Buffer { address, bytes: held, block: Some(block), .. }) =
            self.buffers[buffer].as_mut().filter(|it| it.bytes < bytes)
        else {
            larger.free_on(gpu, stream);
            return Ok(());
        };
        let old = std::mem::replace(block, larger);
        *address = block.address;
        // SAFETY: both hold that much, and the old block is freed in stream order.
        let copied = unsafe { gpu.copy(block.address, old.address, *held, stream.raw) };
        old.free_on(gpu, stream);
        copied
    }

    fn bytes_of(&self, base: Base) -> Option<usize> {
        match base {
            Base::Buffer(index) => self.buffers.get(index)?.as_ref().map(|buffer| buffer.bytes),
            Base::Weight(index) => self.weights.all.get(index).map(|weight| weight.bytes),
        }
    }

    fn submit(&mut self, step: Step, code: Code) -> Result<()> {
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
