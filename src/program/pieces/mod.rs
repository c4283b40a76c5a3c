//! Replays a program that cannot be recorded whole, a piece at a time.
//!
//! The wrapper runs on every call, and its steps are held back until it needs the host: to read a value, or for an
//! operator that is not ours. Those steps then run as a plan, which later calls find again. The first piece depends only
//! on the inputs' shapes, so it is launched before the wrapper starts.

mod piece;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use self::piece::Piece;
use super::Program;
use super::direct::Direct;
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::memory::Block;
use crate::ops::{Code, Executor, Haste, Storage, Tensor};
use crate::plan::{Access, Address, Base, BufferId, Dims, Layout, Step};
use crate::replay::{Entry, Recorder};
use crate::sync::Mutex;

/// Fewer are launched as soon as a graph's addresses are changed.
const LEAST_STEPS: usize = 6;
/// A model's loop may go on for long without a read.
const MOST_STEPS: usize = 4096;

/// A first piece's key, and which of the call's inputs it takes.
type Opening = (u64, Vec<BufferId>);

/// By the inputs' shapes.
#[derive(Default)]
pub struct Openings(Mutex<FxHashMap<Vec<Dims>, Opening>>);

/// How far a run has come with its first piece.
enum First {
    /// It is to be noted for inputs of these shapes.
    Unknown(Vec<Dims>),
    /// With its inputs, and the memory of its outputs.
    Launched(Vec<BufferId>, Vec<Block>),
    /// Nothing is to run, and the piece is wanted for a prepare.
    Wanted,
    Found(Option<Piece>),
    Over,
}

struct Pieces<'p, 'e, 'd> {
    gpu: &'p Gpu<'d>,
    program: &'p Program,
    direct: &'p mut Direct<'e, 'd>,
    pending: Vec<(Step, Code)>,
    first: First,
    haste: Haste,
}

impl Program {
    pub(super) fn runs_in_pieces(&self, gpu: &Gpu) -> bool {
        self.replay && !gpu.device.debug && !self.compiled.runs_on_cpu
    }

    pub(super) fn run_in_pieces<'d>(
        &self,
        gpu: &Gpu<'d>,
        direct: &mut Direct<'_, 'd>,
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let mut pieces = Pieces::new(gpu, self, direct, First::Over);
        // What lies on the CPU can steer the wrapper from its start.
        if !self.compiled.needs_cpu() {
            pieces.launch_ahead(inputs.iter().map(|input| input.layout.shape.clone()).collect())?;
        }
        let results = self.compiled.run(gpu, &mut pieces, inputs)?;
        pieces.flush().map(|()| results)
    }

    /// With what it was made of. `None` if it is too short to have a plan. Nothing is launched.
    pub(super) fn plan_first_piece(&self, gpu: &Gpu, inputs: &[Layout]) -> Result<Option<(Arc<Entry>, Recorder)>> {
        let mut direct = Direct::new(gpu, self, gpu.service_stream(), 0, false)?;
        let mut tensors = Vec::new();
        for (input, given) in self.signature().inputs.iter().zip(inputs) {
            let layout = input.layout(&given.shape)?;
            tensors.push(Tensor::whole(direct.add(layout.span_bytes(), Some(0))?, layout));
        }
        let mut pieces = Pieces::new(gpu, self, &mut direct, First::Wanted);
        let ended = self.compiled.run(gpu, &mut pieces, &tensors).and_then(|_results| pieces.flush());
        let (First::Found(piece), haste) = (std::mem::replace(&mut pieces.first, First::Over), pieces.haste) else {
            return ended.map(|()| None);
        };
        let Some(piece) = piece else { return Ok(None) };
        self.note_opening(inputs.iter().map(|input| input.shape.clone()).collect(), &piece);
        let recorded = piece.record(self.compiled.recorder(haste))?;
        let linked = self.compiled.link(gpu, &self.weights, recorded.clone())?;
        Ok(Some((self.cache.insert(Arc::new(linked))?, recorded)))
    }

    fn note_opening(&self, shapes: Vec<Dims>, piece: &Piece) {
        let mut openings = self.openings.0.lock();
        if openings.len() >= self.cache.limits.plans {
            openings.retain(|_, (key, _)| self.cache.find_piece(*key).is_some_and(|entry| entry.promised() > 0));
        }
        openings.insert(shapes, (piece.key, piece.inputs().collect()));
    }
}

impl<'p, 'e, 'd> Pieces<'p, 'e, 'd> {
    fn new(gpu: &'p Gpu<'d>, program: &'p Program, direct: &'p mut Direct<'e, 'd>, first: First) -> Self {
        Self { gpu, program, haste: direct.haste(), direct, pending: Vec::new(), first }
    }

    fn launch_ahead(&mut self, shapes: Vec<Dims>) -> Result<()> {
        let opening = self.program.openings.0.lock().get(&shapes).cloned();
        let Some((entry, inputs)) =
            opening.and_then(|(key, inputs)| Some((self.program.cache.find_piece(key)?, inputs)))
        else {
            self.first = First::Unknown(shapes);
            return Ok(());
        };
        let outputs = entry.linked.outputs().map(|layout| self.direct.block(layout.span_bytes()));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let launched = self.run(&entry, &inputs, outputs.iter().map(|block| block.address).collect());
        self.first = First::Launched(inputs, outputs);
        launched
    }

    fn run(&mut self, entry: &Entry, inputs: &[BufferId], outputs: Vec<usize>) -> Result<()> {
        let is_replayed = self.direct.run_piece(entry, inputs, outputs)?;
        self.program.record.replayed_pieces.fetch_add(is_replayed.into(), Relaxed);
        Ok(())
    }

    /// Queues the steps so far, and gives memory to every buffer that the model still holds.
    fn flush(&mut self) -> Result<()> {
        let steps = std::mem::take(&mut self.pending);
        match std::mem::replace(&mut self.first, First::Over) {
            First::Wanted => {
                self.first = First::Found((steps.len() >= LEAST_STEPS).then(|| Piece::new(steps, self.direct)));
                fail!(DEVBOUND_ERROR_UNSUPPORTED, "the first piece ends here")
            }
            found @ First::Found(_) => {
                self.first = found;
                fail!(DEVBOUND_ERROR_UNSUPPORTED, "the first piece has ended")
            }
            First::Launched(inputs, outputs) => self.take_over(&Piece::new(steps, self.direct), inputs, outputs)?,
            _ if steps.len() < LEAST_STEPS => {
                steps.into_iter().try_for_each(|(step, code)| self.direct.submit(step, code))?
            }
            first => {
                let piece = Piece::new(steps, self.direct);
                if let First::Unknown(shapes) = first {
                    self.program.note_opening(shapes, &piece);
                }
                self.plan_and_run(piece)?;
            }
        }
        self.direct.settle()
    }

    fn plan_and_run(&mut self, piece: Piece) -> Result<()> {
        let Program { cache, compiled, weights, .. } = self.program;
        let inputs = Vec::from_iter(piece.inputs());
        let outputs = piece.outputs().map(|(id, _)| self.direct.place(id)).collect::<Result<_>>()?;
        let entry = match cache.find_piece(piece.key) {
            Some(entry) => entry,
            None => cache.insert(Arc::new(compiled.link(
                self.gpu,
                weights,
                piece.record(compiled.recorder(self.haste))?,
            )?))?,
        };
        self.run(&entry, &inputs, outputs)
    }

    /// Gives the model the results of the piece that was launched ahead.
    fn take_over(&mut self, piece: &Piece, inputs: Vec<BufferId>, outputs: Vec<Block>) -> Result<()> {
        if !piece.inputs().eq(inputs) || !piece.outputs().map(|(_, bytes)| bytes).eq(outputs.iter().map(|it| it.bytes))
        {
            outputs.into_iter().for_each(|block| self.direct.free(block));
            fail!(DEVBOUND_ERROR_MODEL, "the model does not repeat its run on the same shapes");
        }
        piece.outputs().zip(outputs).for_each(|((id, _), block)| self.direct.give(id, block));
        Ok(())
    }
}

impl Executor for Pieces<'_, '_, '_> {
    fn allocate(&mut self, bytes: usize) -> Result<Arc<Storage>> {
        self.direct.reserve(bytes)
    }

    fn enlarge(&mut self, buffer: BufferId, bytes: usize) -> Result<()> {
        if self.direct.would_move(buffer, bytes) {
            self.flush()?;
        }
        self.direct.enlarge(buffer, bytes)
    }

    fn bytes_of(&self, base: Base) -> Option<usize> {
        self.direct.bytes_of(base)
    }

    fn submit(&mut self, step: Step, code: Code) -> Result<()> {
        self.pending.push((step, code));
        if self.pending.len() < MOST_STEPS { Ok(()) } else { self.flush() }
    }

    fn haste(&self) -> Haste {
        self.haste
    }

    /// From here on, the run may depend on more than the inputs' shapes.
    fn forbid_replay(&mut self, _reason: &str) -> Result<()> {
        if matches!(self.first, First::Over) { Ok(()) } else { self.flush() }
    }

    fn read(&mut self, to: &mut [u8], from: Address) -> Result<()> {
        self.flush()?;
        // One byte chooses between two branches. More may be a size, and then later steps seldom come again.
        if to.len() > 1 {
            self.haste = Haste::Repeatable;
        }
        self.direct.read(to, from)
    }

    fn write(&mut self, to: Address, from: &[u8]) -> Result<()> {
        self.flush().and_then(|()| self.direct.write(to, from))
    }

    fn stream_for_host(&mut self, takes_any_values: bool) -> Result<Stream> {
        self.flush().and_then(|()| self.direct.stream_for_host(takes_any_values))
    }

    fn expose(&mut self, address: Address, access: Access) -> Result<usize> {
        self.flush().and_then(|()| self.direct.expose(address, access))
    }
}

impl Drop for Pieces<'_, '_, '_> {
    /// The wrapper may have failed while the GPU works on the first piece.
    fn drop(&mut self) {
        if let First::Launched(_, outputs) = std::mem::replace(&mut self.first, First::Over) {
            outputs.into_iter().for_each(|block| self.direct.free(block));
        }
    }
}
