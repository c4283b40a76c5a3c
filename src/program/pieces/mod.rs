//! Replays a program that cannot be recorded whole, a piece at a time.
//!
//! The wrapper runs on every call, and its steps are held back until it needs the host: to read a value, or for an
//! operator that is not ours. Those steps then run as a plan, which later calls find again. The first piece depends only
//! on the inputs' shapes, so it is launched before the wrapper starts, which then skips that work.

mod opening;
mod piece;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::opening::Opening;
pub use self::opening::Openings;
use self::piece::Piece;
use super::Program;
use super::direct::Direct;
use crate::device::{Gpu, Stream};
use crate::error::{Result, fail};
use crate::memory::Block;
use crate::ops::{Code, Executor, Haste, Storage, Tensor};
use crate::plan::{Access, Address, Base, BufferId, Dims, Layout, Step};
use crate::replay::{Entry, Recorder};

/// Fewer are launched as soon as a graph's addresses are changed.
const LEAST_STEPS: usize = 6;
/// A model's loop may go on for long without a read.
const MOST_STEPS: usize = 4096;

/// How far a run has come with its first piece.
enum First {
    /// It is to be noted for inputs of these shapes.
    Unknown(Vec<Dims>),
    Launched(Arc<Opening>),
    /// Nothing is to run, and the piece is wanted for a prepare.
    Wanted(Vec<Dims>),
    Found(Option<Piece>),
    Over,
}

struct Pieces<'p, 'e, 'd> {
    gpu: &'p Gpu<'d>,
    program: &'p Program,
    direct: &'p mut Direct<'e, 'd>,
    pending: Vec<(Step, Code)>,
    first: First,
    /// The outputs of a piece that was launched ahead.
    results: Vec<Block>,
    /// The launches and operators so far that could be skipped.
    begun: usize,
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
        let mut pieces =
            Pieces::new(gpu, self, &mut direct, First::Wanted(inputs.iter().map(|it| it.shape.clone()).collect()));
        let ended = self.compiled.run(gpu, &mut pieces, &tensors).and_then(|_results| pieces.flush());
        let (First::Found(piece), haste) = (std::mem::replace(&mut pieces.first, First::Over), pieces.haste) else {
            return ended.map(|()| None);
        };
        let Some(piece) = piece else { return Ok(None) };
        let recorded = piece.record(self.compiled.recorder(haste))?;
        let linked = self.compiled.link(gpu, &self.weights, recorded.clone())?;
        Ok(Some((self.cache.insert(Arc::new(linked))?, recorded)))
    }
}

impl<'p, 'e, 'd> Pieces<'p, 'e, 'd> {
    fn new(gpu: &'p Gpu<'d>, program: &'p Program, direct: &'p mut Direct<'e, 'd>, first: First) -> Self {
        Self { gpu, program, haste: direct.haste(), direct, pending: Vec::new(), first, results: Vec::new(), begun: 0 }
    }

    fn launch_ahead(&mut self, shapes: Vec<Dims>) -> Result<()> {
        let Some((opening, entry)) = self.program.openings.find(&shapes, &self.program.cache) else {
            self.first = First::Unknown(shapes);
            return Ok(());
        };
        let outputs = entry.linked.outputs().map(|layout| self.direct.block(layout.span_bytes()));
        self.results = outputs.collect::<Result<_>>()?;
        self.first = First::Launched(opening.clone());
        self.run(&entry, &opening.inputs, self.results.iter().map(|block| block.address).collect())
    }

    fn run(&mut self, entry: &Entry, inputs: &[BufferId], outputs: Vec<usize>) -> Result<()> {
        let is_replayed = self.direct.run_piece(entry, inputs, outputs)?;
        self.program.record.replayed_pieces.fetch_add(is_replayed.into(), Relaxed);
        Ok(())
    }

    /// Queues the steps so far, and gives memory to every buffer that the model still holds.
    fn flush(&mut self) -> Result<()> {
        let steps = std::mem::take(&mut self.pending);
        let is_long = steps.len() >= LEAST_STEPS;
        match std::mem::replace(&mut self.first, First::Over) {
            First::Wanted(shapes) => {
                self.first = First::Found(is_long.then(|| self.first_piece(steps, shapes)));
                fail!(DEVBOUND_ERROR_UNSUPPORTED, "the first piece ends here")
            }
            found @ First::Found(_) => {
                self.first = found;
                fail!(DEVBOUND_ERROR_UNSUPPORTED, "the first piece has ended")
            }
            First::Launched(opening) => opening.deliver(self.direct, &mut self.results)?,
            First::Unknown(shapes) if is_long => self.plan_and_run(self.first_piece(steps, shapes))?,
            First::Over if is_long => self.plan_and_run(Piece::new(steps, self.direct))?,
            First::Unknown(_) | First::Over => {
                steps.into_iter().try_for_each(|(step, code)| self.direct.submit(step, code))?
            }
        }
        self.direct.settle()
    }

    fn first_piece(&self, steps: Vec<(Step, Code)>, shapes: Vec<Dims>) -> Piece {
        // A wrapper that skips steps would not stop at their number.
        let can_go_ahead = steps.len() < MOST_STEPS;
        let piece = Piece::new(steps, self.direct);
        if can_go_ahead {
            self.program.openings.note(shapes, Opening::new(&piece, self.direct, self.begun), &self.program.cache);
        }
        piece
    }

    fn plan_and_run(&mut self, piece: Piece) -> Result<()> {
        let Program { cache, compiled, weights, .. } = self.program;
        let inputs = Vec::from_iter(piece.inputs());
        let outputs = piece.outputs().map(|id| self.direct.place(id)).collect::<Result<_>>()?;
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

    fn has_run_it_already(&mut self) -> bool {
        self.begun += 1;
        matches!(&self.first, First::Launched(opening) if self.begun <= opening.skipped)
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
        self.results.drain(..).for_each(|block| self.direct.free(block));
    }
}
